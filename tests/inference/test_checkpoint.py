"""Reading an untrusted checkpoint."""

from pathlib import Path

import pytest
import torch

import lab
from lab.errors import InputError
from tests.support.checkpoint_edits import update_checkpoint


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_checkpoint_executes_no_code(run_directory, tmp_path):
    update_checkpoint(run_directory / "last.ckpt", extra=PicklePayload(tmp_path / "ran"))
    with pytest.raises(InputError, match="more than weights"):
        lab.load(run_directory)
    assert not (tmp_path / "ran").exists()
    torch.load(run_directory / "last.ckpt", weights_only=False)
    assert (tmp_path / "ran").exists()

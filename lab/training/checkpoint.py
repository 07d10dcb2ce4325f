"""Write checkpoints atomically, so that a killed process never leaves a partial file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import CheckpointIO

from lab.inference.checkpoint import read_checkpoint
from lab.storage.io import write_atomically


class AtomicCheckpointIO(CheckpointIO):
    """Lightning's default stages files in the temp directory, and ignores a PermissionError."""

    def __init__(self, before_save: Callable[[], None]) -> None:
        self.before_save = before_save

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        self.before_save()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # how torch reports a write that failed part-way
                cause = error.__context__
                raise cause if isinstance(cause, OSError) else error from None

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink()

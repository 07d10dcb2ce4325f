"""Read a checkpoint without executing pickled code."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from lab.errors import InputError
from lab.storage.io import check_format_version


def read_checkpoint(path: Path, mmap: bool = False) -> dict[str, Any]:
    """With `mmap`, tensors are read on first use, so unused optimizer state is never read."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        check_format_version(checkpoint["format"], path)
    except FileNotFoundError, PermissionError:
        raise
    except UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, OSError:
        raise InputError(
            f"{path} is damaged, or holds more than weights. Delete it to train that run again."
        ) from None
    return checkpoint

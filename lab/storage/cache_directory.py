"""The location of the lab's disk cache."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    default = platformdirs.user_cache_path("transformer-block-lab", appauthor=False)
    return Path(os.environ.get("LAB_CACHE") or default).expanduser()

"""Recognize the directories that the lab writes, so that discovery never reads them as data."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from lab.data.cache import METADATA_FILENAME
from lab.storage.cache_directory import get_cache_directory
from lab.storage.schema import (
    CHECKPOINT_FILENAME,
    CONFIG_FILENAME,
    MANIFEST_FILENAME,
    PROVENANCE_FILENAME,
    RESULT_FILENAME,
    VOCABULARY_FILENAME,
    WEIGHTS_FILENAME,
)

# A directory that contains all the files of one tuple is an output, whatever its name.
MARKER_FILES = (
    (CONFIG_FILENAME, PROVENANCE_FILENAME),  # a run, which may have been copied out of its study
    (CONFIG_FILENAME, CHECKPOINT_FILENAME),
    (CONFIG_FILENAME, RESULT_FILENAME),
    (WEIGHTS_FILENAME, VOCABULARY_FILENAME),  # an export for the lab
    (WEIGHTS_FILENAME, "config.json"),  # an export for transformers
)


def exclude_outputs(root: Path, paths: Iterable[Path]) -> list[Path]:
    """Remove the `paths` in output directories below `root`. `root` itself is never excluded."""
    cache_directory = get_cache_directory().resolve()

    @cache
    def is_excluded(directory: Path) -> bool:
        if directory == root:
            return False
        return (
            is_excluded(directory.parent)
            or directory.resolve() == cache_directory
            or _is_output(directory)
        )

    return [path for path in paths if not is_excluded(path.parent)]


def _is_output(directory: Path) -> bool:
    has_markers = any(all((directory / name).is_file() for name in names) for names in MARKER_FILES)
    return has_markers or _is_study(directory) or _is_cache(directory)


def _is_study(directory: Path) -> bool:
    """Checks the content, since a user's data file may also be named study.json."""
    try:
        content = json.loads((directory / MANIFEST_FILENAME).read_bytes())
    except OSError, ValueError:
        return False
    return isinstance(content, dict) and {"format", "cells"} <= content.keys()


def _is_cache(directory: Path) -> bool:
    """Matches a cache entry, or a cache that LAB_CACHE no longer names."""
    pattern = "[0-9a-f]" * 16 + f"/{METADATA_FILENAME}"
    path = directory / METADATA_FILENAME
    return (path.match(pattern) and path.is_file()) or any(directory.glob(pattern))

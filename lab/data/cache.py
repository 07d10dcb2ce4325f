"""Disk cache of prepared data, shared by all processes and keyed by the inputs and the code."""

import json
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from filelock import FileLock

from lab.data.decoding import make_read_error
from lab.errors import InputError
from lab.storage.cache_directory import get_cache_directory
from lab.storage.io import compute_digest, write_atomically

MAX_HASHED_BYTES = 32 * 2**20  # larger inputs are identified by size and timestamps
MTIME_RESOLUTION_SECONDS = 2.0  # timestamp resolution of the coarsest file systems
METADATA_FILENAME = "facts.json"  # written last, so it marks an entry as complete

CacheMetadata = dict[str, Any]

_memoized_loaders: list[Any] = []


@dataclass(frozen=True)
class CacheEntry:
    directory: Path
    metadata: CacheMetadata

    def memory_map_array(self, name: str, dtype: np.dtype) -> np.ndarray:
        file = self.directory / name
        return (
            np.asarray(np.memmap(file, dtype, "r")) if file.stat().st_size else np.empty(0, dtype)
        )


def get_or_build_entry(
    key: object, build: Callable[[Path], CacheMetadata], inputs: Sequence[Path] = ()
) -> CacheEntry:
    """Return the entry for `key` and the current content of `inputs`.

    On a cache miss, `build` writes files to the entry's directory and returns its metadata.
    """
    signature = _compute_signature(inputs)
    digest = compute_digest(json.dumps([key, signature, _compute_source_digest()]).encode())
    directory = get_cache_directory() / digest
    metadata_path = directory / METADATA_FILENAME
    if not metadata_path.exists():
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(directory.with_suffix(".lock")):
                if not metadata_path.exists():
                    _build_entry(directory, build, inputs, signature)
        except OSError as error:
            raise InputError(
                f"Cannot write to the cache at {directory.parent}: {error.__cause__ or error}. "
                "Free some space, or set LAB_CACHE to another directory."
            ) from None
    return CacheEntry(directory, json.loads(metadata_path.read_bytes()))


def find_entries(metadata_key: str, file_names: Sequence[str]) -> Iterator[CacheEntry]:
    """Yield the readable entries that have `metadata_key` and `file_names`, even stale ones."""
    for metadata_path in get_cache_directory().glob(f"*/{METADATA_FILENAME}"):
        try:
            if not all((metadata_path.parent / name).is_file() for name in file_names):
                continue
            metadata = json.loads(metadata_path.read_bytes())
        except OSError, ValueError:
            continue
        if metadata_key in metadata:
            yield CacheEntry(metadata_path.parent, metadata)


def memoize_loader[**Arguments, Loaded](
    load: Callable[Arguments, Loaded],
) -> Callable[Arguments, Loaded]:
    """Memoize `load`: a study requests its data once per run, and scanning many files is slow."""
    loader = cache(load)
    _memoized_loaders.append(loader)
    return cast(Callable[Arguments, Loaded], loader)


def clear_memoized_loaders() -> None:
    for loader in _memoized_loaders:
        loader.cache_clear()


def sum_file_sizes(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def validate_free_space(directory: Path, required_bytes: float, name: object) -> None:
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise InputError(
            f"{name} needs another {required_bytes / 1e9:,.2f} GB or more in {directory.parent}, "
            f"which has {free_bytes / 1e9:,.2f} GB free. "
            "Use less text, or set LAB_CACHE to a larger disk."
        )


def _build_entry(
    directory: Path,
    build: Callable[[Path], CacheMetadata],
    inputs: Sequence[Path],
    signature: list[object],
) -> None:
    directory.mkdir(exist_ok=True)
    try:
        metadata = build(directory)
        if _compute_signature(inputs) != signature:
            raise InputError(
                "The data changed while it was being read. Run again when the files are complete."
            )
        with write_atomically(directory / METADATA_FILENAME) as file:
            file.write(json.dumps(metadata).encode())
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise


def _compute_signature(files: Sequence[Path]) -> list[object]:
    try:
        if sum_file_sizes(files) <= MAX_HASHED_BYTES:
            return [(file.suffixes, compute_digest(file.read_bytes())) for file in files]
        # A rewrite within the timestamp resolution would be undetectable, so wait for it to pass.
        age_seconds = time.time() - max(file.stat().st_mtime for file in files)
        if abs(age_seconds) < MTIME_RESOLUTION_SECONDS:
            time.sleep(MTIME_RESOLUTION_SECONDS - age_seconds)
        stats = {str(file.resolve()): file.stat() for file in files}
        return [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()]
    except OSError as error:
        raise make_read_error(error.filename, error) from None


@cache
def _compute_source_digest() -> str:
    """Part of every cache key, so that a change to this package invalidates all entries."""
    return compute_digest(*map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))

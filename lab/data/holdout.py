"""Decode the user's files into a training text and a validation text, in constant memory."""

import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from lab.data import decoding
from lab.data.cache import CacheMetadata, sum_file_sizes, validate_free_space
from lab.data.documents import DOCUMENT_END, DocumentWriter
from lab.data.overlap import (
    TOLERATED_FRACTION,
    TextStream,
    compute_fraction,
    find_overlap,
    measure_overlap,
    report_overlap,
)
from lab.data.overlap_removal import separate_splits
from lab.data.source import ReadOptions, ReadStatistics
from lab.data.splits import SplitFiles
from lab.data.tokenizers import MAX_CHARACTER_BYTES
from lab.errors import InputError
from lab.storage.io import compute_digest, write_atomically

PROGRESS_MESSAGE_MIN_BYTES = 50 * 10**6  # preparing more takes a noticeable time


def write_splits(
    splits: SplitFiles,
    read_options: ReadOptions,
    max_characters: int,
    marks_ends: bool,
    directory: Path,
) -> CacheMetadata:
    """Write `train`, and `validation` with up to `max_characters` characters.

    With `marks_ends`, DOCUMENT_END follows each document and counts as one character, unless
    the training data is a single document. The metadata key "marks_ends" records the outcome.
    """
    _check_input_size([*splits.train, *splits.validation], splits.name, directory)
    statistics = ReadStatistics()
    with (directory / "train").open("w+b") as text:
        writer = DocumentWriter(text, read_options, statistics, marks_ends)
        end = writer.write_training_files(splits.train)
        if splits.train:
            _validate_nonempty(text, 0, splits.name)
        if splits.validation:
            validation, notes, overlap = _read_user_validation(writer, splits, max_characters, end)
        else:
            text.truncate(end)
            validation, notes = _split_off_tail(text, max_characters, splits.name)
            overlap = None
        statistics.validate_dropped_count(splits.name, writer.record_count, read_options)
        text.seek(0)
        hasher = hashlib.file_digest(text, "sha256")
        hasher.update(validation)
        prefix = _read_characters(text, 0, 200) or validation[:200]
        example = prefix.replace(DOCUMENT_END, b"\n").decode(errors="ignore")
        os.fsync(text.fileno())
    with write_atomically(directory / "validation") as file:
        file.write(validation)
    return {
        "fingerprint": compute_digest(hasher.digest(), validation),
        "validation_bytes": len(validation),
        "validation_overlap": overlap,
        "marks_ends": writer.marks_document_ends,
        "notes": [*statistics.format_notes(example), *notes],
    }


def _check_input_size(files: Sequence[Path], name: str, directory: Path) -> None:
    """Check the free disk space for `files`, and print a progress message if they are large."""
    compressed = [file for file in files if decoding.is_compressed(file)]
    size: float = sum_file_sizes(files)
    if compressed:
        largest = max(compressed, key=lambda file: file.stat().st_size)
        size += sum_file_sizes(compressed) * (decoding.estimate_compression_ratio(largest) - 1)
    validate_free_space(directory, 2 * size, name)
    if size > PROGRESS_MESSAGE_MIN_BYTES:
        print(
            f"Preparing {size / 1e6:,.0f} MB of data, once, in {directory.parent}", file=sys.stderr
        )


def _read_user_validation(
    writer: DocumentWriter, splits: SplitFiles, max_characters: int, training_size: int
) -> tuple[bytes, list[str], float | None]:
    text = writer.stream
    start = text.seek(0, os.SEEK_END)
    end = writer.write_files(splits.validation)
    text.truncate(end)
    _validate_nonempty(text, start, splits.validation[0])
    validation = _read_characters(text, start, min(max_characters, end - start))
    notes, fraction = [], None
    if len(validation) < end - start:
        notes.append(
            f"Validation is the first {max_characters:,} characters of its {end - start:,} bytes; "
            "a larger task.validation_size takes more."
        )
    if splits.train:  # a test split is compared with the run's training data by `tasks.leakage`
        fraction = measure_overlap(
            TextStream.from_bytes(validation), TextStream(text, training_size)
        )
        notes += report_overlap(fraction, "the validation split")
    text.truncate(training_size)
    return validation, notes, fraction


def _split_off_tail(text: IO[bytes], max_characters: int, name: str) -> tuple[bytes, list[str]]:
    """Truncate `text` to the training split, and return the validation split and its notes."""
    tail = _read_tail(text, max_characters)
    training = TextStream(text, text.seek(0, os.SEEK_END) - len(tail))
    mask = find_overlap(tail, training)
    fraction = compute_fraction(mask)
    if fraction <= TOLERATED_FRACTION:
        text.truncate(training.size)
        return tail, [f"Validation is the last {_count_characters(tail):,} characters of the text."]
    description = f"{fraction:.0%} of the last {_count_characters(tail):,} characters"
    if not (validation := separate_splits(training, tail, mask)):
        raise InputError(
            f"{description} of {name} also occurs earlier, and no validation text remains without "
            "that overlap. Use less repetitive data, or set task.validation_path to other text."
        )
    text_size = training.size + len(tail)
    removed_size = text_size - text.seek(0, os.SEEK_END) - len(validation)
    return validation, [
        f"{description} also occurs earlier in the text, so the overlap is left out: "
        f"{removed_size:,} of {text_size:,} bytes.",
        f"Validation is {_count_characters(validation):,} characters from the end of the text.",
    ]


def _read_tail(text: IO[bytes], max_characters: int) -> bytes:
    """Return the last tenth of `text`, up to `max_characters`."""
    character_count = 0
    for block in _read_byte_blocks(text, 0):
        character_count += _count_characters(block)
        if character_count > 10 * max_characters:
            break
    tail_length = min(character_count - character_count * 9 // 10, max_characters)
    text.seek(max(0, text.seek(0, os.SEEK_END) - tail_length * MAX_CHARACTER_BYTES))
    tail = text.read().decode(errors="surrogateescape")  # it may start inside a character
    return tail[-tail_length:].encode(errors="surrogateescape")


def _count_characters(block: bytes) -> int:
    """Count the bytes that are not UTF-8 continuation bytes."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) >> 6 != 0b10))


def _read_characters(text: IO[bytes], start: int, count: int) -> bytes:
    text.seek(start)
    characters = text.read(count * MAX_CHARACTER_BYTES).decode(errors="surrogateescape")
    return characters[:count].encode(errors="surrogateescape")


def _validate_nonempty(text: IO[bytes], start: int, name: object) -> None:
    if not any(block.decode(errors="ignore").strip() for block in _read_byte_blocks(text, start)):
        raise InputError(f"{name} is empty. Use a file that contains text.")


def _read_byte_blocks(text: IO[bytes], start: int) -> Iterator[bytes]:
    text.seek(start)
    return iter(partial(text.read, decoding.BLOCK_SIZE), b"")

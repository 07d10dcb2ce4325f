"""Verify that a file skipped as another format of the same name has the same content."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from lab.data.cache import get_or_build_entry
from lab.data.decoding import RECORD_SUFFIXES, encode_utf8, get_format, read_blocks
from lab.data.discovery import strip_suffixes
from lab.data.source import ReadOptions, ReadStatistics
from lab.data.splits import SplitFiles
from lab.errors import InputError
lazy from lab.data.record_reader import read_column_batches


def check_alternate_formats(
    splits: SplitFiles, options: ReadOptions, formats: Collection[str]
) -> None:
    """Raise InputError if a skipped file in `formats` differs from the read files of its stem."""
    files_by_stem = defaultdict(list)
    for file in (*splits.train, *splits.validation):
        files_by_stem[strip_suffixes(file)].append(file)
    for skipped in splits.skipped:
        selected = files_by_stem.get(strip_suffixes(skipped))
        if not selected or get_format(skipped) not in formats:
            continue
        if _load_digest(skipped, options) not in (_load_digest(file, options) for file in selected):
            raise InputError(
                f"{skipped} would be skipped as a copy of {selected[0].name}, but their content "
                "differs. Rename one to read both, or select one format with a pattern such as "
                f"'task.path={skipped.parent}/*{selected[0].suffix}'."
            )


def _load_digest(file: Path, options: ReadOptions) -> str:
    """The cached SHA-256 of the text in `file`, excluding whitespace."""

    def compute_digest(_: Path) -> dict[str, str]:
        digest = hashlib.sha256()
        for text in _read_texts(file, options):
            digest.update(encode_utf8("".join(text.split()), file))
        return {"digest": digest.hexdigest()}

    entry = get_or_build_entry(["content digest", repr(options)], compute_digest, [file])
    return str(entry.metadata["digest"])


def _read_texts(file: Path, options: ReadOptions) -> Iterator[str]:
    if options.is_paired or get_format(file) in RECORD_SUFFIXES:
        for batch in read_column_batches(file, options, ReadStatistics()):
            yield "".join(map("".join, zip(*batch, strict=True)))
    else:
        yield from read_blocks(file, options.encoding)

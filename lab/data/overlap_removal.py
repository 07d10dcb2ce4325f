"""Remove the overlap between the training text and the tail that the lab holds out from it."""

import re
from collections.abc import Iterator
from itertools import compress

import numpy as np

from lab.data.documents import DOCUMENT_END
from lab.data.overlap import INDEXED_SIZE, TextStream
from lab.data.substring_matching import (
    MAX_LINE_LENGTH,
    STRIDE,
    HashIndex,
    NormalizedText,
    compute_lengths,
    count_in_spans,
    read_line_blocks,
    sum_coverage,
)

MIN_RETAINED_FRACTION = 0.75  # of the training text, when the overlap is removed from it
MIN_VALIDATION_SIZE = MAX_LINE_LENGTH  # bytes; a shorter fragment may contain no hashed span
# The unit of removal: a line, or about 256 bytes of a longer one, or DOCUMENT_END.
SEGMENT = re.compile(rb"[^\n%b]{1,256}[^\s%b]{0,32}[\x80-\xbf]*\n*|\n+|%b" % ((DOCUMENT_END,) * 3))
EMPTY_DOCUMENTS = re.compile(rb"%b[\s%b]*%b" % ((DOCUMENT_END,) * 3))


def separate_splits(training: TextStream, tail: bytes, mask: np.ndarray) -> bytes:
    """Return the validation split, or b"" if none remains, and truncate the stream to training.

    `tail` follows `training` in its stream, and `mask` is its overlap. The overlap is removed from
    the tail. If that leaves under half, as with a second copy of a book, it is removed from the
    training text instead, for the longest suffix of the tail that leaves enough to train on.
    """
    stream, total_size = training.stream, training.size + len(tail)
    aligned_tail, aligned_mask = _take_suffix(tail, mask, len(tail))
    remainder = _remove_segments(aligned_tail, aligned_mask).removeprefix(DOCUMENT_END)
    if 2 * len(remainder) <= len(aligned_tail):
        suffix, suffix_mask = _take_suffix(tail, mask, INDEXED_SIZE)
        while len(suffix) > max(len(remainder), MIN_VALIDATION_SIZE):
            prefix = TextStream(stream, total_size - len(suffix))
            if _remove_from_training(prefix, suffix, suffix_mask):
                return suffix
            suffix, suffix_mask = _take_suffix(suffix, suffix_mask, len(suffix) // 2)
        if len(remainder) < MIN_VALIDATION_SIZE:
            return b""
    stream.truncate(total_size - len(aligned_tail))
    return remainder


def _take_suffix(text: bytes, mask: np.ndarray, max_size: int) -> tuple[bytes, np.ndarray]:
    """Return a suffix and its mask. Start at a segment boundary: a partial line matches no line."""
    first_segment = SEGMENT.match(text, max(0, len(text) - max_size))
    suffix = text[first_segment.end() if first_segment else 0 :].removeprefix(DOCUMENT_END)
    return suffix, mask[len(mask) - compute_lengths([suffix])[0] :]


def _remove_from_training(training: TextStream, held_out: bytes, mask: np.ndarray) -> bool:
    """Rewrite the stream in place, unless under MIN_RETAINED_FRACTION of it would remain."""
    retained_size = sum(map(len, _filter_training(training, held_out, mask)))
    if retained_size < MIN_RETAINED_FRACTION * training.size:
        return False
    offset = 0
    for block in _filter_training(training, held_out, mask):
        training.stream.seek(offset)
        offset += training.stream.write(block)
    training.stream.truncate(offset)
    return True


def _remove_segments(text: bytes, mask: np.ndarray) -> bytes:
    """Remove the segments of `text` that intersect `mask`, and documents that become empty."""
    segments = SEGMENT.findall(text)
    is_retained = count_in_spans(mask, compute_lengths(segments)) == 0
    return EMPTY_DOCUMENTS.sub(DOCUMENT_END, b"".join(compress(segments, is_retained.tolist())))


def _filter_training(training: TextStream, held_out: bytes, mask: np.ndarray) -> Iterator[bytes]:
    """Yield the blocks of `training` without copies of the content of `held_out` under `mask`."""
    normalized, masked_before = NormalizedText(held_out), np.r_[0, mask.cumsum()]
    selected = [
        hashes[masked_before[ends] - masked_before[starts] == ends - starts]
        for hashes, starts, ends in (normalized.hash_windows(1), normalized.hash_lines())
    ]
    index, starts_document = HashIndex(np.concatenate(selected)), True
    for block in read_line_blocks(training.stream, training.size):
        text = NormalizedText(block)
        is_copy = np.zeros(text.size, bool)
        for hashes, starts, ends in (text.hash_windows(STRIDE), text.hash_lines()):
            rows, _ = index.find_hashes(hashes)
            if len(rows):
                is_copy |= sum_coverage(len(is_copy), starts[rows], ends[rows]) > 0
        retained = _remove_segments(block, is_copy) if is_copy.any() else block
        if retained := retained.removeprefix(DOCUMENT_END) if starts_document else retained:
            starts_document = retained.endswith(DOCUMENT_END)
            yield retained

"""Per-layer values: `A+B` cycles, `3xA` repeats A, and `A+B...` uses B for all later layers."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

SEPARATOR_REGEX = re.compile(r"(?<![\d.][eE])\+|\+(?!\d)")  # any "+" except an exponent's: 1e+3
REPEAT_REGEX = re.compile(r"([1-9]\d*)x(.+)")
LITERAL_VALUES = {"null": None, "true": True, "false": False}


@dataclass(frozen=True)
class LayerPattern:
    segments: tuple[tuple[int, Any], ...]  # (consecutive layer count, value)
    repeats_last: bool

    @property
    def length(self) -> int:
        return sum(count for count, _ in self.segments)

    @property
    def values(self) -> list[Any]:
        return [value for _, value in self.segments]

    def get_value(self, layer: int) -> Any:
        offset = layer if self.repeats_last else layer % self.length
        for count, value in self.segments:
            if offset < count:
                return value
            offset -= count
        return self.values[-1]


def parse_pattern(value: object) -> LayerPattern | None:
    """Return None if `value` is not a pattern. A number or an existing file never is."""
    if not isinstance(value, str) or _is_file(value) or not isinstance(_parse_scalar(value), str):
        return None
    segments = _split_segments(value)
    if not all(text for _, text in segments) or segments == [(1, value)]:
        return None
    return LayerPattern(
        tuple((count, _parse_scalar(text)) for count, text in segments), value.endswith("...")
    )


def get_layer_value(value: Any, layer: int) -> Any:
    """Return the value for `layer` if `value` is a pattern, and otherwise `value`."""
    pattern = parse_pattern(value)
    return pattern.get_value(layer) if pattern else value


def list_pattern_values(value: Any) -> list[Any]:
    pattern = parse_pattern(value)
    return pattern.values if pattern else [value]


def map_pattern_values(text: str, transform: Callable[[str], str]) -> str:
    """Apply `transform` to each value of the pattern `text`."""
    segments = [(count, transform(segment)) for count, segment in _split_segments(text)]
    return _join_segments(segments) + ("..." if text.endswith("...") else "")


def format_pattern(values: Sequence[str]) -> str:
    """Format the shortest cycle that produces the per-layer `values`."""
    period = next(n for n in range(1, len(values) + 1) if values[n:] == values[:-n])
    return _join_segments(
        [(len(list(repeats)), value) for value, repeats in groupby(values[:period])]
    )


def _split_segments(text: str) -> list[tuple[int, str]]:
    segments = []
    for segment in map(str.strip, SEPARATOR_REGEX.split(text.removesuffix("..."))):
        repeat = None if _is_file(segment) else REPEAT_REGEX.fullmatch(segment)
        segments.append((int(repeat[1]), repeat[2]) if repeat else (1, segment))
    return segments


def _join_segments(segments: Sequence[tuple[int, str]]) -> str:
    return "+".join(f"{count}x{value}" if count > 1 else value for count, value in segments)


def _parse_scalar(text: str) -> Any:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return LITERAL_VALUES.get(text.lower(), text)


def _is_file(text: str) -> bool:
    # Unlike pathlib, these functions do not raise for an overlong or invalid path.
    return os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113

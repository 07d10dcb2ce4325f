"""Read a user's YAML file as plain data, with size limits that bound time and memory."""

import re
from collections.abc import Collection
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from lab.errors import InputError

SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast
MAX_YAML_BYTES = 2**18
MAX_YAML_VALUES = 30_000  # with every alias expanded
MAX_NESTING_DEPTH = 20
STRING_TAG, NULL_TAG, MERGE_TAG = (f"tag:yaml.org,2002:{name}" for name in ("str", "null", "merge"))


def read_yaml(path: Path, text_keys: Collection[str] = (), limit_multiplier: int = 1) -> Any:
    """Parse keys, such as `1.10` or `on`, and all values under `text_keys` as strings.

    `limit_multiplier` scales `MAX_YAML_BYTES` and `MAX_YAML_VALUES`.
    """
    max_bytes = limit_multiplier * MAX_YAML_BYTES
    try:
        with path.open("rb") as file:  # YAML's reader decodes UTF-8 and UTF-16 by their BOM
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise InputError(f"{path} is over {max_bytes // 1024} KiB. Is it a file of settings?")
        _check_size(content, path, limit_multiplier * MAX_YAML_VALUES)
        loader = _Loader(content)
        if (root := loader.get_single_node()) is None:
            return None
        _tag_strings(root, text_keys)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml's lookahead can reach its limit first
            raise _make_depth_error(path) from None
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "its end"
        raise InputError(
            f"{path} is not valid YAML at {line} or just before: {error.problem}. Write each key "
            "once, as `key: value` with the space. Indent with spaces, and put 'single quotes' "
            "around text with a colon or a backslash."
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError:
        raise
    except ValueError, LookupError:  # such as `!!int ten`, or a number of 5,000 digits
        raise InputError(f"{path} has a value that YAML cannot read. Put it in quotes.") from None


def validate_bracket_depth(text: str, source: object) -> None:
    """Hydra's grammars recurse at each bracket."""
    depths = accumulate(
        (1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", text)),
        lambda depth, change: max(depth + change, 0),
    )
    if max(depths, default=0) > MAX_NESTING_DEPTH:
        raise _make_depth_error(source)


class _Loader(SafeLoader):
    """Reads `1e-3` as a number and a date as text, as Hydra does."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d[\d_]*(\.\d*)?[eE][-+]?\d+$"), "-+0123456789"
)


def _check_size(content: bytes, path: Path, max_values: int) -> None:
    """Check the size and the depth that the expanded aliases would have, without expanding them."""
    anchor_sizes: dict[str | None, tuple[int, int]] = {}  # (value count, depth) of each anchor
    stack: list[tuple[str | None, int]] = []  # (anchor, preceding value count) of open collections
    max_depths = [0]  # below the document, and below each open collection
    value_count = 0
    for event in yaml.parse(content, _Loader):
        depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor, value_count))
            max_depths.append(0)
            value_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = stack.pop()
            depth = max_depths.pop() + 1
            anchor_sizes[anchor] = value_count - start_count, depth
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor in dict(stack):
                raise InputError(f"In {path}, *{event.anchor} contains itself. Remove that alias.")
            size, depth = anchor_sizes.get(event.anchor, (1, 0))
            value_count += size
        elif isinstance(event, yaml.ScalarEvent):
            validate_bracket_depth(event.value, path)
            value_count += 1
        max_depths[-1] = max(max_depths[-1], depth)
        if len(stack) + depth > MAX_NESTING_DEPTH:
            raise _make_depth_error(path)
        if value_count > max_values:
            raise InputError(
                f"{path} has over {max_values:,} values with its aliases expanded. Shorten it."
            )


def _make_depth_error(source: object) -> InputError:
    return InputError(
        f"{source} nests more than {MAX_NESTING_DEPTH} levels deep. Check its brackets."
    )


def _tag_strings(node: yaml.Node, text_keys: Collection[str], is_text: bool = False) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _tag_strings(item, text_keys, is_text)
    elif isinstance(node, yaml.MappingNode):
        seen_keys = set()
        for key, value in node.value:
            name = str(key.value)
            if name in seen_keys:
                raise yaml.MarkedYAMLError(None, None, f"duplicate key {name}", key.start_mark)
            seen_keys.add(name)
            if isinstance(key, yaml.ScalarNode) and key.tag != MERGE_TAG:
                key.tag = STRING_TAG
            _tag_strings(value, text_keys, is_text or name.partition(".")[0] in text_keys)
    elif is_text and node.tag != NULL_TAG:
        node.tag = STRING_TAG

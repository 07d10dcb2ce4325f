"""Flat settings with dotted keys, as users write them: {"attention.window": 32}."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from lab.config.layer_patterns import format_pattern, parse_pattern
from lab.errors import InputError, make_unknown_choice_error

Settings = dict[str, Any]  # dotted key → value; a group's key selects one of its options

VALUE_ALIASES = {  # the names that the plan, torch and Lightning use for the same value
    "precision": {
        **dict.fromkeys(("fp32", "float32", "32-true"), 32),
        **dict.fromkeys(("bfloat16", "bf16-mixed"), "bf16"),
    },
}


class ExperimentRelativePath(str):
    """A path resolved against an experiment file's directory. Variant labels use
    `original_text`, so they do not depend on the working directory."""

    original_text: str


def is_path_key(key: str) -> bool:
    return key.startswith("task.") and key.endswith("path")


def resolve_alias(key: str, value: Any) -> Any:
    """Return the canonical form of a value or an axis, so that aliases select the same study."""
    if key not in VALUE_ALIASES:
        return value
    if type(value) is list:
        return [resolve_alias(key, item) for item in value]
    return VALUE_ALIASES[key].get(value.lower(), value) if isinstance(value, str) else value


def iter_leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        name = f"{prefix}{key}"
        yield from iter_leaves(value, f"{name}.") if isinstance(value, Mapping) else [(name, value)]


def flatten_tree(tree: Any, prefix: str = "") -> Settings:
    return dict(iter_leaves(tree, prefix))


def nest_settings(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return tree


def flatten_config(config: BaseModel) -> Settings:
    """Map each dotted key of a `ModelConfig`, such as `ffn.ratio`, to its value.

    A value that differs by layer is a pattern such as "32+null", with "-" for a layer that lacks
    the key.
    """
    tree = config.model_dump()
    layers = [flatten_tree(layer) for layer in tree.pop("layers")]
    settings = flatten_tree(tree)
    for key in dict.fromkeys(key for layer in layers for key in layer):
        values = [layer[key] for layer in layers if key in layer]
        if all(value == values[0] for value in values):
            settings[key] = values[0]
        else:
            texts = [format_setting(layer[key]) if key in layer else "-" for layer in layers]
            settings[key] = format_pattern(texts)
    optional_suffixes = (".plugin", ".extends")
    return {k: v for k, v in settings.items() if not (v is None and k.endswith(optional_suffixes))}


def validate_config[Model: BaseModel](
    config_class: type[Model], values: Mapping[str, Any], prefix: str = ""
) -> Model:
    """Build `config_class` from `values`, or raise an InputError for the first invalid value."""
    try:
        return config_class.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
    key = prefix + ".".join(map(str, details["loc"][:2]))
    value_text = format_setting(details["input"])
    if isinstance(cause := details.get("ctx", {}).get("error"), InputError):
        raise cause
    reason = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    reason = reason.partition(", unable to parse")[0]  # pydantic restates the expected type
    if not key:
        raise InputError(reason)
    if parse_pattern(details["input"]):
        raise make_not_per_layer_error(key, value_text)
    if details["type"] == "extra_forbidden":
        raise InputError(f"Unknown key '{key}'. `python -m lab.run --help` lists the keys.")
    if value_text == "None":
        reason = "write null for no value"
    if details["type"] == "literal_error":
        raise make_unknown_choice_error(
            key, value_text, details["ctx"]["expected"].split("'")[1::2]
        )
    raise InputError(f"{key}={value_text} is not valid: {reason}.")


def make_not_per_layer_error(key: str, text: str) -> InputError:
    return InputError(
        f"{key}={text} is a per-layer pattern, but '{key}' applies to the whole run. "
        f"Set one value, or sweep it with -m {key}=A,B."
    )


def format_setting(value: object) -> str:
    """Format `value` in command-line syntax."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def summarize_error(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]

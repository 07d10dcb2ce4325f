"""Convert each syntax for selecting a logger or a callback to flat settings.

For other keys a list is an axis. Here, as in Lightning, a list selects all of its items.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import HydraException

from lab.config.groups import INTEGRATION_GROUPS, quote_for_hydra
from lab.config.settings import Settings, format_setting
from lab.errors import InputError

TARGET_KEY = "_target_"
DISABLED_VALUES = ("none", "null", "false")
SECRET_REGEX = re.compile(
    r"api_?key|secret|passw|credential|webhook|token\b|://[^/\s]*@", re.IGNORECASE
)


class ListValue(tuple[Any, ...]):
    """A list that is a single value, not an axis."""

    def __str__(self) -> str:
        return f"[{','.join(map(format_setting, self))}]"


def is_integration_key(key: str) -> bool:
    return key.partition(".")[0] in INTEGRATION_GROUPS


def flatten_integration_value(key: str, value: Any) -> Settings:
    """Flatten the `value` that a YAML file or the Python API sets for `key`."""
    if isinstance(value, Mapping) and value:
        parts = (flatten_integration_value(f"{key}.{name}", inner) for name, inner in value.items())
        return {name: inner for part in parts for name, inner in part.items()}
    if not isinstance(value, list | tuple):
        return {key: value}
    if key not in INTEGRATION_GROUPS:
        return {key: ListValue(value)}
    has_disabled_item = any(format_setting(item) in DISABLED_VALUES for item in value)
    if key == "callbacks" and len(value) > 1 and has_disabled_item:
        return {key: to_axis_values(value)}  # compares runs with and without callbacks
    settings: Settings = {key: ListValue(item for item in value if not isinstance(item, Mapping))}
    for index, item in enumerate(value):
        if isinstance(item, Mapping):
            item_key = f"{key}.{index}" if TARGET_KEY in item else key
            settings |= flatten_integration_value(item_key, item)
    return settings


def to_axis_values(values: Iterable[Any]) -> list[Any]:
    if any(isinstance(value, Mapping) for value in values):
        raise InputError("To compare callbacks with their arguments, name each under `axes:`.")
    return [ListValue(value) if isinstance(value, list | tuple) else value for value in values]


def parse_integration_value(key: str, text: str) -> Settings:
    """Parse a command-line value. Commas outside brackets define a sweep, except for `logger`."""
    try:
        (override,) = OverridesParser.create().parse_overrides([f"key={text}"])
    except HydraException:  # such as a URL with a query, or a path with accents
        if text.startswith("{") or (text.startswith("[") and key not in INTEGRATION_GROUPS):
            raise InputError(f"Cannot read {key}. Put each string in it in 'quotes'.") from None
        items = [item.strip() for item in text.strip("[]").split(",")]
        if key not in INTEGRATION_GROUPS or len(items) == 1:
            return {key: text.strip("[]") if key in INTEGRATION_GROUPS else text}
        return {key: ListValue(items) if key == "logger" or text.startswith("[") else items}
    if not override.is_sweep_override():
        return flatten_integration_value(key, override.value())
    if override.is_interval_sweep() or isinstance(override.value(), Glob):
        raise InputError(f"'{key}' takes no interval and no glob. List its values.")
    texts = override.sweep_string_iterator()
    values = [parse_integration_value(key, item).get(key, {}) for item in texts]
    if key == "logger":
        return flatten_integration_value(key, values)
    return {key: to_axis_values(values)}


def format_integration_value(value: Any, get_class_file: Callable[[type], str]) -> str:
    """Format a Python API `value` as text for `parse_integration_value`."""
    if isinstance(value, type):
        is_lightning_class = value.__module__.startswith("pytorch_lightning.")
        value = (
            f"{value.__module__}.{value.__name__}" if is_lightning_class else get_class_file(value)
        )
    if isinstance(value, Mapping):
        items = (f"{k}:{format_integration_value(v, get_class_file)}" for k, v in value.items())
        return f"{{{','.join(items)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(format_integration_value(item, get_class_file) for item in value)}]"
    if isinstance(value, str | Path):
        return quote_for_hydra(str(value)).replace(r"\${", "${")
    if value is None or isinstance(value, int | float):
        return format_setting(value)
    raise InputError(
        f"Each run creates its own {type(value).__name__}, so pass the class and its arguments, "
        'as in logger={"_target_": CSVLogger, "name": "x"}.'
    )


def list_selected_names(choice: Any) -> list[str]:
    names = map(format_setting, choice if isinstance(choice, tuple | list) else [choice])
    return [name for name in names if name.lower() not in DISABLED_VALUES]


def get_short_name(name: str) -> str:
    """Return the name that prefixes an integration's keys: `mine` for code/mine.py."""
    return Path(name).stem if name.endswith(".py") else re.split(r"[.:]", name)[-1]


def merge_settings(base: Settings, overrides: Settings) -> Settings:
    """Return `base | overrides`, without the arguments of integrations that are deselected."""
    retained = dict(base)
    for group in INTEGRATION_GROUPS:
        selector_keys = (group, f"{group}.{TARGET_KEY}")
        if all(
            key in base and base[key] == overrides[key] for key in selector_keys if key in overrides
        ):
            continue
        group_settings = {
            key: value for key, value in base.items() if key.partition(".")[0] == group
        }
        if not any(key == group or key.endswith(TARGET_KEY) for key in group_settings):
            continue
        old_names, new_names = (
            [*map(get_short_name, list_selected_names(settings.get(group)))]
            for settings in (base, overrides)
        )
        for key, value in group_settings.items():
            del retained[key]
            subkey = key.partition(".")[2]
            if subkey.partition(".")[0] in new_names:
                retained[key] = value
            elif subkey and len(old_names) == 1 and old_names[0] in new_names:
                retained[f"{group}.{old_names[0]}.{subkey}"] = value
    return retained | overrides


def resolve_relative_target(directory: Path, key: str, value: Any) -> Any:
    """Resolve a target against `directory`, that of its settings file, if it exists there."""
    if isinstance(value, ListValue):
        return ListValue(resolve_relative_target(directory, key, item) for item in value)
    if not (isinstance(value, str) and (key in INTEGRATION_GROUPS or key.endswith(TARGET_KEY))):
        return value
    file, name = split_target(value)
    if not (directory / file).is_file():
        return value
    return f"{directory / file}:{name}" if name else str(directory / file)


def split_target(target: str) -> tuple[Path, str]:
    """Split `mine.py`, `mine.py:Class` or `package.module.Class` into a file and a class name."""
    if match := re.fullmatch(r"(.+\.py)(?::(\w+))?", target):
        return Path(match[1]).expanduser(), match[2] or ""
    module, _, name = target.rpartition(".")
    return Path(f"{module.replace('.', '/')}.py"), name


def is_private_argument(argument: str) -> bool:
    """Return whether a stored command omits `argument`: a logger setting, or a credential."""
    key = argument.partition("=")[0].lstrip("+")
    return key.partition(".")[0] == "logger" or (
        is_integration_key(key) and bool(SECRET_REGEX.search(argument))
    )


def redact_secrets(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: "***" if SECRET_REGEX.search(f"{name} {value}") else value
        for name, value in arguments.items()
    }

"""Instantiate the class that a config selects in each group, with the values of its keys."""

import inspect
import pkgutil
from annotationlib import Format
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from lab.config.constructor_keys import get_class_keys, get_declared_keys
from lab.config.plugin_keys import load_plugin_class
from lab.config.schema import Choice, ModelConfig
from lab.config.settings import format_setting
from lab.errors import InputError


class Configurable:
    """A class whose typed constructor keywords are config keys.

    A keyword that the caller omits takes its value from the settings. So the base class's keys
    apply even if a subclass calls only `super().__init__(parts)`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _wrap_constructor(cls)  # type: ignore[method-assign]


def get_part_class(group: str, choice: Choice) -> Any:
    """Return the plug-in or built-in class that `choice` selects."""
    if choice.plugin:
        return load_plugin_class(choice.plugin, group)
    return _resolve_builtin_class(choice.get_target(group) or "")


def instantiate_part(group: str, choice: Choice, *arguments: Any) -> Any:
    cls = get_part_class(group, choice)
    part = cls.__new__(cls)
    vars(part).update(_settings=choice.arguments, _group=group)
    part.__init__(*arguments)
    return part


def resolve_constructor_keywords(
    part: Any, cls: type, constructor: Any, arguments: Any, keywords: dict[str, Any]
) -> Any:
    """Return `keywords`, plus the settings for the keys of `cls` that the caller omitted."""
    if "_settings" not in vars(part):  # constructed directly, such as a layout's second FFN
        vars(part)["_settings"] = _find_shared_settings(type(part), arguments)
    settings, names = vars(part)["_settings"], _list_parameter_names(constructor)[1:]
    passed = dict(zip(names, arguments, strict=False)) | keywords
    configured = {}
    for name, key in get_declared_keys(cls).items():
        if name in settings and name not in passed:
            configured[name] = settings[name]
        elif "_group" in vars(part) and settings.get(name) not in (key.default, passed.get(name)):
            raise InputError(
                f"{vars(part)['_group']}.{name} has no effect, since {type(part).__name__} fixes "
                f"it at {format_setting(passed.get(name))}. Remove it."
            )
    return configured | keywords


def _wrap_constructor(cls: type) -> Callable[..., None]:
    constructor = vars(cls)["__init__"]

    @wraps(constructor)
    def construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        keywords = resolve_constructor_keywords(self, cls, constructor, arguments, keywords)
        constructor(self, *arguments, **keywords)

    return construct


def _find_shared_settings(cls: type, arguments: tuple[Any, ...]) -> dict[str, Any]:
    """Return the configured values of the keys that `cls` shares with the selected components."""
    configs = (getattr(argument, "config", argument) for argument in arguments)
    config = next((config for config in configs if isinstance(config, ModelConfig)), None)
    if config is None or not (class_keys := get_class_keys(cls)):
        return {}
    return {
        name: choice.arguments[name]
        for group, choice in config.architecture_choices.items()
        for name, key in get_class_keys(get_part_class(group, choice)).items()
        if class_keys.get(name) == key and name in choice.arguments
    }


_resolve_builtin_class = cache(pkgutil.resolve_name)


@cache
def _list_parameter_names(constructor: Callable[..., None]) -> tuple[str, ...]:
    return tuple(inspect.signature(constructor, annotation_format=Format.FORWARDREF).parameters)

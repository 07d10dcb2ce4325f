"""Derive a component's config keys and their defaults from its typed constructor keywords.

A plug-in's keys are read from its class. A built-in option's keys are parsed from its source,
because importing the class would make `--help` and every input error wait for torch.
"""

import ast
import inspect
from annotationlib import Format
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, ConfigDict, create_model

from lab.config import fields
from lab.config.settings import validate_config

# A keyword whose default has any other type is not a key.
PRIMITIVE_TYPES = (type(None), bool, int, float, str)
SOURCE_ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class ConstructorKey:
    name: str
    annotation: Any
    default: Any
    declaring_class: str  # dotted name; subclasses inherit the key
    description: str = field(default="", compare=False)  # the keyword's trailing comment


ConstructorKeys = dict[str, ConstructorKey]


@cache
def get_class_keys(cls: type) -> ConstructorKeys:
    return {
        name: key for base in reversed(cls.__mro__) for name, key in get_declared_keys(base).items()
    }


@cache
def get_declared_keys(cls: type) -> ConstructorKeys:
    """Return the keys that `cls` declares, without the inherited ones."""
    constructor = vars(cls).get("__init__")
    if not inspect.isfunction(constructor) or cls.__module__.startswith("torch."):
        return {}
    namespace = inspect.unwrap(constructor).__globals__
    class_name = f"{cls.__module__}.{cls.__name__}"
    keys = {}
    signature = inspect.signature(constructor, annotation_format=Format.FORWARDREF)
    for name, parameter in signature.parameters.items():
        annotation = parameter.annotation
        if annotation is not parameter.empty and isinstance(parameter.default, PRIMITIVE_TYPES):
            if isinstance(annotation, str):  # from __future__ import annotations
                annotation = eval(annotation, namespace)
            keys[name] = ConstructorKey(name, annotation, parameter.default, class_name)
    return keys


@cache
def parse_builtin_keys(target: str) -> ConstructorKeys:
    """Equivalent to `get_class_keys` for the built-in class with the dotted name `target`."""
    module_name, _, class_name = target.rpartition(".")
    module = _parse_module(module_name)
    definition = module.classes[class_name]
    keys: ConstructorKeys = {}
    for base in map(ast.unparse, reversed(definition.bases)):
        base_module = module_name if base in module.classes else module.imports.get(base, "")
        if base_module.startswith("lab.") and base in _parse_module(base_module).classes:
            keys |= parse_builtin_keys(f"{base_module}.{base}")
    for method in definition.body:
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            args = method.args
            defaults = [*args.defaults, *args.kw_defaults]
            keywords = [*args.args, *args.kwonlyargs][len(args.args) - len(args.defaults) :]
            for keyword, default in zip(keywords, defaults, strict=True):
                if keyword.annotation and default:
                    hint, value = map(module.evaluate, (keyword.annotation, default))
                    comment = module.lines[keyword.lineno - 1].partition("  # ")[2]
                    keys[keyword.arg] = ConstructorKey(keyword.arg, hint, value, target, comment)
    return keys


def validate_key_values(
    keys: ConstructorKeys, values: Mapping[str, Any], group: str
) -> dict[str, Any]:
    """Return each key's value in `values`, converted to the key's type, or else its default."""
    validated = validate_config(_create_key_model(tuple(keys.values())), values, f"{group}.")
    return validated.model_dump(by_alias=True)


@cache
def _create_key_model(keys: tuple[ConstructorKey, ...]) -> Any:
    # The fields have aliases because pydantic reserves some names, such as `copy`.
    definitions: dict[str, Any] = {
        f"key_{key.name}": (_make_strict(key.annotation), fields.Field(key.default, alias=key.name))
        for key in keys
    }
    model_config = ConfigDict(
        extra="ignore",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        arbitrary_types_allowed=True,
    )
    return create_model("Keys", __config__=model_config, **definitions)


def _make_strict(annotation: Any) -> Any:
    """Make a numeric `annotation` reject booleans. pydantic would convert `true` to 1."""
    members = get_args(annotation) or (annotation,)
    is_number = bool not in members and (int in members or float in members)
    return (
        Annotated[annotation, BeforeValidator(fields.reject_boolean)] if is_number else annotation
    )


class _ParsedModule(dict[str, Any]):
    """A parsed `lab` module. As an `eval` namespace, it evaluates constants on demand."""

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.classes: dict[str, ast.ClassDef] = {}
        self.imports: dict[str, str] = {}
        self.constants: dict[str, ast.expr] = {}
        for node in ast.parse(text).body:
            if isinstance(node, ast.ClassDef):
                self.classes[node.name] = node
            elif isinstance(node, ast.ImportFrom):
                self.imports |= {alias.name: node.module or "" for alias in node.names}
            elif isinstance(node, ast.Assign):
                self.constants[ast.unparse(node.targets[0])] = node.value

    def __missing__(self, name: str) -> Any:
        return self.evaluate(self.constants[name])

    def evaluate(self, expression: ast.expr) -> Any:
        return eval(ast.unparse(expression), vars(fields), self)


@cache
def _parse_module(module: str) -> _ParsedModule:
    path = SOURCE_ROOT.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return _ParsedModule(file.read_text("utf-8"))

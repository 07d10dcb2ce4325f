"""Generate a module from a class's source and the imports, constants and definitions it references.

The text does not depend on the Python version. The caller verifies that it defines the same class.
"""

import ast
import inspect
import linecache
import math
import symtable
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from lab.plugins.class_digest import get_closure_variables, is_user_defined

ARRAY_CONSTRUCTORS = {"torch.Tensor": "torch.tensor", "numpy.ndarray": "numpy.array"}


class SourceUnavailableError(Exception):
    """A definition has no source text, or a value cannot be written as an expression."""


def generate_module_source(user_class: type) -> str:
    writer = _ModuleWriter()
    writer.bind_name(user_class.__name__, user_class)
    return "\n\n\n".join(filter(None, ["\n".join(sorted(writer.imports)), *writer.statements]))


class _ModuleWriter:
    """Statements are appended after the statements that they depend on."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self.bindings: dict[str, Any] = {}

    def bind_name(self, name: str, value: Any) -> str:
        if name in self.bindings:
            if self.bindings[name] is not value:
                raise SourceUnavailableError(f"{name} has two values")
            return name
        self.bindings[name] = value
        if isinstance(value, ModuleType):
            self.imports.add(_format_import(value.__name__, name))
        elif location := _find_library_location(value):
            self.imports.add(f"from {location[0]} {_format_import(location[1], name)}")
        elif _is_definition(value) and value.__name__ == name:
            self.statements.append(self._format_definition(value))
        else:
            self.statements.append(f"{name} = {self._format_value(value)}")
        return name

    def _format_definition(self, definition: Any) -> str:
        source, variables = _extract_definition(definition)
        for name in sorted(_find_global_names(symtable.symtable(source, "<cell>", "exec"))):
            if name in variables and name != "__name__":
                self.bind_name(name, variables[name])
        # `import scipy` does not import `scipy.special`.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Attribute) and (path := ast.unparse(node)) in sys.modules:
                package = path.partition(".")[0]
                if self.bindings.get(package) is sys.modules[package]:
                    self.imports.add(f"import {path}")
        return source

    def _format_value(self, value: Any) -> str:
        value_type = type(value)
        if value_type is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or value_type in (bool, int, float, str, bytes, range):
            return ascii(value)
        if value_type is dict:
            pairs = (f"{self._format_value(k)}: {self._format_value(v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        if value_type in (list, tuple, set, frozenset):
            ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            items = f"[{', '.join(map(self._format_value, ordered))}]"
            return items if value_type is list else f"{value_type.__name__}({items})"
        if location := _find_library_location(value):
            self.imports.add(f"import {location[0]}")
            return ".".join(location)
        if _is_definition(value):
            if value.__name__ == "<lambda>":
                return self._format_definition(value)
            return self.bind_name(value.__name__, value)
        if isinstance(value, PurePath):
            self.imports.add("import pathlib")
            return f"pathlib.Path({value.as_posix()!a})"
        if value_type is partial:
            self.imports.add("import functools")
            arguments = map(self._format_value, [value.func, value.args, value.keywords])
            return "functools.partial({}, *{}, **{})".format(*arguments)
        if (type_name := f"{value_type.__module__}.{value_type.__name__}") in ARRAY_CONSTRUCTORS:
            self.imports.add(f"import {value_type.__module__}")
            dtype = f"{value_type.__module__}.{str(value.dtype).removeprefix('torch.')}"
            elements = self._format_value(value.tolist())
            return f"{ARRAY_CONSTRUCTORS[type_name]}({elements}, dtype={dtype})"
        raise SourceUnavailableError(f"a {value_type.__name__} has no literal")


def _format_import(imported_name: str, bound_name: str) -> str:
    return f"import {imported_name}" + f" as {bound_name}" * (imported_name != bound_name)


def _is_definition(value: Any) -> bool:
    return isinstance(inspect.unwrap(value), type | FunctionType) and is_user_defined(value)


def _find_library_location(value: Any) -> tuple[str, str] | None:
    """The outermost module that exports `value`, and its name there. Inner ones vary by version."""
    name, module = getattr(value, "__name__", None), getattr(value, "__module__", None)
    if not (isinstance(name, str) and isinstance(module, str)) or _is_definition(value):
        return None
    packages = accumulate(module.split("."), lambda parent, child: f"{parent}.{child}")
    for package in (module.lstrip("_"), *packages) if module.startswith("_") else packages:
        if getattr(sys.modules.get(package), "__dict__", {}).get(name) is value:
            return package, name
    return None


def _find_global_names(table: symtable.SymbolTable) -> set[str]:
    names = {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return names.union(*map(_find_global_names, table.get_children()))


def _extract_definition(definition: Any) -> tuple[str, Mapping[str, Any]]:
    """The source of a class, a function or a lambda, and the variables in its scope."""
    definition = inspect.unwrap(definition)
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    functions = [f for f in map(inspect.unwrap, members) if isinstance(f, FunctionType)]
    module = sys.modules.get(definition.__module__)
    closures = {k: v for function in functions for k, v in get_closure_variables(function).items()}
    for lines, line_number, variables in _find_source_candidates(definition, functions, module):
        with suppress(SyntaxError):
            if source := _extract_node("".join(lines), definition.__name__, line_number):
                return source, {**variables, **closures}
    raise SourceUnavailableError(f"{definition.__name__} has no source")


def _find_source_candidates(
    definition: Any, functions: list[FunctionType], module: ModuleType | None
) -> Iterator[tuple[list[str], int, Mapping[str, Any]]]:
    """`inspect` finds the cell of a function but not of a class, so use the class's methods."""
    for function in functions:
        with suppress(OSError):
            lines, _ = inspect.findsource(function)
            yield lines, function.__code__.co_firstlineno, function.__globals__
    if module and (line_number := getattr(definition, "__firstlineno__", None)):
        file = getattr(module, "__file__", None)
        for name in [file] if file else reversed(list(linecache.cache)):
            yield linecache.getlines(name), line_number, vars(module)


def _extract_node(text: str, name: str, line_number: int) -> str | None:
    if name.strip("<>") not in text:
        return None
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Lambda) and (name, line_number) == ("<lambda>", node.lineno):
            return f"({ast.get_source_segment(text, node)})"
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
            first_line = min([node.lineno, *(d.lineno for d in node.decorator_list)])
            if first_line <= line_number <= (node.end_lineno or 0):
                source = "\n".join(text.split("\n")[first_line - 1 : node.end_lineno])
                return textwrap.dedent(source) if node.col_offset else source
    return None

"""A digest of a class's bytecode and of the values that it references.

It is comparable only within one Python version.
"""

import dis
import hashlib
import sys
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import Field
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lab.plugins.local_imports import is_installed

# Class attributes that Python and abc generate.
GENERATED_ATTRIBUTES = {
    *("_abc_impl", "__abstractmethods__", "__dict__", "__weakref__", "__module__", "__doc__"),
    *("__slotnames__", "__firstlineno__", "__static_attributes__"),
    *("__annotate_func__", "__annotations_cache__", "__annotations__"),
}
# These vary with whether a name is an import or a closure variable of the compiled unit.
IGNORED_OPCODES = ("PUSH_NULL", "NOP", "EXTENDED_ARG", "COPY_FREE_VARS")
OPCODE_ALIASES = {"LOAD_DEREF": "LOAD_GLOBAL", "LOAD_METHOD": "LOAD_ATTR"}


def compute_class_digest(user_class: type) -> str:
    return hashlib.sha256(repr(_canonicalize_value(user_class, [])).encode()).hexdigest()


def is_user_defined(definition: Any) -> bool:
    """Whether a class or a function is defined outside the lab and the installed libraries."""
    name = definition.__module__ or ""
    if name.partition(".")[0] in ("lab", *sys.stdlib_module_names) and name != "__main__":
        return False
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or file is None or not is_installed(Path(file))


def get_closure_variables(function: FunctionType) -> dict[str, Any]:
    values = (cell.cell_contents for cell in function.__closure__ or ())
    return dict(zip(function.__code__.co_freevars, values, strict=True))


def _canonicalize_value(value: Any, visited: list[Any]) -> Any:
    """Convert `value` to nested lists of strings, without line numbers or memory addresses."""
    if isinstance(value, ModuleType):
        file = getattr(value, "__file__", None)
        is_local = file and not is_installed(Path(file)) and value.__name__.split(".")[0] != "lab"
        return value.__name__, Path(file).read_bytes() if file and is_local else None
    if isinstance(value, type | FunctionType):
        if not is_user_defined(value) or any(value is other for other in visited):
            return value.__name__
        visited.append(value)
        value = (
            _list_class_fields(value) if isinstance(value, type) else _list_function_fields(value)
        )
    elif isinstance(value, CodeType):
        signature = value.co_varnames, value.co_argcount, value.co_kwonlyargcount
        value = [signature, list(_normalize_instructions(value))]
    elif isinstance(value, staticmethod | classmethod):
        value = [value.__func__]
    elif isinstance(value, property):
        value = [value.fget, value.fset]
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    elif isinstance(value, dict):
        value = list(value.items())
    elif isinstance(value, Field):
        value = [value.default, value.default_factory]
    elif isinstance(value, partial):
        value = [value.func, value.args, value.keywords]
    elif hasattr(value, "tolist"):  # an array or a tensor
        value = [value.tolist(), str(getattr(value, "dtype", ""))]
    elif not isinstance(value, list | tuple) and (
        is_user_defined(type(value)) or " at 0x" in repr(value)
    ):
        value = [type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None)]
    if isinstance(value, list | tuple):
        return [_canonicalize_value(item, visited) for item in value]
    return repr(value)


def _list_class_fields(user_class: type) -> list[Any]:
    attributes = {k: v for k, v in vars(user_class).items() if k not in GENERATED_ATTRIBUTES}
    return [user_class.__name__, user_class.__bases__, attributes]


def _list_function_fields(function: Any) -> list[Any]:
    code = function.__code__
    is_library_code = function.__globals__.get("__name__", "").startswith(("lab.", "torch."))
    if hasattr(function, "__wrapped__") and (
        is_library_code or is_installed(Path(code.co_filename))
    ):
        return [function.__wrapped__]
    variables = {name: function.__globals__.get(name) for name in _find_global_names(code)}
    variables |= get_closure_variables(function)
    return [code, function.__defaults__, function.__kwdefaults__, sorted(variables.items())]


def _normalize_instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    instructions = [op for op in dis.get_instructions(code) if op.opname not in IGNORED_OPCODES]
    offsets = [op.offset for op in instructions]
    for op in instructions:
        argument = bisect_left(offsets, op.argval) if op.opcode in dis.hasjrel else op.argval
        yield OPCODE_ALIASES.get(op.opname, op.opname), argument


def _find_global_names(code: CodeType) -> Iterator[str]:
    """`co_names` would also contain the attribute names."""
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _find_global_names(inner)

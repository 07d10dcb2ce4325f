"""Convert a class from a notebook to a plug-in file that workers can load and a run can store.

The file contains the class's source where that is available. Otherwise it contains the class
pickled by value, as bytecode that only the same Python version may execute.
"""

import hashlib
import pickle
import re
import sys
import tempfile
from abc import ABCMeta
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any

lazy import cloudpickle

from lab.errors import InputError
from lab.plugins.class_digest import compute_class_digest, is_user_defined
from lab.plugins.class_source import generate_module_source

CLASS_VARIABLE_NAME = "THE_CLASS"
HEADER_REGEX = re.compile(rb"# A notebook's class, pickled\. Its digest is ([0-9a-f]{64})\.\r?\n")
PICKLE_STATEMENT = f"{CLASS_VARIABLE_NAME} = pickle.loads(base64.b64decode("
BYTECODE_COMMENT = f"# Bytecode: {sys.implementation.cache_tag} {MAGIC_NUMBER.hex()}"
PICKLE_TEMPLATE = """\
# A notebook's class, pickled. Its digest is {digest}.
{bytecode_comment}
import base64
import pickle

{pickle_statement}{pickled!r}))
"""
# Prefixes of the temporary directories. A stored path thereby identifies a pickled class.
PICKLE_PREFIX, SOURCE_PREFIX = "lab-cells-", "lab-classes-"

_registered_files: dict[str, Path] = {}
_original_classes: dict[Path, type] = {}


@contextmanager
def open_class_registry() -> Iterator[Callable[[type], str]]:
    """Yield a function that registers a class under a name such as Mine.py, valid until exit."""

    def register_class(cls: type) -> str:
        file = _write_plugin_file(cls)
        if _registered_files.setdefault(file.name, file) != file:
            raise InputError(f"Two classes are called {cls.__name__}. Rename one of them.")
        return file.name

    try:
        yield register_class
    finally:
        _registered_files.clear()


def get_registered_file(name: str) -> Path | None:
    return _registered_files.get(name)


def parse_header_digest(source: bytes) -> str | None:
    return match[1].decode() if (match := HEADER_REGEX.match(source)) else None


def is_pickle_path(stored_path: str) -> bool:
    """Whether a run's plug-in was a pickled class. `stored_path` may be from any platform."""
    return PureWindowsPath(stored_path).parent.parent.name.startswith(PICKLE_PREFIX)


def has_foreign_bytecode(source: bytes) -> bool:
    is_pickle = f"\n{PICKLE_STATEMENT}".encode() in source
    return is_pickle and BYTECODE_COMMENT.encode() not in source.splitlines()


def check_bytecode_version(file: Path, source: bytes) -> None:
    """Another version's bytecode unpickles without an error and computes wrong results."""
    if has_foreign_bytecode(source):
        raise InputError(
            f"{file} contains the bytecode of another Python version, so it is not executed. "
            f"Define the class again and pass it: lab.load(run, plugins={file.stem})."
        )


def register_class_copy(file: Path, module: ModuleType) -> None:
    """Make instances of the copy in `module` pass `isinstance` with the notebook's class."""
    if isinstance(original := _original_classes.get(file), ABCMeta):
        original.register(getattr(module, CLASS_VARIABLE_NAME))


def _write_plugin_file(user_class: type) -> Path:
    source = _generate_verified_source(user_class)
    prefix = SOURCE_PREFIX if source else PICKLE_PREFIX
    source = source or _generate_pickle_source(user_class)
    # One directory per definition, so that a cell that is run again is imported again.
    content_key = parse_header_digest(source.encode()) or source
    directory = hashlib.sha256(f"{id(user_class)} {content_key}".encode()).hexdigest()[:16]
    file = Path(_get_temporary_directory(prefix).name, directory, f"{user_class.__name__}.py")
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(source.encode())
    _original_classes[file] = user_class
    return file


def _generate_verified_source(user_class: type) -> str | None:
    """None if the source is missing or defines another class, as after `Mine.gain = 2`."""
    namespace: dict[str, Any] = {"__name__": "__main__"}
    try:
        assignment = f"{CLASS_VARIABLE_NAME} = {user_class.__name__}"
        source = f"{generate_module_source(user_class)}\n\n\n{assignment}\n"
        exec(compile(source, "<cell>", "exec", dont_inherit=True), namespace)
        digests = {*map(compute_class_digest, (namespace[CLASS_VARIABLE_NAME], user_class))}
    except Exception:  # the class's body can raise anything
        return None
    return source if len(digests) == 1 else None


def _generate_pickle_source(user_class: type) -> str:
    try:
        pickled = b64encode(_pickle_by_value(user_class))
        digest = hashlib.sha256(MAGIC_NUMBER + compute_class_digest(user_class).encode())
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{user_class.__name__} refers to something that cannot be sent to a worker ({error}). "
            "Create that object inside the class, or save the class as a file."
        ) from None
    return PICKLE_TEMPLATE.format(
        digest=digest.hexdigest(),
        bytecode_comment=BYTECODE_COMMENT,
        pickle_statement=PICKLE_STATEMENT,
        pickled=pickled,
    )


def _pickle_by_value(user_class: type) -> bytes:
    module = sys.modules.get(user_class.__module__)
    by_value = module is not None and module.__name__ != "__main__" and is_user_defined(user_class)
    class_ids = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS
    already_tracked = set(class_ids)
    try:
        if by_value:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(user_class)
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)
        # Unpickling a tracked class overwrites the original's methods, which then ignore later
        # assignments to the notebook's globals.
        for tracked_class in set(class_ids) - already_tracked:
            cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.pop(class_ids.pop(tracked_class))


@cache
def _get_temporary_directory(prefix: str) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=prefix)

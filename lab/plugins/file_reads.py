"""Observe the files that user code opens, through an audit hook.

The hook is installed when the first plug-in or callback is used, so other runs have no overhead.
"""

import importlib.util
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple

from lab.plugins.call_monitor import monitor_calls
from lab.plugins.local_imports import is_installed

# What these modules open is code, a compiler cache or a font, whichever code called them.
IGNORED_MODULES = (
    *("importlib.", "_frozen_importlib", "linecache.", "zipimport.", "matplotlib."),
    *("torch._dynamo.", "torch._inductor.", "triton."),
)
# A plug-in that opens another run, as a teacher for example, reads its files through these.
TRANSPARENT_MODULES = ("lab.api.", "lab.inference.", "lab.study.trained_runs.")
SYSTEM_DIRECTORIES = (
    *("/dev/", "/proc/", "/sys/", "/etc/", "/usr/lib/"),
    # Other subdirectories contain data sets, such as /usr/share/dict/words.
    *(f"/usr/share/{name}/" for name in ("ca-certificates", "fonts", "locale", "mime", "zoneinfo")),
)
LAB_DIRECTORY = Path(__file__).parent.parent

AccessMode = Literal["read", "write", "list"]
StatSignature = tuple[int, int, int, int] | None


class FileAccess(NamedTuple):
    path: Path  # as passed to `open`, so possibly relative to the working directory
    mode: AccessMode
    source_files: frozenset[str]  # of the user code on the stack


listeners: list[Callable[[FileAccess], None]] = []
# By source file: the files that its code has read in this process.
observed_reads: defaultdict[str, dict[Path, StatSignature]] = defaultdict(dict)
_plugin_caches: list[Any] = []
_imported_sources: set[str] = set()  # of the loaded modules that user code imported


@cache
def install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)
    monitor_calls(importlib.import_module, _unload_unobserved_module)


def clear_on_reload[Function](cached_function: Function) -> Function:
    """Register a `functools` cache whose values may depend on a file that a plug-in read."""
    _plugin_caches.append(cached_function)
    return cached_function


def reload_plugins() -> None:
    """Make the next use of each plug-in import it again."""
    for cached_function in _plugin_caches:
        cached_function.cache_clear()


def unload_imported_modules(retained_files: Collection[Path] = ()) -> None:
    """Make user code import its modules again: a hit in `sys.modules` raises no audit event."""
    if source_files := _imported_sources - set(map(str, retained_files)):
        _imported_sources.difference_update(source_files)
        for name in list(sys.modules):
            if _get_module_file(name) in source_files:
                _unload_module(name)


def reload_stale_plugins() -> None:
    """Reload if a file changed since user code read it, as it can between a notebook's calls."""
    for reads in list(observed_reads.values()):
        signatures = {path: get_stat_signature(path) for path in list(reads)}
        if signatures != reads:
            reads.update(signatures)
            reload_plugins()


def get_stat_signature(path: Path) -> StatSignature:
    try:
        stat = path.stat()
    except OSError, ValueError:
        return None
    return stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size, stat.st_ino


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        frame = sys._getframe().f_back
        if frame and frame.f_code.co_name == "get_data" and _is_import_frame(frame):
            _report_import(os.fsdecode(arguments[0]), frame)
        else:
            is_write = arguments[2] & (os.O_WRONLY | os.O_CREAT)
            report_access(arguments[0], "write" if is_write else "read", frame)
    elif event == "os.rename":
        report_access(arguments[1], "write", sys._getframe().f_back)
    elif event in ("os.listdir", "os.scandir"):
        report_access(arguments[0] or ".", "list", sys._getframe().f_back)


def _report_import(filename: str, frame: FrameType | None) -> None:
    while frame and _is_import_frame(frame):
        frame = frame.f_back
    is_cached_bytecode = Path(filename).parent.name == "__pycache__" or bool(
        sys.pycache_prefix and filename.startswith(sys.pycache_prefix)
    )
    if is_cached_bytecode:
        with suppress(ValueError):  # a nonstandard filename
            filename = importlib.util.source_from_cache(filename)
    if not (_is_user_module_file(filename) and _find_user_source_files(frame)):
        return
    if is_cached_bytecode:
        # A .pyc file stays valid after an edit of equal size within one second. On OSError, the
        # loader opens the source file instead.
        raise OSError(f"The cached bytecode of {filename} may be stale.")
    _imported_sources.add(filename)
    report_access(filename, "read", frame)


def _unload_unobserved_module(frame: FrameType) -> None:
    """Make `import_module` read a module that other code, such as a notebook, imported earlier."""
    name = frame.f_locals["name"]
    filename = _get_module_file(name)
    if not filename or filename in _imported_sources or name == "__main__":
        return
    if _is_user_module_file(filename) and _find_user_source_files(frame.f_back):
        _unload_module(name)


def _unload_module(name: str) -> None:
    module = sys.modules.pop(name)
    package_name, _, attribute = name.rpartition(".")
    namespace = getattr(sys.modules.get(package_name), "__dict__", {})
    if namespace.get(attribute) is module:  # `from package import module` would return it
        del namespace[attribute]


def _get_module_file(name: str) -> str | None:
    # Static, since attribute access executes a lazily loaded module.
    filename = inspect.getattr_static(sys.modules.get(name), "__file__", None)
    return filename if isinstance(filename, str) else None


def _is_import_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib"))


def _is_user_module_file(filename: str) -> bool:
    return not (_is_library_file(filename) or Path(filename).is_relative_to(LAB_DIRECTORY))


def report_access(target: object, mode: AccessMode, frame: FrameType | None) -> None:
    """Notify the listeners if `frame` runs on behalf of user code."""
    if not isinstance(target, str | bytes | os.PathLike):  # a file descriptor or a buffer
        return
    if not (source_files := _find_user_source_files(frame)):
        return
    path = Path(os.fsdecode(target))
    if is_installed(path.absolute()) or str(path).startswith(SYSTEM_DIRECTORIES):
        return
    for source_file in source_files:
        if mode == "write":
            observed_reads[source_file].pop(path, None)
        else:
            observed_reads[source_file].setdefault(path, get_stat_signature(path))
    for listener in listeners:
        listener(FileAccess(path, mode, source_files))


def _find_user_source_files(frame: FrameType | None) -> frozenset[str]:
    """The files of the user code between `frame` and the lab's function that called that code."""
    source_files: set[str] = set()
    while frame:
        module, filename = f"{frame.f_globals.get('__name__')}.", frame.f_code.co_filename
        if module.startswith("lab."):
            if source_files or not module.startswith(TRANSPARENT_MODULES):
                return frozenset(source_files)
        elif not source_files and module.startswith(IGNORED_MODULES):
            break
        elif not _is_library_file(filename):
            source_files.add(filename)
        frame = frame.f_back
    # No function of the lab is on the stack: during a run, this is a thread of a plug-in.
    return frozenset(source_files if listeners else ())


@cache
def _is_library_file(filename: str) -> bool:
    return filename.startswith("<frozen ") or is_installed(Path(filename))

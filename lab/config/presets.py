"""Load presets and recipes (bundles): settings files that override the defaults, and that the
user's settings override."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lab.config.experiment_file import read_bundle_file
from lab.config.groups import BUNDLE_GROUPS, CONF_DIRECTORY, list_group_options
from lab.config.layer_patterns import parse_pattern
from lab.config.settings import Settings, format_setting, make_not_per_layer_error
from lab.errors import InputError, make_unknown_choice_error

_builtin_cache: dict[Path, Settings] = {}  # built-in bundles, which a sweep loads for each run


def load_bundles(settings: Mapping[str, Any], config_dir: Path | None) -> dict[Path, Settings]:
    """Load the bundles that `settings` selects, in order of increasing precedence."""
    bundles: dict[Path, Settings] = {}
    for group in BUNDLE_GROUPS:
        bundles |= load_bundle_chain(group, settings, config_dir)
    return bundles


def load_bundle_chain(
    group: str, settings: Mapping[str, Any], config_dir: Path | None
) -> dict[Path, Settings]:
    chain: dict[Path, Settings] = {}
    name, parent_directory = settings.get(group, ""), None
    while name != "":  # a preset may extend another, as in `preset: llama`
        path = _find_bundle(group, format_setting(name), parent_directory, config_dir, chain)
        chain[path] = _read_bundle(path, group)
        name, parent_directory = chain[path].pop(group, ""), path.parent
    return dict(reversed(chain.items()))


def _find_bundle(
    group: str,
    name: str,
    parent_directory: Path | None,
    config_dir: Path | None,
    visited: Mapping[Path, Any],
) -> Path:
    """A user's file takes precedence over a built-in one of the same name, and may extend it."""
    is_file = name.endswith((".yaml", ".yml"))
    if is_file:
        candidates = [(parent_directory or Path()) / Path(name).expanduser()]
    else:
        directories = (parent_directory, config_dir and config_dir / group, CONF_DIRECTORY / group)
        candidates = [directory / f"{name}.yaml" for directory in directories if directory]
    existing = [path.resolve() for path in candidates if path.is_file()]
    if unvisited := [path for path in existing if path not in visited]:
        return unvisited[0]
    if existing:
        raise InputError(f"The {group} {name} extends itself. Remove the circular reference.")
    if is_file:
        raise InputError(f"There is no {group} file {name}. Check the path.")
    if parse_pattern(name):
        raise make_not_per_layer_error(group, name)
    if Path(f"{name}.yaml").is_file():
        raise InputError(f"Unknown {group} '{name}'. Did you mean {group}={name}.yaml?")
    raise make_unknown_choice_error(group, name, list_group_options(group, config_dir))


def _read_bundle(path: Path, group: str) -> Settings:
    if path in _builtin_cache:
        return dict(_builtin_cache[path])
    settings = read_bundle_file(path, group)
    for key, value in settings.items():
        if isinstance(value, list | dict) or key == "seed":
            raise InputError(
                f"{path} sweeps '{key}', and a preset is one variant. Set one value there, "
                "or run the file as a study, with experiment=."
            )
    if path.parent.parent == CONF_DIRECTORY:
        _builtin_cache[path] = dict(settings)
    return settings

"""Collect the loggers or callbacks that a run's settings select, with their arguments."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lab.config.groups import CONF_DIRECTORY, list_yaml_names
from lab.config.integrations.catalog import LIGHTNING_CLASS_NAMES, reject_unsupported_callback
from lab.config.integrations.normalization import (
    TARGET_KEY,
    flatten_integration_value,
    get_short_name,
    list_selected_names,
    resolve_relative_target,
)
from lab.config.integrations.resolution import (
    can_accept_keyword,
    get_init_parameters,
    load_integration_class,
    resolve_target,
    validate_arguments,
)
from lab.config.schema import IntegrationSpec, RunConfig
from lab.config.settings import Settings, format_setting, nest_settings, summarize_error
from lab.errors import InputError, make_unknown_choice_error
from lab.storage.yaml_io import read_yaml

MAX_INCLUDE_DEPTH = 10


class IntegrationSelection:
    """`logger.KEY` sets an argument of the only logger; `logger.NAME.KEY`, of one of several."""

    def __init__(self, group: str, settings: Settings, config_dir: Path | None) -> None:
        self.group, self.config_dir = group, config_dir
        self.entries: dict[str, Settings] = {}  # name → target and dotted arguments
        for name in list_selected_names(settings.get(group)):
            self._select_entry(name, depth=0)
        prefix = f"{group}."
        self.group_settings = {
            k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)
        }
        self.key_destinations = self._assign_settings(self.group_settings, "")

    @cached_property
    def integrations(self) -> dict[str, IntegrationSpec]:
        """The specs by name. Keys that belong to another variant's callback are ignored."""
        specs = {}
        for name, entry in self.entries.items():
            requested = format_setting(entry[TARGET_KEY])
            target, plugin = resolve_target(self.group, requested, self.config_dir)
            if not plugin:
                reject_unsupported_callback(target.rpartition(".")[2])
            specs[name] = IntegrationSpec(group=self.group, name=name, target=target, plugin=plugin)
        for name, spec in specs.items():
            explicit_keys = {
                key for entry_name, key in self.key_destinations.values() if entry_name == name
            }
            cls, arguments = load_integration_class(spec), {}
            for key, value in self.entries[name].items():
                if key != TARGET_KEY and can_accept_keyword(cls, key.partition(".")[0]):
                    arguments[key] = value
                elif key != TARGET_KEY and key not in explicit_keys:
                    raise make_unknown_choice_error(
                        f"argument of {self.group}={name}", key, get_init_parameters(cls)
                    )
            specs[name] = spec.model_copy(
                update={"arguments": _serialize_arguments(self.group, arguments)}
            )
        return specs

    def has_key(self, key: str) -> bool:
        if key == self.group:
            return True
        name, subkey = self.key_destinations.get(key.partition(".")[2], (None, ""))
        if name is None or subkey in ("", TARGET_KEY):
            return name is not None
        cls = load_integration_class(self.integrations[name])
        return can_accept_keyword(cls, subkey.partition(".")[0])

    def make_unused_key_error(self, key: str) -> InputError:
        group, subkey = self.group, key.partition(".")[2]
        first = subkey.partition(".")[0]
        if first in self._list_options() and first not in self.entries:
            return InputError(f"'{key}' has no effect without {group}={first}. Add that.")
        if not self.entries:
            return InputError(
                f"'{key}' has no effect, since none is selected. Add {group}=NAME or "
                f"{group}.{TARGET_KEY}=CLASS. The names are {', '.join(self._list_options())}."
            )
        if subkey not in self.key_destinations:
            suggestions = " or ".join(f"{group}.{name}.{subkey}" for name in self.entries)
            return InputError(f"'{key}' is ambiguous. Write {suggestions}.")
        name, argument = self.key_destinations[subkey]
        prefix = key.removesuffix(argument)
        parameters = get_init_parameters(load_integration_class(self.integrations[name]))
        if not (valid := [prefix + parameter for parameter in parameters]):
            return InputError(f"Unknown key '{key}': {name} takes no arguments. Remove it.")
        return InputError(
            str(make_unknown_choice_error("key", key, valid)).partition(" `python")[0]
        )

    def _assign_settings(self, settings: Settings, default_name: str) -> dict[str, tuple[str, str]]:
        """Add `settings` to `self.entries`. Map each key to its entry's name and its argument."""
        if TARGET_KEY in settings:
            default_entry = default_name or get_short_name(str(settings[TARGET_KEY]))
            if len(self.entries) == 1 and not default_name:
                (default_entry,) = self.entries
            self.entries.setdefault(default_entry, {})
        else:
            for key in settings:
                if key.partition(".")[2] == TARGET_KEY:
                    self.entries.setdefault(key.partition(".")[0], {})
            default_entry = next(iter(self.entries)) if len(self.entries) == 1 else ""
        destinations = {}
        for key, value in settings.items():
            name, _, subkey = key.partition(".")
            if name not in self.entries or not (subkey or value is None):
                name, subkey = default_entry, key
            if name:
                destinations[key] = name, subkey
                self.entries[name][subkey] = value
        # `callbacks.early_stopping=null` disables one of several callbacks.
        self.entries = {name: entry for name, entry in self.entries.items() if "" not in entry}
        return destinations

    def _select_entry(self, name: str, depth: int) -> None:
        name = "tensorboard" if name == "true" else name
        files = [
            root / self.group / f"{name}.yaml" for root in (self.config_dir, CONF_DIRECTORY) if root
        ]
        if name in self._list_options():
            return self._read_option_file(next(filter(Path.is_file, files)), depth)
        if "." not in name and name not in LIGHTNING_CLASS_NAMES[self.group]:
            if "progress" in name.lower():
                reject_unsupported_callback("ProgressBar")
            raise InputError(
                f"{make_unknown_choice_error(self.group, name, self._list_options())} For another "
                f"class, pass its file or its name, as in {self.group}.{TARGET_KEY}=my_module.Mine."
            )
        if get_short_name(name) in self.entries:
            raise InputError(f"{self.group}= names {get_short_name(name)} twice. Name it once.")
        self.entries[get_short_name(name)] = {TARGET_KEY: name}

    def _read_option_file(self, file: Path, depth: int) -> None:
        """Read an option file: one `_target_` or several named ones, plus its `defaults`."""
        tree = read_yaml(file)
        if not isinstance(tree, dict) or depth > MAX_INCLUDE_DEPTH:
            raise InputError(f"{file} must contain `key: value` lines, and not include itself.")
        outer_entries, self.entries = self.entries, {}
        for entry in tree.pop("defaults", None) or []:
            if entry != "_self_":
                self._select_entry(str(entry).removesuffix(".yaml"), depth + 1)
        tree = tree.get(self.group, tree) if len(tree) == 1 else tree  # @package _global_
        flat = flatten_integration_value(self.group, tree) if tree else {}
        settings = {
            key.partition(".")[2]: resolve_relative_target(file.parent, key, value)
            for key, value in flat.items()
        }
        if unassigned := settings.keys() - self._assign_settings(settings, file.stem).keys():
            raise InputError(
                f"In {file}, '{min(unassigned)}' belongs to no class. Add a `{TARGET_KEY}`."
            )
        self.entries = outer_entries | self.entries

    def _list_options(self) -> list[str]:
        roots = filter(None, (CONF_DIRECTORY, self.config_dir))
        return sorted({name for root in roots for name in list_yaml_names(root / self.group)})


def _serialize_arguments(group: str, arguments: Settings) -> str:
    try:
        return json.dumps(nest_settings(arguments), sort_keys=True)
    except TypeError, AttributeError, ValueError:
        raise InputError(
            f"The arguments of {group} are not JSON-serializable. Check them."
        ) from None


def resolve_arguments(
    integration: IntegrationSpec, config: RunConfig, run_directory: Path
) -> dict[str, Any]:
    """Resolve `${seed}`, `${oc.env:NAME}` and `${paths.output_dir}`; validate the arguments."""
    arguments = json.loads(integration.arguments)
    if "${" in integration.arguments:
        paths = {"output_dir": str(run_directory).replace("${", r"\${")}
        variables = config.model_dump(mode="json", exclude={"layers"}) | {"paths": paths}
        try:
            tree = OmegaConf.create(variables | {integration.group: arguments})
            arguments = OmegaConf.to_container(tree[integration.group], resolve=True)
        except OmegaConfBaseException as error:
            raise InputError(
                f"Cannot resolve {error.full_key}: {summarize_error(error)}."
            ) from None
    if missing := [name for name, value in arguments.items() if value == "???"]:
        raise InputError(
            f"{integration.name} needs a value. Add {integration.group}.{missing[0]}=VALUE."
        )
    return validate_arguments(integration, arguments)


def instantiate_integration(integration: IntegrationSpec, arguments: dict[str, Any]) -> Any:
    def instantiate_value(value: Any) -> Any:
        is_target = isinstance(value, dict) and TARGET_KEY in value
        return instantiate(value, _convert_="all") if is_target else value

    try:
        return load_integration_class(integration)(
            **{name: instantiate_value(value) for name, value in arguments.items()}
        )
    except Exception as error:
        raise InputError(
            f"Cannot instantiate {integration.group}={integration.name}: "
            f"{summarize_error(error).rstrip('.')}. Check its arguments."
        ) from error

"""Describe a transformers architecture, and check whether it can represent a model exactly.

An architecture lists the settings that it allows. Every other setting must be at its default, so
an export never silently ignores a key that is added to the lab later.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lab.config.compose import compose_config
from lab.config.constructor_keys import parse_builtin_keys
from lab.config.schema import ModelConfig
from lab.config.settings import Settings, flatten_config, format_setting
from lab.exporters.weights import LayerWeights, StateDict, WeightConventions

SettingRules = Mapping[str, Any]  # by key: an allowed value, a set of values, or a predicate


def accept_any_value(value: object) -> bool:
    return True


@dataclass(frozen=True)
class Architecture:
    name: str
    model_type: str
    class_name: str
    allowed_settings: SettingRules  # each must have the same value in all layers
    config_builders: Sequence[Callable[[ModelConfig], dict[str, Any]]]  # merged into config.json
    weight_converters: Sequence[Callable[[LayerWeights], StateDict]]  # merged for each layer
    conventions: WeightConventions = field(default_factory=WeightConventions)
    # A layer must match one alternative of each entry. Layers with the same match must be equal.
    layer_alternatives: Sequence[Sequence[SettingRules]] = ()
    # Each check yields the keys whose values are unsupported in combination.
    conflict_checks: Sequence[Callable[[ModelConfig], Iterator[str]]] = ()

    def find_unsupported_settings(self, config: ModelConfig) -> list[str]:
        """Return the settings of `config` that this architecture lacks, formatted as overrides."""
        plugin_overrides = {
            group: f"{group}={choice.name}{'.py' if choice.plugin else ''}"
            for layer in config.distinct_layer_configs
            for group, choice in layer.architecture_choices.items()
            if choice.plugin or choice.extends
        }
        settings = flatten_config(config)
        checks = [self._find_unsupported_keys, *self.conflict_checks]
        overrides = (
            plugin_overrides.get(key.partition(".")[0]) or _format_override(key, settings)
            for check in checks
            for key in check(config)
        )
        return list(dict.fromkeys([*plugin_overrides.values(), *overrides]))

    def build_config_json(self, config: ModelConfig) -> dict[str, Any]:
        return {"model_type": self.model_type, "architectures": [self.class_name]} | {
            key: value for build in self.config_builders for key, value in build(config).items()
        }

    def _find_unsupported_keys(self, config: ModelConfig) -> Iterator[str]:
        first_values: dict[tuple[int, str], Any] = {}
        for layer in config.distinct_layer_configs:
            settings, defaults = _get_model_settings(layer), _get_default_settings(layer)
            selected = [
                _select_alternative(alternatives, settings)
                for alternatives in self.layer_alternatives
            ]
            for key, value in settings.items():
                rules = next((r for r in (*selected, self.allowed_settings) if key in r), None)
                if rules is None:
                    is_supported = value == defaults.get(key)
                else:
                    first_value = first_values.setdefault((id(rules), key), value)
                    is_supported = _matches_rule(rules[key], value) and value == first_value
                if not is_supported:
                    yield key


def _matches_rule(rule: Any, value: Any) -> bool:
    if callable(rule):
        return bool(rule(value))
    return value in rule if isinstance(rule, set) else value == rule


def _select_alternative(alternatives: Sequence[SettingRules], settings: Settings) -> SettingRules:
    """Return the alternative that best matches `settings`. Earlier rules take priority."""
    return max(
        alternatives,
        key=lambda rules: [_matches_rule(rules[key], settings.get(key)) for key in rules],
    )


def _get_model_settings(layer: ModelConfig) -> Settings:
    """Return the model's settings. An explicit value equal to its derived default becomes None."""
    settings = {
        key: value
        for key, value in flatten_config(layer).items()
        if key.partition(".")[0] in ModelConfig.model_fields
    }
    if layer.kv_heads == layer.heads:
        settings["attention.kv_heads"] = None
    if layer.head_size * layer.heads == layer.width:
        settings["attention.head_size"] = None
    return settings


def _get_default_settings(layer: ModelConfig) -> Settings:
    defaults = flatten_config(compose_config({}))
    for group, choice in layer.architecture_choices.items():
        if target := choice.get_target(group):
            defaults |= {
                f"{group}.{k.name}": k.default for k in parse_builtin_keys(target).values()
            }
    return defaults


def _format_override(key: str, settings: Settings) -> str:
    if key == "ffn.gated":  # the user sets it through the FFN's name
        key = "ffn.name"
    return f"{key.removesuffix('.name')}={format_setting(settings[key])}"

"""Validate a run's loggers and callbacks, and describe those that are part of its identity."""

import inspect
import json
import pkgutil
from annotationlib import Format
from pathlib import Path
from typing import Any

from lab.config.integrations.catalog import (
    EPOCH_BASED_REASON,
    MONITORABLE_METRICS,
    OBSERVER_CALLBACKS,
    SUPPORTED_HOOKS,
    UNSUPPORTED_HOOKS,
    VALIDATION_HOOKS,
    reject_unsupported_callback,
)
from lab.config.integrations.normalization import is_integration_key, redact_secrets
from lab.config.integrations.resolution import (
    LIGHTNING_BASE_CLASSES,
    LIGHTNING_MODULES,
    get_init_parameters,
    list_lightning_bases,
    load_integration_class,
)
from lab.config.integrations.selection import (
    IntegrationSelection,
    instantiate_integration,
    resolve_arguments,
)
from lab.config.schema import IntegrationSpec, RunConfig
from lab.config.settings import Settings, format_setting
from lab.errors import InputError
from lab.plugins.errors import format_source_location

PLACEHOLDER_RUN_DIRECTORY = Path("RUN")


def attach_integrations(config: RunConfig, integrations: list[IntegrationSpec]) -> RunConfig:
    if not integrations:
        return config
    descriptions = []
    for integration in integrations:
        arguments = resolve_arguments(integration, config, PLACEHOLDER_RUN_DIRECTORY)
        _validate_required_arguments(integration, arguments)
        if integration.group == "logger":
            _validate_logger(integration, arguments, integrations)
        else:
            _validate_callback(integration, arguments, config, integrations)
            if can_affect_training(integration):
                descriptions.append(_describe_callback(integration, arguments, config))
    update = {"integrations": tuple(integrations)} | (
        {"callbacks": " ".join(descriptions)} if descriptions else {}
    )
    return config.model_copy(update=update)


def can_affect_training(integration: IntegrationSpec) -> bool:
    """Return False only for loggers and `OBSERVER_CALLBACKS`, which are known to change nothing."""
    observers = [f"{LIGHTNING_MODULES['callbacks']}.{name}" for name in OBSERVER_CALLBACKS]
    return integration.group == "callbacks" and integration.target not in observers


def normalize_integration_settings(settings: Settings) -> Settings:
    """Return `settings` with the callbacks in canonical form, and without loggers or observers."""
    other_settings = {key: value for key, value in settings.items() if not is_integration_key(key)}
    callback_settings = {
        key: value for key, value in settings.items() if key.partition(".")[0] == "callbacks"
    }
    config_dir = Path(settings["config_dir"]).expanduser() if settings.get("config_dir") else None
    selection = IntegrationSelection("callbacks", callback_settings, config_dir)
    if not selection.integrations:
        # Any remaining keys are arguments for the callbacks of an axis or a preset.
        return other_settings | redact_secrets(
            {k: v for k, v in callback_settings.items() if k != "callbacks"}
        )
    calls = [
        _format_call(integration, json.loads(integration.arguments))
        for integration in selection.integrations.values()
        if can_affect_training(integration)
    ]
    return other_settings | ({"callbacks": " ".join(calls)} if calls else {})


def _format_call(integration: IntegrationSpec, arguments: dict[str, Any]) -> str:
    cls = load_integration_class(integration)
    defaults = {name: p.default for name, p in get_init_parameters(cls).items()}
    non_default = {k: v for k, v in arguments.items() if v != defaults.get(k, ...)}
    keywords = (f"{k}={format_setting(v)}" for k, v in sorted(redact_secrets(non_default).items()))
    name = cls.__name__ if integration.plugin else integration.target
    return f"{name.removeprefix(LIGHTNING_MODULES['callbacks'] + '.')}({', '.join(keywords)})"


def _describe_callback(
    integration: IntegrationSpec, arguments: dict[str, Any], config: RunConfig
) -> str:
    description = _format_call(integration, arguments)
    if integration.plugin:
        digests = [integration.plugin.sha256, *(digest for _, digest in integration.plugin.imports)]
        description += f"@{'+'.join(digest[:16] for digest in digests)}"
    # With a validation hook, the number of evaluations also affects the result.
    if set(_list_attribute_names(load_integration_class(integration))) & set(VALIDATION_HOOKS):
        description += f"/{config.trainer.evaluations}"
    return description


def _list_attribute_names(cls: type, user_defined_only: bool = False) -> list[str]:
    base_module = f"{LIGHTNING_MODULES['callbacks']}.callback"
    bases = [base for base in cls.__mro__ if base.__module__ != base_module]
    if user_defined_only:
        bases = [base for base in bases if not base.__module__.startswith("pytorch_lightning.")]
    return [name for base in bases for name in vars(base)]


def _validate_required_arguments(integration: IntegrationSpec, arguments: dict[str, Any]) -> None:
    supplied_by_lab = ["save_dir"] if integration.group == "logger" else []
    for name, parameter in get_init_parameters(load_integration_class(integration)).items():
        if parameter.default is parameter.empty and name not in (*arguments, *supplied_by_lab):
            raise InputError(
                f"{integration.name} needs a value. Add {integration.group}.{name}=VALUE."
            )


def _validate_hook_signature(cls: type, hook: str) -> None:
    method = inspect.getattr_static(cls, hook)
    base = pkgutil.resolve_name(LIGHTNING_BASE_CLASSES["callbacks"])
    expected = list(inspect.signature(getattr(base, hook)).parameters)
    try:
        if inspect.isfunction(method):
            keywords = {"stage": ""} if expected[-1] == "stage" else {}  # as Lightning passes it
            inspect.signature(method, annotation_format=Format.FORWARDREF).bind(
                *expected[: len(expected) - len(keywords)], **keywords
            )
    except TypeError:
        raise InputError(
            f"{format_source_location(method)}: `{hook}` has the wrong arguments. "
            f"Write {hook}({', '.join(expected)})."
        ) from None


def _validate_logger(
    integration: IntegrationSpec, arguments: dict[str, Any], integrations: list[IntegrationSpec]
) -> None:
    cls = load_integration_class(integration)
    if missing := sorted(cls.__abstractmethods__):
        raise InputError(
            f"{format_source_location(cls)}: {cls.__name__} has no `{missing[0]}`. Add it."
        )
    has_checkpoint_callback = any(
        "ModelCheckpoint" in list_lightning_bases(load_integration_class(other))
        for other in integrations
    )
    if arguments.get("log_model") and not has_checkpoint_callback:
        raise InputError("logger.log_model has no effect without callbacks=model_checkpoint.")


def _validate_callback(
    integration: IntegrationSpec,
    arguments: dict[str, Any],
    config: RunConfig,
    integrations: list[IntegrationSpec],
) -> None:
    cls = load_integration_class(integration)
    bases = list_lightning_bases(cls)
    for name in bases:
        reject_unsupported_callback(name)
    for hook in _list_attribute_names(cls, user_defined_only=True):
        if hook in UNSUPPORTED_HOOKS:
            reason = UNSUPPORTED_HOOKS[hook]
            raise InputError(f"{format_source_location(cls)}: `{hook}` cannot work here: {reason}.")
        if hook in SUPPORTED_HOOKS:
            _validate_hook_signature(cls, hook)
    if not set(_list_attribute_names(cls)) & set(SUPPORTED_HOOKS):
        raise InputError(
            f"{format_source_location(cls)}: {cls.__name__} has no hook that training calls. "
            "Define one, such as on_train_batch_end."
        )
    for name, value in arguments.items() if bases != ["Callback"] else ():
        uses_epochs = value == "epoch" or ("epoch" in name and value)
        if uses_epochs and (name, value) != ("every_n_epochs", 1):
            raise InputError(f"callbacks.{name} cannot work here: {EPOCH_BASED_REASON}. Remove it.")
    monitored = arguments.get("monitor") if bases != ["Callback"] else None
    may_log = any(other.group == "callbacks" and other.plugin for other in integrations)
    if monitored and monitored not in MONITORABLE_METRICS and not may_log:
        raise InputError(f"Nothing logs '{monitored}'. Use monitor=val_loss or train_loss.")
    if "WeightAveraging" in bases and config.trainer.strategy == "fsdp":
        raise InputError(
            f"{integration.name} cannot copy a sharded model. Use trainer.strategy=ddp."
        )
    instantiate_integration(integration, arguments)  # runs the constructor's validation

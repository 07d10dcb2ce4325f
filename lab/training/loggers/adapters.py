"""Adapters for the differences between Lightning loggers: destinations, and resuming a run."""

import os
from pathlib import Path
from typing import Any
from uuid import uuid4

lazy import mlflow
lazy import wandb
lazy from mlflow.exceptions import MlflowException

from lab.config.integrations.resolution import (
    get_init_parameters,
    list_lightning_bases,
    load_integration_class,
)
from lab.config.integrations.selection import instantiate_integration, resolve_arguments
from lab.config.schema import IntegrationSpec
from lab.errors import InputError
from lab.training.job import Job

DEFAULT_WANDB_PROJECT = "transformer-block-lab"


class LoggerAdapter:
    """The default adapter. Sent points cannot be deleted, so a resumed run sends only new ones."""

    def __init__(self, integration: IntegrationSpec, job: Job) -> None:
        self.integration, self.job = integration, job
        self.study_directory = job.run_directory.parent
        resolved = resolve_arguments(integration, job.config, job.run_directory)
        self.declared_parameters = get_init_parameters(load_integration_class(integration))
        self.user_arguments = {name: value for name, value in resolved.items() if value is not None}
        defaults = {
            name: value
            for name, value in self.get_default_arguments().items()
            if name in self.declared_parameters
        }
        self.arguments = resolved | {
            k: v for k, v in defaults.items() if k not in self.user_arguments
        }

    def get_default_arguments(self) -> dict[str, Any]:
        return {"save_dir": str(self.job.run_directory / self.integration.name)}

    def get_destination(self) -> list[object]:
        """Return the values, other than the user's arguments, that determine the destination."""
        return []

    def has_stored_run(self, run_id: str) -> bool:
        """Return False if the previously sent points are known to be missing."""
        return True

    def open_logger(self, run_id: str) -> tuple[Any, str]:
        """Return the logger and its run ID. Resume the run `run_id` if it exists."""
        return instantiate_integration(self.integration, self.arguments), ""

    def reset_run_if_needed(self, run_id: str, is_ahead: bool) -> bool:
        """Return whether to resend all points. `is_ahead`: the logger is past the checkpoint."""
        return False

    def close_logger(self, logger: Any, status: str) -> None:
        logger.finalize(status)

    def _get_resume_arguments(self, key: str, run_id: str) -> dict[str, str]:
        is_settable = key in self.declared_parameters and key not in self.user_arguments
        return {key: run_id} if run_id and is_settable else {}


class TensorBoardAdapter(LoggerAdapter):
    def get_default_arguments(self) -> dict[str, Any]:
        version = self.job.run_directory.name if "save_dir" in self.user_arguments else ""
        return {
            "save_dir": str(self.job.run_directory),
            "name": self.study_directory.name if version else "board",
            "version": version,
            "default_hp_metric": False,
        }

    def get_log_directory(self) -> Path:
        version = self.arguments.get("version", "")
        version_name = version if isinstance(version, str) else f"version_{version}"
        root = self.arguments.get("save_dir", self.job.run_directory)
        return Path(root, self.arguments.get("name", ""), version_name)

    def has_stored_run(self, run_id: str) -> bool:
        return self.get_log_directory().exists()


class CsvAdapter(TensorBoardAdapter):
    def get_default_arguments(self) -> dict[str, Any]:
        overrides = {} if "save_dir" in self.user_arguments else {"name": "csv"}
        return super().get_default_arguments() | overrides

    def has_stored_run(self, run_id: str) -> bool:
        return (self.get_log_directory() / "metrics.csv").exists()

    def reset_run_if_needed(self, run_id: str, is_ahead: bool) -> bool:
        return True  # a CSVLogger always overwrites its file


class MLflowAdapter(LoggerAdapter):
    def get_default_arguments(self) -> dict[str, Any]:
        directory = Path(self.user_arguments.get("save_dir", self.study_directory / "mlruns"))
        has_save_dir = "save_dir" in self.user_arguments
        environment_uri = None if has_save_dir else os.environ.get("MLFLOW_TRACKING_URI")
        return {
            "tracking_uri": environment_uri or directory.absolute().as_uri(),
            "experiment_name": os.environ.get("MLFLOW_EXPERIMENT_NAME", self.study_directory.name),
            "run_name": self.job.name,
        }

    def get_destination(self) -> list[object]:
        uri = self.arguments.get("tracking_uri")
        location = self.study_directory.name if self._is_in_study else uri
        return [location, self.arguments.get("experiment_name")]

    def has_stored_run(self, run_id: str) -> bool:
        runs = (self.study_directory / "mlruns").glob(f"*/{run_id}") if run_id.isalnum() else ()
        return any(runs) or not self._is_in_study

    @property
    def _is_in_study(self) -> bool:
        return self.arguments.get("tracking_uri") == (self.study_directory / "mlruns").as_uri()

    def open_logger(self, run_id: str) -> tuple[Any, str]:
        logger = self._create_logger(run_id)
        logger.experiment.set_tag(logger.run_id, "lab.folder", self.job.run_directory.name)
        logger.experiment.update_run(logger.run_id, status="RUNNING")
        return logger, logger.run_id

    def reset_run_if_needed(self, run_id: str, is_ahead: bool) -> bool:
        if "run_id" in self.user_arguments or not run_id.isalnum():
            return False
        try:
            client = self._create_logger(run_id).experiment
            run = client.get_run(run_id)
            is_same_run = run.data.tags.get("lab.folder") == self.job.run_directory.name
            if is_same_run and run.info.lifecycle_stage == "active":
                if not is_ahead:
                    return False
                client.delete_run(run_id)
        except MlflowException as error:
            # After a server error the run may still exist, and a new one would duplicate it.
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
        return True

    def _create_logger(self, run_id: str) -> Any:
        # MLflow 3 disables the file store by default, and mlflow-skinny has no other local store.
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        arguments = self.arguments | self._get_resume_arguments("run_id", run_id)
        logger = instantiate_integration(self.integration, arguments)
        previous_uri: Any = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        try:
            _ = logger.experiment
        finally:  # reading `experiment` sets the tracking URI for the entire process
            mlflow.set_tracking_uri(previous_uri)
        return logger


class WandbAdapter(LoggerAdapter):
    def get_default_arguments(self) -> dict[str, Any]:
        defaults: dict[str, Any] = {
            "name": self.job.name,
            "group": os.environ.get("WANDB_RUN_GROUP", self.study_directory.name),
            "project": os.environ.get("WANDB_PROJECT", DEFAULT_WANDB_PROJECT),
            "save_dir": self.user_arguments.get("dir")
            or os.environ.get("WANDB_DIR", str(self.study_directory)),
            "settings": {"console": "off", "quiet": True},  # the terminal shows all runs' progress
        }
        return defaults | ({"mode": "offline"} if self.user_arguments.get("offline") else {})

    def get_destination(self) -> list[object]:
        variables = ("WANDB_MODE", "WANDB_ENTITY", "WANDB_BASE_URL")
        return [*map(self.arguments.get, ("project", "group")), *map(os.environ.get, variables)]

    def open_logger(self, run_id: str) -> tuple[Any, str]:
        if wandb.run is not None:
            raise InputError("A W&B run is open, and each run needs its own. Call wandb.finish().")
        arguments = self.arguments | self._get_resume_arguments("id", run_id or uuid4().hex[:12])
        if "mode" in arguments:  # `offline` would set it for the rest of the process
            arguments.pop("offline", None)
        logger = instantiate_integration(self.integration, arguments)
        try:
            return logger, logger.experiment.id
        except wandb.errors.UsageError as error:  # W&B validates its arguments only here
            raise InputError(f"Cannot start logger={self.integration.name}: {error}") from error

    def close_logger(self, logger: Any, status: str) -> None:
        logger.finalize(status)
        logger.experiment.finish(exit_code=int(status != "success"))


ADAPTER_CLASSES = {
    "TensorBoardLogger": TensorBoardAdapter,
    "CSVLogger": CsvAdapter,
    "MLFlowLogger": MLflowAdapter,
    "WandbLogger": WandbAdapter,
}


def build_logger_adapters(job: Job) -> list[LoggerAdapter]:
    adapters = []
    for integration in (spec for spec in job.config.integrations if spec.group == "logger"):
        if (
            integration.target.endswith("loggers.TensorBoardLogger")
            and integration.arguments == "{}"
        ):
            continue  # every run already writes TensorBoard event files
        bases = list_lightning_bases(load_integration_class(integration))
        adapter_classes = (ADAPTER_CLASSES[name] for name in bases if name in ADAPTER_CLASSES)
        adapters.append(next(adapter_classes, LoggerAdapter)(integration, job))
    return adapters

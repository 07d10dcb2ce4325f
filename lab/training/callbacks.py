"""Build Lightning callbacks, call their validation hooks, and add their logs to the history."""

from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger

from lab.config.integrations.catalog import MONITORABLE_METRICS
from lab.config.integrations.resolution import get_init_parameters, load_integration_class
from lab.config.integrations.selection import instantiate_integration, resolve_arguments
from lab.training.callback_hooks import CallbackHookModule
from lab.training.evaluation import compute_validation_loss
from lab.training.job import Job
from lab.training.monitor import TrainingMonitor


def build_callbacks(job: Job) -> list[pl.Callback]:
    callbacks = []
    for integration in (spec for spec in job.config.integrations if spec.group == "callbacks"):
        arguments = resolve_arguments(integration, job.config, job.run_directory)
        cls = load_integration_class(integration)
        if (
            issubclass(cls, pl.callbacks.ModelCheckpoint)
            and "dirpath" in get_init_parameters(cls)
            and not arguments.get("dirpath")
        ):
            arguments["dirpath"] = job.run_directory / "checkpoints"
        callbacks.append(instantiate_integration(integration, arguments))
    return callbacks


class CallbackMonitor(TrainingMonitor):
    """Runs after the user's callbacks, so a checkpoint includes their changes and logs."""

    module: CallbackHookModule

    def attach_loggers(self, trainer: pl.Trainer) -> None:
        self.history_logger = HistoryLogger(self.job)
        loggers = [*(session.logger for session in self.logger_sync.sessions), self.history_logger]
        trainer.loggers = [self.module.intercept_logger_metrics(logger) for logger in loggers]

    def on_fit_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        super().on_fit_start(trainer, module)
        if self.history_writer:
            self.history_logger.experiment = self.history_writer.summary_writer

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        super().on_train_start(trainer, module)
        self._align_log_interval(trainer)

    def on_train_batch_end(self, trainer: pl.Trainer, *arguments: Any) -> None:
        super().on_train_batch_end(trainer, *arguments)
        self._align_log_interval(trainer)

    def teardown(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self.sync_loggers()
        trainer.loggers = []  # otherwise Lightning closes them before the final metrics

    def on_exception(self, trainer: pl.Trainer, *_: Any) -> None:
        trainer.loggers = []

    def run_validation(self, is_last: bool) -> None:
        self.module.call_hook("on_validation_start")
        self.module.call_hook("on_validation_epoch_start")
        unsharded = self.module.get_unsharded_learner()
        loss = compute_validation_loss(unsharded, quick=True)
        scalars = self.compute_validation_scalars(unsharded, loss)
        self._set_callback_metrics("val", loss)
        self.module.queue_logged_values()
        self.module.call_hook("on_validation_epoch_end")
        self.module.call_hook("on_validation_end")
        if self.history_writer and not (is_last or self.module.trainer.should_stop):
            self.history_writer.add_scalars(self.learner.step_count, scalars)

    def sync_loggers(self) -> None:
        self.module.queue_logged_values()
        self._flush_pending_points()
        super().sync_loggers()

    def state_dict(self) -> dict[str, Any]:
        self._flush_pending_points()
        return super().state_dict()

    def _log_training_point(self) -> None:
        super()._log_training_point()
        self._set_callback_metrics("train", self.last_logged_loss)

    def _flush_pending_points(self) -> None:
        for step, tag, value in self.module.drain_pending_points():
            if self.history_writer:
                self.history_writer.add_scalars(step, {tag: value})

    def _align_log_interval(self, trainer: Any) -> None:
        """Make Lightning's monitor callbacks log at the same steps as the run's curves."""
        should_log = self.should_log_at(self.learner.step_count + 1)
        trainer.log_every_n_steps = 1 if should_log else self.job.config.trainer.log_every

    def _set_callback_metrics(self, split: str, loss: float) -> None:
        """Expose `loss` under the names that a callback's `monitor` argument accepts."""
        names = (name for name in MONITORABLE_METRICS if split in name)
        self.module.trainer.callback_metrics.update(dict.fromkeys(names, torch.tensor(loss)))


class HistoryLogger(Logger):
    """Represents the run's TensorBoard event files in `trainer.loggers`."""

    name, version = "tensorboard", ""

    def __init__(self, job: Job) -> None:
        self.run_directory = job.run_directory
        self.experiment: Any = pl.loggers.logger.DummyExperiment()  # a SummaryWriter on rank 0

    @property
    def save_dir(self) -> str:
        return str(self.run_directory)

    log_dir = save_dir

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """No-op: scalars are intercepted before this call, and other values are unsupported."""

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """No-op: `HistoryWriter` writes the hyperparameters."""

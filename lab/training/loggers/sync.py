"""Send each point of a run's history to its Lightning loggers once, during or after training."""

import json
import logging
import re
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, Field

from lab.config.integrations.normalization import redact_secrets
from lab.config.integrations.resolution import load_integration_class
from lab.config.settings import flatten_config, summarize_error
from lab.errors import InputError
from lab.storage.io import compute_digest, load_record, save_record
from lab.storage.schema import HISTORY_FILENAME, RESULT_FILENAME, History, Result, VersionedRecord
from lab.training.job import Job
from lab.training.loggers.adapters import LoggerAdapter, build_logger_adapters

SYNC_STATE_FILENAME = "loggers.json"
# Lightning and callbacks call these too, so the guard is installed on the logger instance.
GUARDED_METHODS = ("log_metrics", "log_hyperparams", "log_graph", "save", "after_save_checkpoint")
URL_CREDENTIALS = re.compile(r"://[^/]*@")
PATH_ERRORS = (FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError)

log = logging.getLogger("lab.run")


class LoggerSyncState(BaseModel):
    run_id: str = ""
    last_steps: dict[str, int] = {}  # the last delivered step, by curve tag
    whole: bool = False  # whether all points, including the final metrics, were delivered
    error: str = ""  # the exception that ended the last attempt, if one did


class LoggerSyncRecord(VersionedRecord):
    """`loggers.json`: each logger's sync state, keyed by a digest of its destination."""

    sent: dict[str, LoggerSyncState] = Field(default_factory=dict)


class LoggerSession:
    """One logger and its sync state. Create it with `open_logger_session`.

    The logger's first exception disables it for the rest of the run. The sync state then records
    the error and the last delivered steps, from which the next command backfills the logger.
    """

    def __init__(self, adapter: LoggerAdapter, sync_state: LoggerSyncState) -> None:
        self.adapter, self.sync_state, self.status = adapter, sync_state, "failed"
        self.logger: Any = None

    def connect(self, step: int) -> None:
        adapter, sync_state = self.adapter, self.sync_state
        is_ahead = any(last_step > step for last_step in sync_state.last_steps.values())
        # Without the lock, concurrent workers would each create the study's experiment.
        with FileLock(adapter.study_directory / ".loggers"):
            is_stored = adapter.has_stored_run(sync_state.run_id)
            if not is_stored or adapter.reset_run_if_needed(sync_state.run_id, is_ahead):
                sync_state.run_id, sync_state.last_steps = "", {}
            self.logger, sync_state.run_id = adapter.open_logger(sync_state.run_id)
        getattr(self.logger, "experiment", None)  # Lightning reads this property, which may connect
        for name in GUARDED_METHODS:
            setattr(self.logger, name, partial(self._call_guarded, getattr(self.logger, name)))
        self.log_metrics = self.logger.log_metrics  # saved before `intercept_logger_metrics`
        if not sync_state.last_steps:
            self.logger.log_hyperparams(_collect_hyperparameters(adapter.job))

    def send_curves(self, curves: dict[str, list[tuple[int, float]]]) -> None:
        if self.sync_state.error:
            return
        rows: dict[int, dict[str, float]] = defaultdict(dict)
        for tag, points in curves.items():
            last_step = self.sync_state.last_steps.get(tag, -1)
            for step, value in reversed(points):
                if step <= last_step:
                    break
                rows[step][tag] = value
        for step, row in sorted(rows.items()):
            self.log_metrics(dict(row), step)
            self.logger.save()  # a buffered row is not delivered until this returns
            if self.sync_state.error:
                return
            self.sync_state.last_steps |= dict.fromkeys(row, step)

    def close(self) -> None:
        if self.logger is not None:
            with self._catch_errors():
                status = "failed" if self.sync_state.error else self.status
                self.adapter.close_logger(self.logger, status)
        self.sync_state.whole = self.status == "success" and not self.sync_state.error

    def _call_guarded(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        if not self.sync_state.error:
            with self._catch_errors():
                method(*args, **kwargs)

    @contextmanager
    def _catch_errors(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.record_error(error)

    def record_error(self, error: BaseException) -> None:
        if self.sync_state.error:
            return
        summary = f"{type(error).__name__}: {summarize_error(error)}".rstrip(": .")
        self.sync_state.error = self._redact_secrets(summary)
        if log.handlers:  # the run's log file, which is not open during a backfill
            details = self._redact_secrets("".join(traceback.format_exception(error)))
            log.warning("logger=%s is disabled.\n%s", self.adapter.integration.name, details)

    def _redact_secrets(self, text: str) -> str:
        """An exception message may quote the logger's arguments, and is stored with the run."""
        arguments = self.adapter.user_arguments
        for name, value in redact_secrets(arguments).items():
            if value == "***" and isinstance(arguments[name], str) and arguments[name]:
                text = text.replace(arguments[name], value)
        return URL_CREDENTIALS.sub("://", text)


@contextmanager
def open_logger_session(
    adapter: LoggerAdapter, sync_state: LoggerSyncState, step: int
) -> Iterator[LoggerSession]:
    """Raise `InputError` for invalid arguments, and record any other failure in `sync_state`."""
    sync_state.whole, sync_state.error = False, ""
    with closing(LoggerSession(adapter, sync_state)) as session:
        try:
            session.connect(step)
        except (Exception, SystemExit) as error:
            if not isinstance(error, InputError):
                session.record_error(error)
            elif _is_connection_error(error.__cause__):
                session.record_error(error.__cause__ or error)
            else:
                raise
        yield session


@dataclass
class LoggerSync:
    """The logger sessions of a run, which only rank 0 opens. Create it with `load_logger_sync`."""

    job: Job
    adapters: dict[str, LoggerAdapter]  # with the keys of `sync_record.sent`
    sync_record: LoggerSyncRecord
    exit_stack: ExitStack  # closes the sessions
    sessions: list[LoggerSession] = field(default_factory=list)

    def open_sessions(self, step: int, only_incomplete: bool = False) -> None:
        """Open the loggers for a run that resumes from `step`."""
        for key, adapter in self.adapters.items():
            sync_state = self.sync_record.sent.setdefault(key, LoggerSyncState())
            if only_incomplete and sync_state.whole and adapter.has_stored_run(sync_state.run_id):
                continue
            self.exit_stack.callback(self._save_sync_record)  # runs after the session closes
            session = self.exit_stack.enter_context(open_logger_session(adapter, sync_state, step))
            if not sync_state.error:
                self.sessions.append(session)
            self._save_sync_record()

    def send_history(self, history: History) -> None:
        for session in self.sessions:
            session.send_curves(history.curves)
            self._save_sync_record()

    def send_result(self, result: Result) -> None:
        if not self.sessions:
            return
        history = load_record(History, self.job.run_directory / HISTORY_FILENAME)
        metrics = _collect_final_metrics(result)
        final_curves = {f"final/{name}": [(result.steps, value)] for name, value in metrics.items()}
        for session in self.sessions:
            session.send_curves(history.curves | final_curves)
            session.status = "success"

    def _save_sync_record(self) -> None:
        save_record(self.sync_record, self.job.run_directory / SYNC_STATE_FILENAME)


def load_logger_sync(job: Job, exit_stack: ExitStack) -> LoggerSync:
    adapters = {_compute_sync_key(adapter): adapter for adapter in build_logger_adapters(job)}
    path = job.run_directory / SYNC_STATE_FILENAME
    has_record = adapters and path.exists()
    sync_record = load_record(LoggerSyncRecord, path) if has_record else LoggerSyncRecord()
    return LoggerSync(job, adapters, sync_record, exit_stack)


def backfill_loggers(job: Job) -> bool:
    """Send a finished run's missing points to its loggers. Return whether any was completed."""
    with FileLock(job.run_directory / ".lock"), ExitStack() as exit_stack:
        logger_sync = load_logger_sync(job, exit_stack)
        result = load_record(Result, job.run_directory / RESULT_FILENAME)
        logger_sync.open_sessions(result.steps, only_incomplete=True)
        logger_sync.send_result(result)
    return any(session.sync_state.whole for session in logger_sync.sessions)


def read_logger_errors(job: Job) -> dict[str, str]:
    """Return the last error of each of the job's loggers that failed, by logger name."""
    logger_sync = load_logger_sync(job, ExitStack())
    return {
        adapter.integration.name: sync_state.error
        for key, adapter in logger_sync.adapters.items()
        if (sync_state := logger_sync.sync_record.sent.get(key)) and sync_state.error
    }


def _is_connection_error(error: BaseException | None) -> bool:
    """HTTP clients raise subclasses of `OSError`, or chain their own exceptions to one."""
    if error is None:
        return False
    if isinstance(error, OSError):
        return not isinstance(error, PATH_ERRORS)
    return _is_connection_error(error.__cause__ or error.__context__)


def _collect_final_metrics(result: Result) -> dict[str, float]:
    extra = {k: v for k, v in (result.model_extra or {}).items() if isinstance(v, int | float)}
    size = {"tokens_per_second": result.tokens_per_second, "params": result.params}
    return {"val_loss": result.val_loss, **extra, **size}


def _collect_hyperparameters(job: Job) -> dict[str, Any]:
    settings = flatten_config(job.config)
    values = {key.removesuffix(".name"): v for key, v in settings.items() if ".plugin" not in key}
    return values | {axis: v for axis, v in job.hparam_columns.items() if axis not in settings}


def _compute_sync_key(adapter: LoggerAdapter) -> str:
    integration = adapter.integration
    arguments = redact_secrets(json.loads(integration.arguments))
    # Credentials do not identify the destination, and a digest would allow guessing them.
    destination = [URL_CREDENTIALS.sub("://", str(part)) for part in adapter.get_destination()]
    class_name = load_integration_class(integration).__name__
    return compute_digest(json.dumps([class_name, arguments, destination]).encode())

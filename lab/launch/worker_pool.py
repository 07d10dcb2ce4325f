"""A pool of reusable worker processes. A worker crash fails only the job that it was running."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any, Self
lazy from multiprocessing import forkserver

from lab import signals
from lab.errors import InputError, Interrupted, RunError, is_disk_full
from lab.training.job import ProgressListener

# fork() deadlocks after a multithreaded torch operation. A fork server only imports torch.
# macOS forbids Metal in a forked child, and Lightning probes it.
USES_FORK_SERVER = sys.platform not in ("win32", "darwin")
CAN_SIGNAL = sys.platform != "win32"  # on Windows, `terminate` kills without a checkpoint
PROCESS_CONTEXT: Any = multiprocessing.get_context("forkserver" if USES_FORK_SERVER else "spawn")
SHUTDOWN_TIMEOUT_SECONDS = 120
SIGKILL_EXIT_CODE = -9


@dataclass(frozen=True)
class JobResult:
    value: Any = None
    error: str | None = None
    has_disk_full_error: bool = False  # if so, every other run would also fail


JobFunction = Callable[[Any, ProgressListener], Any]
# Called with (item, message): None when the job starts, each TrainingProgress, then its JobResult.
JobObserver = Callable[[Any, Any], None]


def run_job(function: JobFunction, item: Any, listener: ProgressListener) -> JobResult:
    try:
        return JobResult(function(item, listener))
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError | RunError | OSError):
            return JobResult(error=str(error), has_disk_full_error=is_disk_full(error))
        message = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        return JobResult(error=message, has_disk_full_error=is_disk_full(error))


def start_fork_server() -> None:
    """Start the slow imports in the background."""
    if USES_FORK_SERVER:
        PROCESS_CONTEXT.set_forkserver_preload(["lab.launch.preload"])
        forkserver.ensure_running()


class WorkerPool:
    """Starts up to `max_workers` processes on demand. With 0, jobs run in the calling process."""

    def __init__(self, max_workers: int, env_vars: Sequence[dict[str, str]] = ()) -> None:
        self.max_workers = max_workers
        self.processes: dict[Connection, Any] = {}
        self.available_env_vars = list(env_vars) or [{}] * max_workers
        self.assigned_env_vars: dict[Connection, dict[str, str]] = {}
        self.shutdown_timeout_seconds = SHUTDOWN_TIMEOUT_SECONDS
        self.stop_reader, self.stop_writer = PROCESS_CONTEXT.Pipe(duplex=False)

    def run_jobs(
        self, function: JobFunction, items: Sequence[Any], observer: JobObserver
    ) -> list[JobResult]:
        results: dict[int, JobResult] = {}
        pending = deque(range(len(items)))
        busy: dict[Connection, int] = {}

        def handle_message(index: int, message: Any) -> None:
            if isinstance(message, JobResult):
                results[index] = message
            observer(items[index], message)

        while pending and not self.max_workers:
            index = pending.popleft()
            handle_message(index, None)
            handle_message(index, run_job(function, items[index], partial(handle_message, index)))
        while pending or busy:
            while pending and len(busy) < self.max_workers:
                idle = [pipe for pipe in self.processes if pipe not in busy]
                pipe = idle[0] if idle else self._start_worker()
                busy[pipe] = index = pending.popleft()
                handle_message(index, None)
                with suppress(OSError):  # an idle worker may have died; the next read reports it
                    pipe.send((function, items[index]))
            ready = wait(list(busy))
            for pipe in [pipe for pipe in busy if pipe in ready]:
                message = self._receive_message(pipe)
                index = busy.pop(pipe) if isinstance(message, JobResult) else busy[pipe]
                handle_message(index, message)
        return [results[index] for index in range(len(items))]

    def _receive_message(self, pipe: Connection) -> Any:
        try:
            message = pipe.recv()
        except EOFError, OSError:
            exit_code = self._remove_worker(pipe)
            error = f"Its process ended with status {exit_code}."
            if exit_code == SIGKILL_EXIT_CODE:
                error += " The system may have run out of memory: try fewer workers."
            return JobResult(error=error)
        if isinstance(message, JobResult) and message.error is not None:
            # Some errors, such as those in a CUDA kernel, leave the process unusable.
            self.processes[pipe].kill()
            self._remove_worker(pipe)
        return message

    def _remove_worker(self, pipe: Connection) -> int:
        process = self.processes.pop(pipe)
        self.available_env_vars.append(self.assigned_env_vars.pop(pipe))
        process.join()
        pipe.close()
        return process.exitcode

    def _start_worker(self) -> Connection:
        start_fork_server()
        parent_pipe, child_pipe = PROCESS_CONTEXT.Pipe()
        self.assigned_env_vars[parent_pipe] = env_vars = self.available_env_vars.pop(0)
        arguments = child_pipe, self.stop_reader, os.environ | env_vars
        process = PROCESS_CONTEXT.Process(target=_serve_jobs, args=arguments)
        with _hide_main_module():
            process.start()
        child_pipe.close()
        self.processes[parent_pipe] = process
        return parent_pipe

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Stop all workers. On SIGTERM, a busy worker saves a checkpoint before it exits."""
        try:
            for pipe, process in self.processes.items():
                if CAN_SIGNAL:
                    process.terminate()
                    continue
                self.stop_writer.close()  # wakes `_monitor_parent` in every worker
                with suppress(OSError):
                    pipe.send(None)  # a worker blocked in `recv` does not handle signals
            for process in self.processes.values():
                process.join(self.shutdown_timeout_seconds)
        finally:
            for pipe, process in self.processes.items():
                process.kill()
                pipe.close()


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep multiprocessing from importing, and therefore rerunning, the user's script."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def _serve_jobs(pipe: Connection, stop_reader: Connection, env_vars: dict[str, str]) -> None:
    os.environ.update(env_vars)
    threading.Thread(target=_monitor_parent, args=(stop_reader,), daemon=True).start()
    with (
        signals.handle_stop_signals(signals.raise_interrupted),
        suppress(Interrupted, EOFError, OSError),
    ):
        while job := pipe.recv():
            function, item = job
            pipe.send(run_job(function, item, pipe.send))


def _monitor_parent(stop_reader: Connection) -> None:
    """Raise SIGTERM when the parent closes the stop pipe, and exit when the parent exits."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    if parent.sentinel not in wait([stop_reader, parent.sentinel]):
        signal.raise_signal(signal.SIGTERM)
    parent.join()
    os._exit(1)

"""Display training progress: progress bars on a terminal, and log lines otherwise."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich import progress as bars
from rich.console import Console

from lab.launch.worker_pool import JobResult
from lab.storage.io import load_record
from lab.storage.schema import RESULT_FILENAME, Result
from lab.training.job import Job, TrainingProgress

SECONDS_BEFORE_ESTIMATE = 3


class ProgressDisplay:
    def __init__(self, console: Console, jobs: Sequence[Job]) -> None:
        self.console, self.jobs = console, jobs
        self.progress_bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.fields[statistics]}"),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self.total_steps = sum(job.config.steps for job in jobs)
        self.overall_task_id = self.progress_bars.add_task(
            "all runs", total=self.total_steps, statistics="", visible=len(jobs) > 1
        )
        self.task_ids: dict[str, bars.TaskID] = {}
        self.completed_steps: dict[str, int] = {}
        self.finished_run_count = 0
        self.trained_step_count = 0  # excludes steps completed before a resume
        self.started_at: float | None = None
        self.has_printed_estimate = False

    def __enter__(self) -> Self:
        self.progress_bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.progress_bars.live.stop()

    def __call__(self, job: Job, message: TrainingProgress | JobResult | None) -> None:
        if message is None:
            if job.name not in self.task_ids:  # a retried job already has a progress bar
                self.task_ids[job.name] = self.progress_bars.add_task(
                    job.name, total=job.config.steps, statistics=""
                )
        elif isinstance(message, TrainingProgress):
            self._update_progress(job, message)
        else:
            self._finish_job(job, message)
        self.progress_bars.update(
            self.overall_task_id, completed=sum(self.completed_steps.values())
        )

    def _update_progress(self, job: Job, progress: TrainingProgress) -> None:
        self.started_at = self.started_at or time.monotonic()
        steps = job.config.steps
        previous_step = self.completed_steps.get(job.name, progress.step)
        self.completed_steps[job.name] = progress.step
        self.trained_step_count += progress.step - previous_step
        statistics = f"loss {progress.loss:.3f}  {progress.tokens_per_second:,.0f} tokens/s"
        self.progress_bars.update(
            self.task_ids[job.name], completed=progress.step, statistics=statistics
        )
        if not self.trained_step_count:
            return
        elapsed = time.monotonic() - self.started_at
        steps_left = self.total_steps - sum(self.completed_steps.values())
        time_left = timedelta(seconds=round(elapsed * steps_left / self.trained_step_count))
        is_estimate_due = not self.has_printed_estimate and elapsed > SECONDS_BEFORE_ESTIMATE
        if len(self.jobs) > 1 and is_estimate_due:
            self.has_printed_estimate = True
            self.console.print(f"Estimated time left: {time_left}, at the speed of the first runs.")
        is_new_decile = progress.step * 10 // steps > previous_step * 10 // steps
        if len(self.jobs) == 1 and is_new_decile and not self.console.is_terminal:
            self.console.print(f"step {progress.step}/{steps}  {statistics}  {time_left} left")

    def _finish_job(self, job: Job, job_result: JobResult) -> None:
        self.finished_run_count += 1
        self.completed_steps[job.name] = job.config.steps
        self.progress_bars.remove_task(self.task_ids.pop(job.name))
        if len(self.jobs) > 1:
            summary = "crashed"
            if job_result.error is None:
                result = load_record(Result, job.run_directory / RESULT_FILENAME)
                qualifier = "scoring its initial " * (result.status == "diverged")
                summary = f"{result.status}, {qualifier}val_loss {result.val_loss:.4f}"
            self.console.print(
                f"[{self.finished_run_count}/{len(self.jobs)}] {job.name}: {summary}"
            )

"""Validate a study's loggers and callbacks, and send the curves of stored runs to its loggers."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.console import Console

from lab.config.integrations.validation import can_affect_training
from lab.config.request import StudyRequest
from lab.errors import InputError
from lab.formatting import format_truncated_list, make_printable, pluralize
from lab.training.job import Job
lazy from lab.training.loggers.sync import backfill_loggers, read_logger_errors

RUN_SPECIFIC_ARGUMENTS = ("version", "id", "run_id", "experiment_key", "dirpath")

LoggerErrors = dict[str, str]  # by logger name


def validate_integrations(request: StudyRequest) -> None:
    options = request.options
    run_count = len(request.variant_specs) * len(request.seeds)
    if run_count == 1 and not (options.tune or request.launcher_config.is_search):
        return
    for integration in (i for spec in request.variant_specs for i in spec.config.integrations):
        for name, value in json.loads(integration.arguments).items():
            is_fixed = value is not None and "${" not in str(value)
            if name in RUN_SPECIFIC_ARGUMENTS and is_fixed and not integration.plugin:
                raise InputError(
                    f"{integration.group}.{name} would put several runs in one location. "
                    "Remove it, so that each run gets a separate one."
                )


def backfill_stored_runs(
    jobs: Sequence[Job], trained_jobs: Sequence[Job], console: Console
) -> dict[Path, LoggerErrors]:
    """Backfill the loggers with stored runs. Return each run directory's logger errors."""
    trained_directories = {job.run_directory for job in trained_jobs}
    finished_jobs = [job for job in jobs if job.is_complete]
    stored_jobs = [job for job in finished_jobs if job.run_directory not in trained_directories]
    integrations = [integration for job in stored_jobs for integration in job.config.integrations]
    callbacks = [integration for integration in integrations if integration.group == "callbacks"]
    if observers := dict.fromkeys(c.name for c in callbacks if not can_affect_training(c)):
        console.print(
            f"{', '.join(observers)} can watch only runs that train now, and not the "
            f"{pluralize(len(stored_jobs), 'run')} already there. "
            "To train those again, use another output_dir."
        )
    if backfilled_count := sum(backfill_loggers(job) for job in stored_jobs if _has_logger(job)):
        console.print(
            f"The logger now has the curves of {pluralize(backfilled_count, 'earlier run')}."
        )
    logged_jobs = filter(_has_logger, finished_jobs)
    return {job.run_directory: errors for job in logged_jobs if (errors := read_logger_errors(job))}


def format_logger_warning(errors_by_run: Mapping[Path, LoggerErrors]) -> str:
    """Return one warning for all runs, with one error for each logger."""
    errors = {name: error for run in errors_by_run.values() for name, error in run.items()}
    causes = format_truncated_list(
        [f"logger={name} failed ({error})" for name, error in errors.items()]
    )
    return make_printable(
        f"Warning: {causes} in {pluralize(len(errors_by_run), 'run')}. The results are saved. "
        "Run the same command again to backfill the missing points."
    )


def _has_logger(job: Job) -> bool:
    return any(integration.group == "logger" for integration in job.config.integrations)

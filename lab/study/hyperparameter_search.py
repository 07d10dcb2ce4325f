"""Let a Hydra sweeper, such as Optuna's, select the runs. Each trial returns its mean loss."""

import time
from collections.abc import Callable
from functools import partial
from statistics import fmean

from rich.console import Console

from lab.config.command import ParsedCommand
from lab.config.overrides import parse_overrides
from lab.config.request import expand_command
from lab.config.settings import summarize_error
from lab.errors import InputError, RunError
from lab.report.publish import write_report
from lab.report.run_summary import create_console
from lab.report.terminal import print_study_report
from lab.storage.io import load_record
from lab.storage.schema import RESULT_FILENAME, Result
from lab.study.resume import StudySpec, resolve_study
lazy from lab.launch.hydra_launcher import run_preemptible
lazy from lab.study.planner import RunSpec

UNSUPPORTED_OPTIONS = {"match", "tune", "baseline", "within", "metric", "workers"}

type TrainTrial = Callable[[StudySpec, Console], list[RunSpec]]


def run_search(study: StudySpec, console: Console, train_trial: TrainTrial) -> None:
    """The variants of `study` are the corners of the search space, and are already validated."""
    request = study.request
    if unsupported := request.options.model_fields_set & UNSUPPORTED_OPTIONS:
        raise InputError(
            f"A search minimizes val_loss, one trial at a time. Remove {min(unsupported)}=."
        )
    console.print(f"Searching over {', '.join(request.axes)}.")
    if request.options.dry_run:
        return
    study.directory.mkdir(parents=True, exist_ok=True)
    objective = partial(_run_trial, request.command, train_trial, console.quiet)
    log_directory = study.directory / ".jobs" / str(time.time_ns())
    try:
        request.launcher_config.run_sweep(objective, request.command.search_space, log_directory)
    except InputError, RunError:
        raise
    except Exception as error:
        raise RunError(f"The sweeper failed: {summarize_error(error)}") from None
    print_study_report(write_report(study.directory), console)


def _run_trial(
    command: ParsedCommand, train_trial: TrainTrial, quiet: bool, overrides: list[str]
) -> float:
    request = expand_command(command, trial_settings=parse_overrides(overrides))
    train = partial(train_trial, resolve_study(request), create_console(quiet=True))
    runs = run_preemptible(train) if request.launcher_config.has_launcher else train()
    results = (load_record(Result, run.job.run_directory / RESULT_FILENAME) for run in runs)
    loss = fmean(result.val_loss for result in results)
    create_console(quiet).print(f"{request.variant_specs[0].label}: val_loss {loss:.4f}")
    return loss

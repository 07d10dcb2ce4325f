"""`seed=auto` through user commands. Most runs are simulated."""

import json
import re
import shutil

import numpy as np
import pytest

import lab
from lab.errors import Interrupted, RunError
from lab.launch import distributed
from lab.report.comparison import analyze_study
from lab.report.publish import write_report
from lab.report.text.commands import (
    format_reproduce_command,
)
from lab.report.text.sections import NEXT_STEPS_HEADING
from lab.study.selection import select_runs
from tests.support.project import SMALL_ARGUMENTS
from tests.support.study_outputs import (
    read_csv_rows,
)
from tests.support.synthetic_studies import write_run

# Each FFN's true effect and standard deviation: large, small, and too noisy to detect.
TRUE_EFFECTS = {"relu": (0, 0), "gelu": (-0.3, 0.002), "swish": (0.02, 0.01), "relu2": (0, 0.1)}


AUTO_SEED_COMMAND = "ffn=relu,gelu,swish,relu2 seed=auto max_seeds=13"


@pytest.fixture
def simulated_study(project, monkeypatch):
    """Simulate training. It is interrupted after `interrupt_after` runs, if that is set."""
    project.interrupt_after, project.crashing_runs = None, ()

    def train(job, listener):
        config = job.config
        if len(project.trained_jobs) == project.interrupt_after:
            raise Interrupted(15)
        if (config.ffn.name, config.seed) in project.crashing_runs:
            raise ValueError("broken")
        difference, deviation = TRUE_EFFECTS.get(config.ffn.name, (-0.05, 0.01))
        noise = np.random.default_rng([config.seed, *config.ffn.name.encode()]).normal()
        loss = 2 + difference + deviation * noise + 0.01 * np.log(config.lr / 0.003) ** 2
        write_run(job.run_directory, {}, points=2, val_loss=loss, lr=config.lr, precision="32")
        (job.run_directory / "last.ckpt").touch()
        project.trained_jobs.append(job)

    monkeypatch.setattr(distributed, "train_in_process", train)
    monkeypatch.setattr("lab.study.runner.measure_throughput", lambda *_: None)
    monkeypatch.setattr("lab.report.publish.write_tensorboard_summary", lambda _: None)
    return project


def read_verdicts_and_runs(study):
    """Return the verdicts, and the runs that they are based on."""
    verdicts = [row | {"exploratory": ""} for row in read_csv_rows(study, "comparisons.csv")]
    return verdicts, [
        (row["ffn"], row["seed"], row["val_loss"]) for row in read_csv_rows(study, "runs.csv")
    ]


def test_comparisons_stop_independently_and_outputs_agree(simulated_study):
    trained_count = simulated_study.run_command(AUTO_SEED_COMMAND)
    comparison = simulated_study.result.comparison
    verdicts = {
        c.variant_values["ffn"]: (c.verdict, c.estimate.sample_size) for c in comparison.verdicts
    }
    swish_seed_count = verdicts["swish"][1]
    assert verdicts == {
        "gelu": ("better", 3),
        "swish": ("worse", swish_seed_count),
        "relu2": ("inconclusive", 13),
    }
    assert swish_seed_count in (4, 6, 9)
    assert (
        trained_count
        == 13 + 3 + swish_seed_count + 13
        == len(read_csv_rows(simulated_study.study_directory, "runs.csv"))
    )
    assert "Plan: 12 runs to do, 0 already there." in simulated_study.stdout
    assert "at least 12 runs to go, and at most 52." in simulated_study.stdout
    assert "3 successful runs could still fail in up to 63% of its runs" in simulated_study.stdout
    assert not (comparison.is_exploratory or comparison.is_interim)

    table = {row["variant"]: row["seeds"] for row in comparison.table.rows}
    for row in read_csv_rows(simulated_study.study_directory, "comparisons.csv"):
        assert table[row["variant"]] == row["seeds"] == str(verdicts[row["variant"][4:]][1])
    assert repr(analyze_study(simulated_study.study_directory)) == repr(comparison)
    assert (
        simulated_study.run_command(AUTO_SEED_COMMAND)
        == 0
        == simulated_study.run_command("ffn=relu,gelu,swish,relu2")
    )
    assert simulated_study.stdout.count("Plan:") == 1
    assert f"Plan: 0 runs to do, {trained_count} already there." in simulated_study.stdout
    assert not simulated_study.result.comparison.is_exploratory


def test_interruptions_crashes_and_cached_runs_do_not_change_verdicts(simulated_study):
    run_count = simulated_study.run_command(f"{AUTO_SEED_COMMAND} output_dir=clean")
    expected = read_verdicts_and_runs(simulated_study.study_directory)

    # The second interruption is between two interim analyses.
    for simulated_study.interrupt_after in (run_count + 7, run_count + 12, run_count + 16):
        with pytest.raises(Interrupted):
            simulated_study.run_command(f"{AUTO_SEED_COMMAND} output_dir=killed study=it")
        interim = write_report(simulated_study.directory / "killed/it")
        assert interim.is_interim and not interim.is_exploratory
    simulated_study.interrupt_after, simulated_study.crashing_runs = None, [("relu2", 7)]
    with pytest.raises(RunError, match="1 run crashed"):
        simulated_study.run_printed_commands(interim.sections[NEXT_STEPS_HEADING][0].command)
    simulated_study.crashing_runs = ()
    simulated_study.run_printed_commands(
        analyze_study("killed/it").sections[NEXT_STEPS_HEADING][0].command
    )
    assert (
        len(simulated_study.trained_jobs) == 2 * run_count
        and read_verdicts_and_runs(simulated_study.study_directory) == expected
    )
    assert not simulated_study.result.comparison.is_exploratory

    simulated_study.run_command("ffn=relu,gelu,swish,relu2 'seed=range(1,15)' study=fixed")
    assert simulated_study.run_command(f"{AUTO_SEED_COMMAND} study=shares") == 4
    assert read_verdicts_and_runs(simulated_study.study_directory) == expected
    assert not simulated_study.result.comparison.is_exploratory
    assert simulated_study.run_command(f"{AUTO_SEED_COMMAND} study=fixed") == 0
    assert (
        read_verdicts_and_runs(simulated_study.study_directory) == expected
        and simulated_study.result.comparison.is_exploratory
    )
    assert f"Left out: {60 - run_count} runs on seeds" in simulated_study.stdout


def test_sweep_interrupted_between_interim_analyses_is_interim(simulated_study, monkeypatch):
    monkeypatch.setattr(
        "lab.study.runner.select_runs",
        lambda plan, analyses: None if analyses else select_runs(plan, analyses),
    )
    assert simulated_study.run_command(AUTO_SEED_COMMAND) == 12
    assert simulated_study.result.comparison.is_interim
    assert "No result yet for 3 of 15 runs" in simulated_study.stdout


def test_printed_commands_extend_reproduce_and_confirm_study(simulated_study):
    simulated_study.run_command("ffn=relu,relu2 seed=0,1,2")
    (next_step,) = simulated_study.result.comparison.sections[NEXT_STEPS_HEADING]
    assert simulated_study.run_printed_commands(next_step.command, "max_seeds=4") == 8
    assert {seed for _, seed in simulated_study.run_keys} == {3, 4, 5, 6}
    assert not simulated_study.result.comparison.is_exploratory

    expected = read_verdicts_and_runs(simulated_study.study_directory)
    (extension,) = simulated_study.result.comparison.sections[NEXT_STEPS_HEADING]
    command = format_reproduce_command(simulated_study.result.comparison.results)
    assert simulated_study.run_printed_commands(command, "output_dir=copy") == 8
    assert read_verdicts_and_runs(simulated_study.study_directory) == expected

    match = re.search(r"max_seeds=(\d+)", extension.command)
    assert int(match[1]) >= 8
    assert (
        simulated_study.run_printed_commands(extension.command.replace(match[0], "max_seeds=8"))
        == 8
    )
    assert simulated_study.result.comparison.is_exploratory
    confirmation = simulated_study.result.comparison.sections[NEXT_STEPS_HEADING][0]
    assert simulated_study.run_printed_commands(confirmation.command) == 16
    assert {seed for _, seed in simulated_study.run_keys} == set(range(11, 19))
    assert not simulated_study.result.comparison.is_exploratory


def test_listing_automatically_selected_seeds_makes_study_exploratory(simulated_study):
    simulated_study.interrupt_after = 14
    with pytest.raises(Interrupted):
        simulated_study.run_command(AUTO_SEED_COMMAND)
    simulated_study.interrupt_after = None
    simulated_study.run_command("ffn=relu,gelu,swish,relu2 seed=0,1,2,3")
    assert (
        simulated_study.result.comparison.is_exploratory and not simulated_study.manifest.auto_seeds
    )


def test_new_variant_is_compared_with_unrequested_variants(simulated_study):
    simulated_study.run_command("ffn=relu,gelu seed=auto max_seeds=6 study=it")
    assert simulated_study.run_command("ffn=relu2 study=it") == 6 + 3
    assert (
        simulated_study.result.comparison.is_exploratory
        and not simulated_study.result.comparison.is_interim
    )


def test_dry_run_prints_minimum_and_maximum_run_count(simulated_study):
    simulated_study.run_command(f"{AUTO_SEED_COMMAND} tune=lr dry_run=true")
    assert "at least 12 and at most 52 runs to compare" in simulated_study.stdout
    simulated_study.run_command("ffn=relu,gelu,relu2 seed=0,1,2,3 study=other")
    assert simulated_study.run_command("ffn=relu,gelu,relu2 seed=auto dry_run=true") == 0
    assert "Plan: 4 runs to do, 11 already there." in simulated_study.stdout
    assert "at least 4 runs to go, and at most 82." in simulated_study.stdout
    assert [path.name for path in (simulated_study.directory / "outputs").iterdir()] == ["other"]


def test_auto_seeds_combine_with_tune_match_within_and_experiment_file(simulated_study):
    (simulated_study.directory / "mine.yaml").write_text(
        "ffn: [relu, swiglu]\nnorm: [pre, post]\nwithin: norm\nmatch: params\ntune: lr\n"
        "tuning_seeds: 1\nseed: auto\nmax_seeds: 9\n"
    )
    simulated_study.run_command("experiment=mine.yaml width=32")
    comparison = simulated_study.result.comparison
    assert [trend.outcome for trend in comparison.effect_trends] == ["holds"]
    assert len(comparison.tuning_curves) == 4 and not (
        comparison.is_exploratory or comparison.is_interim
    )
    assert simulated_study.run_command("experiment=mine.yaml width=32") == 0
    simulated_study.run_command("experiment=mine.yaml width=32 seed=0,1 dry_run=true study=listed")
    assert "Plan: 0 runs to do, 8 already there." in simulated_study.stdout


def test_auto_seeds_train_real_runs_through_python_api(project):
    comparison = lab.sweep(
        *SMALL_ARGUMENTS.split(), norm=["pre", "post"], seed="auto", max_seeds=4, margin=9
    )
    assert len(project.trained_jobs) == 6 and not comparison.verdicts[0].should_add_seeds
    copy = shutil.copytree(comparison.results.directory, "copy")
    assert json.loads((comparison.results.directory / "report.json").read_text())["answer"] == [
        statement.text for statement in analyze_study(copy).summary
    ]

"""A command extends a study's manifest, without losing or repeating a finished run."""

import random
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from lab.errors import Interrupted
from lab.report.publish import write_report
from lab.report.text.commands import (
    format_confirmation_command,
    format_reproduce_command,
    format_resume_command,
)
from lab.storage.io import load_manifests
from lab.training.step import Learner
from tests.support.project import SMALL_ARGUMENTS

SHAPES_YAML = """
axes:
  shape:
    big model: {depth: 2, width: 8}
    می‌رود: {depth: 1, width: 12}
    '1.10': {depth: 1, width: 10, heads: 1}
match: params
seed: [0, 1]
"""
SHAPES_ARGUMENTS = SMALL_ARGUMENTS.replace("depth=1 width=8 heads=2", "experiment=shapes.yaml")


def test_requesting_subset_of_study_leaves_manifest_unchanged(project):
    Path("shapes.yaml").write_text(SHAPES_YAML + "heads: 2", "utf-8")
    project.run_command(
        "'shape=big model,می‌رود' question=Why? metric=bits_per_byte margin=0.5", SHAPES_ARGUMENTS
    )
    stored_manifest = (project.study_directory / "study.json").read_bytes()
    project.simulate_upgrade("a comment")
    for subset in (
        "shape=می‌رود",
        "'shape=می‌رود,big model'",
        "shape=می‌رود seed=1 trainer.threads=1",
    ):
        assert project.run_command(subset, SHAPES_ARGUMENTS) == 0
        assert (project.study_directory / "study.json").read_bytes() == stored_manifest
    assert not project.result.comparison.is_exploratory

    # A new variant is matched to the size of the baseline, which the command omits.
    assert project.run_command("shape=1.10", SHAPES_ARGUMENTS) == 2
    sizes = [
        group.compute_mean("non_embedding_params")
        for group in project.result.comparison.results.groups
    ]
    assert sizes == pytest.approx([sizes[0]] * 3, rel=0.03)
    assert project.manifest.throughput.keys() == {"shape=big model", "shape=می‌رود", "shape=1.10"}
    assert (project.manifest.question, project.manifest.margin) == ("Why?", 0.5)
    assert project.manifest.baseline == {"shape": "big model"}

    command = format_reproduce_command(project.result.comparison.results)
    run_keys, first = project.run_keys, project.manifest
    assert project.run_printed_commands(command, "output_dir=elsewhere") == 6
    assert (project.run_keys, project.manifest.question) == (run_keys, "Why?")
    assert project.manifest.baseline == first.baseline


def test_incomplete_grid_is_resumed_and_reproduced_with_same_runs(project):
    project.run_command("norm=pre,post seed=0 output_dir=here")
    project.run_command("norm=pre,output seed=1 output_dir=here")
    results, run_keys = project.result.comparison.results, project.run_keys
    (project.result.run_directories[1] / "result.json").unlink()
    assert project.run_printed_commands(format_resume_command(results, results.seeds)) == 1
    assert "output_dir" not in format_reproduce_command(results)
    assert project.run_printed_commands(format_reproduce_command(results)) == 4
    assert project.run_keys == run_keys


def test_confirmation_command_uses_seeds_unused_by_any_study(project):
    project.run_command("seed=7")
    project.run_command("norm=pre,post seed=0 study=s")
    results = project.result.comparison.results
    assert project.run_printed_commands(format_confirmation_command(results, 1)) == 2
    assert (project.study_directory.name, project.run_keys[0]) == ("s-confirm", ("post", 8))
    assert "seed=9 study=s-confirm2" in format_confirmation_command(results, 1)


@pytest.mark.parametrize("seed", range(3))
def test_random_command_sequence_never_loses_or_retrains_run(project, monkeypatch, seed):
    rng, load_next_batch = random.Random(seed), Learner.load_next_batch
    requested = {
        "study=named": set(),
        "": set(),
    }  # two studies with equal settings, which share their runs
    results = {}

    def load_batch_or_terminate(learner):
        if learner.config.width == 8 and rng.random() < 0.3:  # exclude the proxy model
            signal.raise_signal(signal.SIGTERM)
        load_next_batch(learner)

    for action in rng.sample(["add", "part", "kill", "move", "report", "upgrade"] * 2, 12):
        study = rng.choice(list(requested))
        norms = rng.sample(["pre", "post", "sandwich"], 2)
        seeds = rng.sample(range(3), rng.randint(1, 2))
        if action == "move":
            project.move_directory()
        elif action == "upgrade":
            project.simulate_upgrade(f"comment {len(results)}")
        elif action == "report":
            for directory in load_manifests(Path("outputs")):
                write_report(directory)
        else:
            if action == "part" and study and requested[study]:
                norms = norms[:1]
            requested[study] |= {(norm, seed) for norm in norms for seed in seeds}
            with monkeypatch.context() as patch, suppress(Interrupted):
                if action == "kill":
                    patch.setattr(Learner, "load_next_batch", load_batch_or_terminate)
                project.run_command(
                    f"norm={','.join(norms)} seed={','.join(map(str, seeds))} {study}"
                )

        studies = load_manifests(Path("outputs"))
        assert len(studies) == sum(map(bool, requested.values()))
        for directory, manifest in studies.items():
            run_keys = {
                (record.variant["norm"], record.seed): record.directory_name
                for record in manifest.run_records
            }
            assert run_keys.keys() == requested["study=named" if manifest.has_explicit_name else ""]
            for run_key, name in run_keys.items():
                if (path := directory / name / "result.json").exists() or (
                    directory,
                    run_key,
                ) in results:
                    assert (
                        results.setdefault((directory, run_key), path.read_text())
                        == path.read_text()
                    )
    training_counts = Counter(
        (job.config.norm.name, job.config.seed) for job in project.trained_jobs
    )
    assert set(training_counts.values()) == {1}

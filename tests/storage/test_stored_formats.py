"""Studies of every released format load completely. The files in `stored/` are never edited."""

import csv
import shutil
from pathlib import Path

import pytest

import lab
from lab.report.publish import write_report
from lab.report.text.commands import format_resume_command
from lab.storage.schema import FORMAT_VERSION
from lab.tasks import load_task
from lab.training.device import detect_environment
from lab.training.evaluation import compute_validation_loss
from lab.training.step import Learner
from tests.support.paths import STORED_DIRECTORY


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def study_directory(request, tmp_path):
    stored = STORED_DIRECTORY / f"format-{request.param}"
    return shutil.copytree(stored, tmp_path / "study")


def read_comparisons(study_directory):
    with (study_directory / "comparisons.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_report_reproduces_stored_verdicts(study_directory):
    expected_rows = read_comparisons(study_directory)
    (study_directory / "comparisons.csv").unlink()
    write_report(study_directory)
    assert (study_directory / "report.html").exists()
    for expected, actual in zip(expected_rows, read_comparisons(study_directory), strict=True):
        for column in ("variant", "baseline", "metric", "seeds", "verdict"):
            assert actual[column] == expected[column]
        for column in ("difference", "ci_low", "ci_high", "p_adjusted"):
            assert float(actual[column]) == pytest.approx(float(expected[column]))


def test_stored_weights_reproduce_stored_losses(study_directory):
    runs = [lab.load(path.parent) for path in study_directory.glob("*/result.json")]
    assert len(runs) == 4
    for run in runs:
        environment = detect_environment("cpu").model_copy(update={"precision": "32"})
        learner = Learner(run.config, load_task(run.config), environment)
        assert compute_validation_loss(learner) != pytest.approx(run.result.val_loss, abs=0.1)
        learner.model = run.model
        assert compute_validation_loss(learner) == pytest.approx(run.result.val_loss, abs=1e-4)


def test_format_2_study_continues_without_retraining(project):
    """Its runs lack every key that was added later, and have a different source digest."""
    study_directory = shutil.copytree(STORED_DIRECTORY / "format-2", Path("outputs/study"))
    project.run_printed_commands(
        format_resume_command(lab.compare(study_directory).results, [0, 1, 2]), "dry_run=true"
    )
    assert "2 runs to do, 4 already there" in project.stdout

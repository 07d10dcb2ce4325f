"""The status and advice of a run that is undertrained, stalled or overfit."""

import re

import numpy as np
import pytest

from lab.report.comparison import analyze_study
from lab.storage.io import save_record
from lab.storage.schema import HISTORY_FILENAME, RESULT_FILENAME, History
from tests.support.project import edit_json
from tests.support.runs import load_result_json
from tests.support.synthetic_studies import write_study

ALPHABET = list("abcdefghijklmnopqrstuvwxyz")


def write_random_words(path, word_count):
    """Text that a model can only memorize."""
    rng = np.random.default_rng(0)
    path.write_text(" ".join("".join(rng.choice(ALPHABET, 4)) for _ in range(word_count)))


def test_overfit_run_shows_its_epochs_and_is_not_advised_to_train_longer(project):
    write_random_words(project.directory / "words.txt", 80)
    project.run_command("task.path=words.txt width=32 steps=120 lr=1e-2 trainer.evaluations=8")
    result = load_result_json(project.result.run_directories[0])
    training_token_count = int(re.search(r"(\d+) training and", project.stdout)[1])
    assert result["epochs"] == pytest.approx(120 * 12 * 8 / training_token_count)
    assert f"trains for {result['epochs']:.3g} epochs" in project.stdout
    assert result["status"] == "overfit"
    assert "is overfitting" in project.stdout and "fewer steps or more data" in project.stdout
    assert not re.search("more steps|longer|collapsed|diverged", project.stdout)

    # Release 0.2.0 stored this run as collapsed, with no epochs.
    result_path = project.result.run_directories[0] / RESULT_FILENAME
    edit_json(result_path, lambda stored: stored.update(status="collapsed"))
    edit_json(result_path, lambda stored: stored.pop("epochs"))
    assert "1 run overfit" in str(analyze_study(project.study_directory))


@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [
        ("lr=1e-4 trainer.evaluations=8", "undertrained"),
        ("lr=1e-9 trainer.evaluations=8", "collapsed"),
        ("lr=3 trainer.evaluations=8", "collapsed"),
        ("lr=2e-3 trainer.evaluations=1", "undertrained"),
    ],
)
def test_slow_run_is_distinguished_from_stalled_and_unstable_runs(
    project, arguments, expected_status
):
    project.run_command(f"steps=24 {arguments}")
    assert load_result_json(project.result.run_directories[0])["status"] == expected_status
    assert f"Result: {expected_status}" in project.stdout
    assert ("more steps" in project.stdout) == (expected_status == "undertrained")


def test_stored_collapsed_runs_with_decreasing_loss_are_reported_as_undertrained(tmp_path):
    def get_result(variant, seed):
        return {"status": "collapsed", "val_loss": 3.6 + 0.3 * (variant["ffn"] == "relu")}

    write_study(tmp_path, {"ffn": ["relu", "swiglu"]}, outcome=get_result)
    falling_curve = [(step, 4.2 - 0.002 * step) for step in range(0, 201, 25)]
    for path in tmp_path.glob(f"*/{HISTORY_FILENAME}"):
        save_record(History(curves={"loss/val": falling_curve}), path)
    report = str(analyze_study(tmp_path))
    assert "No variant wins yet" in report and "try more steps" in report
    assert "collapsed" not in report

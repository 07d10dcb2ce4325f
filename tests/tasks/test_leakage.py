"""Overlap between scored data and training data."""

import re

import pytest

from lab.report.comparison import analyze_study
from lab.tasks import clear_task_cache
from tests.support.corpora import generate_pairs, write_data_file, write_directory
from tests.support.evaluation_data import TEST_TEXT, TRAIN_TEXT, VALIDATION_TEXT, train_run
from tests.support.runs import load_result_json


def test_training_overlap_is_reported_or_rejected(tmp_path, run_evaluate, capsys):
    trained_lines, new_lines = TRAIN_TEXT.split("\n"), TEST_TEXT.split("\n")
    contents = {
        "train.txt": TRAIN_TEXT,
        "valid.txt": VALIDATION_TEXT,
        "test.txt": " ".join(trained_lines[3:20]),
    }
    data_directory = write_directory(tmp_path / "data", contents)
    run_directory = train_run(tmp_path / "runs", "task=text", f"task.path={data_directory}")
    for arguments in ([], [f"task.path={data_directory / 'train.txt'}"]):
        with pytest.raises(SystemExit, match="2"):
            run_evaluate(run_directory, *arguments)
        assert "of the scored data is also in the training data" in capsys.readouterr().err
    mixed = write_data_file(tmp_path / "mixed.txt", "\n".join(trained_lines[:6] + new_lines))
    expected = len("".join(trained_lines[:6])) / len("".join(trained_lines[:6] + new_lines))
    reported = re.search(
        r"(\d+)% of the scored data", run_evaluate(run_directory, f"task.path={mixed}")[1]
    )
    assert int(reported[1]) / 100 == pytest.approx(expected, abs=0.02)
    assert (
        "scored data"
        not in run_evaluate(run_directory, f"task.path={data_directory / 'valid.txt'}")[1]
    )


def find_overlap_warnings(run_directory):
    statements = analyze_study(run_directory.parent).summary
    return [s.text for s in statements if s.tag == "warning" and "validation split" in s.text]


@pytest.mark.parametrize("task", ["text", "masked", "translation"])
def test_overlap_is_stored_and_checked_after_training_file_changes(
    tmp_path, task, run_evaluate, capsys, monkeypatch
):
    monkeypatch.setenv("LAB_CACHE", str(tmp_path / "cache"))
    suffix, arguments = "txt", ["arch=encoder"] if task == "masked" else []
    training, validation, unseen = (
        text.split("\n") for text in (TRAIN_TEXT, VALIDATION_TEXT, TEST_TEXT)
    )
    if task == "translation":
        suffix, arguments = "tsv", ["context=200", "task.header=false"]
        training, validation, unseen = (
            ["\t".join(pair) for pair in generate_pairs(20, seed)] for seed in range(3)
        )

    def write_lines(stem, lines):
        return write_data_file(tmp_path / f"{stem}.{suffix}", "\n".join(lines))

    validation += training[:8]
    training_path = write_lines("train", training)
    arguments += [f"task.validation_path={write_lines('valid', validation)}"]
    run_directory = train_run(
        tmp_path / "runs", f"task={task}", f"task.path={training_path}", *arguments
    )
    expected = len("".join(training[:8])) / len("".join(validation))
    if task == "translation":
        expected = 8 / len(validation)
    fraction = load_result_json(run_directory)["validation_overlap"]
    assert fraction == pytest.approx(expected, abs=0.02)
    (warning,) = find_overlap_warnings(run_directory)
    assert warning.startswith(f"{fraction:.0%} of the validation split")

    seen_argument = f"task.path={write_lines('seen', training[:10])}"
    unseen_argument = f"task.path={write_lines('unseen', unseen)}"

    def assert_only_training_data_is_rejected():
        clear_task_cache()
        with pytest.raises(SystemExit, match="2"):
            run_evaluate(run_directory, seen_argument)
        assert "100% of the scored data is also in the training data" in capsys.readouterr().err
        notes = run_evaluate(run_directory, unseen_argument)[1]
        assert "scored data" not in notes and "not checked" not in notes

    write_lines("train", training + unseen)
    assert_only_training_data_is_rejected()
    renamed_path = training_path.rename(tmp_path / "renamed")
    assert_only_training_data_is_rejected()

    monkeypatch.setenv("LAB_CACHE", str(tmp_path / "empty_cache"))
    assert "not in the cache and does not load" in run_evaluate(run_directory, seen_argument)[1]
    renamed_path.rename(training_path)
    assert (
        "not in the cache and has changed. 100%" in run_evaluate(run_directory, unseen_argument)[1]
    )


def test_disjoint_validation_split_has_no_overlap_warning(run_directory):
    assert load_result_json(run_directory)["validation_overlap"] == 0
    assert not find_overlap_warnings(run_directory)


def test_training_pairs_are_rejected_as_test_data(data_directory, tmp_path, run_evaluate, capsys):
    run_directory = train_run(
        tmp_path, "task=translation", f"task.path={data_directory / 'pairs'}", "context=200"
    )
    with pytest.raises(SystemExit, match="2"):
        run_evaluate(run_directory, f"task.path={data_directory / 'pairs/train.csv'}")
    assert "100% of the scored data is also in the training data" in capsys.readouterr().err

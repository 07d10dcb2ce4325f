"""`python -m lab.evaluate` scores a trained run on its test split, or on other data."""

import math

import pytest
import torch
from torch.nn import functional as F

import lab
from tests.support.corpora import (
    write_data_file,
    write_directory,
)
from tests.support.evaluation_data import TEST_TEXT, TRAIN_TEXT, VALIDATION_TEXT, train_run
from tests.support.runs import load_result_json


def compute_reference_loss(run_directory, *documents):
    loaded = lab.load(run_directory)
    end_id = loaded.tokenizer.end_of_document_id
    terminator = [] if end_id is None else [end_id]
    rows = ([*loaded.tokenizer.encode(text).tolist(), *terminator] for text in documents)
    tokens, context = torch.tensor([token for row in rows for token in row]), loaded.config.context
    windows = (tokens[start : start + context + 1] for start in range(0, len(tokens) - 1, context))
    losses = (
        F.cross_entropy(loaded.model(w[None, :-1])[0], w[1:], reduction="sum") for w in windows
    )
    return sum(losses).item() / (len(tokens) - 1)


def test_default_data_is_the_runs_test_split(run_directory, run_evaluate):
    scores, notes = run_evaluate(run_directory)
    assert scores["loss"] == pytest.approx(
        compute_reference_loss(run_directory, *TEST_TEXT.split("\n")), rel=1e-5
    )
    assert "test.jsonl" in notes
    assert scores["loss"] != pytest.approx(load_result_json(run_directory)["val_loss"], rel=1e-4)
    bits = scores["loss"] * (len(TEST_TEXT) + 1) / (len(TEST_TEXT.encode()) + 1) / math.log(2)
    assert scores["bits_per_byte"] == pytest.approx(bits)


def test_unknown_characters_are_counted_and_excluded(run_directory, run_evaluate, tmp_path):
    scores, notes = run_evaluate(
        run_directory, f"task.path={write_data_file(tmp_path / 'a.txt', 'a 猫boat')}"
    )
    assert scores["loss"] == pytest.approx(
        compute_reference_loss(run_directory, "a boat"), rel=1e-5
    )
    assert "lacks, left out: 1." in notes


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ("task=masked task.path={}/text", "text/valid.jsonl"),
        ("task=translation task.path={}/pairs task.source_column=2 context=200", "pairs/valid.csv"),
    ],
)
def test_scores_on_validation_split_equal_stored_result(
    data_directory, tmp_path, run_evaluate, keys, path
):
    run_directory = train_run(tmp_path, *keys.format(data_directory).split(), "precision=32")
    scores, _ = run_evaluate(run_directory, f"task.path={data_directory / path}")
    result = load_result_json(run_directory) | {"loss": load_result_json(run_directory)["val_loss"]}
    assert scores == pytest.approx({name: result[name] for name in scores}, abs=1e-4)
    assert "accuracy" in scores or scores["bleu_signature"].startswith("nrefs:1|case:mixed")
    assert run_evaluate(run_directory)[0]["loss"] != pytest.approx(scores["loss"], abs=1e-4)


def test_default_task_run_scores_any_text(data_directory, tmp_path, run_evaluate, capsys):
    run_directory = train_run(tmp_path)
    scores, _ = run_evaluate(run_directory, f"task.path={data_directory / 'valid.txt'}")
    assert scores["loss"] == pytest.approx(
        compute_reference_loss(run_directory, VALIDATION_TEXT), rel=1e-5
    )
    with pytest.raises(SystemExit, match="2"):
        run_evaluate(run_directory)
    assert "no test split" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("task.path=missing.txt", "no file at"),
        ("task.tokenizer=bpe", "Unknown key 'task.tokenizer'"),
        ("task.path={}", "loses 100% of the characters"),
    ],
)
def test_invalid_override_exits_with_status_2(
    run_directory, run_evaluate, tmp_path, capsys, key, message
):
    with pytest.raises(SystemExit, match="2"):
        run_evaluate(run_directory, key.format(write_data_file(tmp_path / "a.txt", "猫猫猫")))
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("studies", [("study=a", "study=b"), ("", "")], ids=["shared", "moved"])
def test_reused_run_is_scored_on_its_studys_test_split(project, run_evaluate, studies):
    for name, test, study in zip("ab", (TEST_TEXT, VALIDATION_TEXT), studies, strict=True):
        write_directory(project.directory / name, {"train.txt": TRAIN_TEXT, "test.txt": test})
        project.run_command(f"task.path={name} task.tokenizer=bytes {study}")
    assert len(project.trained_jobs) == 1
    default_scores, scores_a, scores_b = (
        run_evaluate(project.study_directory, *path)[0]
        for path in ([], ["task.path=a"], ["task.path=b"])
    )
    assert default_scores == scores_b != scores_a

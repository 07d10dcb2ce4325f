"""Fixtures for the tests of `python -m lab.evaluate`."""

import json
import sys

import pytest

from lab import evaluate
from tests.support.corpora import (
    format_csv,
    generate_pairs,
    write_directory,
)
from tests.support.evaluation_data import TEST_TEXT, TRAIN_TEXT, VALIDATION_TEXT, train_run


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    contents = {}
    for seed, (name, text) in enumerate(
        {"train": TRAIN_TEXT, "valid": VALIDATION_TEXT, "test": TEST_TEXT}.items()
    ):
        contents[f"text/{name}.jsonl"] = [{"body": line} for line in text.split("\n")]
        contents[f"pairs/{name}.csv"] = format_csv(generate_pairs(20, seed))
    return write_directory(
        tmp_path_factory.mktemp("data"), contents | {"valid.txt": VALIDATION_TEXT}
    )


@pytest.fixture(scope="session")
def run_directory(data_directory, tmp_path_factory):
    keys = "task=text", f"task.path={data_directory / 'text'}", "task.field=body", "precision=32"
    return train_run(tmp_path_factory.mktemp("run"), *keys)


@pytest.fixture
def run_evaluate(monkeypatch, capsys):
    def call_main(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["evaluate", "--json", *map(str, arguments)])
        evaluate.main()
        captured = capsys.readouterr()
        return json.loads(captured.out), captured.err

    return call_main

import sys

import pytest

from lab import run
from lab.config.request import parse_request


@pytest.fixture
def run_main(monkeypatch, capsys):
    """A function that runs `lab.run` and returns its exit status, stdout and stderr."""

    def run_with_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", ["lab.run", *arguments])
        status = 0
        try:
            run.main()
        except SystemExit as system_exit:
            status = system_exit.code
        return status, *capsys.readouterr()

    return run_with_arguments


@pytest.fixture
def parse_experiment(tmp_path):
    """A function that writes `text` to an experiment file and returns the file's request."""

    def write_and_parse(text, *arguments, name="mine.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return parse_request([f"experiment={tmp_path / name}", *arguments], multirun=False)

    return write_and_parse

"""A trained run that the inference tests share."""

import pkgutil
import shutil
import sys
from pathlib import Path

import pytest

import lab
from tests.support.runs import run_lab


@pytest.fixture(scope="session")
def original_directory(book, tmp_path_factory):
    """A run directory whose training data is deleted, since loading a run must not need it."""
    directory = tmp_path_factory.mktemp("trained")
    text = Path(shutil.copy(book, directory))
    (run_directory,) = run_lab(
        directory, "task=text", f"task.path={text}", "steps=60", "lr=0.01"
    ).run_directories
    text.unlink()
    return run_directory


@pytest.fixture
def run_directory(original_directory, tmp_path):
    return Path(shutil.copytree(original_directory, tmp_path / "é 東京 a=b"))


@pytest.fixture(scope="session")
def run(original_directory):
    return lab.load(original_directory)


@pytest.fixture
def run_command(monkeypatch, capsys):
    def call_main(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            status = pkgutil.resolve_name(f"lab.{name}:main")() or 0
        except SystemExit as system_exit:
            status = system_exit.code
        return status, "".join(capsys.readouterr())

    return call_main

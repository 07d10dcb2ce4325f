"""Fixtures that the study tests share."""

import shutil
from pathlib import Path

import pytest

from tests.support.project import RELEASE_0_1_0_DIRECTORY
from tests.support.runs import run_lab


@pytest.fixture
def run_sweep(tmp_path, book):
    shutil.copy(book, tmp_path / "book.txt")

    def run_on_book(*arguments):
        return run_lab(tmp_path / "out", "task=text", f"task.path={tmp_path}/book.txt", *arguments)

    return run_on_book


@pytest.fixture
def plugin_path(project):
    return Path(shutil.copy(RELEASE_0_1_0_DIRECTORY / "layer_scale.py", "mine.py"))

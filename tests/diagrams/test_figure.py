"""Saving traced layers as a figure."""

import pytest

from lab import describe as describe_command
from tests.support.plugin_checks import run_command


@pytest.fixture
def run_describe(monkeypatch, capsys):
    return lambda *arguments: run_command(describe_command, monkeypatch, capsys, *arguments)


def test_figure_is_saved_and_invalid_paths_are_rejected(tmp_path, run_describe):
    assert run_describe("task=dates", "--figure", tmp_path / "block.svg", "block=parallel")[0] == 0
    assert "cross" in (tmp_path / "block.svg").read_text("utf-8")
    assert run_describe("--figure", tmp_path / "block.docx")[0] == 2
    assert run_describe("vocab_size=30", "--figure", tmp_path / "absent" / "block.png")[0] == 2

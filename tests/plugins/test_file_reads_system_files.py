"""Reads of system files are not reported."""

import sys

import pytest

from lab.plugins import file_reads


@pytest.mark.parametrize(
    ("path", "expected_count"),
    [("/usr/share/dict/words", 1), ("/data/Lib/gain.json", 1), ("/usr/share/fonts/a.ttf", 0)],
)
def test_only_system_files_are_ignored(monkeypatch, path, expected_count):
    accesses = []
    monkeypatch.setattr(file_reads, "listeners", [accesses.append])
    file_reads.report_access(path, "read", sys._getframe())
    monkeypatch.undo()
    assert len(accesses) == expected_count

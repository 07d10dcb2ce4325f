"""Fixtures for the tests of `lab.data`."""

import pytest

from lab.data import corpus, decoding
from tests.support.data_samples import UNICODE_TEXT


@pytest.fixture
def small_blocks(monkeypatch, tmp_path):
    """Use small blocks, so that characters, line endings and words cross block boundaries."""
    monkeypatch.setattr(decoding, "BLOCK_SIZE", 7)
    monkeypatch.setattr(corpus, "CHUNK_LENGTH", 23)
    monkeypatch.setenv("LAB_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def utf8_file(tmp_path):
    (tmp_path / "utf8.txt").write_bytes(UNICODE_TEXT.encode())
    return tmp_path / "utf8.txt"

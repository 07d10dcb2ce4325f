"""Downloading the Tiny Shakespeare corpus."""

import hashlib

import pytest
import requests

from lab.data import cache
from lab.errors import InputError
from lab.tasks import shakespeare
from tests.support.data_samples import UNICODE_TEXT


def test_offline_download_error_names_cache_path(monkeypatch, tmp_path):
    def raise_connection_error(*_, **__):
        raise requests.ConnectionError

    monkeypatch.setenv("LAB_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr(requests.Session, "send", raise_connection_error)
    monkeypatch.setattr(shakespeare, "URL", "http://127.0.0.1/input.txt")
    monkeypatch.setattr(shakespeare, "SHA256", hashlib.sha256(UNICODE_TEXT.encode()).hexdigest())
    with pytest.raises(InputError, match="save it as") as error:
        shakespeare.download_shakespeare()
    file = cache.get_cache_directory() / "tinyshakespeare.txt"
    assert str(error.value).endswith(str(file))
    file.write_text("something else")
    with pytest.raises(InputError, match="wrong checksum"):
        shakespeare.download_shakespeare()
    file.write_bytes(UNICODE_TEXT.encode())
    assert shakespeare.download_shakespeare() == file

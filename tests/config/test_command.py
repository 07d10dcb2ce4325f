"""Validation of command-line arguments."""

import os

import pytest

from lab.config.request import parse_request
from lab.errors import InputError


@pytest.mark.parametrize("key", ["task.path", "output_dir", "experiment", "ffn", "study"])
def test_non_utf8_argument_raises_input_error(key):
    with pytest.raises(InputError, match="not UTF-8"):
        parse_request(["task=text", f"{key}=" + os.fsdecode("café.py".encode("latin-1"))])


def test_non_utf8_working_directory_raises_input_error(monkeypatch):
    monkeypatch.setattr(os, "getcwd", lambda: "/home/caf\udce9")
    with pytest.raises(InputError, match="not UTF-8"):
        parse_request([])


def test_deeply_nested_argument_raises_input_error():
    with pytest.raises(InputError, match="lr nests more than 20"):
        parse_request(["lr=" + "[" * 3000 + "]" * 3000])

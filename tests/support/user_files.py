"""A fixture that writes a user's plug-in and config files."""

import textwrap

import pytest

PLUGIN_HEADER = """import torch
from torch import nn
from torch.nn import functional as F
from lab.model import *
"""


@pytest.fixture
def write(project, tmp_path, monkeypatch):
    """Write files to the working directory, in which sweeps train in this process."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        header = PLUGIN_HEADER if name.endswith(".py") else ""
        (tmp_path / name).write_text(header + textwrap.dedent(text), "utf-8")
        return name

    return write_file

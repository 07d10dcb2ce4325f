"""The model config that `lab.check` parses from its arguments."""

import pytest

from lab import check
from lab.config.groups import GROUP_OPTIONS
from tests.support.plugin_checks import (
    run_command,
)


@pytest.mark.parametrize("arch", GROUP_OPTIONS["arch"])
def test_default_task_is_selected_for_each_architecture(arch, monkeypatch, capsys):
    arguments = (f"arch={arch}", "depth=1", "width=16", "context=6", "vocab_size=30")
    assert run_command(check, monkeypatch, capsys, *arguments)[0] == 0

"""`python -m lab.check`."""

from lab import check
from tests.support.plugin_checks import (
    NO_MASK,
    format_ffn_source,
    run_command,
    write_plugin,
)


def test_exit_status_reflects_check_results(tmp_path, monkeypatch, capsys):
    def run_check_command(*arguments):
        return run_command(
            check, monkeypatch, capsys, "depth=1", "context=6", "vocab_size=30", *arguments
        )

    status, output = run_check_command("width=4096", "task=text", "task.path=absent.txt")
    assert status == 0 and "width=32" in output and output.endswith("No check failed.\n")
    status, output = run_check_command(write_plugin(tmp_path, "attention", NO_MASK))
    assert status == 1 and "FAIL  causality      position 0 sees position 5" in output
    status, output = run_check_command(write_plugin(tmp_path, "ffn", format_ffn_source("1 / 0")))
    assert status == 2 and "mine.py, line 13: ZeroDivisionError" in output
    assert run_check_command("norm=pree")[0] == run_check_command("norm=pre,post")[0] == 2

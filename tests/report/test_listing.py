"""The list of the studies in an output directory."""

import os
import re
import sys

from lab.report import __main__ as report_command
from tests.support.synthetic_studies import write_study


def test_listing_is_sorted_by_date_and_includes_damaged_studies(tmp_path, monkeypatch, capsys):
    def simulate_result(variant, seed):
        return {"val_loss": 2 - 0.1 * (variant["ffn"] == "b")}

    write_study(
        tmp_path / "new", {"ffn": ["a", "b"]}, outcome=simulate_result, question="Is b better?"
    )
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "study.json").write_text("{")
    os.utime(tmp_path / "old" / "study.json", (1e9, 1e9))
    monkeypatch.setattr(sys, "argv", ["report", str(tmp_path)])
    report_command.main()
    expected_pattern = (
        r"new\n  Is b better\?\n  The best variant is ffn=b.*\n\n2001-09-0.*old\n.*damaged"
    )
    assert re.search(expected_pattern, capsys.readouterr().out)
    assert not list(tmp_path.glob("*/report.*"))

"""Stored runs follow an axis value that is renamed."""

from pathlib import Path

import pytest

from tests.support.project import edit_json


@pytest.mark.parametrize("is_format_1", [False, True])
def test_renamed_axis_value_keeps_its_runs(project, is_format_1):
    """Format 1 recorded `on` and `off` as True and False."""
    axis = "seed: [0, 1]\naxes:\n  biased:\n    {}: {{bias: true}}\n    {}: {{bias: false}}\n"
    Path("mine.yaml").write_text(axis.format("True", "False"))
    project.run_command("experiment=mine.yaml")
    if is_format_1:
        edit_json(project.study_directory / "study.json", lambda study: study.pop("named_values"))
    Path("mine.yaml").write_text(axis.format("on", "off"))
    assert project.run_command("experiment=mine.yaml biased=off,on") == 0
    assert project.run_keys == [("off", 0), ("off", 1), ("on", 0), ("on", 1)]
    assert project.manifest.baseline == {"biased": "on"}
    assert "Timing" not in project.stdout
    assert not project.result.comparison.is_exploratory

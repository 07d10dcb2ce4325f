"""Aliases of setting values."""

import pytest

from lab.config.request import parse_request, parse_run_config
from lab.errors import InputError


def test_precision_alias_selects_the_same_study_and_runs(project):
    assert project.run_command("precision=32") == 1
    study = project.study_directory
    (project.directory / "alias.yaml").write_text("precision: fp32")
    assert project.run_command("precision=fp32") == 0
    assert project.study_directory == study
    assert parse_run_config(["preset=alias.yaml"]).precision == "32"
    assert parse_request(["experiment=alias.yaml"]).settings == {"precision": 32}


def test_alias_on_an_axis_has_the_canonical_name():
    request = parse_request(["precision=bfloat16,fp32", "baseline=fp32"])
    assert list(request.axes["precision"]) == ["bf16", "32"]
    assert request.baseline == {"precision": "32"}
    with pytest.raises(InputError, match="lists a value twice"):
        parse_request(["precision=32,fp32"])

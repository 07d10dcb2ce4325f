"""Validation of composed and stored configs."""

import pytest

import lab
from lab.config.request import parse_request
from lab.errors import InputError
from tests.support.option_plugins import TEXT
from tests.support.runs import run_lab


def test_model_without_heads_accepts_any_width(project):
    small = "task=text task.path=sums.txt depth=1 context=8 steps=2"
    assert project.run_command("attention=conv width=9", small) == 1
    with pytest.raises(InputError, match="cannot be split among heads=4"):
        parse_request(["attention=conv+softmax", "width=9"])


def test_stored_config_that_names_code_is_rejected(write, tmp_path):
    (run_directory,) = run_lab(tmp_path, *TEXT).run_directories
    text = (run_directory / "config.yaml").read_text()
    for injected_line in ("_target_: os.abort", "extends: os.abort"):
        (run_directory / "config.yaml").write_text(
            text.replace("name: relu", f"name: relu\n  {injected_line}")
        )
        with pytest.raises(InputError, match="damaged"):
            lab.load(run_directory)

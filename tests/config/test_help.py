"""The output of `--help` and `--cfg`."""

import subprocess
import sys

import pytest
import yaml

from lab.config.groups import GROUP_OPTIONS


@pytest.mark.parametrize("arguments", [["--help"], ["norm=psot"], ["task=text", "task.path=none"]])
def test_help_and_input_errors_do_not_import_torch(arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lab.run", *arguments],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "hydra" in imported
    assert "torch" not in imported


def test_help_lists_every_option(run_main):
    _, text, _ = run_main("--help")
    assert all(option in text for options in GROUP_OPTIONS.values() for option in options)


def test_cfg_flag_between_overrides_prints_the_config(run_main):
    _, text, _ = run_main("norm=post", "--cfg", "job", "steps=1e4")
    config = yaml.safe_load(text)
    assert (config["norm"], config["steps"]) == ({"name": "post"}, 10_000)

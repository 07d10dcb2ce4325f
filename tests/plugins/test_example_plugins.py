"""The example plug-ins pass the checks and can be swept."""

import csv

import pytest

from tests.support.example_plugins import EXAMPLE_OVERRIDES, EXAMPLE_PLUGINS, EXAMPLES
from tests.support.models import (
    build_model_config,
)
from tests.support.plugin_checks import (
    find_check_failures,
)
from tests.support.runs import run_lab


@pytest.mark.parametrize("arch", ["decoder", "encoder", "encoder_decoder"])
def test_combined_examples_pass_checks(arch):
    assert not find_check_failures(build_model_config(*EXAMPLE_OVERRIDES, "context=6", arch=arch))


@pytest.mark.parametrize("example", EXAMPLE_OVERRIDES, ids=EXAMPLES)
def test_each_example_passes_checks_with_nondefault_settings(example):
    settings = "attention.window=3 attention.kv_heads=1 attention.qk_norm=true ffn.hidden=24"
    assert not find_check_failures(
        build_model_config(example, *settings.split(), "attention.dropout=0.1", "context=6")
    )


def test_example_is_swept_against_baseline(tmp_path, book):
    axis = f"ffn=relu,{EXAMPLE_PLUGINS / EXAMPLES['ffn']}"
    run_lab(tmp_path, axis, "task=text", f"task.path={book}", "workers=1", "study=mine")
    with (tmp_path / "mine" / "runs.csv").open() as file:
        baseline, plugin = sorted(csv.DictReader(file), key=lambda row: row["ffn"] != "relu")
    assert int(plugin["params"]) == int(baseline["params"]) + 64  # the gains of its norm
    assert plugin["val_loss"] != baseline["val_loss"]

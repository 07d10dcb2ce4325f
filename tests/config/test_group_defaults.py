"""Built-in options, and user-defined options in `config_dir`."""

import csv
from pathlib import Path

import pytest

import lab
from lab import run
from lab.config.request import parse_request, parse_run_config
from lab.errors import InputError
from tests.support.option_plugins import SCALED, TEXT
from tests.support.plugin_checks import run_command
from tests.support.runs import add_tiny_defaults


def test_gated_is_an_alias_of_swiglu():
    assert parse_run_config(["ffn=gated"]) == parse_run_config(["ffn=swiglu"])


def test_run_with_config_dir_option_loads_without_that_directory(write, monkeypatch, capsys):
    write("my conf/ffn/wide.yaml", "defaults: [geglu, _self_]\nratio: 6")
    write("my conf/ffn/five.yaml", "_target_: mine.py\nkernel: 5")
    write("my conf/ffn/mine.py", SCALED)
    arguments = (
        *add_tiny_defaults("-m", "ffn=wide,five", *TEXT, "study=s"),
        "--config-dir",
        "my conf",
    )
    assert run_command(run, monkeypatch, capsys, *arguments)[0] == 0
    Path("my conf").rename("gone")
    with Path("outputs/s/runs.csv").open() as file:
        run_directories = {
            row["ffn"]: Path("outputs/s", row["folder"]) for row in csv.DictReader(file)
        }
    wide = lab.load(run_directories["wide"]).model.stack.layers[0].branches["ffn"]
    assert (wide.activation, wide.gated, wide.output.in_features) == ("gelu", True, 64)
    assert lab.load(run_directories["five"], "gone/ffn/mine.py").config.ffn.kernel == 5


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("mine", "activaton: gelu", "Did you mean 'activation'"),
        ("mine", "_target_: os.nothing.Here", "neither a plug-in file"),
        ("mine", "activation: [", "Cannot compose"),
        ("gelu", "activation: swish", "Rename it"),
    ],
)
def test_invalid_option_file_raises_input_error(name, text, message, write):
    write(f"conf/ffn/{name}.yaml", text)
    with pytest.raises(InputError, match=message):
        parse_request([f"ffn={name}", "config_dir=conf"])

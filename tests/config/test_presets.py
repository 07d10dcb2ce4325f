"""User-defined presets."""

import pytest

from lab.config.request import parse_run_config
from lab.config.settings import flatten_config
from lab.errors import InputError
from tests.support.option_plugins import SCALED
from tests.support.runs import run_lab


@pytest.mark.parametrize(
    "text",
    [
        "# @package _global_\ndefaults:\n  - override /ffn: gelu\n  - llama\ndepth: 3\n",
        "\ufeffdefaults: [/preset/llama, {override /ffn: gelu}, _self_]\r\ndepth: 3\r\n",
        "preset: llama\nffn: gelu\ndepth: 3\n",
    ],
)
def test_user_preset_loads_from_a_path_or_from_config_dir(text, write):
    expected = parse_run_config(["preset=llama", "ffn=gelu", "depth=3"])
    assert parse_run_config([f"preset={write('é (1).yaml', text)}"]) == expected
    write("conf/preset/mine.yaml", text)
    assert parse_run_config(["preset=mine", "config_dir=conf"]) == expected
    assert parse_run_config(["preset=mine", "config_dir=conf", "depth=2"]).depth == 2


def test_preset_reports_truncated_pattern_and_resolves_relative_plugin(write, capsys):
    write("ideas/mine.py", SCALED)
    write("ideas/p.yaml", "ffn: 2xmine.py+relu\nffn.kernel: 5")
    run_lab("outputs", "preset=ideas/p.yaml", "depth=2", "dry_run=true")
    assert "is truncated to" in capsys.readouterr().out
    assert flatten_config(parse_run_config(["preset=ideas/p.yaml"]))["ffn.name"] == "2xmine+relu"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dropuot: 0.1", r"mine\.yaml.*Did you mean 'dropout'"),
        ("ffn: [relu, gelu]", "experiment="),
        ("optimizer.momentum: 0.5", "belongs to optimizer=muon"),
        ("preset: mine.yaml", "extends itself"),
    ],
)
def test_invalid_preset_raises_input_error(text, message, write):
    with pytest.raises(InputError, match=message):
        parse_run_config([f"preset={write('mine.yaml', text)}"])

"""Per-layer values, in the config and in the built model."""

import random

import pytest
import torch

from lab.config import layer_patterns
from lab.config.request import parse_run_config
from lab.config.settings import flatten_config
from lab.model import build
from tests.support.runs import build_tiny_config


@pytest.mark.parametrize(
    ("setting", "key", "values"),
    [
        ("attention.window=32+null", "attention.window", [32, None, 32, None, 32]),
        ("attention.window=2x4+8", "attention.window", [4, 4, 8, 4, 4]),
        ("ffn.ratio=1+2...", "ffn.ratio", [1, 2, 2, 2, 2]),
        ("position=3xrope+none", "position.name", ["rope"] * 3 + ["none", "rope"]),
        ("position.base=1e+3", "position.base", [1000] * 5),
        ("position.base=1e+3+5e+4", "position.base", [1e3, 5e4, 1e3, 5e4, 1e3]),
        ("ffn=relu+swiglu", "ffn.gated", [False, True, False, True, False]),
        ("dropout=0+0.1...", "attention.dropout", [0, 0.1, 0.1, 0.1, 0.1]),
        ("heads=2+4", "heads", [2, 4, 2, 4, 2]),
    ],
)
def test_pattern_assigns_a_value_to_each_layer(setting, key, values):
    config = parse_run_config([setting, "depth=5"])
    assert [flatten_config(config.get_layer_config(index))[key] for index in range(5)] == values
    assert type(config).model_validate(config.model_dump(exclude_unset=True)) == config


def test_format_pattern_round_trips():
    rng = random.Random(0)
    for _ in range(200):
        values = rng.choices(["rope", "none", "a.py"], k=rng.randint(1, 12))
        text = layer_patterns.format_pattern(values)
        parsed = [layer_patterns.get_layer_value(text, index) for index in range(len(values))]
        assert parsed == values


def test_uniform_pattern_equals_its_value():
    assert (
        parse_run_config(["ffn=gelu+gelu"])
        == parse_run_config(["ffn=2xgelu"])
        == parse_run_config(["ffn=gelu"])
    )


def test_each_layer_matches_the_same_layer_of_a_uniform_model():
    uniform = ["attention.window=2 position=alibi ffn=geglu norm=post", "position=rope norm=pre"]
    mixed = "attention.window=2+null position=alibi+rope ffn=geglu+relu norm=post+pre"
    stack, *uniform_stacks = (
        build(build_tiny_config("depth=2", *s.split()), 9).stack for s in [mixed, *uniform]
    )
    x = expected = torch.linspace(-9, 9, 96).sin().view(1, 6, 16)
    for index, other in enumerate(uniform_stacks):
        expected = other.layers[index](expected, other.build_contexts(x)[index])
    torch.testing.assert_close(stack(x), uniform_stacks[1].final_norm(expected))


def test_layers_with_equal_settings_share_mask_and_rotation():
    stack = build(build_tiny_config("depth=3", "attention.window=2+null"), 9).stack
    first, second, third = stack.build_contexts(torch.zeros(1, 4, 16))
    assert first.mask is third.mask is not second.mask
    assert first.rotate is second.rotate

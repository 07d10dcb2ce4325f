"""Initialization, parameter counts and generation of models with plug-in parts."""

import pytest
import torch

from lab.model import build
from lab.model.generation import generate_tokens
from lab.model.parameter_count import build_meta_model, compute_parameter_counts
from tests.support.example_plugins import EXAMPLE_OVERRIDES
from tests.support.models import (
    VOCAB_SIZE,
    build_model_config,
    build_perturbed_model,
    decode_greedily,
)
from tests.support.plugin_checks import (
    NO_CACHE,
    WRONG_OFFSET,
    find_check_failures,
    format_ffn_source,
    write_plugin,
)


@pytest.mark.parametrize(
    ("key", "source"),
    [
        ("attention", NO_CACHE),
        ("position", WRONG_OFFSET),
        ("ffn", format_ffn_source("assert not context.cache")),
        ("ffn", format_ffn_source("if context.positions[0] == 13: x = -x")),
    ],
    ids=["no cache", "wrong offset", "crash", "late"],
)
def test_generation_is_correct_if_plugin_mishandles_cache(tmp_path, key, source):
    model = build_perturbed_model(build_model_config(write_plugin(tmp_path, key, source)))
    assert generate_tokens(model, [[1, 2]], 24) == [decode_greedily(model, [1, 2], 24)]


def test_generation_uses_cache_if_plugin_supports_it():
    model, lengths = build_perturbed_model(build_model_config(*EXAMPLE_OVERRIDES)), []
    model.stack.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    generate_tokens(model, [[1, 2]], 4)
    assert lengths == [2, 1, 1, 1, 5]  # the last pass verifies the cached output


def test_plugin_layers_are_seeded_without_changing_other_weights(tmp_path):
    plugin = write_plugin(tmp_path, "ffn", format_ffn_source(setup="self.own = nn.Linear(4, 4)"))
    first, repeated, other = (
        build(build_model_config(plugin, f"seed={s}"), VOCAB_SIZE).state_dict() for s in (0, 0, 1)
    )
    plugin_weight, attention_weight = (
        f"stack.layers.0.branches.{name}.weight" for name in ("ffn.own", "attention.output")
    )
    assert torch.equal(first[plugin_weight], repeated[plugin_weight]) and not torch.equal(
        first[plugin_weight], other[plugin_weight]
    )
    assert torch.equal(
        first[attention_weight],
        build(build_model_config(), VOCAB_SIZE).state_dict()[attention_weight],
    )


def test_parallel_block_accepts_custom_projection(tmp_path):
    source = """
    class Mine(Projected):
        def __init__(self, parts):
            super().__init__(parts)
            self.project = nn.Linear(16, 16, bias=True)
        def mix(self, projected, context):
            return projected
    """
    assert not find_check_failures(
        build_model_config(write_plugin(tmp_path, "ffn", source), "block=parallel"), "gradients"
    )


def test_parameters_are_counted_if_constructor_reads_tensor_values(tmp_path):
    config = build_model_config(
        write_plugin(tmp_path, "ffn", format_ffn_source(setup="torch.linspace(0, 1, 4).tolist()"))
    )
    assert compute_parameter_counts(
        build_meta_model(config, VOCAB_SIZE)
    ) == compute_parameter_counts(build(config, VOCAB_SIZE))

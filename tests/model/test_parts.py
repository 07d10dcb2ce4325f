"""Weights are seeded by module path and role."""

import pytest
import torch

from lab.model import build
from tests.support.models import VOCAB_SIZE, build_model_config


def build_matrices(config):
    return {name: w for name, w in build(config, VOCAB_SIZE).named_parameters() if w.ndim > 1}


@pytest.mark.parametrize("init", ["gpt2", "xavier"])
@pytest.mark.parametrize(
    "variant",
    [
        "block=parallel",
        "norm=sandwich",
        "normalizer=rmsnorm",
        "ffn=swiglu",
        "position=learned",
        "attention.kv_heads=1",
    ],
)
def test_variants_with_same_seed_share_equally_shaped_matrices(init, variant):
    baseline, other = (
        build_matrices(build_model_config(f"init={init}", "depth=2", *overrides))
        for overrides in ([], [variant])
    )
    shared = [name for name in baseline if other[name].shape == baseline[name].shape]
    assert len(shared) >= 6
    assert all(torch.equal(baseline[name], other[name]) for name in shared)


def test_role_weights_are_shared_across_projection_shapes():
    baseline = build_matrices(build_model_config("ffn.hidden=32"))
    other = build_matrices(
        build_model_config("ffn.hidden=32", "ffn=swiglu", "attention.kv_heads=1")
    )
    for branch, rows in (("attention", 16), ("ffn", 32)):
        name = f"stack.layers.0.branches.{branch}.project.weight"
        assert torch.equal(baseline[name][:rows], other[name][:rows])


def test_matrices_differ_across_modules_and_seeds():
    configs = [
        build_model_config("depth=2", f"seed={seed}", arch="encoder_decoder") for seed in (0, 1)
    ]
    first_entries = [
        weight[0, 0].item() for config in configs for weight in build_matrices(config).values()
    ]
    assert len(set(first_entries)) == len(first_entries)

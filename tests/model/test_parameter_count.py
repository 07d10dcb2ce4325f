"""Parameter counts and cache sizes."""

import pytest
import torch

from lab.config.request import parse_run_config
from lab.model import Cache, build
from lab.model.parameter_count import build_meta_model, compute_cache_size, compute_parameter_counts
from lab.model.torch_internals import tree_leaves
from tests.support.mixers import HYBRID_SETTINGS
from tests.support.models import VOCAB_SIZE, build_model_config


@pytest.mark.parametrize(
    ("arguments", "parameters"),
    [
        ("preset=nanogpt vocab_size=65", 804_096),
        (
            "preset=mixtral depth=32 width=4096 heads=32 attention.kv_heads=8 ffn.hidden=14336 "
            "vocab_size=32000",
            46_702_792_704,
        ),
        ("preset=vaswani vocab_size=37000", 63_082_496),
        ("preset=gpt2 depth=12 width=768 heads=12 context=1024 vocab_size=50257", 124_439_808),
        (
            "preset=llama depth=32 width=4096 heads=32 ffn.hidden=11008 vocab_size=32000",
            6_738_415_616,
        ),
    ],
)
def test_presets_match_published_parameter_counts(arguments, parameters):
    assert (
        compute_parameter_counts(build_meta_model(parse_run_config(arguments.split()), 1)).params
        == parameters
    )


@pytest.mark.parametrize("tokens", [2, 9])
@pytest.mark.parametrize("window", ["null", 4])
def test_computed_cache_size_matches_allocated_cache(tokens, window):
    model, cache = (
        build(
            build_model_config(*HYBRID_SETTINGS.split(), f"attention.window={window}"), VOCAB_SIZE
        ),
        Cache(),
    )
    model.stack(torch.zeros(1, tokens, 16), cache=cache)
    assert compute_cache_size(model, tokens) == sum(
        y.numel() for y in tree_leaves([*cache.states.values()])
    )

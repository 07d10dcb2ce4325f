"""Reducing a config for the checks."""

from lab.checks.reduced_config import reduce_context, reduce_width
from lab.config.request import parse_run_config
from tests.support.models import VOCAB_SIZE, build_model_config


def test_reduced_config_preserves_architecture():
    sizes = "depth=80 width=8192 heads=64 attention.kv_heads=8 context=8192 attention.window=4096"
    config = parse_run_config(["preset=llama", *sizes.split()])
    reduced = reduce_context(reduce_width(config, 128_000))
    assert reduced.depth == 80 and reduced.width <= 64
    assert (
        1 < reduced.kv_heads < reduced.heads and reduced.attention.window < reduced.context <= 512
    )
    assert reduce_width(build_model_config(), VOCAB_SIZE) == build_model_config().replace_settings(
        {"vocab_size": VOCAB_SIZE}
    )

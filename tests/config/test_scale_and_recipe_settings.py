"""How `scale`, `recipe` and `ablate` expand into configs and variants."""

import pytest

import lab
from lab.config.groups import GROUP_OPTIONS
from lab.config.request import parse_request, parse_run_config


def test_scale_keeps_explicit_sizes_and_warmup_proportional():
    sizes = "width=64 heads=2+4 ffn.hidden=100+40 attention.head_size=8 steps=400 warmup=20"
    config = parse_run_config([*sizes.split(), "scale=16"])
    assert (config.width, config.steps, config.warmup) == (128, 1600, 80)
    assert [(c.hidden, c.head_size) for c in config.distinct_layer_configs] == [(200, 16), (80, 16)]
    assert lab.describe("depth=1", "width=16", "scale=16").text == (
        lab.describe("depth=1", "width=32").text
    )


@pytest.mark.parametrize("preset", GROUP_OPTIONS["preset"])
def test_every_preset_accepts_recipe_and_scale(preset):
    preset_config = parse_run_config([f"preset={preset}"])
    for scale in (0.25, 4):
        config = parse_run_config([f"preset={preset}", "recipe=steady", f"scale={scale}"])
        type(config).model_validate(config.model_dump())
        assert (config.optimizer.name, config.init.name) == ("muon", "orthogonal")
        assert (config.warmup or 0) < config.steps
        assert (config.ffn.name, config.norm, config.depth) == (
            (preset_config.ffn.name, preset_config.norm, preset_config.depth)
        )


def test_named_axis_shadows_config_key():
    assert parse_request(["experiment=dates"]).within == ["steps"]
    assert parse_request(["recipe=classic,steady", "norm=pre,post"]).baseline == {"norm": "pre"}


def test_ablate_changes_one_key_at_a_time_in_each_stratum():
    command_line = "norm=pre,post ffn=relu,gelu,swiglu scale=1,4 baseline=gelu ablate=true"
    specs = parse_request(command_line.split()).variant_specs
    variants = [tuple(spec.variant.values()) for spec in specs]
    variant_values = [("pre", "gelu"), ("post", "gelu"), ("pre", "relu"), ("pre", "swiglu")]
    assert sorted(variants) == sorted((*d, scale) for d in variant_values for scale in ("1", "4"))

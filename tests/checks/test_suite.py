"""Every built-in variant passes the checks, and each check detects a matching defect."""

import pytest

from lab.checks.reduced_config import reduce_depth, reduce_width
from lab.checks.suite import CHECKS, run_preflight_checks
from lab.config.groups import GROUP_OPTIONS
from lab.config.request import parse_run_config
from lab.errors import InputError
from tests.support.models import PARTS, VOCAB_SIZE, build_model_config, sample_model_config
from tests.support.plugin_checks import (
    BATCH_NORM,
    NO_MASK,
    WRONG_OFFSET,
    find_check_failures,
    format_ffn_source,
    write_plugin,
)
from tests.support.runs import build_tiny_config

VARIANTS = [f"{part}={option}" for part in PARTS for option in GROUP_OPTIONS[part]]
VARIANTS += ["attention.kv_heads=1", "attention.qk_norm=true", "attention.window=2", "dropout=0.2"]
VARIANTS += ["attention.kernel=sdpa", "block=parallel block.shared_norm=false"]
BROKEN_PLUGINS = {
    "no mask": ("attention", NO_MASK, "causality", "position 0 sees position 15"),
    "mean over time": (
        "ffn",
        format_ffn_source("x = x - x.mean(1, keepdim=True)"),
        "causality",
        "sees position",
    ),
    "norm over the batch": ("normalizer", BATCH_NORM, "batch", "sees sequence 1"),
    "shift along the batch": (
        "ffn",
        format_ffn_source("x = x + x.cumsum(0)"),
        "batch",
        "sequence 2 of a batch",
    ),
    "wrong cache offset": ("position", WRONG_OFFSET, "cache", "position 2 differs"),
    "crash with the cache": (
        "ffn",
        format_ffn_source("assert not context.cache"),
        "cache",
        "AssertionError",
    ),
    "unused parameter": (
        "ffn",
        format_ffn_source(setup="self.spare = nn.Linear(2, 2)"),
        "gradients",
        "ffn.spare",
    ),
    "no learning": (
        "normalizer",
        BATCH_NORM.replace("self.weight *", "0 *"),
        "overfitting",
        "only to",
    ),
    "wrong shape": ("ffn", format_ffn_source("return x[..., :1]"), "shapes", "returns (1, 1, 1)"),
    "no return": ("ffn", format_ffn_source("return"), "shapes", "returns NoneType"),
    "NaN": ("ffn", format_ffn_source("x = x.log()"), "shapes", "NaN"),
    "dropout in evaluation": (
        "ffn",
        format_ffn_source("x = F.dropout(x)"),
        "repeatability",
        "random in evaluation",
    ),
}
READ_NEXT_TOKEN = "x = x + x.roll(-1, 1)"
HIDDEN_LEAKS = {
    "zero outputs": (format_ffn_source(READ_NEXT_TOKEN), "init=zero_out"),
    "zero gate": (
        format_ffn_source(
            "x = x + self.g * x.roll(-1, 1)", "self.g = nn.Parameter(torch.zeros(()))"
        ),
        "",
    ),
    "detached": (format_ffn_source(f"{READ_NEXT_TOKEN}.detach()"), ""),
    "small magnitude": (format_ffn_source(f"{READ_NEXT_TOKEN} / 1000"), ""),
    "in training": (format_ffn_source(f"if self.training: {READ_NEXT_TOKEN}"), ""),
    "in evaluation": (format_ffn_source(f"if not self.training: {READ_NEXT_TOKEN}"), ""),
    "full context": (format_ffn_source(f"if x.shape[1] == 300: {READ_NEXT_TOKEN}"), "context=300"),
    "longer evaluation": (
        format_ffn_source(f"if x.shape[1] > 16: {READ_NEXT_TOKEN}"),
        "eval_context=32",
    ),
    "last layer": (
        format_ffn_source(f"if self.layer == 23: {READ_NEXT_TOKEN}"),
        "depth=24 norm=post bias=true context=4",
    ),
    "large model": (format_ffn_source(READ_NEXT_TOKEN), "width=4096 heads=32 depth=2"),
    "encoder-decoder": (format_ffn_source(READ_NEXT_TOKEN), "task=dates"),
    "across the batch": (format_ffn_source("if self.training: x = x - x.mean(0)"), ""),
}
CAUSAL_PLUGINS = {
    "routing": (
        format_ffn_source(
            "x = x.clone(); m = x[..., 0] > 0; x[m] = self.e(x[m]).float()",
            "self.e = nn.Linear(16, 16)",
        ),
        "",
    ),
    "custom dropout": (format_ffn_source("x = F.dropout(x, 0.5, self.training)"), "dropout=0.1"),
    "reads previous token": (format_ffn_source("x = x + F.pad(x, (0, 0, 1, -1))"), ""),
    "fixed width": (format_ffn_source("x = x * torch.ones(512)"), "width=512 depth=3"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_passes_checks_in_every_family(variant):
    for arch in GROUP_OPTIONS["arch"]:
        # The overfitting check is slow, so only the random combinations run it on other families.
        names = [name for name in CHECKS if name != "overfitting" or arch == "decoder"]
        assert not find_check_failures(
            build_model_config(*variant.split(), "context=4", arch=arch), *names
        ), arch


@pytest.mark.parametrize("preset", GROUP_OPTIONS["preset"])
def test_every_preset_passes_checks(preset):
    config = parse_run_config([f"preset={preset}", "width=16", "heads=2", "context=5"])
    one_layer_per_type = reduce_depth(config, 1)
    assert not find_check_failures(reduce_width(one_layer_per_type, VOCAB_SIZE))


@pytest.mark.parametrize("seed", range(12))
def test_random_option_combinations_pass_checks(seed):
    assert not find_check_failures(sample_model_config(seed))


@pytest.mark.parametrize(
    ("key", "source", "name", "message"), BROKEN_PLUGINS.values(), ids=BROKEN_PLUGINS
)
def test_broken_plugin_fails_matching_check(tmp_path, key, source, name, message):
    config = build_model_config(write_plugin(tmp_path, key, source))
    assert message in find_check_failures(config, name)[name]


@pytest.mark.parametrize(("source", "settings"), HIDDEN_LEAKS.values(), ids=HIDDEN_LEAKS)
def test_preflight_checks_detect_hidden_leak(tmp_path, source, settings):
    with pytest.raises(InputError, match=r"sees (position|sequence) \d+ at .*mine\.py, line 6"):
        run_preflight_checks(
            build_tiny_config(write_plugin(tmp_path, "ffn", source), *settings.split()), VOCAB_SIZE
        )


@pytest.mark.parametrize(("source", "settings"), CAUSAL_PLUGINS.values(), ids=CAUSAL_PLUGINS)
def test_preflight_checks_accept_causal_plugin(tmp_path, source, settings):
    run_preflight_checks(
        build_tiny_config(write_plugin(tmp_path, "ffn", source), *settings.split()), VOCAB_SIZE
    )

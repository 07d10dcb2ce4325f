"""The causality, batch and padding checks."""

import pytest

from tests.support.models import build_model_config
from tests.support.plugin_checks import (
    NO_PADDING,
    find_check_failures,
    format_ffn_source,
    write_plugin,
)


@pytest.mark.parametrize("arch", ["encoder", "encoder_decoder"])
def test_encoder_that_attends_to_padding_fails_padding_check(tmp_path, arch):
    failures = find_check_failures(
        build_model_config(write_plugin(tmp_path, "attention", NO_PADDING), arch=arch)
    )
    assert list(failures) == ["padding"]
    assert "at encoder.layers.0.branches.attention" in failures["padding"]


def test_rounding_error_in_deep_model_is_not_a_failure():
    config = build_model_config("depth=32", "norm=output", "ffn=relu2", "context=20")
    assert not find_check_failures(config, "cache", "padding")


def test_rounding_error_in_expert_routing_is_not_a_leak():
    config = build_model_config("depth=48", "ffn=swiglu", "context=64", "ffn.experts=8")
    assert not find_check_failures(config, "causality", "batch", "padding")


def test_causality_failure_reports_positions_and_source_location(tmp_path):
    body = "if self.layer and x.shape[1] > 5: x = x.clone(); x[:, 3] += x[:, 5]"
    override = write_plugin(tmp_path, "ffn", format_ffn_source(body))
    config = build_model_config(override, "depth=2", "block=parallel")
    failures = find_check_failures(config, "causality")
    location = f"decoder.layers.1.branches.ffn ({tmp_path / 'mine.py'}, line 6)"
    assert failures["causality"] == f"position 3 sees position 5 at {location}, in evaluation"

"""The gradient check."""

from tests.support.models import build_model_config
from tests.support.plugin_checks import (
    find_check_failures,
    format_ffn_source,
    write_plugin,
)


def test_zero_gate_on_zero_projection_fails_gradient_check(tmp_path):
    gate = "self.g = nn.Parameter(torch.zeros(()))"
    override = write_plugin(
        tmp_path, "ffn", format_ffn_source("return self.g * self.output(self.project(x))", gate)
    )
    assert not find_check_failures(build_model_config(override), "gradients")
    config = build_model_config(override, "init=zero_out")
    assert "ffn.g" in find_check_failures(config, "gradients")["gradients"]

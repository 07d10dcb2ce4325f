"""The `devices` check finds tensors that stay on the CPU."""

import pytest

from lab.checks.suite import run_checks
from tests.support.plugin_checks import format_ffn_source, write_plugin
from tests.support.runs import build_tiny_config


@pytest.mark.parametrize(
    ("body", "setup", "should_pass"),
    [
        ("x = x * torch.ones(x.shape[-1])", "pass", False),
        ("x = x @ self.mix", "self.mix = torch.eye(16)", False),
        ("x = torch.cat([torch.zeros(len(x), 1, 16), x], 1)[:, 1:]", "pass", False),
        ("x = x * torch.ones(16, device=x.device) * torch.tensor(2.0)", "pass", True),
        ("x = x[..., torch.arange(16)] * torch.ones(16).to(x)", "pass", True),
        ("x = x * (self.layer + 1 + 0 * x.sum().item())", "pass", True),
    ],
)
def test_device_check_detects_a_cpu_only_tensor(body, setup, should_pass, tmp_path):
    config = build_tiny_config(
        write_plugin(tmp_path, "ffn", format_ffn_source(body, setup)), "vocab_size=11"
    )
    (result,) = run_checks(config, ("devices",))
    assert result.failure is None if should_pass else "mine.py, line 13" in result.failure

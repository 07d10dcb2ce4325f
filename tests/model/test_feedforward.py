"""Each FFN matches its equation."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from lab.config.groups import GROUP_OPTIONS
from tests.support.models import build_model_config, build_perturbed_model


@pytest.mark.parametrize("name", GROUP_OPTIONS["ffn"])
def test_ffn_matches_equation(name):
    ungated = {"relu": F.relu, "gelu": F.gelu, "swish": F.silu, "relu2": lambda x: F.relu(x) ** 2}
    gates = {"glu": F.sigmoid, "bilinear": torch.clone, "reglu": F.relu, "geglu": F.gelu}
    gates |= {"swiglu": F.silu, "gated": F.silu}
    ffn = (
        build_perturbed_model(build_model_config(f"ffn={name}", "width=24"))
        .stack.layers[0]
        .branches["ffn"]
    )
    x = torch.linspace(-9, 9, 72).sin().view(1, 3, 24)
    y = x @ ffn.project.weight.T
    if name == "clamped":
        ffn.limit, gates[name] = 0.5, lambda gate: gate * (1.702 * gate).sigmoid()
        y = torch.cat([y[..., :64].clamp(max=0.5), y[..., 64:].clamp(-0.5, 0.5) + 1], dim=-1)
    hidden = ungated[name](y) if name in ungated else gates[name](y[..., :64]) * y[..., 64:]
    assert_close(ffn(x, None), hidden @ ffn.output.weight.T)
    assert sum(weight.numel() for weight in ffn.parameters()) == 8 * 24**2

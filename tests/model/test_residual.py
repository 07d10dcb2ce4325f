"""Norm placements match their published equations."""

import pytest
import torch
from torch.nn import functional as F

from lab.model import build
from tests.support.models import VOCAB_SIZE, build_model_config


@pytest.mark.parametrize(
    ("arch", "stack", "alpha", "beta"),
    [
        ("decoder", "stack", 6**0.25, 24**-0.25),
        ("encoder", "stack", 6**0.25, 24**-0.25),
        ("encoder_decoder", "stack", 9**0.25, 36**-0.25),
        ("encoder_decoder", "encoder", 0.81 * 48 ** (1 / 16), 0.87 * 48 ** (-1 / 16)),
    ],
)
def test_deepnorm_uses_published_constants(arch, stack, alpha, beta):
    def build_first_layer(norm):
        config = build_model_config(f"norm={norm}", "init=xavier", "depth=3", arch=arch)
        model = build(config.replace_settings({"encoder_depth": 2}), VOCAB_SIZE)
        return getattr(model, stack).layers[0]

    deep, post = build_first_layer("deepnorm"), build_first_layer("post")
    x = torch.linspace(-9, 9, 16).sin()
    expected = F.layer_norm(alpha * x + x.cos(), [16])
    torch.testing.assert_close(deep.placements["ffn"](x, torch.cos), expected)
    unscaled_rows = {"attention.project": 32, "cross.project": 16, "cross.project_memory": 16}
    for name, weight in deep.branches.named_parameters():
        expected = post.branches.get_parameter(name).detach().clone()
        expected[unscaled_rows.get(name.removesuffix(".weight"), 0) :] *= beta  # not Q or K
        torch.testing.assert_close(weight, expected)

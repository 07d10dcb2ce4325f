"""The convolution mixer matches its equation."""

import pytest
import torch
from torch.testing import assert_close

from tests.support.mixers import build_mixer
from tests.support.models import EXACT_TOLERANCES


@pytest.mark.parametrize(("arch", "offsets"), [("decoder", (-2, -1, 0)), ("encoder", (-1, 0, 1))])
def test_gated_conv_matches_equation(arch, offsets):
    mixer, x, context = build_mixer("attention=conv", arch=arch)
    b, c, v = mixer.project(x).chunk(3, dim=-1)
    mixed = torch.zeros_like(x)
    for t in range(7):
        for tap, offset in enumerate(offsets):
            if 0 <= t + offset < 7:
                mixed[:, t] += mixer.conv.weight[:, tap] * (b * v)[:, t + offset]
    assert_close(mixer(x, context), mixer.output(c * mixed), **EXACT_TOLERANCES)

"""Position schemes match their equations."""

import pytest
import torch
from torch.testing import assert_close

from lab.checks.suite import run_preflight_checks
from lab.errors import InputError
from lab.model import build
from tests.support.models import VOCAB_SIZE, build_model_config
from tests.support.runs import build_tiny_config


@pytest.mark.parametrize(("fraction", "rotated_size"), [(1.0, 8), (0.5, 4)])
def test_rope_angles_are_accurate_at_large_positions_in_bf16(fraction, rotated_size):
    position = build(build_model_config(f"position.fraction={fraction}"), VOCAB_SIZE).stack.position
    x = torch.tensor([1.0, 0.0] * 4, dtype=torch.bfloat16).expand(1, 1024, 1, 8)
    with torch.autocast("cpu", torch.bfloat16):
        actual = position.rotation(torch.arange(1024))(x)[0, :, 0].double()
    angles = torch.arange(1024)[:, None] / 10000 ** (
        torch.arange(0, rotated_size, 2).double() / rotated_size
    )
    assert_close(actual[:, 0:rotated_size:2], angles.cos(), atol=0.005, rtol=0)
    assert_close(actual[:, 1:rotated_size:2], angles.sin(), atol=0.005, rtol=0)
    assert torch.equal(actual[:, rotated_size:], x[0, :, 0, rotated_size:].double())


def test_sinusoidal_table_matches_equation():
    position = build(build_model_config("position=sinusoidal"), VOCAB_SIZE).stack.position
    table = position.embed(torch.zeros(1, 9, 16), torch.arange(9))[0]
    angles = torch.arange(9)[:, None] / 10000 ** (2 * torch.arange(8) / 16)
    assert_close((table[:, 0::2], table[:, 1::2]), (angles.sin(), angles.cos()))


def test_unused_position_plugin_raises_input_error(tmp_path):
    text = "from lab.model.position import Rotary\nclass Mine(Rotary): ..."
    (tmp_path / "mine.py").write_text(text)
    run_preflight_checks(
        build_tiny_config(f"position={tmp_path}/mine.py", "attention=conv+softmax", "depth=2"),
        VOCAB_SIZE,
    )
    with pytest.raises(InputError, match="no layer's attention uses position="):
        run_preflight_checks(
            build_tiny_config(f"position={tmp_path}/mine.py", "attention=conv"), VOCAB_SIZE
        )

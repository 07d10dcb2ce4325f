"""Latent attention matches its equation."""

import pytest
import torch
from torch.testing import assert_close

from tests.support.mixers import build_mixer
from tests.support.models import EXACT_TOLERANCES


@pytest.mark.parametrize("kernel", ["matmul", "sdpa"])
def test_latent_attention_matches_equation(kernel):
    settings = "attention=latent", "position.fraction=0.5", f"attention.kernel={kernel}"
    mixer, x, context = build_mixer(*settings, "attention.kv_rank=5")
    q, latent, shared_key = mixer.project(x).split([24, 5, 4], dim=-1)
    q = q.view(2, 7, 2, 12)
    k, v = mixer.kv_up(mixer.kv_norm(latent)).view(2, 7, 2, 2, 8).unbind(2)
    rotated = context.rotate(q[..., :4]), context.rotate(shared_key[:, :, None])[:, :, 0]
    logits = torch.einsum("bthd,bshd->bhts", q[..., 4:], k)
    logits = (logits + torch.einsum("bthr,bsr->bhts", *rotated)) / 12**0.5
    weights = logits.exp().tril() / logits.exp().tril().sum(-1, keepdim=True)
    attended = torch.einsum("bhts,bshd->bthd", weights, v).flatten(2)
    assert_close(mixer(x, context), mixer.output(attended), **EXACT_TOLERANCES)

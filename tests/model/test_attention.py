"""The options of self-attention."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from lab.checks.suite import run_preflight_checks
from lab.errors import InputError
from tests.support.mixers import SOFTMAX_SETTINGS
from tests.support.models import (
    EXACT_TOLERANCES,
    VOCAB_SIZE,
    build_model_config,
    build_perturbed_model,
)
from tests.support.runs import build_tiny_config


def test_self_attention_with_all_options_matches_equation():
    stack = (
        build_perturbed_model(
            build_model_config(*SOFTMAX_SETTINGS.split(), "depth=2", "position=none")
        )
        .double()
        .stack
    )
    first, mixer = (layer.branches["attention"] for layer in stack.layers)
    first_input, x = torch.randn(2, 2, 7, 16, dtype=torch.float64)
    contexts = stack.build_contexts(x)
    first(first_input, contexts[0])
    q, k, v, gate = mixer.project(x).split([12, 6, 6, 12], dim=-1)
    q, k = F.layer_norm(q, [12], mixer.q_norm.norm.weight), mixer.k_norm.norm(k)
    v = (v + first.project(first_input)[..., 18:24]) / 2
    logits = torch.einsum("bthd,bsd->bhts", q.view(2, 7, 2, 6), k) / 6**0.5
    exponentials = (2 * torch.tanh(logits / 2)).exp().tril()
    weights = exponentials / (
        exponentials.sum(-1, keepdim=True) + mixer.attend.sinks.exp()[:, None, None]
    )
    attended = torch.einsum("bhts,bsd->bthd", weights, v).flatten(2)
    assert_close(mixer(x, contexts[1]), mixer.output(attended * gate.sigmoid()), **EXACT_TOLERANCES)


CUSTOM_ATTENTION_SOURCE = """
from lab.model import SelfAttention

class Mine(SelfAttention):
    def forward(self, x, context):
        roles = self.project(x).split(self.split_sizes, -1)[:3]
        q, k, v = (y.unflatten(-1, (-1, self.head_size)).transpose(1, 2) for y in roles)
        weights = (q @ k.mT + context.mask.bias).softmax(-1)
        return self.output((weights @ v).transpose(1, 2).flatten(2))
"""


@pytest.mark.parametrize("key", ["gate=true", "sinks=true", "softcap=30", "value_residual=true"])
def test_inherited_key_is_rejected_unless_plugin_uses_it(key, tmp_path):
    settings = f"attention.{key}", "depth=2", "position=none"
    run_preflight_checks(
        build_tiny_config("attention=examples/plugins/gated_attention.py", *settings), VOCAB_SIZE
    )
    (tmp_path / "mine.py").write_text(CUSTOM_ATTENTION_SOURCE)
    with pytest.raises(InputError, match=f"attention.{key.partition('=')[0]} has no effect"):
        run_preflight_checks(
            build_tiny_config(f"attention={tmp_path}/mine.py", *settings), VOCAB_SIZE
        )

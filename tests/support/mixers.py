"""Settings and builders for tests of the token mixers."""

import torch

from tests.support.models import build_model_config, build_perturbed_model

SOFTMAX_SETTINGS = (
    "attention.gate=true attention.sinks=true attention.softcap=2 attention.qk_norm=whole "
    "attention.value_residual=true attention.head_size=6 attention.kv_heads=1"
)
COMMON_SETTINGS = f"depth=5 short_conv=3 {SOFTMAX_SETTINGS} attention.q_rank=8 logit_softcap=9"
HYBRID_SETTINGS = (
    f"attention=softmax+deltanet+latent+conv+softmax {COMMON_SETTINGS} "
    "attention.values_per_key=2 attention.max_beta=2"
)
BIDIRECTIONAL_SETTINGS = f"attention=softmax+conv+latent+conv+softmax {COMMON_SETTINGS}"


def build_mixer(*settings, arch="decoder", length=7):
    """Return the first layer's mixer in float64, an input, and its context."""
    stack = build_perturbed_model(build_model_config(*settings, arch=arch)).double().stack
    x = torch.randn(2, length, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return stack.layers[0].branches["attention"], x, stack.build_contexts(x)[0]

"""Building a model from a config."""

import pytest
import torch

from lab.config.request import parse_request
from lab.errors import InputError
from lab.model import build
from tests.support.models import VOCAB_SIZE, build_model_config
from tests.support.runs import add_tiny_defaults


def test_build_preserves_global_rng_state():
    config, before = build_model_config(), torch.get_rng_state()
    build(config, VOCAB_SIZE)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("attention=deltanet attention.window=4", "belongs to attention=latent or softmax"),
        ("attention=latent attention.kv_heads=1", "belongs to attention=softmax"),
        ("attention=conv attention.head_size=4", "has no effect here"),
        ("attention=deltanet position=rope", "position=rope has no effect"),
        ("attention=conv position=alibi,none", "position=alibi has no effect"),
        ("attention=conv position.base=50", "has no effect"),
        ("attention=conv+softmax depth=2 position=rope+none", "rope applies only to layers of"),
        ("attention=conv+softmax depth=2 attention.window=4+null", "4 applies only to layers of"),
        ("attention.value_residual=true", "needs an earlier softmax layer"),
        ("attention.value_residual=true depth=2 attention.kv_heads=1+2", "the same size"),
        ("attention=deltanet attention.max_beta=3", "less than or equal to 2"),
        ("attention=deltanet task=dates", "attention=deltanet is causal"),
        ("attention.sinks=true attention.kernel=sdpa", "cannot apply attention.sinks"),
    ],
)
def test_ineffective_or_invalid_mixer_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        build(
            parse_request(add_tiny_defaults(*settings.split())).variant_specs[0].config, VOCAB_SIZE
        )


@pytest.mark.parametrize(
    "settings",
    [
        "attention=softmax,deltanet position=rope attention.window=4",
        "attention=conv+softmax depth=2 attention.window=null+4 position=rope",
        "attention=deltanet position=learned,none",
        "attention=deltanet+softmax depth=2 position.base=50",
        "attention.value_residual=true depth=1,2",
        "width=18 heads=4 attention.head_size=8",
    ],
)
def test_settings_used_by_any_layer_are_accepted(settings):
    for spec in parse_request(add_tiny_defaults(*settings.split())).variant_specs:
        assert build(spec.config, VOCAB_SIZE)(torch.arange(5)[None]).isfinite().all()

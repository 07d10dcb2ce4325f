"""The DeltaNet mixer."""

import pytest
import torch
from torch.testing import assert_close

from lab.model import Cache
from lab.training.optimizers import categorize_weights
from tests.support.mixers import build_mixer
from tests.support.models import build_model_config, build_perturbed_model


def test_deltanet_passes_gradcheck():
    mixer, x, context = build_mixer("attention=deltanet", "attention.values_per_key=2", length=40)
    assert torch.autograd.gradcheck(lambda x: mixer(x, context), x.requires_grad_(), fast_mode=True)


def test_deltanet_matches_transformers_library():
    qwen = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    settings = "attention=deltanet", "attention.values_per_key=2", "normalizer=rmsnorm"
    mixer, x, context = build_mixer(*settings, length=70)
    sizes = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "rms_norm_eps": 1e-5}
    sizes |= {"hidden_size": 16, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
    reference = qwen.Qwen3NextGatedDeltaNet(qwen.Qwen3NextConfig(**sizes), 0)
    by_key_head = [w.view(2, -1, 16) for w in mixer.project.weight.split([16, 16, 32, 32, 4, 4])]
    weights = {
        "in_proj_qkvz.weight": torch.cat(by_key_head[:4], dim=1).flatten(0, 1),
        "in_proj_ba.weight": torch.cat(by_key_head[4:], dim=1).flatten(0, 1),
        "conv1d.weight": mixer.conv.weight[:, None],
        "A_log": mixer.log_rate,
        "dt_bias": mixer.decay_bias,
        "norm.weight": mixer.norm.weight,
        "out_proj.weight": mixer.output.weight,
    }
    reference.load_state_dict(weights)
    assert_close(mixer(x, context).float(), reference(x.float()), atol=1e-4, rtol=1e-4)


def test_deltanet_state_is_fp32_and_decay_parameters_skip_weight_decay():
    model, cache = build_perturbed_model(build_model_config("attention=deltanet")), Cache()
    mixer = model.stack.layers[0].branches["attention"]
    with torch.autocast("cpu", torch.bfloat16):
        model.stack(model.embed(torch.arange(6)[None]), cache=cache)
    assert cache.states[mixer].dtype == torch.float32
    assert {mixer.log_rate, mixer.decay_bias} <= set(categorize_weights(model, "32").gains)

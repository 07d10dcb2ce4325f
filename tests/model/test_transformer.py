"""The full model gives the same results on every code path, with any mix of mixers."""

import re

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lab
from lab.checks.suite import run_checks
from lab.errors import InputError, RunError
from lab.model import build
from lab.training.step import Learner
from tests.support.mixers import BIDIRECTIONAL_SETTINGS, HYBRID_SETTINGS
from tests.support.models import (
    VOCAB_SIZE,
    build_model_config,
    build_perturbed_model,
    compute_outputs_and_gradients,
    sample_model_config,
)
from tests.support.runs import load_result_json, load_weights, run_lab


@pytest.mark.parametrize("seed", range(16))
def test_bf16_matches_fp32(seed):
    model = build_perturbed_model(sample_model_config(seed))
    pairs = zip(
        compute_outputs_and_gradients(model, bf16=True),
        compute_outputs_and_gradients(model),
        strict=True,
    )
    logits, gradients = ((bf16 - fp32).norm() / fp32.norm() for bf16, fp32 in pairs)
    assert 0 < logits < 0.03 and 0 < gradients < 0.15


def test_logit_softcap_bounds_logits():
    baseline, capped = (
        build_perturbed_model(build_model_config(f"logit_softcap={cap}")) for cap in ("null", 1.5)
    )
    tokens = torch.arange(9)[None]
    assert_close(capped(tokens), 1.5 * torch.tanh(baseline(tokens) / 1.5))


@pytest.mark.parametrize(
    ("arch", "settings"),
    [
        ("decoder", f"{HYBRID_SETTINGS} attention.window=3 bias=true"),
        ("decoder", f"{HYBRID_SETTINGS} block=parallel norm=deepnorm init=mup position=alibi"),
        ("decoder", "attention=deltanet+conv depth=2 block=parallel init=zero_out context=70"),
        ("encoder", f"{BIDIRECTIONAL_SETTINGS} norm=sandwich"),
        ("encoder_decoder", f"{BIDIRECTIONAL_SETTINGS} norm=post position=learned"),
    ],
)
def test_hybrid_models_pass_checks(arch, settings):
    config = build_model_config(*settings.split(), arch=arch)
    assert [result for result in run_checks(config) if result.failure] == []


def test_checkpointing_and_bf16_match_fp32_within_rounding():
    model = build_perturbed_model(build_model_config(*HYBRID_SETTINGS.split())).train()
    baseline = compute_outputs_and_gradients(model)
    for bf16_result, fp32_result in zip(
        compute_outputs_and_gradients(model, bf16=True), baseline, strict=True
    ):
        assert 0 < (bf16_result - fp32_result).norm() / fp32_result.norm() < 0.2
    model.stack.activation_checkpointing = True
    assert_close(compute_outputs_and_gradients(model), baseline)


def test_hybrid_model_runs_on_meta_device():
    with torch.device("meta"):
        model = build(build_model_config(*HYBRID_SETTINGS.split()), VOCAB_SIZE)
    model(torch.zeros(2, 700, dtype=torch.long, device="meta")).sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


@pytest.fixture(scope="module")
def hybrid_run(tmp_path_factory):
    settings = *HYBRID_SETTINGS.split(), "task=copy", "precision=32", "lr=1e-2"
    settings += "trainer.accelerator=cpu", "trainer.evaluations=1", "trainer.checkpoint_seconds=0"
    return settings, run_lab(tmp_path_factory.mktemp("hybrid"), *settings).run_directories[0]


def test_hybrid_run_resumes_bit_identically(hybrid_run, tmp_path, monkeypatch):
    (settings, uninterrupted), load_next_batch, loaded_steps = (
        hybrid_run,
        Learner.load_next_batch,
        [],
    )

    def fail_once(learner):
        loaded_steps.append(learner.step_count)
        assert len(loaded_steps) != 4, "simulated failure"
        load_next_batch(learner)

    monkeypatch.setattr(Learner, "load_next_batch", fail_once)
    with pytest.raises(RunError, match="simulated failure"):
        run_lab(tmp_path, *settings)
    (resumed,) = run_lab(tmp_path, *settings).run_directories
    assert loaded_steps[:7] == [0, 1, 2, 3, 3, 4, 5]
    assert_close(load_weights(resumed), load_weights(uninterrupted), rtol=0, atol=0)


def test_hybrid_run_matches_on_two_ranks(hybrid_run, tmp_path):
    ranks = "trainer.devices=2", "trainer.strategy=fsdp", "trainer.activation_checkpointing=true"
    (two_rank_run,) = run_lab(tmp_path, *hybrid_run[0], *ranks).run_directories
    assert load_result_json(two_rank_run)["val_loss"] == pytest.approx(
        load_result_json(hybrid_run[1])["val_loss"], abs=1e-4
    )
    assert_close(load_weights(two_rank_run), load_weights(hybrid_run[1]), rtol=0, atol=2e-3)


def test_attention_maps_and_max_logits_exist_only_for_softmax_layers(hybrid_run):
    run = lab.load(hybrid_run[1])
    layers = run.attention("ab.c")["decoder-self"].layers
    assert list(layers) == [0, 2, 4]
    assert np.allclose(np.nansum(layers[2], axis=-1), 1)
    assert (np.nansum(layers[0], axis=-1) < 0.999).all()  # the sinks take the remainder
    with pytest.raises(InputError, match=r"deltanet has no attention weights.*0 or 2 or 4"):
        run.attention("ab.c", layer=1)
    history = (hybrid_run[1] / "history.json").read_text()
    assert set(re.findall(r"max_logit/decoder.0(\d)", history)) == set("024")
    assert set(re.findall(r"gradient_norm/decoder.0(\d)", history)) == set("01234")

"""Cached decoding matches full passes, and sampling matches its expected distributions."""

import pytest
import torch

from lab.model.context import Context
from lab.model.generation import generate_tokens, log_warning_once, select_next_tokens
from tests.support.models import (
    VOCAB_SIZE,
    build_model_config,
    build_perturbed_model,
    decode_greedily,
    sample_model_config,
)
from tests.support.plugin_checks import NO_CACHE, write_plugin


@pytest.mark.parametrize("seed", range(8))
def test_ragged_batch_matches_per_row_decoding(seed):
    arch = ("decoder", "encoder_decoder")[seed % 2]
    model = build_perturbed_model(sample_model_config(seed).replace_settings({"arch.name": arch}))
    prompts, sources = [[1], [2, 3, 4], [5, 6]], [[7, 8, 9, 10], [11], [12, 13]]
    generated = generate_tokens(model, prompts, 4, sources=sources if model.encoder else None)
    assert generated == [
        decode_greedily(model, p, 4, s) for p, s in zip(prompts, sources, strict=True)
    ]


@pytest.mark.parametrize(("context", "length"), [(8, 3), (8, 8), (8, 20), (1, 2)])
def test_generation_continues_beyond_context_length(context, length):
    model = build_perturbed_model(build_model_config("position=learned", f"context={context}"))
    assert generate_tokens(model, [range(length)], 20) == [
        decode_greedily(model, range(length), 20)
    ]


def test_stop_token_ends_generation_unless_in_prompt():
    model = build_perturbed_model(build_model_config())
    stop = decode_greedily(model, [1], 9)[3]
    prompts = [[1], [2, stop, 5]]
    full_rows = [[*decode_greedily(model, prompt, 9), stop] for prompt in prompts]
    assert generate_tokens(model, prompts, 9, stop=stop) == [
        row[: row.index(stop)] for row in full_rows
    ]


def test_sampling_is_seeded_and_limited_to_vocab_size():
    model = build_perturbed_model(build_model_config())
    first, repeated, other = (
        generate_tokens(model, [[1]], 30, temperature=2, vocab_size=5, seed=seed)[0]
        for seed in (0, 0, 1)
    )
    assert first == repeated != other
    assert max(first + other) < 5 < VOCAB_SIZE


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "odds"),
    [
        (0, None, None, [0, 1, 0, 0]),
        (1e-30, None, None, [0, 1, 0, 0]),
        (1, None, None, [2, 4, 1, 3]),
        (0.5, None, None, [4, 16, 1, 9]),
        (1, 2, None, [0, 4, 0, 3]),
        (1, 99, 1.0, [2, 4, 1, 3]),
        (1, None, 0.75, [2, 4, 0, 3]),  # the token that exceeds top_p is included
        (1, None, 1e-9, [0, 1, 0, 0]),
        (1, 3, 0.75, [0, 4, 0, 3]),  # top_p applies after top_k
    ],
)
def test_sampled_frequencies_match_expected_distribution(temperature, top_k, top_p, odds):
    logits = torch.tensor([2.0, 4, 1, 3]).log().expand(20_000, -1)
    tokens = select_next_tokens(logits, temperature, top_k, top_p, torch.Generator().manual_seed(0))
    frequencies, expected = (
        tokens.bincount(minlength=4) / len(tokens),
        torch.tensor(odds) / sum(odds),
    )
    assert torch.equal(frequencies == 0, expected == 0)
    assert (frequencies - expected).abs().max() < 0.015


def test_plugin_without_cache_support_falls_back_and_logs_once(tmp_path, caplog):
    model = build_perturbed_model(build_model_config(write_plugin(tmp_path, "attention", NO_CACHE)))
    log_warning_once.cache_clear()
    for prompt in ([1], [2, 3]):
        assert generate_tokens(model, [prompt], 5) == [decode_greedily(model, prompt, 5)]
    assert caplog.text.count("Cached decoding differs from a full pass") == 1


def test_cache_error_in_built_in_model_is_raised(monkeypatch):
    def fail_with_cache(context, owner, *tensors):
        if context.cache is not None:
            raise RuntimeError("simulated cache failure")
        return tensors, context.mask

    monkeypatch.setattr(Context, "with_past", fail_with_cache)
    with pytest.raises(RuntimeError, match="simulated cache failure"):
        generate_tokens(build_perturbed_model(build_model_config()), [[1]], 5)

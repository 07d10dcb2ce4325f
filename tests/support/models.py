"""Small model configs and models for numerical tests."""

import random
from functools import cache

import torch
from torch.nn import functional as F

from lab.checks.probe import perturb_weights
from lab.config.groups import GROUP_OPTIONS
from lab.config.request import parse_run_config
from lab.model import build
from tests.support.runs import add_tiny_defaults

VOCAB_SIZE = 23
PARTS = ("block", "norm", "normalizer", "ffn", "position", "init")
EXACT_TOLERANCES = {"rtol": 1e-10, "atol": 1e-10}


@cache
def build_model_config(*arguments, arch="decoder"):
    """Build a tiny model config with any `arch`, without checking that the task supports it."""
    config = parse_run_config(add_tiny_defaults(*arguments, f"vocab_size={VOCAB_SIZE}"))
    return config.replace_settings({"arch.name": arch})


def sample_model_config(seed, **fixed):
    rng = random.Random(seed)
    choices = {
        "attention.kv_heads": ["null", 1, 2],
        "attention.qk_norm": [True, False],
        "attention.window": ["null", "null", 3],
        "attention.kernel": ["matmul", "sdpa"],
        "bias": [True, False],
        "tie_embeddings": [True, False],
        "scale_embeddings": [True, False],
        "width": [16, 20, 36],
        "heads": [4],
        "depth": [1, 2],
        "context": [7, 12],
    }
    config = build_model_config(
        *(f"{k}={rng.choice(v)}" for k, v in choices.items()),
        arch=rng.choice(GROUP_OPTIONS["arch"]),
    )
    # Each option is composed once: composing a combination takes Hydra longer than the test.
    options = {part: rng.choice(GROUP_OPTIONS[part]) for part in PARTS} | fixed
    parts = {
        part: getattr(build_model_config(f"{part}={option}"), part)
        for part, option in options.items()
    }
    if not fixed and options["block"] == "parallel" and options["norm"] not in ("post", "deepnorm"):
        parts["block.shared_norm"] = rng.choice([True, False])
    return config.replace_settings(parts)


def build_perturbed_model(config):
    model = build(config, VOCAB_SIZE)
    perturb_weights(model)
    return model.eval()


def compute_outputs_and_gradients(model, bf16=False):
    generator = torch.Generator().manual_seed(0)
    tokens, source, targets = torch.randint(VOCAB_SIZE, (3, 3, 7), generator=generator)
    padding = torch.arange(7) >= torch.tensor([[7], [4], [1]])
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        logits = model(tokens, source, padding) if model.encoder else model(tokens)
    logits = logits.to(model.embedding.dtype)
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return logits.detach(), torch.cat([gradient.flatten() for gradient in gradients])


@torch.no_grad()
def decode_greedily(model, prompt, max_new_tokens, source=None):
    """Decode with full passes. Beyond the context length, keep the latest half of the context."""
    context, generated = model.config.context, []
    window = list(prompt)[-context:]
    for _ in range(max_new_tokens):
        window = window if len(window) <= context else window[-max(1, context // 2) :]
        logits = model(torch.tensor([window]), source and torch.tensor([source]))
        generated.append(logits[0, -1].argmax().item())
        window.append(generated[-1])
    return generated

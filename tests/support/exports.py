"""Randomly initialized runs, and the comparison of their logits with transformers."""

import torch

from lab.data.tokenizers import Bytes
from lab.inference.trained_run import TrainedRun
from lab.model import build
from tests.support.runs import build_tiny_config

NEOX_SETTINGS = "block=parallel block.shared_norm=false ffn=gelu bias=true position.fraction=0.5"
UNICODE_TEXT = "Un été à 東京 ,  it 's\tdone .\n\n $x$ 🙂"


def build_random_run(settings, tokenizer=None):
    """Randomize every weight, so that a misplaced bias or gain changes the logits."""
    sizes = {"depth": "2", "width": "44", "context": "48"}
    sizes |= dict(setting.split("=") for setting in settings.split())
    config = build_tiny_config(*(f"{key}={value}" for key, value in sizes.items()))
    tokenizer = tokenizer or Bytes()
    model, generator = build(config, tokenizer.size).eval(), torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=generator)
    for bias in model.buffers():
        bias += 0.2 * torch.randn(bias.shape, generator=generator)
    return TrainedRun(None, config, model, tokenizer, None)


@torch.no_grad()
def compute_max_logit_error(model, reference):
    row_count = len(model.embedding)  # the export may have one more, for its eos
    tokens = torch.randint(row_count, (2, 48), generator=torch.Generator().manual_seed(0))
    return (model(tokens) - reference(tokens).logits[..., :row_count]).abs().max().item()

"""Train the reference: x-transformers under Lightning, configured like preset=nanogpt.

python -m benchmarks.peer TEXT STEPS RUNS SETTING...

A setting joins any of bf16, flash, compile and fused with "+", or is "default".
Prints each run's seconds per step and validation loss, as JSON lines.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from torch.nn import functional as F
from x_transformers import Decoder, TransformerWrapper

CONTEXT, BATCH_SIZE = 64, 12
UNTIMED_STEPS = 10  # excludes compilation and warmup from the step time


class ReferenceModule(pl.LightningModule):
    def __init__(self, vocab_size: int, steps: int, setting: str) -> None:
        super().__init__()
        self.steps, self.fused = steps, "fused" in setting
        layers = Decoder(
            dim=128,
            depth=4,
            heads=4,
            attn_dim_head=32,
            ff_no_bias=True,
            attn_flash="flash" in setting,
        )
        self.model = TransformerWrapper(
            num_tokens=vocab_size, max_seq_len=CONTEXT, attn_layers=layers, tie_embedding=True
        )
        if "compile" in setting:
            torch.compiler.reset()
            self.model.compile()

    def compute_loss(self, windows: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())

    def training_step(self, windows: torch.Tensor, batch_index: int) -> torch.Tensor:
        if batch_index == UNTIMED_STEPS:
            self.started_at = time.perf_counter()
        loss = self.compute_loss(windows)
        self.log("loss/train", loss)
        return loss

    def on_train_epoch_end(self) -> None:
        self.step_seconds = (time.perf_counter() - self.started_at) / (self.steps - UNTIMED_STEPS)

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.AdamW(
            self.parameters(), 1e-3, (0.9, 0.99), weight_decay=0.1, fused=self.fused or None
        )
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps, 1e-4)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }


def train_reference(
    tokens: torch.Tensor, steps: int, seed: int, setting: str, validate: bool
) -> dict:
    torch.manual_seed(seed)
    split_index = len(tokens) * 9 // 10
    windows = tokens[:split_index].unfold(0, CONTEXT + 1, 1)
    batches = [windows[torch.randint(len(windows), (BATCH_SIZE,))] for _ in range(steps)]
    module = ReferenceModule(int(tokens.max()) + 1, steps, setting)
    with tempfile.TemporaryDirectory() as log_directory:
        pl.Trainer(
            devices=1,
            max_epochs=1,
            precision="bf16-mixed" if "bf16" in setting else "32-true",
            gradient_clip_val=1.0,
            default_root_dir=log_directory,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(module, torch.utils.data.DataLoader(batches, batch_size=None))
    result = {"setting": setting, "step_seconds": module.step_seconds}
    if validate:
        held_out = tokens[split_index:].unfold(0, CONTEXT + 1, CONTEXT)
        with torch.inference_mode():
            losses = [
                module.eval().compute_loss(batch) * len(batch) for batch in held_out.split(16)
            ]
        result["val_loss"] = float(sum(losses) / len(held_out))
    return result


def main(text_path: str, steps: str, run_count: str, *settings: str) -> None:
    text_bytes = np.frombuffer(Path(text_path).read_bytes(), np.uint8)
    tokens = torch.from_numpy(np.unique(text_bytes, return_inverse=True)[1])
    for setting in settings:
        for seed in range(int(run_count)):
            result = train_reference(
                tokens, int(steps), seed, setting, validate=setting == "default"
            )
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

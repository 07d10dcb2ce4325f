"""The private counters of Lightning's loop still control what its public API reports."""

import pytest
import pytorch_lightning as pl
import torch

from lab.training import loop_counters


class OffsetBatches:
    def __init__(self, trainer):
        self.trainer = trainer

    def __len__(self):
        """Without a length, Lightning would prefetch a batch before it resets `batch_idx`."""
        return 40

    def __iter__(self):
        loop_counters.advance_batch_index(self.trainer, 30)
        yield from range(30, 40)


class CounterProbe(pl.LightningModule):
    """Starts each counter at a different value, and records the counters at every step."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.counters = []

    def configure_optimizers(self):
        return torch.optim.SGD([torch.zeros(1, requires_grad=True)])

    def train_dataloader(self):
        return OffsetBatches(self.trainer)

    def on_train_epoch_start(self):
        loop_counters.set_global_step(self.trainer, 10)
        loop_counters.set_logger_step(self.trainer, 20)

    def training_step(self, batch, batch_idx):
        logger_step = loop_counters.get_logger_step(self.trainer)
        self.counters.append((self.trainer.global_step, logger_step, batch_idx))
        self.optimizers().step()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_loop_continues_from_assigned_counters():
    probe = CounterProbe()
    pl.Trainer(accelerator="cpu", max_steps=12, barebones=True).fit(probe)
    assert probe.counters == [(10, 20, 30), (11, 21, 31)]

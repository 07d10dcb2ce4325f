"""All access to the step counters in Lightning's fit loop, which have no public setters.

The lab's checkpoints omit Lightning's loop state, and one lab step may run several optimizers.
"""

import pytorch_lightning as pl


def set_global_step(trainer: pl.Trainer, step: int) -> None:
    """Set `trainer.global_step`, which Lightning would increment once per optimizer."""
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = step


def get_logger_step(trainer: pl.Trainer) -> int:
    """Return the zero-based step that Lightning's built-in callbacks pass to loggers."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def set_logger_step(trainer: pl.Trainer, step: int) -> None:
    trainer.fit_loop.epoch_loop._batches_that_stepped = step


def advance_batch_index(trainer: pl.Trainer, batch_count: int) -> None:
    """Add `batch_count` to `batch_idx`. Call this in the data iterator, after the epoch reset."""
    trainer.fit_loop.epoch_loop.batch_progress.increment_by(batch_count)

"""Modify a stored checkpoint."""

import torch


def update_checkpoint(path, **changes):
    torch.save(torch.load(path, weights_only=True) | changes, path)

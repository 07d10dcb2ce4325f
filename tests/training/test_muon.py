"""Compare Muon with torch's implementation."""

import copy

import torch

from lab.training.muon import OrthogonalSGD


def test_update_matches_torch_muon():
    torch.manual_seed(0)
    initial_weights = [torch.randn(shape) for shape in [(32, 32), (32, 32), (96, 32), (16, 64)]]
    actual, reference = copy.deepcopy(initial_weights), copy.deepcopy(initial_weights)
    group = {"params": actual, "lr": torch.tensor(0.1), "weight_decay": 0.1}
    optimizers = OrthogonalSGD([group], 0.95, torch.float32), torch.optim.Muon(reference, 0.1, 0.1)
    for _ in range(3):
        for weight, reference_weight in zip(actual, reference, strict=True):
            weight.grad = torch.randn_like(weight)
            reference_weight.grad = weight.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for before, weight, reference_weight in zip(initial_weights, actual, reference, strict=True):
        assert (weight - reference_weight).norm() < 0.03 * (
            reference_weight - before
        ).norm()  # torch iterates in bf16

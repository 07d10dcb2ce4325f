"""The weights of `init=orthogonal`."""

import pytest
import torch

import lab


def test_orthogonal_init_has_equal_singular_values_and_zero_output_projections():
    model = lab.build("init=orthogonal", "depth=1", "width=16", "vocab_size=40")
    matrices = {name: w for name, w in model.named_parameters() if w.ndim == 2}
    assert sum(not weight.any() for weight in matrices.values()) == 2
    for weight in matrices.values():
        if (
            weight.any() and len(weight) != 3 * 16
        ):  # queries, keys and values are initialized separately
            values = torch.linalg.svdvals(weight.detach())
            assert (values.max() / values.min()).item() == pytest.approx(1, abs=1e-4)
    assert model.embedding.square().mean().item() == pytest.approx(1)

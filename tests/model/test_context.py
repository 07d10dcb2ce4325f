"""The KV cache in a layer's context."""

import torch
from torch.testing import assert_close

from lab.model import Cache
from tests.support.models import build_model_config, build_perturbed_model


def test_windowed_cache_stores_only_window_tokens():
    model, cache = (
        build_perturbed_model(build_model_config("attention.window=4", "position=alibi")),
        Cache(),
    )
    x = model.embed(torch.arange(20)[None])
    steps = [model.stack(chunk, cache=cache) for chunk in x.split([9, 1, 1, 6, 3], dim=1)]
    assert_close(torch.cat(steps, dim=1), model.stack(x))
    assert [y.shape[1] for state in cache.states.values() for y in state] == [4, 4]

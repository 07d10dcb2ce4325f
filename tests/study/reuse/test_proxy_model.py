"""The proxy model's losses depend only on the architecture and the training code."""

import torch

from lab.config.request import parse_run_config
from lab.study.reuse import proxy_model


def test_proxy_training_restores_torch_state_and_ignores_execution_settings():
    config = parse_run_config(
        ["dropout=0.1", "optimizer=muon", "precision=bf16", "trainer.threads=2"]
    )
    state = torch.get_rng_state()
    values = proxy_model.train_proxy_model(proxy_model.build_proxy_config(config))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_default_dtype() == torch.float32
    default_config = proxy_model.build_proxy_config(
        parse_run_config(["dropout=0.1", "optimizer=muon"])
    )
    assert proxy_model.train_proxy_model(default_config) == values

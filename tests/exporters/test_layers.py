"""A negative control for the logit comparison."""

import pytest
from transformers import AutoModelForCausalLM

from lab.exporters import layers
from tests.support.exports import NEOX_SETTINGS, build_random_run, compute_max_logit_error


@pytest.mark.parametrize("settings", ["preset=llama", NEOX_SETTINGS])
def test_logits_differ_without_rope_permutation(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "_permute_rope_features", lambda rows, config: rows)
    run = build_random_run(settings)
    run.export(tmp_path)
    assert compute_max_logit_error(run.model, AutoModelForCausalLM.from_pretrained(tmp_path)) > 0.01

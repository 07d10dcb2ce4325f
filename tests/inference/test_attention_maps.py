"""The attention weights and token labels of a forward pass."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from lab.data.tokenizers import Bytes
from lab.inference.attention_maps import draw_example_attention_maps
from tests.support.attention_runs import build_untrained_run, list_figure_texts, train_date_model


@pytest.fixture
def date_run(tmp_path_factory):
    return train_date_model(tmp_path_factory.getbasetemp())


def test_year_month_and_day_attend_to_their_source_fields(date_run):
    cross = date_run.attention("27 juin 1984")["cross"]
    assert cross.queries == [*"1984-06-27", "[EOS]"]
    assert cross.keys == [*"27␣", "juin", *"␣1984"]
    heads = cross.layers[0]
    fields = {"year": ([2, 3], [5, 6, 7, 8]), "month": ([5, 6], [3]), "day": ([8, 9], [0, 1])}
    for rows, columns in fields.values():
        mass = heads[:, rows][:, :, columns].sum(axis=-1).mean(axis=-1)
        assert mass.max() > len(columns) / len(cross.keys) + 0.25


@pytest.mark.parametrize("kernel", ["matmul", "sdpa"])
def test_attention_weights_equal_those_of_transformers(kernel, tmp_path):
    settings = ["preset=llama", "depth=2", "heads=4", "attention.kv_heads=2"]
    run = build_untrained_run(Bytes(), *settings, f"attention.kernel={kernel}")
    run.export(tmp_path)
    reference = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    with torch.no_grad():
        expected = torch.cat(
            reference(torch.tensor([[*b"a text"]]), output_attentions=True).attentions
        )
    actual = np.stack([*run.attention("a text")["decoder-self"].layers.values()])
    np.testing.assert_allclose(np.nan_to_num(actual), expected, atol=1e-5)
    assert (np.isnan(actual) == ~np.tri(6, dtype=bool)).all()
    assert not np.allclose(np.nan_to_num(actual[::-1]), expected, atol=1e-2)


def test_example_maps_preserve_training_mode_and_rng_state(date_run):
    state = torch.get_rng_state()
    figures = draw_example_attention_maps(
        date_run.model.train(), date_run.config, date_run.tokenizer
    )
    assert date_run.model.training and torch.equal(state, torch.get_rng_state())
    date_run.model.eval()
    assert list(figures) == ["encoder-self", "decoder-self", "cross"]
    assert "juin" in list_figure_texts(figures["cross"])
    run_without_example = build_untrained_run(Bytes())
    assert (
        draw_example_attention_maps(
            run_without_example.model, run_without_example.config, run_without_example.tokenizer
        )
        == {}
    )

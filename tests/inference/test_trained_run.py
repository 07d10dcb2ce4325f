"""Loading a run and generating text with it."""

import subprocess
import sys

import pytest
import torch

import lab
from lab.errors import InputError
from tests.support.runs import load_result_json, load_weights


def test_run_loads_from_its_directory_checkpoint_or_study(original_directory):
    for path in (original_directory, original_directory / "last.ckpt", original_directory.parent):
        loaded = lab.load(path)
        assert torch.equal(
            loaded.model.embedding, load_weights(original_directory)["model.embedding"]
        )
        assert loaded.result.val_loss == load_result_json(original_directory)["val_loss"]
        assert not loaded.model.training


def test_greedy_generation_matches_full_forward_passes(run):
    tokens = run.tokenizer.encode("12 t").tolist()
    for _ in range(12):
        tokens.append(run.model(torch.tensor([tokens]))[0, -1].argmax().item())
    assert run.generate("12 t", tokens=12) == run.tokenizer.decode(tokens)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "empty"),
        ("12 é", {}, "'é' is not in"),
        ("12\udcff", {}, "Unicode"),
        ("12", {"temperature": 0, "top_k": 3}, "no effect"),
        ("12", {"seed": 3}, "no effect"),
        ("12", {"temperature": float("nan")}, "temperature"),
        ("12", {"top_p": 0}, "top_p"),
        ("12", {"tokens": 0}, "tokens"),
        ("12", {"topk": 3}, "Did you mean 'top_k'"),
    ],
)
def test_invalid_prompt_or_option_raises_input_error(run, prompt, options, message):
    with pytest.raises(InputError, match=message):
        run.generate(prompt, **options)


def test_long_prompt_is_truncated_from_the_start_with_warning(run, caplog):
    prompt = "1 times 1 is 1.\n" * 9
    assert run.generate(prompt, tokens=5)[-5:] == run.generate(prompt[-16:], tokens=5)[-5:]
    assert "last 16 of 144" in caplog.text


def test_generation_imports_no_lightning_transformers_or_matplotlib(original_directory):
    script = "import lab, sys; lab.load(sys.argv[1]).generate('12'); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script, original_directory], text=True
    ).split()
    assert "torch" in modules
    assert not {"pytorch_lightning", "transformers", "matplotlib"} & set(modules)

"""Prompting models trained on synthetic tasks."""

import pytest
import torch

import lab
from lab.errors import InputError
from tests.support.runs import run_lab


@pytest.mark.parametrize(
    ("settings", "prompt", "model_input", "invalid_prompt"),
    [
        ("task=recall task.symbols=300 task.pairs=2", "k7 v1 k299 v0 k7", None, "k7 v1 k8 v0 k9"),
        ("task=state eval_context=null", "0 1 1", "011", "012"),
        ("task=state task.group=s3 eval_context=20", "213 312", None, "213312"),
        ("task=copy task.letters=2 context=8", "c..a", "c..a..??", "c.a.d"),
    ],
)
def test_synthetic_task_answers_with_argmax_and_rejects_invalid_prompt(
    settings, prompt, model_input, invalid_prompt, tmp_path
):
    run = lab.load(run_lab(tmp_path, *settings.split()).run_directories[0])
    predictions = run.model(torch.tensor(run.tokenizer.encode(model_input or prompt))[None])[
        0
    ].argmax(dim=-1)
    assert run.generate(prompt) == run.tokenizer.decode(
        predictions[-2 if "copy" in settings else -1 :]
    )
    with pytest.raises(InputError):
        run.generate(invalid_prompt)

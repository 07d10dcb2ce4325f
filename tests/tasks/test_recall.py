"""The targets and prompts of `task=recall`."""

import numpy as np
import pytest
import torch

import lab
from lab.errors import InputError
from lab.tasks import IGNORE
from tests.support.runs import run_lab
from tests.support.tiny_tasks import load_tiny_task, sample_batch

RELEASED_RECALL = ("e5a8ef3819fc1e42", "lUdWuCnBnBdWnBnBwRgIuOzDuOwRzDwR")


def test_recall_model_answers_with_one_value(tmp_path):
    run = lab.load(run_lab(tmp_path, "task=recall", "task.pairs=2").run_directories[0])
    predicted = run.model(torch.tensor(run.tokenizer.encode("aQkBk"))[None])[0, -1].argmax()
    assert run.generate("aQ kB k") == run.tokenizer.decode([predicted])
    for prompt in ("aQ a", "aQ kB", "aQ kB z"):
        with pytest.raises(InputError, match="List 2 pairs"):
            run.generate(prompt)


def test_default_recall_data_matches_previous_release():
    task = load_tiny_task("task=recall")
    text = task.tokenizer.decode(sample_batch(task, 2).tokens.ravel())
    assert (task.fingerprint, text) == RELEASED_RECALL
    assert task.tokenizer.decode([0, 25, 26, 51]) == "AZaz"


def test_large_vocabulary_targets_are_values_of_queried_keys():
    task = load_tiny_task("task=recall", "task.symbols=4096", "task.pairs=64", "context=256")
    batch = sample_batch(task)
    assert task.vocab_size == 8192 and len(np.unique(batch.tokens)) > 4000
    for tokens, targets in zip(batch.tokens, batch.targets, strict=True):
        words = task.tokenizer.decode(tokens).split()
        pairs = dict(zip(words[:128:2], words[1:128:2], strict=True))
        assert len(pairs) == 64 and {key[0] + value[0] for key, value in pairs.items()} == {"kv"}
        answers = task.tokenizer.decode(targets[targets != IGNORE]).split()
        assert answers == [pairs[key] for key in words[128::2]]


def test_targets_are_values_of_queried_keys():
    task = load_tiny_task("task=recall", "task.pairs=4")
    batch = task.batch(np.random.default_rng(0), 50)
    for tokens, targets in zip(batch.tokens.tolist(), batch.targets.tolist(), strict=True):
        pairs = dict(zip(tokens[:8:2], tokens[1:8:2], strict=True))
        assert len(pairs) == 4 and targets[:8] == [IGNORE] * 8
        assert targets[8::2] == [pairs[key] for key in tokens[8::2]]

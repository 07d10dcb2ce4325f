"""The targets and metrics of `task=state`."""

import numpy as np
import pytest
import torch

from lab.config.request import parse_run_config
from lab.storage.schema import ExecutionEnvironment
from lab.tasks import load_task
from lab.training.evaluation import compute_final_metrics
from lab.training.step import Learner
from tests.support.runs import build_tiny_config
from tests.support.tiny_tasks import load_tiny_task, sample_batch


def build_learner(config):
    environment = ExecutionEnvironment(device="cpu", precision="32", threads=1, hardware="")
    learner = Learner(config, load_task(config), environment)
    learner.initialize_optimizers()
    return learner


def test_parity_targets_are_cumulative_sums_modulo_two():
    batch = sample_batch(load_tiny_task("task=state", "context=21"))
    assert np.array_equal(batch.targets, batch.tokens.cumsum(axis=1) % 2)


@pytest.mark.parametrize(("group", "order"), [("s3", 6), ("s4", 24), ("s5", 120)])
def test_targets_are_composed_permutations(group, order):
    task = load_tiny_task("task=state", f"task.group={group}")
    batch = next(task.validation(5, None, 37))
    assert task.vocab_size == order and batch.tokens.shape == (5, 37)
    for row in zip(batch.tokens, batch.targets, strict=True):
        items = "12345"
        for permutation, product in zip(
            *(task.tokenizer.decode(y).split() for y in row), strict=True
        ):
            items = "".join(items[int(position) - 1] for position in permutation)
            assert product == items


def test_accuracy_is_scored_within_and_beyond_context():
    learner = build_learner(build_tiny_config("task=state", "context=4", "eval_context=12"))
    metrics = compute_final_metrics(learner, 1.0)
    is_correct = torch.cat(
        [
            learner.model(torch.from_numpy(b.tokens)).argmax(dim=-1) == torch.from_numpy(b.targets)
            for b in learner.task.validation(64, None, 12)
        ]
    ).float()
    assert metrics["accuracy"] == pytest.approx(is_correct[:, :4].mean().item())
    assert metrics["accuracy_beyond"] == pytest.approx(is_correct[:, 4:].mean().item())


def test_deltanet_learns_parity_only_with_negative_eigenvalues():
    def train_and_score_beyond_context(max_beta):
        settings = f"task=state eval_context=32 attention=deltanet attention.max_beta={max_beta}"
        learner = build_learner(parse_run_config([*settings.split(), "steps=400"]))
        for _ in range(learner.config.steps):
            learner.train_next_batch()
        return compute_final_metrics(learner, 1.0)["accuracy_beyond"]

    assert train_and_score_beyond_context(1) < 0.6 and train_and_score_beyond_context(2) > 0.8

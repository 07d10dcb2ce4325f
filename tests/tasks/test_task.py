"""Requirements that apply to every task."""

from dataclasses import replace

import numpy as np
import pytest

from lab.errors import InputError
from lab.tasks import IGNORE
from tests.support.tiny_tasks import load_tiny_task


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("task=recall task.pairs=27 context=128", "task.symbols=27 or more"),
        ("task=copy task.letters=9", "context=18 or more"),
        ("task=state task.group=s6", "s5"),
    ],
)
def test_invalid_synthetic_task_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        load_tiny_task(*settings.split())


def has_next_token_targets(batch, eos=None):
    targets, next_tokens = batch.targets[:, :-1], batch.tokens[:, 1:]
    is_scored = (targets != IGNORE) & (targets != eos)
    return is_scored.any() and (targets == next_tokens)[is_scored].all()


@pytest.mark.parametrize("name", ["code", "recall", "dates"])
def test_targets_are_shifted_by_one(name):
    task = load_tiny_task(*f"task={name} context=32".split())
    eos = task.pair_format.special_token_ids[-1] if "dates" in name else None
    for batch in (task.batch(np.random.default_rng(0), 8), next(task.validation(8))):
        assert has_next_token_targets(batch, eos)
        unshifted = np.where(batch.targets == IGNORE, IGNORE, batch.tokens)
        assert not has_next_token_targets(replace(batch, targets=unshifted), eos)


def test_tasks_with_different_targets_have_different_fingerprints():
    choices = ["code", "masked", "masked task.mask_rate=0.3", "recall", "recall task.pairs=2"]
    assert len({load_tiny_task(*f"task={c} context=32".split()).fingerprint for c in choices}) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("task=text", "task.path=FILE"),
        ("task=translation", "needs pairs"),
        ("task=recall task.pairs=8", "context=32"),
        ("task=dates context=8", "context=11"),
        ("task=masked task.tokenizer=bpe", "no effect without task.path"),
        ("task=translation task.path=a task.target_path=b task.header=true", "no effect"),
    ],
)
def test_invalid_task_settings_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        load_tiny_task(*arguments.split())

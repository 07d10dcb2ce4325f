"""Learning rate schedules match their formulas."""

import pytest
import torch

from lab.config.groups import GROUP_OPTIONS
from lab.config.instantiate import instantiate_part
from tests.support.runs import build_tiny_config


def get_learning_rate(config, step):
    return instantiate_part("schedule", config.schedule, config).rate(step)


def list_learning_rates(*arguments):
    config = build_tiny_config("lr=1", "steps=110", "warmup=10", *arguments)
    return [get_learning_rate(config, step) for step in range(1, 111)]


@pytest.mark.parametrize("schedule", GROUP_OPTIONS["schedule"])
def test_learning_rate_is_nonincreasing_after_linear_warmup(schedule):
    learning_rates = list_learning_rates(f"schedule={schedule}")
    assert learning_rates[:10] == pytest.approx([step / 10 for step in range(1, 11)])
    assert learning_rates[9:] == sorted(learning_rates[9:], reverse=True)
    assert learning_rates[-1] > 0


def test_schedules_follow_their_formulas():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100, eta_min=0.1)
    for learning_rate in list_learning_rates("schedule=cosine")[10:]:
        assert learning_rate == pytest.approx(cosine.get_last_lr()[0])
        optimizer.step()
        cosine.step()
    assert list_learning_rates("schedule=linear")[60] == pytest.approx(0.5)
    assert [list_learning_rates("schedule=wsd")[step] for step in (90, 100)] == pytest.approx(
        [1, 0.5]
    )
    vaswani_config = build_tiny_config("preset=vaswani")
    for step in (1, 4000, 16000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert get_learning_rate(vaswani_config, step) == pytest.approx(expected, rel=1e-3)

"""Detect the Python state that a training step changes."""

import pytest

from lab.training.cuda_graph import state_scan
from tests.support.graph_capture import write_ffn_plugin
from tests.support.learners import build_learner


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("self.calls += 1", "calls"),
        ("CustomFFN.calls += 1", "calls"),
        ("CALLS[0] += 1", "CALLS"),
        ("next(COUNT)", "COUNT"),
        ("self.average = self.average + 1", "average"),
        ("gain = random.random()", "random"),
    ],
)
def test_python_state_change_is_detected(tmp_path, body, name):
    learner = build_learner("task=recall", write_ffn_plugin(tmp_path, body))
    learner.train_next_batch()
    before = state_scan.collect_state_leaves(learner)
    assert state_scan.find_first_change(before, state_scan.collect_state_leaves(learner)) is None
    learner.train_next_batch()
    assert state_scan.find_first_change(before, state_scan.collect_state_leaves(learner)) == name

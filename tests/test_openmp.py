"""The OpenMP spin count that the lab sets before torch is imported."""

import os
from pathlib import Path

import pytest

from lab.openmp import BUSY_SPIN_COUNT, IDLE_SPIN_COUNT, limit_spin_wait


@pytest.mark.parametrize(
    ("running_thread_count", "env_vars", "expected"),
    [(1, {}, IDLE_SPIN_COUNT), (12, {}, BUSY_SPIN_COUNT), (1, {"GOMP_SPINCOUNT": "7"}, 7)],
)
def test_spin_count_is_high_only_on_an_idle_machine(
    monkeypatch, running_thread_count, env_vars, expected
):
    monkeypatch.setattr(os, "environ", dict(env_vars))
    monkeypatch.setattr(
        Path, "read_text", lambda _: f"0.52 0.40 0.31 {running_thread_count}/310 4711\n"
    )
    limit_spin_wait()
    assert os.environ["GOMP_SPINCOUNT"] == str(expected)

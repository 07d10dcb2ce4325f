"""The timing pass, and the merging of its measurements."""

import pytest

from lab.errors import RunError
from lab.study.throughput import merge_throughput


def test_timing_pass_crash_is_not_reported_as_run_crash(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lab.launch.entry_points.sample_throughput", lambda *_: 1 / 0)
        with pytest.raises(RunError, match="Every run has its result, but the timing pass"):
            project.run_command("ffn=relu,gelu seed=0,1")
    assert project.run_command("ffn=relu,gelu seed=0,1") == 0 and project.manifest.throughput


def test_variant_that_is_not_remeasured_keeps_its_relative_throughput():
    previous, fresh = {"a": [10, 20], "b": [5, 20]}, {"a": [30, 10], "c": [1, 2]}
    assert merge_throughput(previous, fresh) == {"a": [30, 10], "b": [15, 10], "c": [1, 2]}
    assert merge_throughput(previous, {"c": [1, 2], "d": [3, 4]}) == previous

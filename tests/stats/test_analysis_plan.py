"""Which changes to a study make its verdicts exploratory."""

import shlex

import pytest

from lab.report.publish import write_report
from lab.report.text.sections import NEXT_STEPS_HEADING
from tests.support.synthetic_studies import (
    FFN,
    simulate_swiglu_gain,
    write_study,
)


@pytest.mark.parametrize(
    ("change", "is_exploratory"),
    [
        ({}, False),
        ({"margin": 0.01}, False),
        ({"seeds": range(5)}, True),
        ({"margin": 0.2}, True),
        ({"baseline": {"ffn": "swiglu"}}, True),
        ({"axes": {"ffn": ["relu", "swiglu", "gelu"]}}, True),
    ],
)
def test_changed_analysis_plan_makes_verdicts_exploratory(tmp_path, change, is_exploratory):
    directory = tmp_path / "my study"
    write_report(write_study(directory, FFN, outcome=simulate_swiglu_gain), include_figures=False)
    write_study(directory, **{"axes": FFN, "outcome": simulate_swiglu_gain} | change)
    for _ in range(2):
        comparison = write_report(directory, include_figures=False)
        assert comparison.is_exploratory == is_exploratory
        assert len(comparison.results.manifest.analysis_plans) == 1 + is_exploratory
    if is_exploratory:
        *_, seed_argument, study_argument, _ = shlex.split(
            comparison.sections[NEXT_STEPS_HEADING][0].command
        )
        assert study_argument == "study=my study-confirm"
        assert int(seed_argument.removeprefix("seed=").split(",")[0]) > max(
            comparison.results.seeds
        )


def test_completing_interim_study_keeps_analysis_plan(tmp_path):
    write_study(tmp_path, FFN, outcome=lambda variant, seed: {} if seed < 2 else None)
    assert write_report(tmp_path, include_figures=False).verdicts
    assert not write_report(write_study(tmp_path, FFN), include_figures=False).is_exploratory

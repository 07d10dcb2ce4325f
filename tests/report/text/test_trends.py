"""The effect trends that a report states."""

import numpy as np
import pytest

from benchmarks.calibration import measure_outcome_rates
from lab.report.comparison import analyze_study
from tests.support.synthetic_studies import SCALING_AXES, write_study


@pytest.mark.parametrize(
    ("differences", "expected_outcome"),
    [
        ([-0.05, -0.05, -0.05], "holds"),
        ([0.05, 0.05, 0.05], "holds"),
        ([0, 0, 0], "holds"),
        ([-0.03, -0.06, -0.09], "grows"),
        ([0, 0.05, 0.1], "grows"),
        ([-0.1, -0.05, 0], "fades"),
        ([-0.05, 0, 0.05], "reverses"),
        ([-0.05, 0.05, -0.05], "reverses"),
        ([-0.05, 0, -0.05], "unclear"),
    ],
)
def test_effect_trend_outcome_matches_the_simulated_differences(
    tmp_path, differences, expected_outcome
):
    true_effects = dict(zip(["100", "400", "1600"], differences, strict=True))

    def simulate_result(variant, seed):
        return {"val_loss": 2 + true_effects[variant["steps"]] * (variant["ffn"] == "swiglu")}

    comparison = analyze_study(
        write_study(tmp_path, SCALING_AXES, range(6), simulate_result, points=1, within=["steps"])
    )
    assert [trend.outcome for trend in comparison.effect_trends] == [expected_outcome]
    assert comparison.pooled_contrasts[0].difference == pytest.approx(
        np.mean(differences), abs=0.003
    )
    assert expected_outcome in [statement.tag for statement in comparison.summary]
    assert ("best everywhere" in comparison.summary[0].text) == (expected_outcome == "reverses")


def test_constant_effect_rarely_grows_or_fades_and_never_reverses():
    frequencies = measure_outcome_rates(np.random.default_rng(0), 200, [-0.03] * 3)
    assert frequencies["grows"] + frequencies["fades"] < 0.08
    assert frequencies["holds"] and frequencies["unclear"] and not frequencies["reverses"]

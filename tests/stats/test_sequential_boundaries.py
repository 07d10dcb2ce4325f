"""The schedule and the significance levels of interim analyses."""

import numpy as np
import pytest
from scipy import stats

from lab.stats.sequential_boundaries import (
    compute_nominal_level,
    compute_overall_level,
    plan_analysis_seed_counts,
)


def test_analysis_seed_counts_end_at_max_seeds():
    assert plan_analysis_seed_counts(45) == (3, 4, 6, 9, 13, 20, 30, 45)
    assert plan_analysis_seed_counts(3) == (3,)
    assert plan_analysis_seed_counts(10) == (3, 4, 6, 9, 10)
    assert plan_analysis_seed_counts(100)[-3:] == (45, 67, 100)


@pytest.mark.parametrize("max_seeds", [3, 4, 10, 45])
def test_overall_error_rate_is_close_to_and_at_most_overall_level(max_seeds):
    seed_counts = plan_analysis_seed_counts(max_seeds)
    noise = np.random.default_rng(max_seeds).normal(size=(50_000, max_seeds))
    min_p_values = np.min(
        [stats.ttest_1samp(noise[:, :n], 0, axis=1).pvalue for n in seed_counts], axis=0
    )
    for level in (0.1, 0.05, 0.01):
        tolerance = 3 * (level / len(noise)) ** 0.5
        error_rate = np.mean(min_p_values < compute_nominal_level(level, seed_counts))
        assert 0.9 * level - tolerance < error_rate < level + tolerance
    for level in (0.05, 1e-6, 1e-40):
        assert compute_overall_level(
            compute_nominal_level(level, seed_counts), seed_counts
        ) == pytest.approx(level, rel=1e-9, abs=0)

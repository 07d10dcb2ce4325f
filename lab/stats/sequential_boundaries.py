"""The schedule of interim analyses for `seed=auto`, and the significance level of each.

Every analysis tests at the same nominal level (Pocock's boundary), chosen so that the probability
of an error at any analysis is the overall level. An adjusted p-value or interval is therefore
valid at every analysis, whatever the reason for stopping there.
"""

import math
import sys
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import betainc, betainccinv, betaincinv

from lab.storage.schema import MIN_AUTO_SEEDS

AnalysisSeedCounts = tuple[int, ...]  # the seed count at each analysis; empty for fixed seeds

QUADRATURE_POINTS = 48  # of each integral


def plan_analysis_seed_counts(max_seeds: int) -> AnalysisSeedCounts:
    """Each count is about 1.5 times the previous one, and the last is `max_seeds`."""
    seed_counts = [MIN_AUTO_SEEDS, 4, 6, 9, 13, 20]
    while seed_counts[-1] < max_seeds:
        seed_counts.append(seed_counts[-1] * 3 // 2)
    return (*(count for count in seed_counts if count < max_seeds), max_seeds)


def compute_overall_level(nominal_level: float, seed_counts: AnalysisSeedCounts) -> float:
    """An upper bound on the null probability of p < `nominal_level` at any analysis."""
    if len(seed_counts) < 2:
        return nominal_level
    log_nominal, log_overall = _tabulate_levels(seed_counts)
    return min(1.0, math.exp(np.interp(math.log(nominal_level), log_nominal, log_overall)))


def compute_nominal_level(overall_level: float, seed_counts: AnalysisSeedCounts) -> float:
    """The inverse of `compute_overall_level`: the threshold for an unadjusted p-value."""
    if len(seed_counts) < 2:
        return overall_level
    log_nominal, log_overall = _tabulate_levels(seed_counts)
    return math.exp(np.interp(math.log(overall_level), log_overall, log_nominal))


@cache
def _tabulate_levels(
    seed_counts: AnalysisSeedCounts,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The logarithms of a grid of nominal levels, and of the corresponding overall levels.

    Consecutive errors end at some analysis. So the probability of any error is at most that of an
    error at the final analysis plus, for each earlier analysis, that of an error which the next
    one does not repeat (Hunter's bound). It holds for each tail, as the equivalence test requires.
    """
    levels = np.geomspace(1e-8, 1, 25)
    inflation_factors = [
        1 + sum(_compute_exit_probability(level, *pair) for pair in pairwise(seed_counts))
        for level in levels
    ]
    log_nominal = np.log([sys.float_info.min, *levels])
    return log_nominal, log_nominal + np.log([len(seed_counts), *inflation_factors])


def _compute_exit_probability(level: float, count: int, next_count: int) -> float:
    """The null probability that a t-test that rejects at `count` seeds does not at `next_count`.

    t depends only on the cosine between the differences and (1, ..., 1). Normal noise is
    isotropic, so the old seeds' cosine, the new seeds' cosine and the old seeds' fraction of the
    sum of squares are independent, and each follows from a beta distribution.
    """

    def compute_cosine(sample_size: int, p: NDArray[np.float64] | float) -> NDArray[np.float64]:
        return np.asarray(np.sqrt(betainccinv(0.5, (sample_size - 1) / 2, p)))

    added_count = next_count - count
    quantiles = (np.arange(QUADRATURE_POINTS) + 0.5) / QUADRATURE_POINTS
    old_fraction = betaincinv(count / 2, added_count / 2, quantiles)[:, None]
    old_sum = np.sqrt(count * old_fraction) * compute_cosine(count, level * quantiles)
    new_sum = math.sqrt(next_count) * compute_cosine(next_count, level) - old_sum
    critical_cosine = new_sum / np.sqrt(added_count * (1 - old_fraction))
    shape = max((added_count - 1) / 2, 1e-9)  # the cosine of one seed is 1 or -1
    return float(betainc(shape, shape, ((critical_cosine + 1) / 2).clip(0, 1)).mean())

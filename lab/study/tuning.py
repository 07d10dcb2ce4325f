"""`tune=lr`: find each variant's learning rate, on seeds that the comparison never uses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lab.config.axes import VariantSpec
from lab.stats.failures import LearningRateScore

FIRST_TUNING_SEED = 1_000_000
INITIAL_EXPONENTS = (-1, 0, 1)  # a trial's learning rate is the variant's times 2**exponent
MAX_EXPONENT = 8

TrialScores = Mapping[tuple[str, float], LearningRateScore]  # by variant label and learning rate


def select_trials(specs: Sequence[VariantSpec], scores: TrialScores) -> list[VariantSpec]:
    """The trials to run next. A grid grows while its best learning rate is at its boundary."""
    trials = []
    for spec in specs:
        exponents: Sequence[int] = INITIAL_EXPONENTS
        if grid := _get_grid_scores(spec, scores):
            neighbors = (_find_best_exponent(grid) + step for step in (-1, 1))
            exponents = [n for n in neighbors if n not in grid and abs(n) <= MAX_EXPONENT]
        trials += [_scale_learning_rate(spec, exponent) for exponent in exponents]
    return trials


def apply_best_learning_rate(spec: VariantSpec, scores: TrialScores) -> VariantSpec:
    return _scale_learning_rate(spec, _find_best_exponent(_get_grid_scores(spec, scores)))


def _scale_learning_rate(spec: VariantSpec, exponent: int) -> VariantSpec:
    return replace(spec, config=spec.config.model_copy(update={"lr": spec.config.lr * 2**exponent}))


def _get_grid_scores(spec: VariantSpec, scores: TrialScores) -> dict[int, LearningRateScore]:
    exponents = range(-MAX_EXPONENT, MAX_EXPONENT + 1)
    keys = {exponent: (spec.label, spec.config.lr * 2**exponent) for exponent in exponents}
    return {exponent: scores[key] for exponent, key in keys.items() if key in scores}


def _find_best_exponent(grid: Mapping[int, LearningRateScore]) -> int:
    """A tie selects the lower learning rate, so the grid moves down when every run diverges."""
    return min(grid, key=lambda exponent: (grid[exponent], exponent))

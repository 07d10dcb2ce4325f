"""Main effects and two-way interactions of a complete grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from lab.metrics import Metric
from lab.stats.results import Results, Stratum, VariantRuns, iter_grid_points
from lab.stats.verdicts import Contrast, adjust_p_values, find_skip_reason, get_shared_runs
from lab.storage.variants import Variant

AxisValues = dict[str, list[str]]


@dataclass(frozen=True)
class Effect(Contrast):
    """A main effect, averaged over the other axes, or the interaction of two changes."""

    @property
    def effect_type(self) -> str:
        return "main" if len(self.variant_values) == 1 else "interaction"


def estimate_effects(results: Results, metric: Metric) -> list[Effect]:
    grid = results.manifest.axes
    axes = {axis: grid[axis] for axis in results.baseline if len(grid[axis]) > 1}
    # The effects of a single axis are the verdicts themselves.
    if len(axes) < 2 or any(results.baseline[axis] not in grid[axis] for axis in axes):
        return []
    effects = [
        effect
        for stratum in results.strata
        if _can_estimate_effects(results, stratum, axes, metric)
        for effect in _iter_stratum_effects(results, stratum, axes, metric)
    ]
    return adjust_p_values(effects, results.alpha)


def _can_estimate_effects(
    results: Results, stratum: Stratum, axes: AxisValues, metric: Metric
) -> bool:
    """Whether the grid is complete, has enough shared seeds, and has comparable scores."""
    base_point = results.baseline | stratum.within
    if not all(results.find_group(base_point | point) for point in iter_grid_points(axes)):
        return False
    runs = get_shared_runs(stratum.groups)
    return len(runs) >= results.min_seeds and not find_skip_reason(runs, metric)


def _iter_stratum_effects(
    results: Results, stratum: Stratum, axes: AxisValues, metric: Metric
) -> Iterator[Effect]:
    for changes in _iter_changes(axes, results.baseline):
        baseline_values = {axis: results.baseline[axis] for axis in changes}
        other_axes = {axis: values for axis, values in axes.items() if axis not in changes}
        base_point = results.baseline | stratum.within
        corner_sets = (
            _find_corners(results, base_point | point, changes)
            for point in iter_grid_points(other_axes)
        )
        # If a variant lacks a changed axis, some corners are the same variant: skip that point.
        factorials = [c for c in dict.fromkeys(corner_sets) if len(set(c)) == 2 ** len(changes)]
        if not factorials:
            continue
        positive, negative = ([1], [0]) if len(changes) == 1 else ([0, 3], [1, 2])
        yield Effect.from_groups(
            [factorial[corner] for factorial in factorials for corner in positive],
            [factorial[corner] for factorial in factorials for corner in negative],
            metric,
            results.analysis_seed_counts,
            scale_factor=len(positive),  # an interaction is a difference of sums, not of means
            variant=" × ".join(map("=".join, changes.items())),
            baseline=" × ".join(map("=".join, baseline_values.items())),
            baseline_values=baseline_values,
            variant_values=changes,
            within=stratum.within,
        )


def _find_corners(
    results: Results, base_point: Variant, changes: Variant
) -> tuple[VariantRuns, ...]:
    """The variants with each subset of `changes` applied, in binary order."""
    points = iter_grid_points({axis: [base_point[axis], value] for axis, value in changes.items()})
    return tuple(filter(None, (results.find_group(base_point | point) for point in points)))


def _iter_changes(axes: AxisValues, baseline: Variant) -> Iterator[Variant]:
    """Yield each change from the baseline on one axis, then on two axes."""
    alternatives = {axis: [v for v in axes[axis] if v != baseline[axis]] for axis in axes}
    for axis_count in (1, 2):
        for names in combinations(axes, axis_count):
            yield from iter_grid_points({name: alternatives[name] for name in names})

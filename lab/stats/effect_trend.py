"""How a variant's difference from the baseline changes along a `within` axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from statistics import fmean
from typing import Any, Literal

from lab.metrics import Metric
from lab.stats.compute_equivalence import ScalingSeries
from lab.stats.results import Results, VariantPair, group_by
from lab.stats.verdicts import (
    Contrast,
    Verdict,
    adjust_p_values,
    build_contrast_fields,
    get_shared_seeds,
)
from lab.storage.variants import format_variant_label

TrendOutcome = Literal["holds", "grows", "fades", "reverses", "unclear"]
PairVerdicts = dict[VariantPair, Contrast]  # the primary verdict of each pair


@dataclass(frozen=True)
class UnanimousContrast(Contrast):
    """An average that takes its components' common verdict, having too few seeds for a test."""

    component_contrasts: tuple[Contrast, ...] = ()

    @property
    def difference(self) -> float:
        return fmean(component.difference for component in self.component_contrasts)

    @property
    def verdict(self) -> Verdict:
        return self.component_contrasts[0].verdict

    @property
    def interval(self) -> tuple[float, float]:
        return math.nan, math.nan


@dataclass(frozen=True)
class EffectTrend:
    axis: str
    is_ordered: bool  # whether the values are ordinal rather than categorical
    contrasts: list[Contrast]  # at each value, averaged over any other `within` axes
    endpoint_contrast: Contrast  # the difference at the last value minus that at the first
    verdicts: list[Contrast]  # the variant's primary verdicts, which `contrasts` average
    excluded_verdicts: list[Contrast]  # those with failed runs, and their counterparts

    @property
    def outcome(self) -> TrendOutcome:
        first, last = self.contrasts[0], self.contrasts[-1]
        if {"better", "worse"} <= {contrast.verdict for contrast in self.contrasts}:
            return "reverses"
        has_changed = self.endpoint_contrast.is_significant and not self.endpoint_contrast.is_small
        if self.is_consistent and not (has_changed and self.is_ordered):
            return "holds"
        if has_changed and last.verdict == self.endpoint_contrast.verdict:
            return "grows"
        if has_changed and first.is_significant and first.verdict != self.endpoint_contrast.verdict:
            return "fades"
        return "holds" if self.is_consistent else "unclear"

    @property
    def averaged_axes(self) -> list[str]:
        """The other `within` axes, if each of `contrasts` averages several verdicts."""
        if len(self.verdicts) <= len(self.contrasts):
            return []
        axes = dict.fromkeys(axis for verdict in self.verdicts for axis in verdict.within)
        return [axis for axis in axes if axis != self.axis]

    @property
    def is_consistent(self) -> bool:
        """Whether all values have one conclusive verdict, and no average hides the opposite one."""
        distinct_verdicts = {contrast.verdict for contrast in self.contrasts}
        return distinct_verdicts in ({"better"}, {"worse"}, {"equivalent"}) and not (
            self.contradicting_verdicts or self.excluded_values
        )

    @property
    def excluded_values(self) -> set[str]:
        """The values of the axis that have no contrast, because of failed runs."""
        values = {v.within[self.axis] for v in self.excluded_verdicts if self.axis in v.within}
        return values - {contrast.within[self.axis] for contrast in self.contrasts}

    @property
    def contradicting_verdicts(self) -> list[Contrast]:
        """The significant verdicts whose average has a different conclusive verdict."""
        averages = {contrast.within[self.axis]: contrast.verdict for contrast in self.contrasts}
        return [
            contrast
            for contrast in self.verdicts
            if contrast.is_significant
            and averages.get(contrast.within.get(self.axis, ""))
            not in (contrast.verdict, "inconclusive")
        ]


def compute_pooled_contrasts(results: Results, verdicts: list[Contrast]) -> list[Contrast]:
    """Each variant against the baseline, averaged over the `within` values without failed runs.

    With only one such value, a smaller family would contradict the primary verdict: omit it.
    """
    selections = map(_drop_failed_pairs, _group_pairs_by_variant(results, verdicts).values())
    means = [
        _average_pairs(results, list(pairs), verdicts[0].metric)
        for pairs in selections
        if len(pairs) > 1
    ]
    failure_free = [verdict for verdict in verdicts if not verdict.has_failures]
    return [_apply_unanimity(mean, failure_free) for mean in adjust_p_values(means, results.alpha)]


def compute_effect_trends(
    results: Results, verdicts: list[Contrast], scaling_series: list[ScalingSeries]
) -> list[EffectTrend]:
    pairs_by_variant = _group_pairs_by_variant(results, verdicts)
    return [
        trend
        for axis in results.within_axes
        for trend in _compute_axis_trends(results, axis, pairs_by_variant, scaling_series)
    ]


def _group_pairs_by_variant(results: Results, verdicts: list[Contrast]) -> dict[str, PairVerdicts]:
    """The pairs of each variant that has a verdict against all of its baselines."""
    by_labels = {(contrast.variant, contrast.baseline): contrast for contrast in verdicts}
    pairs_by_variant = group_by(
        results.pairs, lambda pair: format_variant_label(results.get_differing_values(*pair))
    )
    return {
        label: {pair: by_labels[pair[0].label, pair[1].label] for pair in pairs}
        for label, pairs in pairs_by_variant.items()
        if len(pairs) > 1
        and all((group.label, baseline.label) in by_labels for group, baseline in pairs)
        and len(get_shared_seeds([group for pair in pairs for group in pair])) > 1
    }


def _drop_failed_pairs(pairs: PairVerdicts) -> PairVerdicts:
    return {pair: verdict for pair, verdict in pairs.items() if not verdict.has_failures}


def _select_balanced_pairs(pairs: PairVerdicts, axis: str) -> PairVerdicts:
    """Select pairs without failed runs, such that the averages along `axis` are comparable.

    Every remaining value of `axis` has the same settings on the other axes.
    """

    def get_other_settings(verdict: Contrast) -> str:
        return format_variant_label({k: v for k, v in verdict.within.items() if k != axis})

    failure_free = _drop_failed_pairs(pairs)
    values = {verdict.within.get(axis) for verdict in failure_free.values()}
    unbalanced = {
        get_other_settings(verdict)
        for verdict in pairs.values()
        if verdict.has_failures and verdict.within.get(axis) in values
    }
    return {p: v for p, v in failure_free.items() if get_other_settings(v) not in unbalanced}


def _compute_axis_trends(
    results: Results,
    axis: str,
    pairs_by_variant: dict[str, PairVerdicts],
    scaling_series: list[ScalingSeries],
) -> list[EffectTrend]:
    values, is_ordered = _sort_axis_values(results, axis, scaling_series)
    trends = []
    for all_pairs in pairs_by_variant.values():
        pairs = _select_balanced_pairs(all_pairs, axis)
        by_value = {
            value: subset
            for value in values
            if (subset := [pair for pair in pairs if pairs[pair].within.get(axis) == value])
        }
        # Averages over different numbers of pairs are not comparable.
        if len(by_value) < 2 or len(set(map(len, by_value.values()))) > 1:
            continue
        included = list(pairs.values())
        excluded = [verdict for pair, verdict in all_pairs.items() if pair not in pairs]
        metric = included[0].metric
        means = [
            _average_pairs(results, subset, metric, within={axis: value})
            for value, subset in by_value.items()
        ]
        first, *_, last = by_value.values()
        # (variant − baseline) at the last value, plus (baseline − variant) at the first.
        endpoint = _average_pairs(
            results, [*last, *((b, g) for g, b in first)], metric, scale_factor=2
        )
        trends.append(EffectTrend(axis, is_ordered, means, endpoint, included, excluded))

    family = iter(adjust_p_values([c for trend in trends for c in trend.contrasts], results.alpha))
    endpoints = adjust_p_values([trend.endpoint_contrast for trend in trends], results.alpha)
    return [
        replace(
            trend,
            contrasts=[_resolve_average(next(family), trend.verdicts) for _ in trend.contrasts],
            endpoint_contrast=endpoint,
        )
        for trend, endpoint in zip(trends, endpoints, strict=True)
    ]


def _resolve_average(mean: Contrast, verdicts: list[Contrast]) -> Contrast:
    """An average of one comparison takes its primary verdict, to agree with the verdict table."""
    components = [verdict for verdict in verdicts if mean.within.items() <= verdict.within.items()]
    if len(components) > 1:
        return _apply_unanimity(mean, components)
    return replace(components[0], variant=mean.variant, baseline=mean.baseline, within=mean.within)


def _apply_unanimity(mean: Contrast, verdicts: list[Contrast]) -> Contrast:
    """Give an inconclusive `mean` the common verdict of its components, if they have one.

    Under `seed=auto`, an average has only the seeds of the component that stopped first.
    """
    if not (mean.estimate.analysis_seed_counts and mean.should_add_seeds):
        return mean
    components = tuple(
        component
        for component in verdicts
        if component.variant_values == mean.variant_values
        and mean.within.items() <= component.within.items()
    )
    distinct_verdicts = {component.verdict for component in components}
    if len(distinct_verdicts) != 1 or "inconclusive" in distinct_verdicts:
        return mean
    values = {field.name: getattr(mean, field.name) for field in fields(mean)}
    values["p_adjusted"] = max(component.p_adjusted for component in components)
    return UnanimousContrast(**values, component_contrasts=components)


def _sort_axis_values(
    results: Results, axis: str, scaling_series: list[ScalingSeries]
) -> tuple[list[str], bool]:
    """Sort by compute or numerically, else keep the order. Also return whether they were sorted."""
    values = results.within_axes[axis]
    for series in scaling_series:
        if series.axis == axis and len(series.scale_points) == len(values):
            return [point.variant[axis] for point in series.scale_points], True
    try:
        return sorted(values, key=float), True
    except ValueError:
        return values, False


def _average_pairs(
    results: Results, pairs: Sequence[VariantPair], metric: Metric, **overrides: Any
) -> Contrast:
    arguments = build_contrast_fields(results, *pairs[0])
    arguments |= {
        "variant": format_variant_label(arguments["variant_values"]),
        "baseline": format_variant_label(arguments["baseline_values"]),
        "within": {},
    }
    groups, baselines = zip(*pairs, strict=True)
    if len(pairs) == 1:  # a primary comparison, which may use fewer seeds than its variants have
        overrides["seeds"] = results.get_comparison_seeds(*pairs[0])
    return Contrast.from_groups(
        groups, baselines, metric, results.analysis_seed_counts, **arguments | overrides
    )

"""The stopping rule of `seed=auto`, compared with simulations and unadjusted t-tests."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.stopping import analyze_auto_study, compute_auto_rates, sample_losses
from lab.report.comparison import analyze_study
from lab.report.export.records import serialize_contrasts
from lab.stats import hypothesis_tests
from lab.stats.sequential_boundaries import (
    compute_nominal_level,
)
from lab.storage.schema import AutoSeeds
from tests.support.synthetic_studies import write_study


def get_auto_fields(max_seeds):
    return {"seeds": range(max_seeds), "auto_seeds": AutoSeeds(first_seed=0, max_seeds=max_seeds)}


def test_false_positive_rate_is_controlled_only_with_sequential_adjustment(monkeypatch):
    def simulate_rates():
        random, truth = np.random.default_rng(0), np.zeros(2)
        tables = (sample_losses(random, truth, np.array([0.03, 0.1]), 20) for _ in range(200))
        return compute_auto_rates(tables, truth)[:2]

    false_positive_rate, coverage = simulate_rates()
    assert false_positive_rate < 0.08 and coverage > 0.93
    for name in ("compute_nominal_level", "compute_overall_level"):
        monkeypatch.setattr(hypothesis_tests, name, lambda level, seed_counts: level)
    assert simulate_rates()[0] > 0.12


def test_runs_after_stopping_point_do_not_change_verdicts():
    random = np.random.default_rng(1)
    for _ in range(30):
        true_effects, effect_stds = random.normal(0, 0.02, 4), random.uniform(0.003, 0.03, 4)
        losses = sample_losses(random, true_effects, effect_stds, 20)
        analysis = analyze_auto_study(losses)
        for row, group in zip(losses, analysis.results.groups, strict=True):
            row[len(group.runs) :] = 9
        assert analyze_auto_study(losses).verdicts == analysis.verdicts
        for contrast in analysis.verdicts:
            low, high = contrast.interval
            assert contrast.verdict != "inconclusive" or contrast.estimate.sample_size == 20
            assert contrast.verdict == "equivalent" or contrast.is_significant == (low * high > 0)


def test_csv_interval_is_adjusted_for_interim_analyses(tmp_path):
    write_study(tmp_path, {"ffn": ["a", "b"]}, noise=0.05, points=1, **get_auto_fields(9))
    comparison = analyze_study(tmp_path)
    (row,) = serialize_contrasts(comparison)
    baseline, variant = (group.get_values("val_loss") for group in comparison.results.groups)
    unadjusted = stats.ttest_rel(variant, baseline)
    expected = unadjusted.confidence_interval(1 - compute_nominal_level(0.05, (3, 4, 6, 9)))
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(expected)
    assert row["seeds"] == 9 and row["p"] > unadjusted.pvalue


def test_variant_without_an_axis_stops_separately_in_each_comparison(tmp_path):
    def get_result(variant, seed):
        return {"val_loss": {"1": 3, "2": 2 + 0.1 * (-1) ** seed, None: 2}[variant.get("kernel")]}

    axes = {"ffn": ["mine", "relu"], "kernel": ["1", "2"]}

    def get_unused_axes(point):
        return ["kernel"] if point["ffn"] == "relu" else []

    write_study(
        tmp_path,
        axes,
        outcome=get_result,
        points=1,
        get_unused_axes=get_unused_axes,
        within=["kernel"],
        **get_auto_fields(6),
    )
    comparison = analyze_study(tmp_path)
    assert [contrast.estimate.sample_size for contrast in comparison.verdicts] == [3, 6]
    assert [step.estimate.sample_size for step in comparison.effect_trends[0].contrasts] == [3, 6]
    assert [row["seeds"] for row in comparison.table.rows if "relu" in row["variant"]] == ["3", "6"]


def test_failure_prevents_equivalence_and_failures_on_both_sides_stop_comparison(tmp_path):
    def get_result(variant, seed):
        has_failed = seed == 1 and (variant["ffn"] == "b" or variant["lr"] == "1")
        return {"status": "diverged", "val_loss": 4.2} if has_failed else {}

    axes = {"ffn": ["a", "b"], "lr": ["0.1", "1"]}
    comparison = analyze_study(
        write_study(
            tmp_path,
            axes,
            outcome=get_result,
            points=1,
            within=["lr"],
            margin=9,
            **get_auto_fields(6),
        )
    )
    verdicts = [
        (contrast.verdict, contrast.estimate.sample_size) for contrast in comparison.verdicts
    ]
    assert verdicts == [("inconclusive", 6), ("inconclusive", 3)]
    assert "only where no run failed" in repr(comparison)


def test_unanimous_gain_holds_even_if_one_comparison_stopped_early(tmp_path):
    def get_result(variant, seed):
        noise = 0.04 * (-1) ** seed * (variant["recipe"] == "classic")
        return {"val_loss": 2 + (noise - 0.05) * (variant["ffn"] == "b")}

    axes = {"ffn": ["a", "b"], "recipe": ["classic", "steady"], "heads": ["1", "2"]}
    within = ["recipe", "heads"]
    write_study(
        tmp_path,
        axes,
        outcome=get_result,
        noise=1e-4,
        points=1,
        within=within,
        **get_auto_fields(13),
    )
    comparison = analyze_study(tmp_path)
    estimate = comparison.pooled_contrasts[0].estimate
    assert estimate.sample_size == 3 and estimate.p_value > 0.05
    assert [trend.outcome for trend in comparison.effect_trends] == ["holds", "holds"]
    assert "The best variant on average is ffn=b" in comparison.summary[0].text
    assert "the mean of 4 comparisons that are each better" in comparison.summary[1].text


def test_suggested_command_sets_max_seeds_to_required_seed_count(tmp_path):
    def get_result(variant, seed):
        return {"val_loss": 2 + (0.03 * (-1) ** seed - 0.02) * (variant["ffn"] == "b")}

    write_study(
        tmp_path,
        {"ffn": ["a", "b"]},
        outcome=get_result,
        noise=1e-4,
        points=1,
        **get_auto_fields(4),
    )
    comparison = analyze_study(tmp_path)
    required_count = comparison.verdicts[0].required_seed_count
    assert required_count > 8 and f"About {required_count} seeds" in repr(comparison)
    assert f"max_seeds={required_count} " in repr(comparison)


def test_effects_and_multipliers_are_adjusted_for_interim_analyses(tmp_path):
    def get_result(variant, seed):
        compute = int(variant["size"]) * (2 if variant["ffn"] == "b" else 1)
        return {"val_loss": 2.5 * compute**-0.1, "tokens": int(variant["size"])}

    axes = {"ffn": ["a", "b"], "norm": ["pre", "post"], "size": ["1", "4"]}
    fields = {"outcome": get_result, "noise": 1e-4, "points": 1, "within": ["size"]}
    fixed = analyze_study(write_study(tmp_path / "fixed", axes, **fields))
    sequential = analyze_study(write_study(tmp_path / "auto", axes, **fields, **get_auto_fields(9)))
    for first, second in zip(fixed.effects, sequential.effects, strict=True):
        assert (
            first.difference == second.difference
            and first.estimate.p_value < second.estimate.p_value
        )
    assert len(fixed.effects) == len(fixed.worth) == 6
    for first, second in zip(fixed.worth, sequential.worth, strict=True):
        narrow, wide = first.compute_multiplier, second.compute_multiplier
        assert wide.low < narrow.low < narrow.high < wide.high

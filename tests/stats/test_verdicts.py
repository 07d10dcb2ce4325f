"""Which runs are comparable, the verdict of a contrast, and its error rates."""

import numpy as np
import pytest

from benchmarks.calibration import compute_null_rates, simulate_null_study
from lab.metrics import resolve_metric
from lab.report.comparison import analyze_study
from lab.report.publish import write_report
from lab.stats import verdicts
from lab.stats.hypothesis_tests import Estimate
from lab.stats.verdicts import Contrast, adjust_p_values
from lab.storage.io import load_record
from lab.storage.schema import StudyManifest
from tests.support.synthetic_studies import FFN, NORM_BY_FFN, override_swiglu_result, write_study


def build_contrast(differences, metric="val_loss", **fields):
    estimate = Estimate.from_paired_samples(
        2 + np.array(differences), np.full(len(differences), 2.0)
    )
    return adjust_p_values([Contrast("b", "a", resolve_metric(metric), estimate, **fields)])[0]


@pytest.mark.parametrize(
    ("differences", "verdict", "is_small"),
    [
        ([-0.10, -0.11, -0.09], "better", False),
        ([0.10, 0.11, 0.09], "worse", False),
        ([-0.0050, -0.0051, -0.0049], "better", True),
        ([0.001, -0.001, 0.0005], "equivalent", False),
        ([0, 0, 0], "equivalent", False),
        ([0.05, -0.05, 0.0], "inconclusive", False),
        ([-0.5, -0.5, -0.5], "inconclusive", False),
    ],
)
def test_paired_differences_give_expected_verdict(differences, verdict, is_small):
    contrast = build_contrast(differences)
    assert (contrast.verdict, contrast.is_small) == (verdict, is_small)


def test_positive_difference_is_better_if_higher_is_better():
    assert build_contrast([0.10, 0.11, 0.09], "exact_match").verdict == "better"


def test_failures_prevent_equivalence_and_on_both_sides_significance():
    assert build_contrast([0.001, -0.001, 0], failure_count=1).verdict == "inconclusive"
    assert build_contrast([1, 1.01, 0.99], failure_count=3).verdict == "worse"
    assert (
        build_contrast([1, 1.01, 0.99], failure_count=3, baseline_failure_count=3).verdict
        == "inconclusive"
    )


@pytest.mark.parametrize("signs", [[1, 1, 1, -1, -1, -0.9], [1] * 6, [1, 2, 3, 2, 1, 2]])
def test_differences_within_rounding_error_are_equivalent(signs):
    contrast = build_contrast(1e-7 * np.array(signs))
    assert (contrast.verdict, contrast.p_adjusted) == ("equivalent", 1)


@pytest.mark.parametrize("alpha", [0.05, 0.01])
def test_interval_agrees_with_verdict(alpha):
    random, metric, seen_verdicts = np.random.default_rng(0), resolve_metric("val_loss"), set()
    for _ in range(200):
        deviations = 10 ** random.uniform(-3, -1.5, random.integers(1, 8))
        samples = [random.normal(random.normal(0, 0.02), deviation, 4) for deviation in deviations]
        contrasts = [Contrast("b", "a", metric, Estimate.from_sample(sample)) for sample in samples]
        for contrast in adjust_p_values(contrasts, alpha):
            low, high = contrast.interval
            seen_verdicts.add(contrast.verdict)
            if contrast.verdict == "equivalent":
                assert -metric.margin < low < high < metric.margin
            else:
                expected = "better" if high < 0 else "worse" if low > 0 else "inconclusive"
                assert contrast.verdict == expected
    assert len(seen_verdicts) == 4


def simulate_null_rates():
    random = np.random.default_rng(1)
    return compute_null_rates(simulate_null_study(random, (6, 3), "normal") for _ in range(600))


def test_false_positive_rate_and_coverage_match_nominal_levels():
    false_positive_rate, coverage = simulate_null_rates()
    assert false_positive_rate < 0.07
    assert coverage == pytest.approx(0.95, abs=0.015)


def test_false_positive_rate_is_inflated_without_holm_correction(monkeypatch):
    monkeypatch.setattr(verdicts, "apply_holm_correction", list)
    assert simulate_null_rates()[0] > 0.12


def test_within_compares_inside_each_stratum_in_one_holm_family(tmp_path):
    contrasts = analyze_study(write_study(tmp_path, NORM_BY_FFN, within=["norm"])).verdicts
    assert [(c.variant, c.baseline, c.family_size) for c in contrasts] == [
        ("norm=pre ffn=swiglu", "norm=pre ffn=relu", 2),
        ("norm=post ffn=swiglu", "norm=post ffn=relu", 2),
    ]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"outcome": override_swiglu_result(data="other")}, "the data differ"),
        ({"outcome": override_swiglu_result(tokenizer="bpe")}, "the tokenizers differ"),
        ({"metric": "bleu"}, "did not measure bleu"),
        ({"seeds": [0]}, "ffn=relu,swiglu seed=0,1,2"),
        ({"is_search": True}, "selected"),
        ({"baseline": {"ffn": "gelu"}}, "baseline is not among"),
    ],
)
def test_incomparable_runs_get_skip_reason_instead_of_verdict(tmp_path, fields, reason):
    comparison = write_report(write_study(tmp_path, FFN, **fields), include_figures=False)
    assert comparison.verdicts == []
    assert reason in str(comparison)
    assert load_record(StudyManifest, tmp_path / "study.json").analysis_plans == []


def test_different_tokenizers_are_compared_by_bits_per_byte(tmp_path):
    def get_result(variant, seed):
        if variant["ffn"] == "relu":
            return {"bits_per_byte": 3.0}
        return {"tokenizer": "bpe", "val_loss": 4, "bits_per_byte": 2.5 + seed / 100}

    (contrast,) = analyze_study(write_study(tmp_path, FFN, outcome=get_result)).verdicts
    assert (contrast.metric.name, contrast.verdict) == ("bits_per_byte", "better")


def test_throughput_verdict_uses_only_timing_pass(tmp_path):
    write_study(tmp_path, FFN, outcome=override_swiglu_result(tokens_per_second=1))
    assert not analyze_study(tmp_path).throughput_contrasts
    throughput = {"ffn=relu": [100, 200, 300], "ffn=swiglu": [120, 221, 319]}
    comparison = analyze_study(write_study(tmp_path, FFN, throughput=throughput))
    contrast = comparison.throughput_contrasts[0]
    assert (contrast.verdict, contrast.family_size) == ("better", 1)
    assert "trains faster than ffn=relu: +10% in tokens" in str(comparison)


@pytest.mark.parametrize(("score", "verdict"), [(0, "inconclusive"), (100, "equivalent")])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_tie_at_metric_floor_is_inconclusive(tmp_path, score, verdict, jitter):
    def get_result(variant, seed):
        return {"bleu": score + jitter * (seed == len(variant["ffn"]) % 3)}

    (contrast,) = analyze_study(
        write_study(tmp_path, FFN, outcome=get_result, metric="bleu")
    ).verdicts
    assert (contrast.verdict, contrast.required_seed_count) == (verdict, None)

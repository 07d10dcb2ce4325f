"""Scoring of failed runs."""

import pytest

from lab.report.comparison import analyze_study
from tests.support.synthetic_studies import FFN, simulate_swiglu_gain, write_study


def test_failed_runs_are_included_and_reported_first(tmp_path):
    def get_result(variant, seed):
        has_diverged = variant["ffn"] == "swiglu" and seed == 0
        return {"status": "diverged", "val_loss": 4.2, "tokens": 5} if has_diverged else {}

    comparison = analyze_study(write_study(tmp_path, FFN, outcome=get_result))
    assert comparison.verdicts[0].difference == pytest.approx(2.2 / 3, abs=0.01)
    assert "\nffn=swiglu failed in 1 of 3 runs." in str(comparison)
    assert "tokens differ" not in str(comparison)
    write_study(
        tmp_path, FFN, outcome=lambda v, s: simulate_swiglu_gain(v, s) | {"status": "collapsed"}
    )
    assert "Both sides fail" in str(analyze_study(tmp_path))


@pytest.mark.parametrize("metric", ["val_loss", "bits_per_byte", "val_loss_at_64"])
def test_finite_loss_explosion_is_scored_like_nan_loss(tmp_path, metric):
    def get_result(variant, seed):
        status, loss = {
            "0.01": ("finished", 2 + seed / 100),
            "1": ("collapsed", 80 + 60 * seed),
            "100": ("diverged", 4.2),
        }[variant["lr"]]
        return {
            "status": status,
            "val_loss": loss,
            "bits_per_byte": loss / 2,
            "val_loss_at_64": loss,
        }

    write_study(tmp_path, {"lr": ["0.01", "1", "100"]}, outcome=get_result, noise=0, metric=metric)
    comparison = analyze_study(tmp_path)
    finite, nan = comparison.verdicts
    assert finite.verdict == nan.verdict == "worse"
    assert finite.difference == pytest.approx(nan.difference)
    assert "6 runs diverged" in str(comparison)

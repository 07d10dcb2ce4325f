"""Learning rate curves and power laws of simulated studies."""

import pytest

from lab.report.comparison import analyze_study
from lab.storage.io import edit_manifest
from lab.storage.schema import RunRecord
from tests.support.synthetic_studies import FFN, write_run, write_study


def test_sensitivity_caps_each_loss_at_initial_loss(tmp_path):
    losses = {"0.1": 9.0, "0.001": 2.4, "0.01": 2.0}
    write_study(
        tmp_path, {"lr": list(losses)}, outcome=lambda v, _: {"val_loss": losses[v["lr"]]}, noise=0
    )
    comparison = analyze_study(tmp_path)
    (curve,) = comparison.learning_rate_curves
    assert (curve.best_learning_rate, curve.is_best_at_boundary) == (0.01, False)
    assert curve.sensitivity == pytest.approx((4.2 + 2.4 + 2.0) / 3 - 2.0)
    assert "possible confound" not in str(comparison)


@pytest.mark.parametrize(
    ("failing_rates", "expected_text"),
    [
        (["0.02"], "is 0.01 (0.02 has a lower mean loss, but 1 of its 3 runs failed)."),
        (["0.005", "0.01", "0.02", "0.04"], "is 0.02 (1 of its 3 runs failed)."),
    ],
)
def test_best_learning_rate_has_no_failed_run_unless_all_have(
    tmp_path, failing_rates, expected_text
):
    losses = {"0.005": 3.0, "0.01": 2.8, "0.02": 2.0, "0.04": 3.1}

    def get_result(variant, seed):
        if variant["lr"] in failing_rates and seed == 0:
            return {"status": "collapsed", "val_loss": 3.3}
        return {"val_loss": losses[variant["lr"]]}

    write_study(tmp_path, {"lr": list(losses)}, outcome=get_result, noise=0)
    assert expected_text in str(analyze_study(tmp_path))


def test_tuning_runs_are_not_compared_and_boundary_optimum_is_reported(tmp_path):
    with edit_manifest(write_study(tmp_path, FFN, tune="lr")) as manifest:
        for ffn in FFN["ffn"]:
            for lr in (0.001, 0.01):
                directory, variant = f"tune-{ffn}-{lr}", {"ffn": ffn}
                manifest.run_records.append(
                    RunRecord(directory_name=directory, variant=variant, seed=10**6, is_tuning=True)
                )
                write_run(tmp_path / directory, variant, lr=lr, val_loss=3 - lr)
    comparison = analyze_study(tmp_path)
    assert comparison.verdicts[0].estimate.sample_size == 3
    assert [curve.best_learning_rate for curve in comparison.tuning_curves] == [0.01, 0.01]
    assert "edge of the grid" in str(comparison)


def test_fit_recovers_simulated_power_law(tmp_path):
    exponents = {"relu": -0.05, "swiglu": -0.08}

    def get_result(variant, seed):
        size = int(variant["width"]) ** 2
        return {"flops_per_token": size, "val_loss": 5 * size ** exponents[variant["ffn"]]}

    write_study(
        tmp_path, FFN | {"width": ["64", "16", "32"]}, range(5), get_result, within=["width"]
    )
    laws = analyze_study(tmp_path).power_laws
    for law, exponent in zip(laws, exponents.values(), strict=True):
        assert law.exponent.mean == pytest.approx(exponent, abs=0.002)
        assert law.exponent.interval() == pytest.approx((exponent, exponent), abs=0.005)
    write_study(tmp_path, FFN | {"dropout": ["0", "0.1", "0.2"]}, within=["dropout"])
    assert analyze_study(tmp_path).power_laws == []

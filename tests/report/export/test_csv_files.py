"""The CSV files of a report."""

import json

import pytest
from scipy import stats

from tests.support.report_outputs import EDGE_CASE_NAMES, read_csv_rows


def test_comparisons_csv_matches_paired_t_tests_on_runs_csv(grid_study):
    runs, comparisons = (
        read_csv_rows(grid_study / "runs.csv"),
        read_csv_rows(grid_study / "comparisons.csv"),
    )

    def get_losses(label):
        variant = dict(setting.split("=") for setting in label.split())
        return [float(run["val_loss"]) for run in runs if variant.items() <= run.items()]

    expected_header = "variant,baseline,metric,seeds,difference,ci_low,ci_high,p_adjusted,verdict,"
    assert ",".join(comparisons[0]).startswith(expected_header)
    assert (len(runs), len(comparisons)) == (36, 9)
    for row in comparisons:
        expected = stats.ttest_rel(get_losses(row["variant"]), get_losses(row["baseline"]))
        interval = float(row["ci_low"]), float(row["ci_high"])
        assert interval == pytest.approx(tuple(expected.confidence_interval()), rel=1e-9)
        assert float(row["p_adjusted"]) >= float(row["p"]) == pytest.approx(expected.pvalue)
    assert {row["kind"] for row in read_csv_rows(grid_study / "effects.csv")} == {
        "main",
        "interaction",
    }


def test_curves_csv_has_every_point_of_every_run(edge_case_study):
    rows = [row for row in read_csv_rows(edge_case_study / "curves.csv") if row["seed"] == "1"]
    assert list(rows[0]) == ["name", "seed", "tag", "step", "value"]
    points = [(r["tag"], int(r["step"]), float(r["value"])) for r in rows if r["name"] == "'=1+1"]
    curves = json.loads((edge_case_study / "run-0-1" / "history.json").read_text())["curves"]
    assert points == [(tag, *point) for tag, curve in curves.items() for point in curve]
    assert len(rows) == len(points) * len(EDGE_CASE_NAMES)

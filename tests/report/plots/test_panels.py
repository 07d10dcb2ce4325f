"""The assignment of variants to panels."""

import pytest

from lab.report.comparison import analyze_study
from lab.report.plots import outcomes, training
from tests.support.synthetic_studies import write_study


def test_each_stratum_has_a_panel_with_its_failed_runs_marked(tmp_path):
    def simulate_result(variant, seed):
        has_failed = (variant, seed) == ({"ffn": "b", "width": "8"}, 1)
        return {"status": "collapsed", "val_loss": 3.3} if has_failed else {}

    axes = {"ffn": ["a", "b"], "width": ["4", "8"]}
    comparison = analyze_study(
        write_study(tmp_path, axes, outcome=simulate_result, within=["width"])
    )
    for plot_function in (training.plot_loss_by_tokens, outcomes.plot_quality_and_speed):
        figure = plot_function(comparison).figure
        failure_markers = {
            axes.get_title(): [
                y for line in axes.lines if line.get_marker() == "x" for y in line.get_ydata()
            ]
            for axes in figure.axes
        }
        assert failure_markers == {"width=4": [], "width=8": [pytest.approx(3.3, abs=0.05)]}
        assert figure.legends[0].texts[0].get_text() == "ffn=a (baseline)"

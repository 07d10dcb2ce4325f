"""The figures of final results."""

import pytest

from lab.report.comparison import analyze_study
from lab.report.plots import outcomes
from tests.support.synthetic_studies import write_study


@pytest.mark.parametrize(("difference", "scale_count"), [(0.05, 1), (2, 2)])
def test_difference_panels_share_x_limits_only_if_ranges_are_similar(
    tmp_path, difference, scale_count
):
    def simulate_result(variant, seed):
        return {"val_loss": 2 + difference * (variant == {"ffn": "b", "width": "8"})}

    write_study(
        tmp_path,
        {"ffn": ["a", "b"], "width": ["4", "8"]},
        outcome=simulate_result,
        within=["width"],
    )
    panels = outcomes.plot_differences(analyze_study(tmp_path)).figure.axes
    assert len({axes.get_xlim() for axes in panels}) == scale_count

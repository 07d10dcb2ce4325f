"""Main effects and interactions of simulated grids."""

import pytest

from lab.report.comparison import analyze_study
from lab.report.publish import write_report
from lab.storage.io import edit_manifest
from tests.support.synthetic_studies import (
    NORM_BY_FFN,
    write_kernel_study,
    write_study,
)


def test_estimates_match_simulated_effects(tmp_path):
    def get_result(variant, seed):
        post, gated = variant["norm"] == "post", variant["ffn"] == "swiglu"
        return {"val_loss": 2 + 0.2 * post - 0.1 * gated + 0.06 * post * gated}

    axes = NORM_BY_FFN | {"init": ["gpt2", "xavier", "mup"]}
    effects = analyze_study(write_study(tmp_path, axes, outcome=get_result, noise=1e-5)).effects
    estimated = {effect.variant: effect.difference for effect in effects}
    expected = {"norm=post": 0.23, "ffn=swiglu": -0.07, "norm=post × ffn=swiglu": 0.06}
    assert len(estimated) == 4 + 5
    assert estimated == pytest.approx(dict.fromkeys(estimated, 0) | expected, abs=1e-4)


def test_incomplete_grid_has_verdicts_and_no_effects(tmp_path):
    with edit_manifest(write_study(tmp_path, NORM_BY_FFN)) as manifest:
        manifest.run_records = manifest.run_records[:-3]
    comparison = analyze_study(tmp_path)
    assert (len(comparison.verdicts), comparison.effects) == (2, [])


def test_effect_is_averaged_only_where_its_axis_applies(tmp_path):
    comparison = write_report(
        write_kernel_study(tmp_path, {"norm": ["pre", "post"]}), include_figures=False
    )
    estimated = {effect.variant: effect.difference for effect in comparison.effects}
    expected = {"ffn=mine.py": -0.2, "ffn.kernel=5": -0.2, "norm=post": 0.05}
    expected |= {"ffn=mine.py × norm=post": 0, "ffn.kernel=5 × norm=post": 0}
    assert estimated == pytest.approx(expected, abs=1e-3)
    assert "\nrelu,,pre,0," in (tmp_path / "runs.csv").read_text()

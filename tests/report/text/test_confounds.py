"""The statements on confounds."""

import pytest

from lab.report.comparison import analyze_study
from tests.support.synthetic_studies import FFN, write_study


@pytest.mark.parametrize(("inactive", "is_recommended"), [(0, True), (298_000, False)])
def test_match_params_is_recommended_only_if_it_removes_the_mismatch(
    tmp_path, inactive, is_recommended
):
    larger = {
        "params": 410_000,
        "non_embedding_params": 400_000,
        "active_params": 410_000 - inactive,
    }
    write_study(tmp_path, FFN, outcome=lambda v, _: larger if v["ffn"] == "swiglu" else {})
    text = str(analyze_study(tmp_path))
    assert ("Add match=params" in text) == is_recommended
    assert ("The rest differ by 2% at most" in text) != is_recommended

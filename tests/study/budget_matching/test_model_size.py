"""`match=params` and `match=flops` resize each variant to its baseline's budget."""

import pytest

from lab.config.request import parse_request
from lab.study.budget_matching.model_size import COSTS, match_model_sizes
from tests.support.study_outputs import (
    load_variant_groups,
)


@pytest.mark.parametrize("match", ["params", "flops"])
@pytest.mark.parametrize("axis", ["depth=4,1,12", "attention.kv_heads=4,1", "width=128,96"])
def test_matched_variants_have_baseline_budget(axis, match):
    def compute_budgets(specs):
        return [COSTS[match](spec.config) for spec in specs]

    request = parse_request([axis, f"match={match}"])
    baseline, *others = compute_budgets(request.variant_specs)
    assert all(abs(other / baseline - 1) > 0.05 for other in others)
    assert compute_budgets(match_model_sizes(request)) == pytest.approx(
        [baseline] * (1 + len(others)), rel=0.01
    )


def test_matching_does_not_change_swept_key():
    specs = match_model_sizes(parse_request(["width=128,32", "match=params"]))
    assert [spec.config.width for spec in specs] == [128, 32]


def test_plan_prints_match_error_and_report_prints_matched_sizes(project):
    project.run_command("ffn.hidden=32,96 width=16 match=params")
    baseline, variant = (
        g.runs[0].result.non_embedding_params for g in load_variant_groups(project).values()
    )
    excess = variant / baseline - 1
    assert f"ffn.hidden=96 misses the baseline's budget by {100 * excess:+.0f}%" in project.stdout
    assert "Settings also differ for ffn.hidden=96: width=8 (not 16)" in project.stdout

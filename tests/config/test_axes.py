"""Variant grids and baselines."""

import pytest

from lab.config.request import parse_request
from tests.support.runs import add_tiny_defaults


def test_axis_applies_only_to_variants_that_have_its_key():
    request = parse_request(
        add_tiny_defaults("block=sequential,parallel", "block.fused=true,false")
    )
    assert [" ".join(spec.variant.values()) for spec in request.variant_specs] == [
        "sequential",
        "parallel true",
        "parallel false",
    ]


@pytest.mark.parametrize("text", ["post", "norm=post", "{norm: post}", "norm=post,lr=1e-3"])
def test_baseline_syntaxes_are_equivalent(text):
    request = parse_request(["norm=pre,post", "lr=1e-3,2e-3", f"baseline={text}"])
    assert request.baseline == {"norm": "post", "lr": "0.001"}

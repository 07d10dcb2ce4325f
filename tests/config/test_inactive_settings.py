"""Settings that no layer of the model uses."""

import pytest

from lab.config.request import parse_request
from lab.errors import InputError


@pytest.mark.parametrize(
    ("key", "unused_with", "used_with"),
    [
        ("heads=2", "attention=conv", "attention=conv+softmax"),
        ("heads=2", "attention=conv", "attention=conv,softmax"),
        ("heads=2", "attention=conv task=masked", "attention=conv task=dates"),
        ("block.fused=false", "block=parallel short_conv=3", "block=parallel"),
        ("block.fused=false", "block=parallel ffn.experts=4", "block=parallel ffn.experts=1+4"),
        ("ffn.balance=bias", "ffn.experts=2", "ffn.experts=3"),
        ("ffn.balance_rate=0.1", "ffn.experts=2", "ffn.experts=2 ffn.active=1"),
        ("position.base=50", "width=8", "width=16"),
    ],
)
def test_key_unused_by_the_model_raises_input_error(key, unused_with, used_with):
    with pytest.raises(InputError, match=f"{key} has no effect"):
        parse_request([key, *unused_with.split()])
    assert parse_request([key, *used_with.split()]).variant_specs

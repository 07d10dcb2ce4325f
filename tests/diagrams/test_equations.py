"""The equations and citations of `lab.describe`."""

import pytest

from lab.diagrams.description import describe_model
from tests.support.models import VOCAB_SIZE
from tests.support.runs import build_tiny_config


@pytest.mark.parametrize(
    ("settings", "is_marked"),
    [("", False), ("norm=post", True), ("task=dates", True), ("block.shared_norm=false", False)],
)
def test_unpublished_combinations_are_marked(settings, is_marked):
    text = describe_model(build_tiny_config("block=parallel", *settings.split()), VOCAB_SIZE).text
    assert ("lab's own definition" in text) == is_marked

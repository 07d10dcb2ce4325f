"""Resolving a metric by name."""

import pytest

from lab.errors import InputError
from lab.metrics import resolve_metric


def test_unknown_or_unsupported_metric_name_raises_input_error():
    assert not resolve_metric("val_loss_at_256").higher_is_better
    for name, hint in [("val_los", "'val_loss'"), ("tokens_per_second", "timing pass")]:
        with pytest.raises(InputError, match=hint):
            resolve_metric(name)

"""The preflight checks reject a setting that a plug-in ignores."""

import pytest

from lab.checks.suite import run_preflight_checks
from lab.errors import InputError
from tests.support.models import (
    VOCAB_SIZE,
)
from tests.support.plugin_checks import (
    BATCH_NORM,
    NO_CACHE,
    format_ffn_source,
    write_plugin,
)
from tests.support.runs import build_tiny_config

BARE_LAYOUT = """
class Mine(Layout):
    def forward(self, x, context):
        return x + sum(self.update(name, context)(x) for name in self.branches)
"""


@pytest.mark.parametrize(
    ("key", "source", "setting"),
    [
        ("attention", NO_CACHE, "attention.window=4"),
        ("attention", NO_CACHE, "attention.kv_heads=1"),
        ("attention", NO_CACHE, "attention.qk_norm=true"),
        ("attention", NO_CACHE, "attention.dropout=0.1"),
        ("attention", NO_CACHE, "attention.kernel=sdpa"),
        ("attention", NO_CACHE, "position=rope"),
        ("attention", NO_CACHE, "position=alibi"),
        ("ffn", format_ffn_source(), "ffn.hidden=24"),
        ("ffn", format_ffn_source(), "ffn.ratio=2"),
        ("normalizer", BATCH_NORM.replace("x.shape[1] > 1", "False"), "normalizer.eps=0.1"),
        ("block", BARE_LAYOUT, "norm=post"),
    ],
    ids=lambda value: value if "=" in value and "\n" not in value else "",
)
def test_setting_that_plugin_ignores_raises_input_error(tmp_path, key, source, setting):
    arguments = [write_plugin(tmp_path, key, source), "context=6"]
    positions = [] if setting.startswith("position") else ["position=learned"]
    run_preflight_checks(build_tiny_config(*arguments, "position=learned"), VOCAB_SIZE)
    with pytest.raises(InputError, match=f"^{setting.partition('=')[0]} has no effect"):
        run_preflight_checks(build_tiny_config(*arguments, *positions, setting), VOCAB_SIZE)

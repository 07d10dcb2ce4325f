"""The key-value cache check."""

from tests.support.models import build_model_config
from tests.support.plugin_checks import (
    ATTENTION_TEMPLATE,
    find_check_failures,
    write_plugin,
)


def test_wrong_cache_offset_reports_layer(tmp_path):
    source = ATTENTION_TEMPLATE.format(
        change="rotate=self.rope.rotation(torch.arange(x.shape[1]))"
    ) + (
        "    def __init__(self, parts):\n"
        "        super().__init__(parts)\n"
        "        self.rope = Rotary(parts)\n"
    )
    failures = find_check_failures(build_model_config(write_plugin(tmp_path, "attention", source)))
    assert failures["cache"].startswith(
        "position 2 differs from the full pass after decoder.layers.0"
    )

"""The sentences for contrasts."""

from lab.report.comparison import analyze_study
from lab.storage.io import edit_manifest
from lab.storage.migrations.v1 import merge_duplicate_variants
from tests.support.synthetic_studies import write_study


def test_baseline_without_an_axis_counts_each_failure_once(tmp_path):
    axes = {"block": ["sequential", "parallel"], "block.fused": ["true", "false"]}
    write_study(tmp_path, axes, outcome=lambda *_: {"status": "collapsed", "val_loss": 3.3})
    with edit_manifest(tmp_path) as manifest:
        duplicates = {
            f"block=sequential block.fused={v}": {"block": "sequential"}
            for v in axes["block.fused"]
        }
        merge_duplicate_variants(manifest, duplicates)
    assert "6 of 6 runs and block=sequential failed in 3 of 3 runs" in str(analyze_study(tmp_path))

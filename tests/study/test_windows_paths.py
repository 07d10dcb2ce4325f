"""Study directory names on Windows."""

from pathlib import PureWindowsPath

from lab.study import directories
from tests.support.runs import run_lab


def test_paths_fit_the_windows_length_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(directories, "MAX_NAME_BYTES", directories.MAX_WINDOWS_NAME_BYTES)
    axes = "attention.kv_heads: [1]", "normalizer: [rmsnorm]", "position: [sinusoidal]"
    axes += "label_smoothing: [0.1]", "optimizer.weight_decay: [0.01]"
    (file := tmp_path / f"{'long_' * 20}.yaml").write_text("\n".join(axes))
    run_lab(output_directory := tmp_path / "outputs", "task=recall", f"experiment={file}")
    home = PureWindowsPath(r"C:\Users\firstname.lastname\Documents\transformer-block-lab\outputs")
    assert (
        max(
            len(str(home / path.relative_to(output_directory)))
            for path in output_directory.rglob("*")
        )
        < 260
    )

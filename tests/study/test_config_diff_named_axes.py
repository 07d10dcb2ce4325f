"""Config differences between the values of a named axis."""

from tests.support.runs import run_lab


def test_named_axis_lists_only_the_differences_that_it_does_not_set(tmp_path, capsys):
    file = tmp_path / "changes.yaml"
    file.write_text(
        "axes: {change: {base: {bias: true}, gated: {ffn: swiglu}, sines: {position: sinusoidal}}}"
    )
    run_lab(tmp_path, f"experiment={file}", "dry_run=true")
    notes = [line for line in capsys.readouterr().out.splitlines() if "also has" in line]
    assert notes == [
        "Against its baseline, change=sines also has scale_embeddings=true (not false)."
    ]

"""Epoch counts, and the warning about repeated training data."""

import pytest

from lab.report.comparison import analyze_study
from tests.support.runs import load_result_json
from tests.support.synthetic_studies import write_study


def test_epochs_exclude_padding_and_are_none_for_generated_data(project):
    lines = (f"{'a' * (1 + index % 9)}{index}\t{index}b\n" for index in range(100))
    (project.directory / "pairs.tsv").write_text("".join(lines))
    task = "task=translation task.path=pairs.tsv task.tokenizer=bytes"
    project.run_command(f"{task} context=24 steps=60 batch_size=12")
    expected_epochs = 60 * 12 / 90
    assert f"trains for {expected_epochs:.3g} epochs" in project.stdout
    assert load_result_json(project.result.run_directories[0])["epochs"] == pytest.approx(
        expected_epochs, rel=0.1
    )

    project.run_command("task=copy", small="depth=1 width=8 heads=2 steps=2 trainer.evaluations=1")
    assert (
        load_result_json(project.result.run_directories[0])["epochs"] is None
        and "epochs" not in project.stdout
    )


@pytest.mark.parametrize(
    ("epochs", "expected_tags"),
    [((0.2, 0.8), []), ((2, 2), []), ((1.5, 3), [""]), ((40, 90), ["warning"])],
)
def test_repeated_data_is_reported_as_confound(tmp_path, epochs, expected_tags):
    epochs_by_scale = dict(zip(["1", "4"], epochs, strict=True))
    write_study(
        tmp_path,
        {"scale": list(epochs_by_scale)},
        outcome=lambda variant, _: {"epochs": epochs_by_scale[variant["scale"]]},
        within=["scale"],
    )
    confounds = analyze_study(tmp_path).sections.get("What else differs", [])
    assert [s.tag for s in confounds if "data is repeated" in s.text] == expected_tags

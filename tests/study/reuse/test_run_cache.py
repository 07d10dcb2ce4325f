"""Finished runs are reused across the studies of one `output_dir`."""

import shutil

import pytest

import lab
from tests.support.project import edit_json


def test_second_study_reuses_baseline_runs(project, plugin_path):
    project.run_command("ffn=relu,gelu seed=0,1")
    first = project.study_directory
    project.run_command("norm=pre,mine.py seed=0,1,2 dry_run=true")
    assert "4 runs to do, 2 already there" in project.stdout
    assert project.run_command("norm=pre,mine.py seed=0,1,2") == 4
    assert "2 runs reused" in project.stdout
    shutil.rmtree(first)
    assert not lab.compare(project.study_directory).results.missing_records
    assert lab.load(project.result.run_directories[0]).result.steps == 4
    assert project.run_command("seed=2 precision=auto study=one trainer.accelerator=cpu") == (
        project.manifest.environment.precision != "32"
    )


@pytest.mark.parametrize("field", [{"device": "cuda"}, {"precision": "bf16"}], ids=str)
def test_run_with_different_device_or_precision_is_not_reused(project, field):
    project.run_command("study=one")
    edit_json(
        project.result.run_directories[0] / "result.json", lambda result: result.update(field)
    )
    assert project.run_command("study=two") == 1
    assert project.run_command("study=three") == 0
    assert project.run_command("study=four optimizer.beta2=0.9") == 1

"""A command is merged with the stored study that it continues."""

import json
from pathlib import Path

import pytest

from lab.errors import InputError
from lab.report.text.commands import (
    format_resume_command,
)


def test_ablation_keeps_stored_baseline(project):
    command_line = "norm=pre,post bias=false,true ablate=true"
    assert project.run_command(f"{command_line} baseline=post") == 3
    assert project.run_command(command_line) == 0
    assert ("pre", "true", 0) not in project.run_keys


def test_explicit_options_override_stored_options(project):
    project.run_command("norm=pre,post lr=1e-2,2e-2 margin=0.5 baseline=post study=s")
    project.run_command("norm=pre,post lr=1e-2,2e-2 baseline=0.02 metric=bits_per_byte study=s")
    assert project.manifest.baseline == {"norm": "post", "lr": "0.02"}
    assert (project.manifest.metric, project.manifest.margin) == ("bits_per_byte", None)
    assert project.run_command("norm=pre lr=1e-2 seed=1 study=s") == 1  # one value of each axis
    assert "lacks some of these seeds" in project.stdout
    project.run_printed_commands(
        format_resume_command(project.result.comparison.results, [0, 1, 2]), "dry_run=true"
    )
    assert "7 runs to do, 5 already there" in project.stdout
    assert "baseline stays" not in project.stdout


def test_named_study_rejects_different_settings(run_sweep):
    run_sweep("study=mine")
    with pytest.raises(InputError, match="has 6 for steps, and this command has 7"):
        run_sweep("study=mine", "steps=7")


def test_newer_manifest_format_raises_input_error(run_sweep):
    path = run_sweep().run_directories[0].parent / "study.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        run_sweep()


def test_plugin_named_only_in_manifest_is_not_executed(project, plugin_path):
    project.run_command("norm=pre,mine.py")
    plugin_path.write_text("open('ran', 'w')")
    project.simulate_upgrade("a comment")
    assert project.run_command("norm=pre,post") == 1
    assert not Path("ran").exists()
    assert len(project.run_keys) == 3

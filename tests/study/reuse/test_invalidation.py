"""Stored runs are superseded when their inputs change, and restored when it is undone."""

import shutil
from pathlib import Path

import pytest

import lab
from lab.config import groups
from lab.errors import InputError
from lab.report.publish import write_report
from tests.support.project import RELEASE_0_1_0_DIRECTORY
from tests.support.study_outputs import (
    list_result_mtimes,
    read_result_rows,
)


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def edit_default(monkeypatch, key, value):
    compose_with_hydra = groups.compose_with_hydra
    monkeypatch.setattr(
        "lab.config.group_defaults.compose_with_hydra",
        lambda *args: compose_with_hydra(*args) | {key: value},
    )


def test_changed_default_supersedes_all_variants_until_reverted(project, plugin_path, monkeypatch):
    project.run_command("norm=pre,post,mine.py seed=0,1")
    report = (project.study_directory / "report.html").read_text("utf-8")
    with monkeypatch.context() as patch:
        edit_default(patch, "bias", True)
        assert project.run_command("norm=pre,sandwich") == 2
    assert "norm=pre, norm=post are superseded: bias was false" in project.stdout
    assert "Restored" not in project.stdout
    assert project.run_keys == [("pre", 0), ("sandwich", 0)]
    previous = project.study_directory / "earlier" / "1"
    assert (previous / "report.html").read_text("utf-8") == report
    assert len(write_report(previous).verdicts) == 2

    assert project.run_command("norm=pre,mine.py") == 0  # the edit is undone
    assert "Restored 6 superseded runs" in project.stdout
    assert project.run_keys == [
        (name, seed) for name in ("mine.py", "post", "pre") for seed in (0, 1)
    ]


def test_edited_plugin_supersedes_only_its_runs_which_still_load(project, plugin_path):
    Path("helper.py").write_text("START = 0.1\n")
    replace_in_file(plugin_path, "import torch\n", "import helper\nimport torch\n")
    replace_in_file(plugin_path, "0.1))", "helper.START))")
    shutil.copy(RELEASE_0_1_0_DIRECTORY / "layer_scale.py", "other.py")
    project.run_command("norm=pre,mine.py,other.py")
    old = project.result.run_directories[1]
    Path("helper.py").write_text("START = 0.5\n")
    assert project.run_command("norm=pre,mine.py") == 1
    assert "norm=mine.py are superseded: its norm plug-in" in project.stdout
    assert len(project.run_keys) == 3

    (copy,) = old.glob("plugins/*/mine.py")
    for plugins in ([], [plugin_path]):
        with pytest.raises(InputError, match=r"keeps its own.*plugins.*mine\.py"):
            lab.load(old, plugins=plugins)
    assert lab.load(old, plugins=[copy]).result.steps == 4


def test_changed_data_supersedes_runs_until_reverted(run_sweep, tmp_path, capsys):
    text = (tmp_path / "book.txt").read_text()
    old = [*run_sweep("seed=0").run_directories, *run_sweep("seed=1").run_directories]
    mtimes = list_result_mtimes(old)
    (tmp_path / "book.txt").write_text(text.replace("times", "semit"))
    run_sweep("seed=0", "dry_run=true")
    assert "superseded: its data changed" in capsys.readouterr().out
    new = run_sweep("seed=0")
    assert "superseded: its data changed" in capsys.readouterr().out
    assert new.run_directories[0] not in old
    assert len(read_result_rows(new)) == 1

    (tmp_path / "book.txt").write_text(text)
    assert [row["seed"] for row in read_result_rows(run_sweep("seed=0"))] == ["0", "1"]
    assert list_result_mtimes(old) == mtimes

"""Locating and validating a run directory and its plug-ins."""

import json
import shutil

import pytest

import lab
from lab.errors import InputError
from tests.support.checkpoint_edits import update_checkpoint
from tests.support.runs import run_lab

PLUGIN_SOURCE = """
from pathlib import Path
from lab.model import Branch

Path(__file__).with_suffix(".ran").touch()

class CustomBranch(Branch):
    def __init__(self, parts):
        super().__init__(parts)
        self.output = parts.output(parts.config.width)

    def forward(self, x, context):
        return self.output(x.tanh())
"""


def test_study_with_several_runs_raises_error_listing_them(tmp_path):
    runs = [
        run_lab(tmp_path, "task=dates", "study=s", f"seed={s}").run_directories[0] for s in (0, 1)
    ]
    with pytest.raises(InputError, match="2 runs") as error_info:
        lab.load(tmp_path / "s")
    assert all(str(run) in str(error_info.value) for run in runs)


def test_unfinished_run_loads_with_warning_if_it_has_a_checkpoint(run_directory, caplog):
    (run_directory / "result.json").unlink()
    assert lab.load(run_directory).result is None
    assert "step 60" in caplog.text
    (run_directory / "last.ckpt").unlink()
    with pytest.raises(InputError, match="has not finished"):
        lab.load(run_directory)


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def truncate_file(path, size):
    path.write_bytes(path.read_bytes()[:size])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda run: replace_in_file(run / "result.json", "finished", "diverged"), "diverged"),
        (lambda run: (run / "result.json").write_text(json.dumps({"format": 9})), "Upgrade"),
        (lambda run: update_checkpoint(run / "last.ckpt", format=9), "Upgrade"),
        (lambda run: update_checkpoint(run / "last.ckpt", tokenizer="{}"), "damaged"),
        (lambda run: truncate_file(run / "last.ckpt", 0), "damaged"),
        (lambda run: truncate_file(run / "last.ckpt", 9000), "damaged"),
        (lambda run: (run / "last.ckpt").unlink(), "has no last.ckpt"),
        (lambda run: truncate_file(run / "config.yaml", 100), "damaged"),
        (lambda run: replace_in_file(run / "config.yaml", "width: 16", "width: 32"), "do not fit"),
        (
            lambda run: replace_in_file(run / "config.yaml", "name: pre", "name: newer"),
            "newer release",
        ),
        (
            lambda run: replace_in_file(run / "config.yaml", "width: 16", "width: ${context}"),
            "damaged",
        ),
        (lambda run: (run / "config.yaml").unlink(), "holds no run"),
        (shutil.rmtree, "not a directory"),
    ],
)
def test_unusable_run_exits_with_one_line_error(run_directory, corrupt, message, run_command):
    corrupt(run_directory)
    status, output = run_command("generate", run_directory, "12")
    assert (status, output.count("\n")) == (2, 1)
    assert message in output


def test_plugin_is_imported_only_from_user_supplied_file(original_directory, tmp_path):
    stored, trusted, edited = (tmp_path / f"{name}.py" for name in ("stored", "trusted", "other"))
    for path, source in (
        (stored, PLUGIN_SOURCE),
        (trusted, PLUGIN_SOURCE),
        (edited, f"{PLUGIN_SOURCE}\n# edited"),
    ):
        path.write_text(source)
    (run_directory,) = run_lab(tmp_path, "task=dates", f"ffn={stored}").run_directories
    stored.with_suffix(".ran").unlink()
    with pytest.raises(InputError, match=r"stored\.py.*--plugin FILE"):
        lab.load(run_directory)
    for run, plugin in ((run_directory, edited), (original_directory, trusted)):
        with pytest.raises(InputError, match="not a plug-in that this run used"):
            lab.load(run, plugins=[plugin])
    assert not list(tmp_path.glob("*.ran"))

    export = lab.load(run_directory, plugins=[trusted]).export(tmp_path / "export")
    assert [path.name for path in tmp_path.glob("*.ran")] == ["trusted.ran"]
    assert "ffn=stored.py" in export.unsupported_settings
    with pytest.raises(InputError, match="--plugin FILE"):
        lab.load(export.directory)

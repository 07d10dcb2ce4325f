"""Discovery skips the lab's output directories."""

import shutil

import lab
from lab.training.job import compute_data_digest
from tests.support.corpora import join_notes, load_text_task, write_data_file
from tests.support.data_samples import TRAIN, VALID
from tests.support.runs import run_lab


def test_discovery_skips_studies_runs_exports_and_caches(tmp_path, monkeypatch):
    write_data_file(tmp_path / "book.txt", TRAIN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAB_CACHE", str(tmp_path / "old_cache"))
    expected = load_text_task(".")
    run_lab(tmp_path / "any/name", "task=text", "task.path=.")
    (result,) = tmp_path.glob("any/name/*/*/result.json")
    shutil.copytree(result.parent, tmp_path / "copied_run")
    lab.load(result.parent).export(tmp_path / "exported")
    monkeypatch.setenv("LAB_CACHE", str(tmp_path / "cache"))
    write_data_file(tmp_path / "cache/tinyshakespeare.txt", VALID)
    for path in (".", "**/*.txt", "**/*", tmp_path):
        task = load_text_task(path)
        assert compute_data_digest(task) == compute_data_digest(expected)
        assert task.notes == expected.notes


def test_data_file_with_output_filename_is_read(tmp_path):
    write_data_file(tmp_path / "outputs/study.json", [{"text": line} for line in TRAIN.split("\n")])
    assert "Read: study.json" in join_notes(load_text_task(tmp_path))

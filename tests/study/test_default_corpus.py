"""A study on the default corpus survives a Python update."""

import json
import shutil
import sys

import pytest

from lab.data import standard_library
from lab.errors import InputError
from lab.study import default_corpus
from tests.support.project import edit_json
from tests.support.runs import load_result_json

TINY_ARGUMENTS = "depth=1 width=8 heads=2 context=8 steps=2 precision=32 trainer.evaluations=1"


@pytest.fixture
def install_python(project, tmp_path, monkeypatch):
    """Replace the interpreter's library with a small one whose text depends on `name`."""

    def install_library(name):
        directory = tmp_path / name
        directory.mkdir()
        for index in range(20):
            (directory / f"module{index}.py").write_text(f"{name}_{index} = {index}\n" * 200)
        for module in (standard_library, default_corpus):
            monkeypatch.setattr(module, "get_library_directory", lambda: directory)
        return directory

    return install_library


def list_data_digests(study_directory):
    return {load_result_json(path.parent)["data"] for path in study_directory.glob("*/result.json")}


def remove_archive_and_set_versions(study_directory, **versions):
    """Release 0.2.0 stored no archive."""
    for archive in study_directory.glob("corpus-*.zst"):
        archive.unlink()
    for path in study_directory.glob("*/origin.json"):
        edit_json(path, lambda provenance: provenance["versions"].update(versions))


@pytest.mark.parametrize("task", ["code", "masked"])
def test_copied_study_continues_on_its_original_corpus(project, install_python, task):
    previous_library = install_python("previous")
    assert project.run_command(f"task={task} seed=0", TINY_ARGUMENTS) == 1
    shutil.copytree(
        project.study_directory, project.directory / "copy" / project.study_directory.name
    )
    shutil.rmtree(project.directory / "outputs")
    shutil.rmtree(previous_library)
    install_python("updated")
    assert project.run_command(f"task={task} seed=0,1 output_dir=copy", TINY_ARGUMENTS) == 1
    original_digests = list_data_digests(project.study_directory)
    assert len(original_digests) == 1

    project.run_command(f"task={task} seed=0 output_dir=fresh", TINY_ARGUMENTS)
    assert list_data_digests(project.study_directory).isdisjoint(original_digests)


def test_job_reads_the_archive_instead_of_its_own_library(project, install_python):
    library = install_python("submitter")
    project.run_command("seed=0", TINY_ARGUMENTS)
    (job,) = project.trained_jobs
    shutil.rmtree(library)
    install_python("worker")
    corpus = standard_library.load_corpus(job.config.corpus_paths)
    assert corpus.fingerprint == load_result_json(job.run_directory)["data"]


def test_studies_of_one_output_directory_share_one_archive(project, install_python):
    install_python("previous")
    project.run_command("study=first", TINY_ARGUMENTS)
    install_python("updated")
    assert project.run_command("study=second", TINY_ARGUMENTS) == 0
    first, second = (project.directory / "outputs").glob("*/corpus-*.zst")
    assert first.samefile(second)


def test_dry_run_and_other_tasks_store_no_archive(project, install_python):
    install_python("previous")
    project.run_command("dry_run=true", TINY_ARGUMENTS)
    project.run_command("task=recall context=16", TINY_ARGUMENTS)
    assert not list(project.directory.rglob("corpus-*"))


def test_damaged_archive_raises_input_error(project, install_python):
    install_python("previous")
    project.run_command("seed=0", TINY_ARGUMENTS)
    (archive,) = project.study_directory.glob("corpus-*.zst")
    archive.write_bytes(archive.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{archive.name} is damaged"):
        project.run_command("seed=0,1", TINY_ARGUMENTS)
    assert project.run_command("seed=1 study=other", TINY_ARGUMENTS) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="the stub interpreter is a shell script")
def test_study_without_archive_recovers_corpus_from_interpreter_on_path(
    project, install_python, tmp_path, monkeypatch
):
    library = install_python("previous")
    project.run_command("seed=0", TINY_ARGUMENTS)
    remove_archive_and_set_versions(project.study_directory, python="3.11.7")
    install_python("updated")
    interpreter = tmp_path / "python3.11"
    interpreter.write_text(f"#!/bin/sh\necho '{library}'\n")
    interpreter.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert project.run_command("seed=0,1", TINY_ARGUMENTS) == 1
    assert len(list_data_digests(project.study_directory)) == 1
    interpreter.unlink()
    assert project.run_command("seed=0,1", TINY_ARGUMENTS) == 0


def test_unrecoverable_corpus_names_the_python_version(project, install_python, monkeypatch):
    install_python("previous")
    project.run_command("seed=0", TINY_ARGUMENTS)
    remove_archive_and_set_versions(project.study_directory, python="3.11.7")
    install_python("updated")
    monkeypatch.setenv("PATH", "")
    assert project.run_command("seed=0", TINY_ARGUMENTS) == 1
    assert "standard library of Python 3.11.7" in project.stdout


def test_plan_names_a_torch_update_only_when_runs_are_added(project):
    project.run_command("seed=0")
    assert project.run_command("seed=0,1") == 1 and "torch" not in project.stdout
    remove_archive_and_set_versions(project.study_directory, torch="2.13.0+cpu")
    assert project.run_command("seed=0,1") == 0 and "torch" not in project.stdout
    assert project.run_command("seed=0,1,2") == 1
    assert project.stdout.count("Stored runs used torch 2.13.0, and new runs use torch") == 1
    assert (
        "2.13.0"
        in json.loads((project.study_directory / "study.json").read_text())["versions"]["torch"]
    )

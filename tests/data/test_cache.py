"""Reuse and invalidation of cached data."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.data import cache, corpus, holdout
from lab.errors import InputError
from lab.tasks import clear_task_cache
from lab.training.job import compute_data_digest
from tests.support.corpora import join_notes, load_text_task, write_data_file
from tests.support.data_samples import TRAIN, UNICODE_TEXT, decode_corpus, load_file_corpus
from tests.support.runs import run_lab


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("max_hashed_bytes", [0, 10**6])
def test_entry_is_reused_until_input_changes(utf8_file, monkeypatch, max_hashed_bytes):
    monkeypatch.setattr(cache, "MAX_HASHED_BYTES", max_hashed_bytes)
    monkeypatch.setattr(cache, "MTIME_RESOLUTION_SECONDS", 0.05)
    load_file_corpus(utf8_file)
    with monkeypatch.context() as patch:
        patch.setattr(holdout, "DocumentWriter", None)
        patch.setattr(corpus, "make_tokenizer", None)
        assert "".join(decode_corpus(load_file_corpus(utf8_file))) == UNICODE_TEXT
    original_stat = utf8_file.stat()
    utf8_file.write_bytes(UNICODE_TEXT[::-1].encode())
    os.utime(utf8_file, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert "".join(decode_corpus(load_file_corpus(utf8_file))) == UNICODE_TEXT[::-1]


@pytest.mark.usefixtures("small_blocks")
def test_entry_is_built_once_and_rejects_concurrent_input_change(utf8_file):
    builds = []

    def record_build(directory):
        builds.append(directory)
        return {}

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: cache.get_or_build_entry("key", record_build), range(4)))
    assert len(builds) == 1
    with pytest.raises(InputError, match="changed while"):
        cache.get_or_build_entry(
            "key", lambda _: {"size": utf8_file.write_text("other")}, [utf8_file]
        )


def test_moved_file_has_same_digest_and_updated_notes(tmp_path):
    first, moved = (
        load_text_task(write_data_file(tmp_path / name, TRAIN)) for name in ("a/x.txt", "b/y.txt")
    )
    assert compute_data_digest(first) == compute_data_digest(moved)
    assert "x.txt" not in join_notes(moved)


def test_planning_many_contexts_scans_corpus_once(book, monkeypatch, tmp_path):
    scanned_files, compute_signature = [], cache._compute_signature
    load_text_task(book)  # building a cache entry computes the signature twice
    clear_task_cache()
    monkeypatch.setattr(
        cache,
        "_compute_signature",
        lambda files: scanned_files.extend(files) or compute_signature(files),
    )
    keys = "task=text", f"task.path={book}", "context=4,8,12,16,20,24", "seed=0,1", "dry_run=true"
    run_lab(tmp_path, *keys)
    assert scanned_files == [book]

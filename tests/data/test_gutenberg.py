"""Removing Project Gutenberg's header and license."""

import pytest

from lab.data import decoding
from tests.support.corpora import (
    decode_splits,
    generate_documents,
    join_notes,
    load_text_task,
    write_data_file,
)
from tests.support.data_samples import TRAIN


def format_ebook(text):
    start, end = (
        f"*** {word} OF THE PROJECT GUTENBERG EBOOK TALES ***" for word in ("START", "END")
    )
    return f"Title: Tales\n{start}\n{text}\n{end}\n{'Terms of use. ' * 1300}\n"


@pytest.mark.parametrize("convert_case", [str.lower, str.title])
@pytest.mark.parametrize("name", ["book.txt", "book.jsonl"])
def test_markers_match_case_insensitively(tmp_path, convert_case, name):
    start, end = (
        convert_case(f"*** {word} OF THE PROJECT GUTENBERG EBOOK TALES ***")
        for word in ("START", "END")
    )
    book = f"Title: Tales\n{start}\n{TRAIN}\n{end}\n{'Terms of use. ' * 50}\n"
    task = load_text_task(
        write_data_file(tmp_path / name, book if name == "book.txt" else [{"text": book}])
    )
    assert "".join(decode_splits(task)) == f"{TRAIN}\n"


@pytest.mark.parametrize("block_size", [1000, 2**20])
def test_license_is_removed_at_markers(tmp_path, monkeypatch, block_size):
    monkeypatch.setattr(decoding, "BLOCK_SIZE", block_size)
    books = ["\n".join(generate_documents(700, seed)) for seed in range(4)]
    for name, content in {
        "joined.txt": "".join(map(format_ebook, books)).replace("\n", "\r\n"),
        "records.jsonl": [{"text": format_ebook(book)} for book in books],
    }.items():
        task = load_text_task(write_data_file(tmp_path / name, content))
        assert "".join(decode_splits(task)) == "\n".join(books) + "\n"
        assert "Project Gutenberg's licence, left out" in join_notes(task)

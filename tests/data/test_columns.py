"""Selecting the text columns of a table."""

import pytest

from lab.errors import InputError
from tests.support.corpora import (
    decode_pairs,
    decode_splits,
    format_csv,
    join_notes,
    load_pair_task,
    load_text_task,
    write_data_file,
)
from tests.support.data_samples import (
    FLAT_RECORDS,
    SAMPLE_PAIRS,
    SHORT_PAIRS,
    SHORT_PAIRS_TSV,
    read_pairs_from_texts,
)


def test_pair_columns_are_selected_by_number_or_name(tmp_path):
    reversed_pairs = sorted(pair[::-1] for pair in SHORT_PAIRS)
    assert read_pairs_from_texts(tmp_path, SHORT_PAIRS_TSV, source_column="2") == reversed_pairs
    assert (
        read_pairs_from_texts(tmp_path, f"mine\tyours\n{SHORT_PAIRS_TSV}", target_column="mine")
        == reversed_pairs
    )


def test_source_and_target_headers_select_single_word_columns(tmp_path):
    words = [("boat", "bateau"), ("cat", "chat"), ("red", "rouge")]
    rows = [(*pair, *example) for pair, example in zip(words, SHORT_PAIRS, strict=False)]
    assert (
        read_pairs_from_texts(tmp_path, format_csv([("source", "target", "use", "emploi"), *rows]))
        == words
    )


def test_categorical_column_is_not_selected(tmp_path):
    pairs = [(f"number {n}", f"nombre {n}") for n in range(60)]
    rows = [(("easy", "hard")[n % 2], *pair) for n, pair in enumerate(pairs)]
    assert read_pairs_from_texts(tmp_path, format_csv(rows)) == sorted(pairs)


def test_ambiguous_column_error_names_selection_key(tmp_path):
    records = [{"translation": {"de": f"{n} Mal.", **pair}} for n, pair in enumerate(FLAT_RECORDS)]
    file = write_data_file(tmp_path / "a.parquet", records)
    with pytest.raises(InputError, match=r"task\.source_column .* translation\.de"):
        load_pair_task(file)
    with pytest.raises(InputError, match=r"task\.field to one of: translation\.de"):
        load_text_task(file)
    keys = "task.source_column=translation.en", "task.target_column=translation.fr"
    assert decode_pairs(load_pair_task(file, *keys)) == sorted(SAMPLE_PAIRS)
    task = load_text_task(file, "task.field=translation.fr")
    assert "".join(decode_splits(task)).split("\n") == [target for _, target in SAMPLE_PAIRS]
    assert "column translation.fr (not translation.de, translation.en)" in join_notes(task)
    assert f"“{SAMPLE_PAIRS[0][1][:20]}" in join_notes(task)

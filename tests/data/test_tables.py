"""Parsing delimited files and workbooks."""

import pytest

from lab.errors import InputError
from tests.support.corpora import (
    build_workbook,
    decode_pairs,
    decode_splits,
    generate_documents,
    join_notes,
    load_text_task,
    write_data_file,
)
from tests.support.data_samples import (
    SAMPLE_TABLE,
    SHORT_PAIRS,
    SHORT_PAIRS_TSV,
    load_pairs_from_texts,
    read_pairs_from_texts,
)


@pytest.mark.parametrize("index", [4, 80, 99])
def test_stray_tab_does_not_create_title_rows(tmp_path, index):
    lines = generate_documents(100)
    expected = lines[:index] + lines[index + 1 :]
    lines[index] = lines[index].replace(" ", "\t", 1)
    task = load_text_task(write_data_file(tmp_path / "a.tsv", "\n".join(lines)))
    assert "".join(decode_splits(task)) == "\n".join(expected)


def test_unmatched_quotes_do_not_merge_rows(tmp_path):
    assert read_pairs_from_texts(tmp_path, '"a\tb\nc\td"\n') == [('"a', "b"), ("c", 'd"')]


def test_row_with_extra_tab_is_dropped_and_counted(tmp_path):
    task = load_pairs_from_texts(tmp_path, [f"{SHORT_PAIRS_TSV}My\tcat\tMon chat\n"])
    assert decode_pairs(task) == sorted(SHORT_PAIRS)
    assert "more columns than the rest, left out: 1." in join_notes(task)


def test_workbook_without_majority_sheet_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"No sheet .* contains most"):
        load_text_task(
            write_data_file(
                tmp_path / "a.xlsx", build_workbook(SAMPLE_TABLE, SAMPLE_TABLE, SAMPLE_TABLE, [])
            )
        )

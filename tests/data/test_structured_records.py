"""Nested records, content parts and missing values."""

import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from lab.training.job import compute_data_digest
from tests.support.corpora import (
    decode_pairs,
    decode_splits,
    join_notes,
    load_pair_task,
    load_text_task,
    write_data_file,
)
from tests.support.data_samples import DOCUMENTS, PAIR_RECORDS, PAIRS, TRAIN

IMAGE_PART = {"type": "image_url", "image_url": {"url": "cat.png"}}


def make_parts(text):
    return [{"type": "text", "text": text}]


def make_chats(format_question, format_answer):
    return [
        {
            "messages": [
                {"role": "user", "content": format_question(question) if index % 2 else question},
                {"role": "assistant", "content": format_answer(answer)},
            ]
        }
        for index, (question, answer) in enumerate(PAIRS)
    ]


def test_pandas_json_is_read_in_any_orientation(tmp_path):
    rows = dict(zip(range(99, 0, -2), TRAIN.split("\n"), strict=False))
    for table in (
        {"id": {n: n for n in rows}, "text": rows},
        {n: {"id": n, "text": text} for n, text in rows.items()},
        {"columns": ["id", "text"], "index": [*rows], "data": [*rows.items()]},
    ):
        task = load_text_task(write_data_file(tmp_path / "a.json", json.dumps(table)))
        assert "".join(decode_splits(task)) == TRAIN


@pytest.mark.parametrize("keys", [[], ["task.field=messages.content"]])
@pytest.mark.parametrize(
    ("format_question", "format_answer"),
    [
        (str, make_parts),
        (make_parts, make_parts),
        (make_parts, lambda text: {"type": "text", "text": text}),
        (str, lambda text: [{"type": "tool_result", "content": make_parts(text)}]),
    ],
)
def test_content_parts_have_same_tokens_as_strings(tmp_path, format_question, format_answer, keys):
    expected = load_text_task(write_data_file(tmp_path / "strings.jsonl", make_chats(str, str)))
    chats = make_chats(format_question, format_answer)
    actual = load_text_task(write_data_file(tmp_path / "parts.jsonl", chats), *keys)
    assert compute_data_digest(actual) == compute_data_digest(expected)
    assert "left out" not in join_notes(actual)


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet", ".arrow"])
@pytest.mark.parametrize("keys", [[], ["task.field=content"]])
def test_parts_without_text_are_counted(tmp_path, suffix, keys):
    expected = load_text_task(
        write_data_file(tmp_path / "a.jsonl", [{"text": text} for text in DOCUMENTS])
    )
    records = [{"content": [IMAGE_PART, *make_parts(text)]} for text in DOCUMENTS]
    actual = load_text_task(write_data_file(tmp_path / f"b{suffix}", records), *keys)
    assert compute_data_digest(actual) == compute_data_digest(expected)
    assert "List items with no text, left out: 20." in join_notes(actual)


def test_field_inside_content_parts_can_be_selected(tmp_path):
    file = write_data_file(
        tmp_path / "a.jsonl", [{"content": make_parts(text)} for text in DOCUMENTS]
    )
    task = load_text_task(file, "task.field=content.text")
    assert compute_data_digest(task) == compute_data_digest(load_text_task(file))


def test_turns_without_content_are_counted(tmp_path):
    chats = make_chats(str, str)
    chats[3]["messages"] += [{"role": "assistant", "content": None}, {"role": "tool"}]
    task = load_text_task(write_data_file(tmp_path / "a.jsonl", chats))
    assert "List items with no text, left out: 2." in join_notes(task)


def test_pairs_read_content_parts_and_count_records_with_neither_side(tmp_path):
    records = [*PAIR_RECORDS[:10], *({"en": s, "fr": make_parts(t)} for s, t in PAIRS[10:])]
    records += [{"english": "Go.", "french": "Va !"}, "A title"]
    file = write_data_file(tmp_path / "a.jsonl", records)
    task = load_pair_task(file, "task.source_column=en", "task.target_column=fr")
    assert decode_pairs(task) == sorted(PAIRS)
    assert "Rows with neither side, left out: 2." in join_notes(task)


def test_arrow_map_is_read_as_fields(tmp_path):
    column = pa.array([[*r.items()] for r in PAIR_RECORDS], pa.map_(pa.string(), pa.string()))
    parquet.write_table(pa.table({"translation": column}), tmp_path / "a.parquet")
    assert decode_pairs(load_pair_task(tmp_path / "a.parquet")) == sorted(PAIRS)

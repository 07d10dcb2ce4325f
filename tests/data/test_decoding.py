"""Encodings, compression and line endings."""

import gzip
import json

import pytest

from lab.errors import InputError
from tests.support.corpora import (
    COMPRESS,
    decode_pairs,
    decode_splits,
    format_csv,
    load_pair_task,
    load_text_task,
    write_data_file,
)
from tests.support.data_samples import (
    SAMPLE_DOCUMENTS,
    SAMPLE_PAIRS,
    SAMPLE_RECORDS,
    SAMPLE_TABLE,
    SHORT_PAIRS,
    UNICODE_TEXT,
    decode_corpus,
    load_file_corpus,
    read_pairs_from_texts,
)

ENCODED_FILES = {
    "bom.txt": UNICODE_TEXT.encode("utf-8-sig"),
    "crlf [é=猫].txt": UNICODE_TEXT.replace("\n", "\r\n").encode(),
    "utf16.txt": UNICODE_TEXT.replace("\n", "\r\n").encode("utf-16"),
    "packed.txt.gz": gzip.compress(UNICODE_TEXT.encode()),
    "one record.jsonl.gz": gzip.compress(
        f"\n{json.dumps({'id': 1, 'text': UNICODE_TEXT})}\n\n".encode()
    ),
}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("name", ENCODED_FILES)
def test_encoded_file_equals_utf8_file(tmp_path, utf8_file, name):
    (tmp_path / name).write_bytes(ENCODED_FILES[name])
    actual = load_file_corpus(tmp_path / name)
    assert (
        "".join(decode_corpus(actual)) == UNICODE_TEXT
        and actual.fingerprint == load_file_corpus(utf8_file).fingerprint
    )


def test_stray_carriage_return_is_not_line_ending(tmp_path):
    pairs = [("Two\rdogs", "Deux chiens"), *SHORT_PAIRS[3:], ("Six bees", "Six\rabeilles")]
    expected = sorted((s.replace("\r", "\n"), t.replace("\r", "\n")) for s, t in pairs)
    assert (
        read_pairs_from_texts(tmp_path, *("\n".join(side) for side in zip(*pairs, strict=True)))
        == expected
    )
    for delimiter in "\t,":
        assert read_pairs_from_texts(tmp_path, "\r\n".join(map(delimiter.join, pairs))) == expected


@pytest.mark.parametrize("codec", ["cp1252", "utf-16-le", "utf-32", "gb18030"])
def test_non_utf8_file_requires_encoding_key(tmp_path, codec):
    file = write_data_file(tmp_path / "a.csv.gz", format_csv(SAMPLE_TABLE).encode(codec))
    with pytest.raises(InputError, match=r"task\.encoding="):
        load_text_task(file)
    task = load_text_task(file, f"task.encoding={codec}")
    assert "".join(decode_splits(task)) == "\n".join(SAMPLE_DOCUMENTS)
    file = write_data_file(tmp_path / "b.csv", format_csv(SAMPLE_PAIRS).encode(codec))
    assert decode_pairs(load_pair_task(file, f"task.encoding={codec}")) == sorted(SAMPLE_PAIRS)


@pytest.mark.parametrize("suffix", COMPRESS)
def test_truncated_or_misnamed_compressed_file_raises_input_error(tmp_path, suffix):
    file = write_data_file(tmp_path / f"a.jsonl{suffix}", SAMPLE_RECORDS)
    for content in (file.read_bytes()[:-9], b"plain text, after all"):
        file.write_bytes(content)
        with pytest.raises(InputError, match=f"not a valid {suffix} file"):
            load_text_task(file)

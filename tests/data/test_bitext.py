"""Reading sentence pairs from tables and aligned files."""

import pytest

from lab.data import decoding
from lab.errors import InputError
from tests.support.corpora import decode_pairs, format_csv, generate_pairs, join_notes
from tests.support.data_samples import (
    SHORT_PAIRS,
    SHORT_PAIRS_TSV,
    load_pairs_from_texts,
    read_pairs_from_texts,
)

PAIR_LAYOUTS = {
    "tsv": [SHORT_PAIRS_TSV],
    "quoted tsv": [format_csv(SHORT_PAIRS, delimiter="\t")],
    "csv": [format_csv(SHORT_PAIRS)],
    "semicolons": [format_csv(SHORT_PAIRS, delimiter=";")],
    "blank rows": [SHORT_PAIRS_TSV.replace("\n", "\n\n\t\n")],
    "title and header": [format_csv([["My pairs", ""], [], ["English", "French"], *SHORT_PAIRS])],
    "credits": [SHORT_PAIRS_TSV.replace("\n", "\tCC BY 2.0\n")],
    "row numbers": [format_csv([(n, *pair) for n, pair in enumerate(SHORT_PAIRS)])],
    "a topic first": [
        format_csv([["Topic", "English", "French"], *((p[1][::-1], *p) for p in SHORT_PAIRS)])
    ],
    "named in reverse": [format_csv([["target", "source"], *(pair[::-1] for pair in SHORT_PAIRS)])],
    "triple bars": ["".join(f"{source} ||| {target}\n" for source, target in SHORT_PAIRS)],
    "old mac": [SHORT_PAIRS_TSV.replace("\n", "\r") + "\n"],
    "aligned": ["\n".join(s for s, _ in SHORT_PAIRS), "\r\n\r\n".join(t for _, t in SHORT_PAIRS)],
}


@pytest.mark.parametrize("layout", PAIR_LAYOUTS)
def test_each_layout_yields_same_pairs(tmp_path, layout):
    assert read_pairs_from_texts(tmp_path, *PAIR_LAYOUTS[layout]) == sorted(SHORT_PAIRS)


def test_aligned_files_pair_by_line_and_count_one_sided_rows(tmp_path):
    sources, targets = map(list, zip(*SHORT_PAIRS, strict=True))
    sources[1] = targets[-1] = ""
    task = load_pairs_from_texts(tmp_path, ["\n".join(side) + "\n" for side in (sources, targets)])
    assert decode_pairs(task) == sorted([SHORT_PAIRS[0], *SHORT_PAIRS[2:-1]])
    assert "only one side, left out: 2." in join_notes(task)


def test_blank_lines_with_ambiguous_alignment_raise_input_error(tmp_path):
    sources, targets = ("\n".join(side) for side in zip(*generate_pairs(40), strict=True))
    with pytest.raises(InputError, match="Line 1 is blank in only one"):
        read_pairs_from_texts(tmp_path, f"\n{sources}\n", f"{targets}\n\n")


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["\n"], "is empty"),
        (["one\ntwo\n"], "one column"),
        (["a\nb\nc", "a\nb"], "has 3 sentences and .* has 2"),
        (["a,b\nc,d\nyes, e,f\n"], "Line 3 .* has 3 columns"),
        (["a,b;c\nd,e;f\n"], "delimiter of .* could be"),
        ([f"English\tInglés\n{SHORT_PAIRS_TSV}"], "task.header=true"),
        (["a\tb\nc\td\n" + "e\t\n" * 3], "More of .* would be left out"),
        (
            [format_csv((f"w{'x' * n}", *p) for n, p in enumerate(SHORT_PAIRS))],
            "Set task.source_column",
        ),
        (["source,english,french\nweb,,Va !\nweb,,Je cours.\n"], "Set task.source_column"),
        ([SHORT_PAIRS_TSV * 100], "over the limit"),
    ],
)
def test_invalid_or_ambiguous_pairs_raise_input_error(tmp_path, monkeypatch, texts, message):
    monkeypatch.setattr(decoding, "MAX_IN_MEMORY_BYTES", 1000)
    with pytest.raises(InputError, match=message):
        read_pairs_from_texts(tmp_path, *texts)

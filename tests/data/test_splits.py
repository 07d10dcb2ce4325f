"""Assigning files to the training, validation and test splits."""

import pytest

from lab.errors import InputError
from lab.training.job import compute_data_digest
from tests.support.corpora import (
    decode_splits,
    generate_documents,
    join_notes,
    load_text_task,
    write_data_file,
    write_directory,
)
from tests.support.data_samples import TEST, TRAIN, VALID, split_into_records

SPLIT_TEXTS = ["\n".join(generate_documents(20, seed)) for seed in range(3)]


@pytest.mark.parametrize("template", ["{}.text", "{}.html", "{}/a.py", "corpus/{}/b/a.java"])
def test_splits_are_detected_in_any_file_type(tmp_path, template):
    names = map(template.format, ("train", "valid", "test"))
    write_directory(tmp_path, dict(zip(names, SPLIT_TEXTS, strict=True)))
    assert decode_splits(load_text_task(tmp_path / "**/*")) == SPLIT_TEXTS[:2]


@pytest.mark.parametrize(
    "names", ["a.py b.py test/a.py", "train.py valid.py test.py", "src/a.py train/a.py test/a.py"]
)
def test_source_tree_is_all_training_data(tmp_path, names):
    write_directory(tmp_path, dict(zip(names.split(), SPLIT_TEXTS, strict=True)))
    assert load_text_task(tmp_path / "**/*.py").notes[0].startswith("Read: 3 files")


@pytest.mark.parametrize(
    "name", ["eval.txt", "heldout.txt", "held-out.txt", "HoldOut.txt", "evaluation/0.txt"]
)
def test_held_out_file_is_validation_split(tmp_path, name):
    task = load_text_task(write_directory(tmp_path, {"train.txt": TRAIN, name: VALID}))
    assert decode_splits(task) == [TRAIN, VALID]


@pytest.mark.parametrize("training_name", ["train.txt", "book.txt"])
@pytest.mark.parametrize("others", [{}, {"test.txt": TEST}])
def test_held_out_file_is_not_read_if_validation_split_exists(tmp_path, training_name, others):
    contents = {training_name: TRAIN, "dev.txt": VALID, "eval.txt": TEST} | others
    assert decode_splits(load_text_task(write_directory(tmp_path, contents))) == [TRAIN, VALID]


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        ("train.txt valid.txt test.txt", ""),
        ("train.txt valid.txt test.txt", "*.txt"),
        ("Train/a.txt dev/a.txt Test/a.txt", ""),
        ("wiki.train.raw wiki.valid.raw wiki.test.raw", "wiki.*"),
        ("Tales-train.txt Tales-val.txt Tales_test_set.txt", ""),
        ("data/train-0-of-1.parquet data/validation-0-of-1.parquet data/test-0-of-1.parquet", ""),
        ("book.txt valid.txt test.txt", ""),
        ("split=train/0.parquet split=val/0.parquet split=test/0.parquet", ""),
        ("TalesTrain.txt TalesValid.txt TalesTest.txt", ""),
        ("TrainSet.txt ValidationSet.txt TestSet.txt", ""),
        ("trainset.txt devset.txt testset.txt", ""),
        ("train_data.txt dev_data.txt test_data.txt", ""),
        ("book.txt book_val.txt book_test.txt", ""),
    ],
)
def test_file_names_determine_splits(tmp_path, names, pattern):
    for name, text in zip(names.split(), (TRAIN, VALID, TEST), strict=True):
        file = write_data_file(
            tmp_path / name, split_into_records(text) if "parquet" in name else text
        )
    task = load_text_task(tmp_path / pattern)
    assert decode_splits(task) == [TRAIN, VALID]
    file.write_bytes(b"\0 not even readable")
    assert compute_data_digest(load_text_task(tmp_path / pattern)) == compute_data_digest(task)


def test_validation_path_is_excluded_from_training(tmp_path):
    write_directory(
        tmp_path, {"books/a.txt": TRAIN, "books/b.csv": split_into_records(VALID), "c.txt": VALID}
    )
    outside = load_text_task(
        tmp_path / "books/a.txt", f"task.validation_path={tmp_path}/books/b.csv"
    )
    inside = load_text_task(tmp_path / "**/*.txt", f"task.validation_path={tmp_path}/c.txt")
    assert decode_splits(outside) == decode_splits(inside) == [TRAIN, VALID]
    keys = f"task.validation_path={tmp_path}/c.txt", "task.validation_size=50"
    capped = load_text_task(tmp_path / "books/a.txt", *keys)
    assert decode_splits(capped) == [TRAIN, VALID[:50]]
    assert "first 50 characters" in join_notes(capped)
    with pytest.raises(InputError, match="both the training and the validation"):
        load_text_task(tmp_path / "c.txt", keys[0])


def test_notes_disambiguate_files_with_same_name(tmp_path):
    task = load_text_task(write_directory(tmp_path, {"train/0.txt": TRAIN, "dev/0.txt": VALID}))
    assert task.notes[:2] == ["Read: train/0.txt.", "Read for validation: dev/0.txt."]

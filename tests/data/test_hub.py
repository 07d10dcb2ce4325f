"""Loading a Hugging Face dataset."""

import sys

import pytest

from lab.errors import InputError
from lab.tasks import load_task
from tests.support.corpora import decode_pairs, decode_splits, generate_pairs, write_directory
from tests.support.data_samples import TEST, TRAIN, VALID, split_into_records
from tests.support.runs import build_tiny_config


@pytest.fixture
def offline_hub(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def test_dataset_is_loaded_with_its_splits(tmp_path, offline_hub, monkeypatch):
    card = "---\nconfigs:\n" + "".join(
        f"- config_name: {subset}\n  data_dir: {subset}\n" for subset in ("tales", "pairs")
    )
    contents = {"README.md": f"{card}---\n"}
    for seed, split in enumerate(("train", "validation", "test")):
        contents[f"tales/{split}.parquet"] = split_into_records((TRAIN, VALID, TEST)[seed])
        pairs = generate_pairs(9, seed)
        contents[f"pairs/{split}.parquet"] = [{"translation": {"en": s, "fr": t}} for s, t in pairs]
    write_directory(tmp_path / "owner/name", contents)

    def load_dataset_task(*arguments):
        return load_task(build_tiny_config("task.tokenizer=bytes", *arguments))

    assert decode_splits(load_dataset_task("task=text", "task.dataset=owner/name:tales")) == [
        TRAIN,
        VALID,
    ]
    task = load_dataset_task("task=translation", "task.dataset=owner/name:pairs", "context=999")
    assert decode_pairs(task, task.held_out) == sorted(generate_pairs(9, 1))
    with pytest.raises(InputError, match=r"pairs.*OWNER/NAME:SUBSET"):
        load_dataset_task("task=text", "task.dataset=owner/name")
    monkeypatch.setitem(sys.modules, "datasets", None)
    assert load_dataset_task(
        "task=masked", "task.dataset=owner/name:tales"
    ).notes  # now from the cache
    with pytest.raises(InputError, match="pip install datasets"):
        load_dataset_task("task=text", "task.dataset=owner/name:other")

"""Splitting, filtering and batching a parallel corpus."""

import numpy as np
import pytest

from lab.errors import InputError
from tests.support.corpora import (
    decode_pairs,
    format_csv,
    generate_pairs,
    join_notes,
    load_pair_task,
    write_data_file,
    write_directory,
)


@pytest.fixture(scope="module")
def pairs():
    """Each source has two targets, and a duplicate in another letter case."""
    sources = [f"{case} {n}{' more' * (n % 9)}" for n in range(100) for case in ("say", "Say")]
    return [(s, f"{verb} {s[4:]} à la fin") for s in sources for verb in ("dis", "dites")]


@pytest.fixture(scope="module")
def load_translation_task(pairs, tmp_path_factory):
    (path := tmp_path_factory.mktemp("pairs") / "pairs.csv").write_bytes(format_csv(pairs).encode())
    return lambda family="encoder_decoder", context=128, tokenizer="bytes": load_pair_task(
        path, f"arch={family}", f"context={context}", f"task.tokenizer={tokenizer}"
    )


@pytest.mark.parametrize(("name", "split"), [("train", "training"), ("dev", "validation")])
def test_split_with_mostly_overlong_pairs_raises_input_error(tmp_path, name, split):
    contents = {
        "train.csv": format_csv(generate_pairs(20)),
        "dev.csv": format_csv(generate_pairs(20, 1)),
    }
    contents[f"{name}.csv"] += format_csv((f"{index:0200}a", "b" * 98) for index in range(21))
    write_directory(tmp_path, contents)
    with pytest.raises(InputError, match=f"21 of 41 {split} pairs .* context=300 "):
        load_pair_task(tmp_path, "context=250")
    assert len(decode_pairs(load_pair_task(tmp_path, "context=300"))) == 61


def test_pair_overlap_ignores_case_and_spacing(tmp_path):
    training, unseen_pairs = generate_pairs(40), generate_pairs(10, 1)
    copies = [(source.upper(), target.replace(" !", "!")) for source, target in training]
    write_directory(
        tmp_path,
        {"train.csv": format_csv(training), "dev.csv": format_csv(copies[:3] + unseen_pairs[3:])},
    )
    assert "30% of the validation split is also" in join_notes(load_pair_task(tmp_path))
    write_data_file(tmp_path / "dev.csv", format_csv(copies[:8] + unseen_pairs[8:]))
    with pytest.raises(InputError, match="80% of the validation split is also"):
        load_pair_task(tmp_path)


def test_training_and_validation_sources_are_disjoint(load_translation_task, pairs):
    def find_shared_sources(*splits):
        return set.intersection(*({source.lower() for source, _ in split} for split in splits))

    task = load_translation_task()
    train, held_out = decode_pairs(task, task.train), decode_pairs(task, task.held_out)
    assert sorted(train + held_out) == sorted(pairs) and len(held_out) == 40
    assert not find_shared_sources(train, held_out)
    assert find_shared_sources(pairs[::10], pairs[1::10])  # as a split by row would
    assert task.fingerprint == load_translation_task("decoder", tokenizer="bpe-300").fingerprint


def test_overlong_pairs_are_dropped_and_counted(load_translation_task, pairs):
    task = load_translation_task(context=80)
    long_pair_count = sum(len(f"{source} {target}".encode()) > 80 for source, target in pairs)
    assert f"left out: {long_pair_count} of 400" in task.notes[-1]
    assert len(task.train) + len(task.held_out) == 400 - long_pair_count
    assert task.fingerprint != load_translation_task().fingerprint


def test_batch_padding_is_under_ten_percent(load_translation_task):
    task = load_translation_task()
    batches = [task.batch(np.random.default_rng(seed), 16) for seed in range(50)]
    assert sum(b.padding_count for b in batches) < 0.1 * sum(b.token_count for b in batches)


@pytest.mark.parametrize("family", ["encoder_decoder", "decoder"])
@pytest.mark.parametrize("verb", ["dis", "dites", None])
def test_any_reference_scores_100_and_source_copy_does_not(load_translation_task, family, verb):
    def generate(prompts, limit, sources=None, stop=None):
        texts = [bytes(row).decode() for row in sources or [prompt[:-1] for prompt in prompts]]
        return [list((f"{verb} {t[4:]} à la fin" if verb else t).encode())[:limit] for t in texts]

    for score in load_translation_task(family).metrics(0, generate).values():
        assert score == pytest.approx(100) if verb else score < 80


def test_pairs_preserve_user_splits(tmp_path):
    splits = {name: generate_pairs(20, seed) for seed, name in enumerate(("train", "dev", "test"))}
    for name, pairs in splits.items():
        write_data_file(tmp_path / f"tables/{name}.csv", format_csv(pairs))
        for side, language in enumerate(("en", "fr")):
            write_data_file(
                tmp_path / f"{name}.{language}", "\n".join(pair[side] for pair in pairs)
            )
    file_names = {"target": "train.fr", "validation": "dev.en", "validation_target": "dev.fr"}
    for task in (
        load_pair_task(tmp_path / "tables"),
        load_pair_task(
            tmp_path / "tables/train.csv", f"task.validation_path={tmp_path}/tables/dev.csv"
        ),
        load_pair_task(tmp_path / "*.en", f"task.target_path={tmp_path}/*.fr"),
        load_pair_task(
            tmp_path / "train.en",
            *(f"task.{k}_path={tmp_path / file_names[k]}" for k in file_names),
        ),
    ):
        assert decode_pairs(task, task.train) == sorted(splits["train"])
        assert decode_pairs(task, task.held_out) == sorted(splits["dev"])
    write_data_file(tmp_path / "tables/dev.csv", format_csv(splits["train"][:5]))
    with pytest.raises(InputError, match=r"100% of .* also in the training data"):
        load_pair_task(tmp_path / "tables")

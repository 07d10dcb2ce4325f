"""BLEU and chrF of the translation task."""

import pytest
import sacrebleu
import tokenizers

from lab.errors import InputError
from lab.tasks import bleu
from lab.tasks.test_split import load_test_task, resolve_test_choice
from tests.support.corpora import (
    decode_pairs,
    format_csv,
    generate_pairs,
    join_notes,
    load_pair_task,
    write_data_file,
)
from tests.support.runs import build_tiny_config


def compute_scores(task, answer):
    """Return the metrics of a stub model that generates `answer(target)` for each source."""
    encode = task.tokenizer.encode
    targets = {tuple(encode(source).tolist()): target for source, target in task.validation_texts}

    def generate(prompts, limit, sources, stop):
        return [encode(answer(targets[tuple(source)])).tolist() for source in sources]

    return task.metrics(0, generate)


def train_and_save_tokenizer(file, texts, pre_tokenizer, **options):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = getattr(tokenizers.pre_tokenizers, pre_tokenizer)()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=70, show_progress=False, **options)
    backend.train_from_iterator(texts, trainer)
    backend.save(str(file))
    return f"task.tokenizer={file}"


@pytest.mark.parametrize(
    ("letters", "tokenizer"),
    [("的一是不了人我在有他", "zh"), ("私は猫がすきですカナ", "char"), ("กขคงจฉชซฌญ", "char")],
)
def test_bleu_uses_characters_for_unspaced_scripts(tmp_path, letters, tokenizer):
    pairs = [(f"say {n}", "".join(letters[int(d)] for d in str(7 ** (n + 9)))) for n in range(40)]
    task = load_pair_task(write_data_file(tmp_path / "a.csv", format_csv(pairs)))
    assert compute_scores(task, str)["bleu"] == pytest.approx(100)
    assert 50 < compute_scores(task, lambda target: target[1:])["bleu"] < 100
    assert f"|tok:{tokenizer}|" in task.details["bleu_signature"]


@pytest.mark.parametrize(
    "segment",
    [
        str,
        lambda text: text.replace("e", "@@ e").replace(" @@ ", " "),
        lambda text: " ".join(f"▁{word}" for word in text.split()).replace("e", " e"),
    ],
)
def test_bleu_uses_words_for_presegmented_corpus(tmp_path, segment):
    pairs = dict(generate_pairs(100))
    mistranslations = {
        segment(target): target.replace("bateau", "navire") for target in pairs.values()
    }
    task = load_pair_task(
        write_data_file(tmp_path / "a.csv", format_csv((s, segment(t)) for s, t in pairs.items()))
    )
    references = [pairs[source] for source, _ in task.validation_texts]
    answers = [mistranslations[target] for _, target in task.validation_texts]
    expected = sacrebleu.corpus_bleu(answers, [references]).score
    assert compute_scores(task, lambda target: segment(mistranslations[target]))[
        "bleu"
    ] == pytest.approx(expected)
    assert 0 < expected < 95 and "|tok:13a|" in task.details["bleu_signature"]


def test_scoring_method_changes_task_fingerprint(tmp_path, monkeypatch):
    file = write_data_file(
        tmp_path / "a.csv", format_csv((f"cat {n}", "猫" * n) for n in range(1, 30))
    )
    by_character = load_pair_task(file).fingerprint
    monkeypatch.setattr(bleu, "UNSPACED_SCRIPTS", ())  # as release 0.1.0 scored its stored runs
    assert load_pair_task(file).fingerprint != by_character


@pytest.mark.parametrize(
    ("pre_tokenizer", "options"),
    [
        ("Whitespace", {}),
        ("ByteLevel", {}),
        ("Metaspace", {}),
        ("WhitespaceSplit", {"continuing_subword_prefix": "##"}),
        ("WhitespaceSplit", {"end_of_word_suffix": "</w>"}),
    ],
)
def test_tokenizer_without_decoder_is_scored_on_words(tmp_path, pre_tokenizer, options):
    pairs = generate_pairs(60)
    key = train_and_save_tokenizer(
        tmp_path / "t.json", map(" ".join, pairs), pre_tokenizer, **options
    )
    task = load_pair_task(write_data_file(tmp_path / "a.csv", format_csv(pairs)), key)
    assert compute_scores(task, str) == pytest.approx({"bleu": 100, "chrf": 100})


def test_text_lost_by_tokenizer_is_rejected_or_counted(tmp_path):
    pairs = generate_pairs(60)
    key = train_and_save_tokenizer(tmp_path / "t.json", map(" ".join, pairs), "Whitespace")
    with pytest.raises(InputError, match="loses 100% of the characters of the targets"):
        load_pair_task(
            write_data_file(tmp_path / "a.csv", format_csv((s, "猫" * len(s)) for s, _ in pairs)),
            key,
        )
    task = load_pair_task(
        write_data_file(tmp_path / "b.csv", format_csv([("猫", "un"), *pairs])), key
    )
    assert len(task.train) + len(task.held_out) == 60
    assert "loses some of the sources" in join_notes(task) and "no tokens" in join_notes(task)


@pytest.mark.parametrize("has_explicit_path", [False, True])
def test_test_pairs_use_training_direction(tmp_path, has_explicit_path):
    write_data_file(tmp_path / "train.csv", [{"en": en, "fr": fr} for en, fr in generate_pairs(20)])
    test = write_data_file(
        tmp_path / "test.csv", [{"fr": fr, "en": en} for en, fr in generate_pairs(9, 1)]
    )
    config = build_tiny_config("task=translation", f"task.path={tmp_path}", "context=999")
    choice = resolve_test_choice(config, {"task.path": str(test)} if has_explicit_path else {})
    task = load_test_task(config, choice, load_pair_task(tmp_path).tokenizer, has_explicit_path)
    assert decode_pairs(task, task.held_out) == sorted(generate_pairs(9, 1))

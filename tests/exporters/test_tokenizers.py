"""Exported tokenizers and their special tokens, checked against transformers and lm-eval."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lab
from lab.data.tokenizers import Bytes, Characters, Subwords
from lab.exporters.tokenizers import export_tokenizer
from tests.support.corpora import write_data_file
from tests.support.exports import NEOX_SETTINGS, UNICODE_TEXT, build_random_run
from tests.support.runs import run_lab
from tests.support.user_tokenizers import (
    build_llama_tokenizer,
    build_unigram_tokenizer,
    save_tokenizer,
)

DOCUMENTS = [f"{n}: ebb tide." for n in range(100, 300)]
TRAINING_OVERRIDES = ("steps=80", "lr=2e-2", "precision=32")


@pytest.mark.parametrize("settings", ["preset=gpt2", "preset=llama", NEOX_SETTINGS])
@pytest.mark.parametrize(
    "tokenizer", [Bytes(), Characters(UNICODE_TEXT)], ids=["bytes", "characters"]
)
def test_exported_tokenizer_produces_equal_ids(settings, tokenizer, tmp_path):
    build_random_run(settings, tokenizer).export(tmp_path)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    ids = reference(UNICODE_TEXT)["input_ids"]
    assert ids == tokenizer.encode(UNICODE_TEXT).tolist()
    assert reference.decode(ids) == UNICODE_TEXT
    assert (
        len(reference) == reference.eos_token_id + 1 == tokenizer.size + (tokenizer.kind != "bytes")
    )


def train_and_export(directory, *overrides):
    (run_directory,) = run_lab(directory / "outputs", *overrides).run_directories
    run = lab.load(run_directory)
    export_directory = run.export(directory / "export").directory
    model = AutoModelForCausalLM.from_pretrained(export_directory)
    return run, model, AutoTokenizer.from_pretrained(export_directory)


def generate_ids(model, tokenizer, prompt, token_count):
    inputs = tokenizer(prompt, return_tensors="pt")
    return model.generate(**inputs, max_new_tokens=token_count)[0].tolist()


@pytest.mark.parametrize("name", ["characters", "bytes", "bpe-260", "llama"])
def test_transformers_stops_at_end_of_document_token(tmp_path, name):
    override = f"task.tokenizer={name}"
    if name == "llama":
        override = save_tokenizer(build_llama_tokenizer(), tmp_path / "tokenizer")
    literal = "a <|endoftext|> or </s> b"
    path = write_data_file(tmp_path / "a.jsonl", [{"text": text} for text in [literal, *DOCUMENTS]])
    overrides = "task=text", f"task.path={path}", override, *TRAINING_OVERRIDES
    run, model, tokenizer = train_and_export(tmp_path, *overrides)
    end_id = run.tokenizer.end_of_document_id
    assert model.config.eos_token_id == tokenizer.eos_token_id == end_id
    assert model.config.bos_token_id == tokenizer.bos_token_id == (1 if name == "llama" else end_id)
    assert model.config.vocab_size == len(tokenizer) == run.tokenizer.size
    *ids, last_id = generate_ids(model, tokenizer, "123: ebb", 30)
    assert last_id == end_id and tokenizer.decode(ids) == run.generate("123: ebb")
    assert tokenizer(literal)["input_ids"] == run.tokenizer.encode(literal).tolist()


def test_single_file_model_declares_user_tokens_without_stopping_at_eos(tmp_path):
    backend = build_llama_tokenizer(["<unk>", "<go>", "<halt>"])
    override = save_tokenizer(backend, tmp_path / "t", bos_token="<go>", eos_token="<halt>")
    path = write_data_file(tmp_path / "a.txt", "".join(f"{text}<halt>" for text in DOCUMENTS))
    overrides = "task=text", f"task.path={path}", override, *TRAINING_OVERRIDES
    run, model, tokenizer = train_and_export(tmp_path, *overrides)
    assert (model.config.bos_token_id, model.config.eos_token_id) == (1, 2)
    assert (tokenizer.bos_token, tokenizer.eos_token) == ("<go>", "<halt>")
    ids = generate_ids(model, tokenizer, "tide", 8)
    assert 2 in ids[:-1] and tokenizer.decode(ids) == run.generate("tide", tokens=8)


@pytest.mark.parametrize("build_tokenizer", [build_llama_tokenizer, build_unigram_tokenizer])
def test_translation_model_keeps_trained_special_ids(tmp_path, build_tokenizer):
    backend = build_tokenizer(["<|eos|>", "<|pad|>", "<|bos|>"])
    path = write_data_file(
        tmp_path / "a.tsv", "".join(f"item {n}\tno {n % 3}\n" for n in range(99))
    )
    overrides = "task=translation", "arch=decoder", f"task.path={path}", "context=24", "steps=30"
    override = save_tokenizer(backend, tmp_path / "tokenizer")
    run, model, tokenizer = train_and_export(tmp_path, *overrides, override)
    trained_ids = [backend.get_vocab_size() + offset for offset in range(3)]
    for owner in (tokenizer, model.config, model.generation_config):
        assert [owner.pad_token_id, owner.bos_token_id, owner.eos_token_id] == trained_ids
    for source in ("item 7", "item 23"):
        ids = generate_ids(model, tokenizer, f"{source}<|bos|>", 9)
        target = tokenizer.decode(ids[ids.index(trained_ids[1]) :], skip_special_tokens=True)
        assert target == run.generate(source, tokens=9)


def test_task_tokens_follow_a_vocabulary_with_unassigned_ids():
    definition = json.loads(build_llama_tokenizer().to_str())
    definition["model"]["vocab"]["▁t"] = 400
    exported = export_tokenizer(Subwords(json.dumps(definition)), ("pad", "bos", "eos"))
    assert exported.pipeline.encode("t<|bos|>").ids == [400, 402]


def test_word_tokenizer_exports_with_equal_ids(tmp_path):
    overrides = "task=recall", "task.symbols=100", "task.pairs=2"
    run, _, tokenizer = train_and_export(tmp_path, *overrides)
    assert tokenizer("k17 v3")["input_ids"] == run.tokenizer.encode("k17 v3").tolist()


def test_lm_eval_scores_single_file_model(tmp_path):
    pytest.importorskip("accelerate", reason="lm-eval's hf model needs lm-eval[hf]")
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    path = write_data_file(tmp_path / "a.txt", "\n".join(DOCUMENTS))
    run, model, tokenizer = train_and_export(
        tmp_path, "task=text", f"task.path={path}", *TRAINING_OVERRIDES
    )
    assert model.config.eos_token_id == tokenizer.eos_token_id == run.tokenizer.size
    harness = HFLM(str(tmp_path / "export"), device="cpu")
    (score,) = harness.loglikelihood([Instance("loglikelihood", {}, ("123: ebb", " tide."), 0)])
    tokens = torch.tensor(run.tokenizer.encode("123: ebb tide.")).long()
    log_probabilities = run.model(tokens[None, :-1])[0].log_softmax(-1).gather(1, tokens[1:, None])
    assert score[0] == pytest.approx(log_probabilities[-6:].sum().item(), abs=0.01)
    request = Instance("loglikelihood_rolling", {}, ("123: ebb tide.",), 0)
    assert harness.loglikelihood_rolling([request])[0] < score[0]
    request = Instance("generate_until", {}, ("123: ebb", {"until": ["."], "max_gen_toks": 6}), 0)
    assert harness.generate_until([request]) == [" tide"]

"""Writing an export directory, and loading it in transformers or in the lab."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lab
from lab.errors import InputError
from tests.support.exports import (
    UNICODE_TEXT,
    build_random_run,
)
from tests.support.runs import run_lab


def test_exported_subword_model_generates_equal_text(book, tmp_path):
    settings = ["task=text", f"task.path={book}", "task.tokenizer=bpe-280"]
    (run_directory,) = run_lab(
        tmp_path, *settings, "preset=llama", "vocab_size=320", "steps=30"
    ).run_directories
    run = lab.load(run_directory)
    exported = run.export(tmp_path / "export").directory
    tokenizer = AutoTokenizer.from_pretrained(exported)
    assert tokenizer(UNICODE_TEXT)["input_ids"] == run.tokenizer.encode(UNICODE_TEXT).tolist()
    prompt = tokenizer("12 times", return_tensors="pt")
    generated = AutoModelForCausalLM.from_pretrained(exported).generate(**prompt, max_new_tokens=8)
    assert tokenizer.decode(generated[0]) == run.generate("12 times", tokens=8)
    with pytest.raises(InputError, match="Hugging Face's format"):
        lab.load(exported)


def test_exported_translation_decoder_keeps_special_tokens(tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"item {n}\tobjet {n}\n" for n in range(99)))
    settings = ["task=translation", f"task.path={tmp_path / 'pairs.tsv'}", "arch=decoder"]
    (run_directory,) = run_lab(
        tmp_path, *settings, "task.tokenizer=bytes", "context=24", "steps=40"
    ).run_directories
    run = lab.load(run_directory)
    exported = run.export(tmp_path / "export").directory
    tokenizer = AutoTokenizer.from_pretrained(exported)
    prompt = tokenizer("item 7<|bos|>", return_tensors="pt")
    assert prompt["input_ids"].tolist() == [[*b"item 7", 257]]
    generated = AutoModelForCausalLM.from_pretrained(exported).generate(**prompt, max_new_tokens=9)
    answer = tokenizer.decode(generated[0, 7:], skip_special_tokens=True)
    assert answer == run.generate("item 7", tokens=9)
    assert run.attention("item 7")["decoder-self"].keys[:7] == [*"item␣7", "[BOS]"]
    with pytest.raises(InputError, match="at most 23"):
        run.generate("x" * 24)


@pytest.mark.parametrize(
    ("base", "unsupported"),
    [
        ("preset=gpt2", "norm=post"),
        ("preset=gpt2", "position=alibi"),
        ("preset=gpt2", "block=parallel"),
        ("preset=gpt2", "attention.kv_heads=1"),
        ("preset=gpt2", "final_norm.decoder=false"),
        ("preset=llama", "attention.softcap=4 short_conv=3"),
        ("preset=llama", "wiring=unet"),
        ("preset=llama", "heads=4"),
        ("preset=llama", "position.base=50+900"),
        ("preset=gemma3", "attention.window=3+5"),
        ("preset=mixtral", "ffn.active=1"),
        ("preset=mixtral", "ffn.balance=bias"),
        ("preset=deepseek_v3", "ffn.experts=4+1"),
        ("preset=qwen3_next", "attention.max_beta=2"),
        ("preset=lfm2", "bias=true"),
        ("preset=llama", "position.fraction=0.5"),
        ("preset=llama", "block=parallel"),
    ],
)
def test_unsupported_settings_are_listed_and_exported_in_lab_format(base, unsupported, tmp_path):
    run = build_random_run(f"{base} {unsupported}")
    export = run.export(tmp_path)
    assert export.unsupported_settings == unsupported.split()
    assert ", ".join(unsupported.split()) in str(export)
    assert not (tmp_path / "config.json").exists()
    tokens = torch.arange(20)[None]
    loaded = lab.load(tmp_path).model
    torch.testing.assert_close(loaded.state_dict(), run.model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(loaded(tokens), run.model(tokens))


def test_export_to_nonempty_path_raises_input_error(tmp_path):
    (tmp_path / "config.json").write_text("existing")
    for target in (tmp_path, tmp_path / "config.json"):
        with pytest.raises(InputError, match="not an empty directory"):
            build_random_run("preset=gpt2").export(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


def test_failed_export_leaves_directory_empty(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("lab.exporters.export.save_file", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        build_random_run("preset=gpt2").export(tmp_path)
    assert not list(tmp_path.iterdir())


def test_damaged_or_newer_export_raises_input_error(tmp_path):
    build_random_run("norm=post").export(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="damaged"):
        lab.load(tmp_path)
    (tmp_path / "vocabulary.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        lab.load(tmp_path)

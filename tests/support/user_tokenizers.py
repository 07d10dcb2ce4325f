"""Small tokenizers with common pipelines, built with the `tokenizers` library."""

import json
import string

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

LLAMA_TOKENS = ("<unk>", "<s>", "</s>")


def build_llama_tokenizer(special_tokens=LLAMA_TOKENS, byte_fallback=True):
    """Llama 2's pipeline, with `special_tokens` from id 0."""
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = [*special_tokens, *byte_tokens, "▁", *string.ascii_lowercase, "▁t"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = Tokenizer(
        models.BPE(vocabulary, [("▁", "t")], unk_token=tokens[0], byte_fallback=byte_fallback)
    )
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    backend.normalizer = normalizers.Sequence(steps)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    backend.add_special_tokens(list(special_tokens))
    return backend


def build_unigram_tokenizer(special_tokens=LLAMA_TOKENS):
    """T5's pipeline, whose model itself matches the names of `special_tokens`."""
    pieces = [(character, -3.0) for character in f"▁{string.printable}"]
    backend = Tokenizer(models.Unigram([*((token, 0.0) for token in special_tokens), *pieces], 0))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.add_special_tokens(list(special_tokens))
    return backend


def save_tokenizer(backend, directory, **config):
    """Return the override that selects the saved `backend`. `config` is tokenizer_config.json."""
    directory.mkdir(parents=True, exist_ok=True)
    backend.save(str(directory / "tokenizer.json"))
    if config:
        (directory / "tokenizer_config.json").write_text(json.dumps(config))
    return f"task.tokenizer={directory}"

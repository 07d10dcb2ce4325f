"""Find, add and rename the special tokens of a `tokenizers` pipeline. A role is "bos" or "eos"."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path

import tokenizers

from lab.errors import InputError

END_OF_TEXT = "<|endoftext|>"
# In order of precedence, in lower case, and without brackets or word separators.
CONVENTIONAL_NAMES = {
    "bos": ("bos", "s", "beginoftext", "startoftext", "beginofsentence", "sos", "cls"),
    "eos": ("eos", "/s", "endoftext", "endofsentence", "eod", "eot", "sep", "imend"),
}
BRACKETED_NAME = re.compile(r"<.+>|\[.+\]")
CONFIG_FILES = ("special_tokens_map.json", "tokenizer_config.json")  # the last takes precedence


def read_declared_tokens(config_paths: Iterable[Path]) -> dict[str, str]:
    """The token that transformers' CONFIG_FILES declare for each role."""
    tokens = {}
    for path in config_paths:
        try:
            config = json.loads(path.read_bytes())
            for role in CONVENTIONAL_NAMES:
                if token := config.get(f"{role}_token"):
                    tokens[role] = token if isinstance(token, str) else token["content"]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"Cannot read bos_token and eos_token from {path}: {error}. Repair or remove it."
            ) from None
    return tokens


def find_special_id(
    backend: tokenizers.Tokenizer, role: str, declared_tokens: Mapping[str, str]
) -> int | None:
    """Return the id for `role`: the declared token, else the post-processor's, else by name."""
    vocabulary: dict[str, int] = backend.get_vocab()
    if (declared_token := declared_tokens.get(role, "")) in vocabulary:
        return vocabulary[declared_token]
    if (template_id := _find_template_id(backend, role)) is not None:
        return template_id
    # Tokens that are flagged as special come first, since <s> and </s> are also HTML tags.
    for tokens in (list_special_tokens(backend), sorted(vocabulary)):
        ids_by_name = {
            re.sub(r"[^a-z0-9/]", "", token.lower()): vocabulary[token]
            for token in tokens
            if BRACKETED_NAME.fullmatch(token)
        }
        for name in CONVENTIONAL_NAMES[role]:
            if name in ids_by_name:
                return ids_by_name[name]
    return None


def _find_template_id(backend: tokenizers.Tokenizer, role: str) -> int | None:
    """The token that the post-processor inserts before a text (bos) or after it (eos)."""
    if backend.post_processor is None:
        return None
    encoding = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0})).encode("a")
    processed = backend.post_processor.process(encoding)
    index = 0 if role == "bos" else -1
    return processed.ids[index] if processed.special_tokens_mask[index] else None


def list_special_tokens(backend: tokenizers.Tokenizer) -> list[str]:
    return [token.content for token in backend.get_added_tokens_decoder().values() if token.special]


def append_special_tokens(
    backend: tokenizers.Tokenizer, tokens: Sequence[str]
) -> tokenizers.Tokenizer:
    """A copy in which `tokens` follow the highest id. An existing token of that name is renamed."""
    vocabulary = backend.get_vocab()
    new_names = {
        token: _make_unused_name(token, vocabulary) for token in tokens if token in vocabulary
    }
    definition = json.loads(backend.to_str())
    model = definition["model"]
    for added_token in definition["added_tokens"]:
        added_token["content"] = new_names.get(added_token["content"], added_token["content"])
    if model.get("unk_token") in new_names:
        model["unk_token"] = new_names[model["unk_token"]]
    if model["type"] == "Unigram":
        model["vocab"] = [[new_names.get(token, token), score] for token, score in model["vocab"]]
    else:
        # The library numbers a new token by the count of tokens, so no lower id may be unassigned.
        unassigned_ids = set(range(max(vocabulary.values()))) - set(vocabulary.values())
        placeholders = ((f"<|unused_{index}|>", index) for index in sorted(unassigned_ids))
        entries = chain(model["vocab"].items(), placeholders)
        model["vocab"] = {new_names.get(token, token): index for token, index in entries}
    extended = tokenizers.Tokenizer.from_str(json.dumps(definition))
    extended.add_special_tokens(list(tokens))
    return extended


def _make_unused_name(token: str, vocabulary: Mapping[str, int]) -> str:
    names = (f"<|{token.strip('<|>')}_{number}|>" for number in count(1))
    return next(name for name in names if name not in vocabulary)

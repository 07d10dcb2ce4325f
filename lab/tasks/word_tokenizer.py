"""A tokenizer and a prompter for tasks that may have more symbols than there are letters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lab.data.tokenizers import Tokenizer, make_unknown_symbol_error
from lab.errors import InputError
from lab.tasks.prompting import Prompter, TextGenerator


class Words(Tokenizer, kind="words"):
    """One token for each of `words`. Whitespace separates the words in a text."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words, self.size = list(words), len(words)
        self._token_ids = {word: token for token, word in enumerate(words)}

    def encode(self, text: str) -> np.ndarray:
        try:
            return np.array([self._token_ids[word] for word in text.split()], np.int64)
        except KeyError as error:
            hint = f"Put spaces between symbols, as in {self.words[-1]} {self.words[0]}."
            raise make_unknown_symbol_error(error.args[0], hint) from None

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self.words[token] for token in tokens)

    def get_arguments(self) -> dict[str, Any]:
        return {"words": self.words}


class SingleTokenPrompter(Prompter):
    """Answers with one token: for parity, "0111" gives "1". Only `Words` needs spaces."""

    def tokenize_text(self, text: str) -> list[int]:
        needs_spaces = isinstance(self.tokenizer, Words)
        return super().tokenize_text(text if needs_spaces else "".join(text.split()))

    def encode_question(self, text: str) -> list[int]:
        return self.encode_within_context(text)

    def generate_answer(self, text: str, generator: TextGenerator) -> str:
        if generator.max_new_tokens:
            raise InputError(
                f"A {self.config.task.name} model answers with one token. Remove `tokens`."
            )
        return self.tokenizer.decode(generator.generate([self.encode_question(text)], 1)[0])

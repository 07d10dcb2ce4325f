"""`task=recall`: associative recall, as in "aQ kB → kB aQ". Keys are the lowercase letters.

A sequence lists some pairs, then queries their keys. Only those answers are scored.
Each sequence has new pairs, so a model must look up the answer and cannot memorize it.
With more symbols than letters, a pair reads "k17 v203". Arora et al. 2023, arXiv:2312.04927.
"""

import math
from collections.abc import Iterator
from string import ascii_letters
from typing import Annotated

import numpy as np
from pydantic import Field

from lab.config.fields import Count
from lab.data.tokenizers import Characters, Tokenizer
from lab.errors import InputError
from lab.metrics import METRICS
from lab.storage.io import compute_digest
from lab.tasks.prompting import GenerateFunction
from lab.tasks.synthetic import VALIDATION_SEED
from lab.tasks.task import IGNORE, Batch, Shape, Task, select_batch_indices
from lab.tasks.word_tokenizer import SingleTokenPrompter, Words

LETTER_COUNT = 26
VALIDATION_SIZE = 1000  # sequences


class RecallPrompter(SingleTokenPrompter):
    """Answers with the value of the last key: "aQ kB k" gives "B"."""

    def encode_question(self, text: str) -> list[int]:
        prompt, pairs = super().encode_question(text), self.config.task.pairs
        keys, values, symbols = prompt[::2], prompt[1::2], self.config.task.symbols
        is_well_formed = len(keys) > len(values) >= pairs and max(values) < symbols <= min(keys)
        if not is_well_formed or keys[-1] not in keys[:-1]:
            example = "k1 v0 k0 v1" if isinstance(self.tokenizer, Words) else "aQ kB"
            raise InputError(f"List {pairs} pairs such as {example}, and then one of their keys.")
        return prompt


class Recall(Task):
    measures = (METRICS["accuracy"],)
    prompter = RecallPrompter

    def __init__(
        self,
        shape: Shape,
        pairs: Count = 4,  # key-value pairs in a sequence; each takes 4 tokens
        symbols: Annotated[
            Count, Field(ge=2, le=2**16)
        ] = LETTER_COUNT,  # the number of keys or values
    ) -> None:
        if pairs > symbols:
            raise InputError(
                f"task.pairs={pairs} needs as many different keys, and there are {symbols}. "
                f"Use task.symbols={pairs} or more, or fewer pairs."
            )
        if shape.context < (min_context := 4 * pairs):
            raise InputError(
                f"task.pairs={pairs} takes {min_context} tokens. "
                f"Use context={min_context} or more, or fewer pairs."
            )
        self.pair_count, self.symbol_count = pairs, symbols
        self.tokenizer = _build_tokenizer(symbols)
        self.vocab_size = self.tokenizer.size
        self.held_out = self._sample_sequences(
            np.random.default_rng(VALIDATION_SEED), VALIDATION_SIZE
        )
        self.fingerprint = compute_digest(self.held_out.tobytes())

    @property
    def unigram_loss(self) -> float:
        return math.log(self.symbol_count)

    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        return self._build_batch(self._sample_sequences(rng, size))

    def validation(
        self, size: int, max_examples: int | None = None, context: int | None = None
    ) -> Iterator[Batch]:
        for rows in select_batch_indices(len(self.held_out), max_examples, size):
            yield self._build_batch(self.held_out[rows])

    def sample(self, generate: GenerateFunction) -> str:
        prefix_length, decode = 2 * self.pair_count, self.tokenizer.decode
        prompts = self.held_out[:4, : prefix_length + 1].tolist()
        return "\n".join(
            f"{decode(prompt[:prefix_length])} {decode(prompt[prefix_length:])} → {decode(answer)}"
            for prompt, answer in zip(prompts, generate(prompts, 1), strict=True)
        )

    def _sample_sequences(self, rng: np.random.Generator, size: int) -> np.ndarray:
        keys = self.symbol_count + _sample_distinct(rng, self.symbol_count, size, self.pair_count)
        values = rng.integers(self.symbol_count, size=keys.shape)
        pairs = np.stack([keys, values], axis=-1)  # (B, pairs, 2)
        # Queries are sampled with replacement, so that no answer follows by elimination.
        indices = rng.integers(self.pair_count, size=(*keys.shape, 1))
        return np.hstack([pairs, np.take_along_axis(pairs, indices, axis=1)]).reshape(size, -1)

    def _build_batch(self, sequences: np.ndarray) -> Batch:
        targets = np.full_like(sequences, IGNORE)
        targets[:, 2 * self.pair_count :: 2] = sequences[:, 2 * self.pair_count + 1 :: 2]
        return Batch(sequences, targets)


def _build_tokenizer(symbol_count: int) -> Tokenizer:
    """Token IDs below `symbol_count` are values, and the others are keys."""
    if symbol_count == LETTER_COUNT:
        return Characters("".join(sorted(ascii_letters)))  # uppercase first
    return Words([f"{role}{index}" for role in "vk" for index in range(symbol_count)])


def _sample_distinct(
    rng: np.random.Generator, symbol_count: int, row_count: int, count: int
) -> np.ndarray:
    if symbol_count <= LETTER_COUNT:
        return rng.random((row_count, symbol_count)).argsort(axis=1)[:, :count]
    return np.stack([rng.choice(symbol_count, count, replace=False) for _ in range(row_count)])

"""Format a source and its target as model input, for training and for prompts."""

import unicodedata
from dataclasses import dataclass

import numpy as np

from lab.data.tokenizers import Tokenizer
from lab.tasks.prompting import GenerateFunction, ModelInput, Prompter, TextGenerator, TokenRows
from lab.tasks.task import IGNORE, Batch, Shape


@dataclass(frozen=True)
class PairFormat:
    """The layout of a pair in a batch. It holds no data, so generation does not load the task."""

    tokenizer: Tokenizer
    shape: Shape

    @property
    def special_token_ids(self) -> range:
        """PAD, BOS and EOS, which follow the tokenizer's symbols."""
        return range(self.tokenizer.size, self.tokenizer.size + 3)

    def build_batch(self, sources: np.ndarray, targets: np.ndarray) -> Batch:
        """Take rows padded with PAD. The model reads BOS + target, and predicts target + EOS.

        A decoder reads the source first, unscored, so both families score the same tokens.
        """
        pad, bos, eos = self.special_token_ids
        tokens = np.pad(targets, ((0, 0), (1, 0)), constant_values=bos)
        labels = np.pad(targets, ((0, 0), (0, 1)), constant_values=pad)
        labels[np.arange(len(targets)), (targets != pad).sum(axis=1)] = eos
        labels[labels == pad] = IGNORE
        if self.shape.family != "decoder":
            padding_count = int((tokens == pad).sum() + (sources == pad).sum())
            return Batch(tokens, labels, sources, sources == pad, padding_count)
        tokens = np.hstack([sources, tokens])
        labels = np.hstack([np.full_like(sources, IGNORE), labels])
        max_length = (tokens != pad).sum(axis=1).max()
        order = np.argsort(tokens == pad, axis=1, kind="stable")[:, :max_length]
        tokens, labels = (np.take_along_axis(rows, order, 1) for rows in (tokens, labels))
        return Batch(tokens, labels, padding_count=int((tokens == pad).sum()))

    def generate_targets(
        self, sources: TokenRows, generate: GenerateFunction, limit: int | None = None
    ) -> list[list[int]]:
        """Each target ends at EOS, after `limit` tokens, or at the end of the context."""
        pad, bos, eos = self.special_token_ids
        context = self.shape.context
        limit = min(limit or context, context)
        if self.shape.family == "decoder":
            max_lengths = [max(1, min(limit, context - len(source))) for source in sources]
            rows = generate([[*source, bos] for source in sources], max(max_lengths), stop=eos)
            rows = [row[:length] for row, length in zip(rows, max_lengths, strict=True)]
        else:
            rows = generate([[bos]] * len(sources), limit, sources=sources, stop=eos)
        return [[token for token in row if token < pad] for row in rows]


class TranslationPrompter(Prompter):
    """Answers with the translation of the prompt."""

    special_token_names = ("pad", "bos", "eos")

    @property
    def pair_format(self) -> PairFormat:
        return PairFormat(self.tokenizer, Shape(self.config.arch.name, self.config.context))

    @property
    def max_prompt_length(self) -> int:
        return self.config.context - (1 if self.config.arch.name == "decoder" else 0)  # for BOS

    def tokenize_text(self, text: str) -> list[int]:
        # The training pairs are normalized in the same way.
        return super().tokenize_text(unicodedata.normalize("NFC", text.strip()))

    def generate_answer(self, text: str, generator: TextGenerator) -> str:
        source = self.encode_within_context(text)
        return self.tokenizer.decode(self._generate_target(source, generator))

    def build_model_input(self, text: str, generator: TextGenerator) -> ModelInput:
        source = self.encode_within_context(text)
        target = self._generate_target(source, generator)
        batch = self.pair_format.build_batch(np.array([source]), np.array([target], np.int64))
        context = self.config.context
        tokens, outputs = batch.tokens[0, :context].tolist(), batch.targets[0, :context].tolist()
        return ModelInput(tokens) if batch.source is None else ModelInput(tokens, source, outputs)

    def _generate_target(self, source: list[int], generator: TextGenerator) -> list[int]:
        return self.pair_format.generate_targets(
            [source], generator.generate, generator.max_new_tokens
        )[0]

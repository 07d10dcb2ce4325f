"""Turn a prompt into a model's answer, in the format of the task that it was trained on."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from lab.config.schema import RunConfig
from lab.data.tokenizers import Tokenizer
from lab.errors import InputError

DEFAULT_MAX_NEW_TOKENS = 200

TokenRows = Sequence[Sequence[int]]

log = logging.getLogger("lab.inference")


class GenerateFunction(Protocol):
    """Autoregressive decoding: return up to `limit` new tokens for each prompt."""

    def __call__(
        self,
        prompts: TokenRows,
        limit: int,
        *,
        sources: TokenRows | None = None,
        stop: int | None = None,
        temperature: float = 0.0,
    ) -> list[list[int]]: ...


class TextGenerator(NamedTuple):
    """A trained model's decoding functions, bound to the user's sampling options."""

    generate: GenerateFunction
    fill_masks: Callable[[list[int], int], list[int]]  # (tokens, mask_id) to the filled tokens
    max_new_tokens: int | None  # None unless the user set `tokens`


class ModelInput(NamedTuple):
    """The input of one forward pass over a prompt."""

    tokens: list[int]
    source: list[int] | None = None
    output_tokens: list[int] | None = None  # the output token at each position of `tokens`


@dataclass(frozen=True)
class Prompter(ABC):
    """A task's prompt format. It uses no task data, so a run opens without its data files."""

    config: RunConfig
    tokenizer: Tokenizer

    special_token_names: ClassVar[tuple[str, ...]] = ()  # their IDs follow the tokenizer's
    example_prompt: ClassVar[str | None] = None  # if set, every run plots its attention maps

    @abstractmethod
    def generate_answer(self, text: str, generator: TextGenerator) -> str: ...

    def build_model_input(self, text: str, generator: TextGenerator) -> ModelInput:
        return ModelInput(self.encode_within_context(text))

    def encode_prompt(self, text: str) -> list[int]:
        if re.search("[\ud800-\udfff]", text):  # Python maps undecodable bytes to surrogates
            raise InputError("The text is not valid Unicode. Set the terminal to UTF-8.")
        if not (tokens := self.tokenize_text(text) if text else []):
            raise InputError("The text is empty. Pass at least one symbol.")
        return tokens

    def tokenize_text(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).tolist()

    @property
    def max_prompt_length(self) -> int:
        return self.config.context

    def encode_within_context(self, text: str) -> list[int]:
        if len(tokens := self.encode_prompt(text)) > self.max_prompt_length:
            raise InputError(
                f"The text has {len(tokens):,} tokens, and with context={self.config.context} "
                f"this model accepts at most {self.max_prompt_length}. Shorten the text."
            )
        return tokens

    def format_token_labels(self, tokens: Sequence[int]) -> list[str]:
        size = self.tokenizer.size
        text_labels = iter(self.tokenizer.format_token_labels([t for t in tokens if t < size]))
        special_labels = {
            token: f"[{name.upper()}]" for token, name in enumerate(self.special_token_names, size)
        }
        return [special_labels.get(token) or next(text_labels) for token in tokens]


class CompletionPrompter(Prompter):
    """Answers with the prompt and its continuation, up to the end of a document."""

    def generate_answer(self, text: str, generator: TextGenerator) -> str:
        prompt, context = self.encode_prompt(text), self.config.context
        if len(prompt) > context:
            log.warning("Note: the model reads the last %d of %d tokens.", context, len(prompt))
        limit = generator.max_new_tokens or DEFAULT_MAX_NEW_TOKENS
        end_id = self.tokenizer.end_of_document_id
        (continuation,) = generator.generate([prompt[-context:]], limit, stop=end_id)
        return self.tokenizer.decode(prompt + continuation)

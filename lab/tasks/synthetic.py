"""Tasks that generate new examples for every batch, so that a model cannot memorize them."""

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np

from lab.data.tokenizers import Characters
from lab.errors import InputError
from lab.metrics import METRICS, Metric
from lab.storage.io import compute_digest
from lab.tasks.prompting import GenerateFunction
from lab.tasks.task import IGNORE, Batch, Shape, Task, select_batch_indices

VALIDATION_BATCH_COUNT, VALIDATION_BATCH_SIZE = 16, 64
VALIDATION_SEED = 2**40  # larger than any run's seed
SAMPLE_COUNT = 4


class SyntheticTask(Task):
    """Subclasses define `symbols` and `batch`. The validation split uses a fixed seed."""

    symbols: str  # one character for each token, in the order of the token IDs
    measures: ClassVar[tuple[Metric, ...]] = (METRICS["accuracy"],)

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    @cached_property
    def tokenizer(self) -> Characters:  # type: ignore[override]
        if len(set(self.symbols)) < len(self.symbols):
            raise InputError(f"{type(self).__name__}.symbols has a character twice. Remove one.")
        return Characters(self.symbols)

    @property
    def vocab_size(self) -> int:  # type: ignore[override]
        return self.tokenizer.size

    @cached_property
    def held_out(self) -> list[Batch]:
        rng = np.random.default_rng(VALIDATION_SEED)
        return [self.batch(rng, VALIDATION_BATCH_SIZE) for _ in range(VALIDATION_BATCH_COUNT)]

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        arrays = (array for b in self.held_out for array in (b.tokens, b.targets, b.source))
        return compute_digest(*(array.tobytes() for array in arrays if array is not None))

    def validation(
        self, size: int, max_examples: int | None = None, context: int | None = None
    ) -> Iterator[Batch]:
        rows_per_batch = None if max_examples is None else -(-max_examples // len(self.held_out))
        for batch in self.held_out[:max_examples]:
            for rows in select_batch_indices(len(batch.tokens), rows_per_batch, size):
                yield batch[rows]

    @cached_property
    def unigram_loss(self) -> float:
        targets = np.concatenate([b.targets[b.targets != IGNORE] for b in self.held_out])
        frequencies = np.unique(targets, return_counts=True)[1] / len(targets)
        return float(-(frequencies * np.log(frequencies)).sum())

    def sample(self, generate: GenerateFunction) -> str:
        """Format the model's prediction at the last scored position of a few examples."""
        if self.shape.family != "decoder":
            return ""
        examples = self.held_out[0][np.arange(SAMPLE_COUNT)]
        ends = [np.flatnonzero(targets != IGNORE).max(initial=0) for targets in examples.targets]
        prompts = [row[: end + 1].tolist() for row, end in zip(examples.tokens, ends, strict=True)]
        return "\n".join(
            " → ".join(map(self.tokenizer.decode, pair))
            for pair in zip(prompts, generate(prompts, 1), strict=True)
        )

"""`task=state`: after each token, output the group product of the prefix, such as its parity.

The task needs state tracking, which a lookup cannot replace. Accuracy on sequences longer than the
training context shows whether a model learned it. Grazzi et al. 2024, arXiv:2411.12537.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import Literal

import numpy as np

from lab.data.tokenizers import Characters
from lab.metrics import METRICS
from lab.tasks.synthetic import SyntheticTask
from lab.tasks.task import Batch, Shape
from lab.tasks.word_tokenizer import SingleTokenPrompter, Words

Group = Literal["parity", "s3", "s4", "s5"]
GROUP_DEGREES = {"parity": 2, "s3": 3, "s4": 4, "s5": 5}  # the number of items permuted
ACCURACY_BEYOND_METRIC = replace(METRICS["accuracy"], name="accuracy_beyond")


class State(SyntheticTask):
    has_longer_examples = True
    measures = (METRICS["accuracy"], ACCURACY_BEYOND_METRIC)
    prompter = SingleTokenPrompter

    def __init__(
        self,
        shape: Shape,
        group: Group = "parity",  # or s3, s4, s5: the permutations of that many items
    ) -> None:
        super().__init__(shape)
        self.group = group
        elements = list(permutations(range(GROUP_DEGREES[group])))
        words = ["".join(str(item + 1) for item in element) for element in elements]
        self.tokenizer = Characters("01") if group == "parity" else Words(words)  # type: ignore[assignment]
        token_ids = {element: index for index, element in enumerate(elements)}
        # A token permutes the current order: position i receives the item at position token[i].
        self.product_table = np.array(
            [[token_ids[tuple(a[i] for i in b)] for b in elements] for a in elements]
        )
        self._tasks_by_context: dict[int, State] = {}
        if (shape.eval_context or shape.context) == shape.context:
            self.measures = (METRICS["accuracy"],)  # type: ignore[misc, assignment]

    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        tokens = rng.integers(self.vocab_size, size=(size, self.shape.context))
        targets, span = tokens.copy(), 1
        while span < self.shape.context:  # prefix scan: each iteration doubles the span
            targets[:, span:] = self.product_table[targets[:, :-span], targets[:, span:]]
            span *= 2
        return Batch(tokens, targets)

    def validation(
        self, size: int, max_examples: int | None = None, context: int | None = None
    ) -> Iterator[Batch]:
        if context is None or context == self.shape.context:
            return super().validation(size, max_examples)
        if context not in self._tasks_by_context:
            self._tasks_by_context[context] = State(Shape(self.shape.family, context), self.group)
        return self._tasks_by_context[context].validation(size, max_examples)

    @property
    def scored_length(self) -> int | None:
        return self.shape.eval_context

    def scores(self, batch: Batch, predictions: np.ndarray) -> dict[str, np.ndarray]:
        within, beyond = np.hsplit(predictions == batch.targets, [self.shape.context])
        return {"accuracy": within} | ({ACCURACY_BEYOND_METRIC.name: beyond} if beyond.size else {})

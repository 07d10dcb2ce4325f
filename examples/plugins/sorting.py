import numpy as np

from lab.tasks import IGNORE, Batch, Metric, SyntheticTask


class Sorting(SyntheticTask):
    """Read some digits and write them in order, as in 3141>1134. Only the answer is scored."""

    symbols = "0123456789>"
    measures = (Metric("sorted", unit="", margin=0.01, higher_is_better=True),)

    def __init__(self, shape, digits: int = 6):
        super().__init__(shape)
        self.digits = digits

    def batch(self, rng, size):
        digits = rng.integers(10, size=(size, self.digits))
        arrow = np.full((size, 1), self.symbols.index(">"))
        text = np.hstack([digits, arrow, np.sort(digits)])
        targets = text[:, 1:].copy()
        targets[:, : self.digits] = IGNORE
        return Batch(text[:, :-1], targets)

    def scores(self, batch, predictions):
        is_correct = (predictions == batch.targets) | (batch.targets == IGNORE)
        return {"sorted": is_correct.all(axis=1)}

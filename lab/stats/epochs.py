"""Whether repeated training data can explain a study's results."""

from dataclasses import dataclass

from lab.stats.results import Results, VariantRuns

MAX_HARMLESS_EPOCHS = 4  # beyond this, the plan and the report warn of overfitting
MIN_EPOCH_RATIO = 1.05  # between two variants whose epoch counts are considered different


@dataclass(frozen=True)
class DataRepetition:
    epochs: dict[VariantRuns, float]  # of the variants that record them, in ascending order
    overfitting_groups: list[VariantRuns]

    @property
    def has_unequal_epochs(self) -> bool:
        counts = list(self.epochs.values())
        return bool(counts) and counts[-1] > max(1, MIN_EPOCH_RATIO * counts[0])

    @property
    def is_severe(self) -> bool:
        max_epochs = max(self.epochs.values(), default=0)
        return bool(self.overfitting_groups) or max_epochs > MAX_HARMLESS_EPOCHS


def measure_data_repetition(results: Results) -> DataRepetition:
    epochs = {
        group: count for group in results.groups if (count := group.compute_budget("epochs")) > 0
    }
    return DataRepetition(
        dict(sorted(epochs.items(), key=lambda item: item[1])),
        [group for group in results.groups if any(run.is_overfitting for run in group.runs)],
    )

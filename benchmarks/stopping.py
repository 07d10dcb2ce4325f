"""Measure the error rates of `seed=auto`, and its cost relative to a fixed seed count."""

from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path

import numpy as np
from scipy import stats

from lab.metrics import METRICS
from lab.report.comparison import Comparison
from lab.stats.analysis import StudyAnalysis
from lab.stats.hypothesis_tests import ALPHA, FloatArray
from lab.stats.results import Results, Run, VariantRuns, iter_grid_points
from lab.stats.verdicts import get_score_matrix, get_shared_seeds
from lab.storage.schema import AutoSeeds, Result, RunRecord, StudyManifest
from lab.storage.variants import Variant
from tests.support.synthetic_studies import DEFAULT_RESULT

Sampler = Callable[[np.random.Generator], FloatArray]
MAX_AUTO_SEEDS, MAX_FIXED_SEEDS = 45, 80
MARGIN = METRICS["val_loss"].margin
# Each variant's true difference from the baseline, and its standard deviation over seeds.
STUDIES: dict[str, tuple[list[float], list[float]]] = {
    "no effect, 1 variant": ([0], [0.012]),
    "no effect, 3 variants": ([0] * 3, [0.005, 0.02, 0.08]),
    "no effect, 7 variants": ([0] * 7, [0.004, 0.008, 0.012, 0.016, 0.02, 0.04, 0.08]),
    "3 effects, 2 without": ([-0.05, 0.03, -0.02, 0, 0], [0.01, 0.005, 0.02, 0.03, 0.06]),
    "one effect": ([-0.02], [0.012]),
    "like `blocks`": (
        [-0.018, 0.041, 0.007, 0.005, -0.020, 0.041, 0.008],
        [0.007, 0.008, 0.019, 0.016, 0.013, 0.015, 0.016],
    ),
    "like `gated`": (
        [0.003, 0.048, 0.059, -0.055, -0.039, -0.048, -0.042],
        [0.003, 0.008, 0.014, 0.014, 0.012, 0.012, 0.012],
    ),
}
COST_STUDIES = ("no effect, 1 variant", "one effect", "like `blocks`", "like `gated`")
HEADER = "| Study | False winners | Coverage | Runs | Resolved |"
COST_HEADER = f"{HEADER} Best fixed | Ratio |\n{'|---' * 7}|"


class StubRun(Run):
    """A run with only a loss. Constructing a `Result` per run would dominate the running time."""

    result = Result(**DEFAULT_RESULT, val_loss=2)

    def __init__(self, variant: Variant, seed: int, loss: float) -> None:
        self.record = RunRecord(directory_name="run", variant=variant, seed=seed)
        self.loss = loss

    def get_value(self, name: str) -> float:
        return self.loss if name == "val_loss" else super().get_value(name)

    @property
    def result_fields(self) -> dict[str, object]:
        return DEFAULT_RESULT | {"flops": 1}


def analyze_auto_study(losses: FloatArray) -> StudyAnalysis:
    """Analyze `losses`, indexed by (variant, seed). The stopping rule selects the seeds to use."""
    axes = {"copy": list(map(str, range(len(losses))))}
    groups = [
        VariantRuns(variant, [StubRun(variant, seed, loss) for seed, loss in enumerate(row)])
        for variant, row in zip(iter_grid_points(axes), losses.tolist(), strict=True)
    ]
    auto_seeds = AutoSeeds(first_seed=0, max_seeds=losses.shape[1])
    manifest = StudyManifest(axes=axes, auto_seeds=auto_seeds)
    return StudyAnalysis.from_results(Results(Path(), manifest, groups, [], []))


def sample_losses(
    rng: np.random.Generator, true_effects: FloatArray, effect_stds: FloatArray, seed_count: int
) -> FloatArray:
    """Return losses by (variant, seed), baseline first. Its noise correlates the comparisons."""
    baseline_std = effect_stds.min() / 2**0.5
    run_stds = np.array([baseline_std, *np.sqrt(effect_stds**2 - baseline_std**2)])
    seed_noise = rng.normal(0, 0.02, seed_count)
    run_noise = run_stds[:, None] * rng.normal(size=(len(run_stds), seed_count))
    return 2 + np.array([0, *true_effects])[:, None] + (seed_noise + run_noise)


def compute_auto_rates(
    loss_tables: Iterable[FloatArray], true_effects: FloatArray
) -> tuple[float, float, float, float]:
    """Return the false winner rate, interval coverage, mean run count and fraction resolved."""
    rows = []
    for losses in loss_tables:
        analysis = analyze_auto_study(losses)
        has_false_winner = any(
            contrast.is_significant and contrast.difference * true_effect <= 0
            for contrast, true_effect in zip(analysis.verdicts, true_effects, strict=True)
        )
        low, high = np.array([contrast.estimate.interval() for contrast in analysis.verdicts]).T
        coverage = np.mean((low <= true_effects) & (true_effects <= high))
        resolved = np.mean([contrast.verdict != "inconclusive" for contrast in analysis.verdicts])
        rows.append([has_false_winner, coverage, len(analysis.results.runs), resolved])
    return tuple(np.mean(rows, axis=0))


def find_fixed_run_count(loss_tables: FloatArray, resolved_fraction: float) -> int | None:
    """Return the run count of the smallest fixed seed count that reaches `resolved_fraction`.

    The target is capped at 99%. Holm's method or two one-sided tests resolve a comparison.
    """
    differences = loss_tables[:, 1:] - loss_tables[:, :1]
    family_size = differences.shape[1]
    for seed_count in range(2, loss_tables.shape[-1] + 1):
        sample = differences[..., :seed_count]
        magnitude, standard_error = abs(sample.mean(axis=-1)), stats.sem(sample, axis=-1)
        with np.errstate(divide="ignore"):  # a resample may repeat one seed
            p = 2 * stats.t.sf(magnitude / standard_error, seed_count - 1)
        order = p.argsort(axis=-1)
        rejected = np.take_along_axis(p, order, -1) * np.arange(family_size, 0, -1) < ALPHA
        significant = np.take_along_axis(np.cumprod(rejected, axis=-1), order.argsort(axis=-1), -1)
        equivalent = magnitude + stats.t.isf(ALPHA, seed_count - 1) * standard_error < MARGIN
        if np.mean(significant | equivalent) >= min(resolved_fraction, 0.99):
            return seed_count * (family_size + 1)
    return None


def print_row(
    label: str, sampler: Sampler, true_effects: FloatArray, study_count: int, show_cost: bool
) -> None:
    rng = np.random.default_rng(0)
    loss_tables = np.array([sampler(rng) for _ in range(study_count)])
    rates = compute_auto_rates(loss_tables[..., :MAX_AUTO_SEEDS], true_effects)
    false_winners, coverage, run_count, resolved = rates
    line = f"| {label} | {false_winners:.1%} | {coverage:.1%} | {run_count:.0f} | {resolved:.1%} |"
    if show_cost and (fixed_run_count := find_fixed_run_count(loss_tables, resolved)):
        line += f" {fixed_run_count} | {run_count / fixed_run_count:.2f} |"
    print(line, flush=True)


def print_simulated_row(
    name: str, study_count: int, show_cost: bool, noise_scale: float = 1
) -> None:
    true_effects, effect_stds = map(np.array, STUDIES[name])

    def sample_study(rng: np.random.Generator) -> FloatArray:
        return sample_losses(rng, true_effects, noise_scale * effect_stds, MAX_FIXED_SEEDS)

    label = name if noise_scale == 1 else f"{name}, noise × {noise_scale}"
    print_row(label, sample_study, true_effects, study_count, show_cost)


def print_simulated_rates(study_count: int) -> None:
    print(f"seed=auto, {study_count:,} studies per row.\n\n{HEADER}\n{'|---' * 5}|")
    for name, (true_effects, _) in STUDIES.items():
        if 0 in true_effects:
            print_simulated_row(name, study_count, show_cost=False)
    print(f"\n{study_count // 4:,} studies per row.\n\n{COST_HEADER}")
    for name, noise_scale in product(COST_STUDIES, (1, 0.5)):
        print_simulated_row(name, study_count // 4, show_cost=True, noise_scale=noise_scale)


def print_resampled_rates(comparison: Comparison, study_count: int) -> None:
    """Resample a real study's seeds with replacement, so that its means are the true values."""
    groups = [group for group in comparison.results.groups if group.runs]
    seeds = get_shared_seeds(groups)
    losses = get_score_matrix(groups, seeds, METRICS["val_loss"]).T
    true_effects = losses[1:].mean(axis=1) - losses[0].mean()
    shifted_losses = losses - np.array([0, *true_effects])[:, None]

    def make_sampler(table: FloatArray) -> Sampler:
        return lambda rng: table[:, rng.integers(len(seeds), size=MAX_FIXED_SEEDS)]

    print(f"seed=auto on {len(seeds)} real seeds, resampled {study_count:,} times per row.\n")
    print(COST_HEADER)
    for label, table, effects in (
        ("unmodified", losses, true_effects),
        ("shifted to the baseline's mean", shifted_losses, 0 * true_effects),
    ):
        print_row(label, make_sampler(table), effects, study_count, show_cost=True)

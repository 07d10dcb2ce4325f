"""Check the calibration of verdicts: at most 5% false winners, and 95% interval coverage.

python -m benchmarks.calibration                  simulated studies with known true differences
python -m benchmarks.calibration outputs/STUDY    each real variant against itself, and pairing
python -m benchmarks.calibration --auto           either of the above for seed=auto, with its cost
python -m benchmarks.calibration --ladder STUDY   multipliers on real runs whose steps double
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import get_args

import numpy as np
from scipy import stats

from benchmarks import stopping
from lab.metrics import Metric, resolve_metric
from lab.report.comparison import Comparison, analyze_study
from lab.stats.analysis import StudyAnalysis
from lab.stats.effect_trend import TrendOutcome
from lab.stats.hypothesis_tests import FloatArray
from lab.stats.results import Results, Run, VariantRuns, iter_grid_points
from lab.stats.verdicts import Contrast, compute_quality_contrasts, get_shared_runs
from lab.storage.schema import Result, RunRecord, StudyManifest
from tests.support.synthetic_studies import DEFAULT_RESULT

SIZES = np.array([1, 4, 16])
COVERAGE_COLUMN = "Intervals that cover zero"
Shape = tuple[int, int]  # variants, seeds
NOISE_SAMPLERS: dict[str, Callable[[np.random.Generator, Shape], FloatArray]] = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(3, size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
}


def compute_contrasts(table: list[list[Result]], metric: Metric) -> list[Contrast]:
    """Return the verdicts for `table`, which is indexed by (variant, seed), baseline first."""
    groups = [VariantRuns({"copy": str(index)}) for index in range(len(table))]
    for group, row in zip(groups, table, strict=True):
        for seed, result in enumerate(row):
            record = RunRecord(directory_name="run", variant=group.variant, seed=seed)
            group.runs.append(Run(Path(), record, result))
    manifest = StudyManifest(axes={"copy": [group.variant["copy"] for group in groups]})
    return compute_quality_contrasts(Results(Path(), manifest, groups, [], []), metric)[0]


def simulate_null_study(rng: np.random.Generator, shape: Shape, noise: str) -> list[Contrast]:
    losses = 2 + 0.02 * rng.normal(size=shape[1]) + 0.01 * NOISE_SAMPLERS[noise](rng, shape)
    table = [[Result(**DEFAULT_RESULT, val_loss=loss) for loss in row] for row in losses]
    return compute_contrasts(table, resolve_metric("val_loss"))


def compute_null_rates(studies: Iterable[list[Contrast]]) -> tuple[float, float]:
    """Return the fractions of studies with a false winner, and of intervals that cover zero."""
    has_winner, covers_zero = [], []
    for contrasts in studies:
        has_winner.append(any(contrast.verdict in ("better", "worse") for contrast in contrasts))
        intervals = (contrast.estimate.interval() for contrast in contrasts)
        covers_zero += [low <= 0 <= high for low, high in intervals if low < high]
    return float(np.mean(has_winner)), float(np.mean(covers_zero))


def print_null_rates(rng: np.random.Generator, study_count: int) -> None:
    half_width = 1.96 * (0.0475 / study_count) ** 0.5
    print(f"{study_count:,} studies per row, which measures 5% to ±{half_width:.1%}.\n")
    print(f"| Noise | Variants | Seeds | Studies with a false winner | {COVERAGE_COLUMN} |")
    print("|---|---|---|---|---|")
    normal_cases = [("normal", shape) for shape in ((2, 3), (4, 3), (4, 10), (8, 5))]
    for noise, shape in [*normal_cases, ("heavy tails", (4, 5)), ("skewed", (4, 5))]:
        studies = (simulate_null_study(rng, shape, noise) for _ in range(study_count))
        false_winner_rate, coverage = compute_null_rates(studies)
        print(f"| {noise} | {shape[0]} | {shape[1]} | {false_winner_rate:.1%} | {coverage:.1%} |")


def simulate_scaling_study(
    rng: np.random.Generator, true_losses: FloatArray, seed_count: int = 5
) -> StudyAnalysis:
    """Add noise to `true_losses`, indexed by (baseline or variant, size), and analyze them.

    One noise term is shared by all runs of a seed. The other is per run, and decreases with size.
    """
    seed_noise = rng.normal(0, 0.01, seed_count)
    run_noise = rng.normal(0, 0.01 * (4 / SIZES[:, None]) ** 0.3, (*true_losses.shape, seed_count))
    return analyze_scaling_study(true_losses[..., None] + seed_noise + run_noise)


def analyze_scaling_study(losses: FloatArray) -> StudyAnalysis:
    """`losses` is indexed by (baseline or variant, size in `SIZES`, seed)."""
    axes = {"model": ["baseline", "variant"], "size": list(map(str, SIZES))}
    groups = []
    for variant, row in zip(iter_grid_points(axes), np.concatenate(losses), strict=True):
        groups.append(VariantRuns(variant))
        for seed, loss in enumerate(row):
            result = Result(**DEFAULT_RESULT | {"tokens": int(variant["size"]), "val_loss": loss})
            record = RunRecord(directory_name="run", variant=variant, seed=seed)
            groups[-1].runs.append(Run(Path(), record, result))
    manifest = StudyManifest(axes=axes, within=["size"])
    return StudyAnalysis.from_results(Results(Path(), manifest, groups, [], []))


def measure_multiplier_rates(rng: np.random.Generator, study_count: int) -> tuple[float, float]:
    """For a true compute multiplier of 2, return the fraction estimated, and their coverage."""
    true_losses = 2.5 * np.outer([1, 2], SIZES) ** -0.1
    analyses = (simulate_scaling_study(rng, true_losses) for _ in range(study_count))
    multipliers = [
        equivalent.compute_multiplier for analysis in analyses for equivalent in analysis.worth
    ]
    coverage = np.mean([multiplier.low < 2 < multiplier.high for multiplier in multipliers])
    return len(multipliers) / study_count / len(SIZES), float(coverage)


def measure_outcome_rates(
    rng: np.random.Generator, study_count: int, differences: list[float]
) -> dict[str, float]:
    """Return the frequency of each trend outcome, given the true difference at each size."""
    true_losses = 2.5 * SIZES**-0.1 + np.outer([0, 1], differences)
    analyses = (simulate_scaling_study(rng, true_losses) for _ in range(study_count))
    outcomes = [analysis.effect_trends[0].outcome for analysis in analyses]
    return {outcome: outcomes.count(outcome) / study_count for outcome in get_args(TrendOutcome)}


def print_scaling_rates(rng: np.random.Generator, study_count: int) -> None:
    estimated, coverage = measure_multiplier_rates(rng, study_count)
    print(f"\nTrue multiplier of 2: {estimated:.1%} are estimated, and {coverage:.1%} cover 2.\n")
    print(f"| True differences | {' | '.join(get_args(TrendOutcome))} |\n{'|---' * 6}|")
    for differences in ([0.0] * 3, [-0.05] * 3, [-0.1, -0.05, 0], [-0.05, 0, 0.05]):
        rates = measure_outcome_rates(rng, study_count, differences).values()
        label = ", ".join(f"{difference:g}" for difference in differences)
        print(f"| {label} | {' | '.join(f'{rate:.1%}' for rate in rates)} |")


def print_real_multipliers(comparison: Comparison) -> None:
    """Estimate two multipliers whose true value is 2, from five run lengths that double.

    The second and fourth lengths act as the variant, and the others as the scaling series.
    """
    groups = sorted(comparison.results.groups, key=lambda group: group.compute_budget("flops"))
    losses = np.array([group.get_values("val_loss") for group in groups])
    analysis = analyze_scaling_study(np.stack([losses[[0, 2, 4]], losses[[1, 3, 4]]]))
    for equivalent in analysis.worth[:2]:
        print("{:.2f} ({:.2f} to {:.2f})".format(*equivalent.compute_multiplier))


def print_split_rates(comparison: Comparison, rng: np.random.Generator, split_count: int) -> None:
    print(f"Each variant against itself on disjoint seeds, over {split_count:,} random splits.")
    print("The splits reuse the same runs, so the number of runs limits the precision.\n")
    print(f"| Variant | Runs | Seeds per side | Splits with a false winner | {COVERAGE_COLUMN} |")
    print("|---|---|---|---|---|")
    for group in comparison.results.groups:
        results = [run.result for run in group.runs]
        run_count = len(results)
        for seed_count in (count for count in (3, 5, 10) if 2 * count <= run_count):
            shape = 2, seed_count
            splits = (rng.choice(run_count, shape, replace=False) for _ in range(split_count))
            tables = ([[results[index] for index in side] for side in split] for split in splits)
            studies = (compute_contrasts(table, comparison.metric) for table in tables)
            rates = " | ".join(f"{rate:.1%}" for rate in compute_null_rates(studies))
            print(f"| {group.label} | {run_count} | {seed_count} | {rates} |")


def print_interval_widths(comparison: Comparison) -> None:
    print("\nWidths of 95% intervals. The unpaired interval is Welch's, on the same runs.\n")
    print("| Variant | Seeds | Correlation | Paired | Unpaired | Unpaired / paired |")
    print("|---|---|---|---|---|---|")
    contrasts = {contrast.variant: contrast for contrast in comparison.verdicts}
    for group, baseline in comparison.results.pairs:
        if contrast := contrasts.get(group.label):
            pairs = get_shared_runs([group, baseline])
            metric_name = contrast.metric.name
            scores = np.array([[run.get_value(metric_name) for run in pair] for pair in pairs])
            paired = np.ptp(contrast.estimate.interval())
            unpaired = np.ptp(stats.ttest_ind(*scores.T, equal_var=False).confidence_interval())
            print(
                f"| {group.label} | {len(pairs)} | {np.corrcoef(scores.T)[0, 1]:.2f} "
                f"| {paired:.4f} | {unpaired:.4f} | {unpaired / paired:.2f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", nargs="?", type=Path, help="a study with 6 or more seeds")
    parser.add_argument("--draws", type=int, default=4000)
    parser.add_argument("--auto", action="store_true")
    parser.add_argument("--ladder", type=Path, metavar="STUDY")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    if arguments.ladder:
        print_real_multipliers(analyze_study(arguments.ladder))
    elif arguments.auto and arguments.study:
        stopping.print_resampled_rates(analyze_study(arguments.study), arguments.draws)
    elif arguments.auto:
        stopping.print_simulated_rates(arguments.draws)
    elif arguments.study:
        comparison = analyze_study(arguments.study)
        print_split_rates(comparison, rng, arguments.draws)
        print_interval_widths(comparison)
    else:
        print_null_rates(rng, arguments.draws)
        print_scaling_rates(rng, arguments.draws // 2)


if __name__ == "__main__":
    main()

"""Measure a recipe's cost for an interval of a given width, relative to the quickstart's recipe.

python -m benchmarks.recipes [--seeds FIRST END] [--recipe SETTINGS] [KEY=VALUE...]

The seed count that an interval needs is proportional to the variance of the paired differences, so
its cost is that variance times the CPU seconds of a pair of runs. Further settings, such as
`task=shakespeare`, apply to both recipes.
"""

import argparse
import time

import numpy as np

from lab.config.request import parse_run_config
from lab.stats.hypothesis_tests import Estimate, FloatArray
from lab.tasks import load_task
from lab.training.device import configure_process, detect_environment
from lab.training.evaluation import compute_validation_loss
from lab.training.step import Learner

SIZE_SETTINGS = ["depth=2", "width=64"]
QUICKSTART_RECIPE = "steps=600 lr=5e-3"
VARIANTS = ["ffn=relu", "ffn=swiglu", "block=parallel"]  # the first is the baseline
RESAMPLE_COUNT = 10_000
ENVIRONMENT = detect_environment("cpu", threads=1)


def train_model(arguments: list[str]) -> tuple[float, float]:
    """Return the validation loss and the CPU seconds of training."""
    config = parse_run_config(arguments)
    learner = Learner(config, load_task(config), ENVIRONMENT)
    learner.initialize_optimizers()
    start = time.process_time()
    for _ in range(config.steps):
        learner.train_next_batch()
    seconds = time.process_time() - start
    return compute_validation_loss(learner), seconds


def compute_cost_ratio(runs: FloatArray) -> float:
    """Return the geometric mean, over comparisons, of the recipe's cost over the quickstart's.

    `runs` is indexed by (seed, recipe, variant, loss or seconds).
    """
    losses, seconds = runs[..., 0], runs[..., 1].mean(axis=0)
    variances = (losses[..., 1:] - losses[..., :1]).var(axis=0, ddof=1)
    quickstart_costs, recipe_costs = variances * (seconds[:, 1:] + seconds[:, :1])
    return float(np.exp(np.log(recipe_costs / quickstart_costs).mean()))


def print_costs(recipes: list[str], runs: FloatArray) -> None:
    for index, recipe in enumerate(recipes):
        losses, seconds = runs[:, index, :, 0], runs[:, index, :, 1]
        print(f"{recipe}: loss {losses[:, 0].mean():.3f}, {seconds.mean():.1f} s per run")
        differences = (losses[:, 1:] - losses[:, :1]).T
        for variant, sample in zip(VARIANTS[1:], differences, strict=True):
            low, high = Estimate.from_sample(sample).interval()
            interval = f"{low:+.3f} to {high:+.3f}"
            print(f"  {variant}: {sample.mean():+.3f} ({interval}), sd {sample.std(ddof=1):.4f}")
    resamples = np.random.default_rng(0).integers(len(runs), size=(RESAMPLE_COUNT, len(runs)))
    ratios = [compute_cost_ratio(runs[seeds]) for seeds in resamples if len(set(seeds)) > 1]
    low, high = np.quantile(ratios, [0.025, 0.975])
    print(
        f"Cost of an interval: {compute_cost_ratio(runs):.2f} of the quickstart's "
        f"(95% bootstrap interval {low:.2f} to {high:.2f}, {len(runs)} seeds)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", nargs=2, type=int, default=[300, 310], metavar=("FIRST", "END"))
    parser.add_argument("--recipe", default="recipe=steady", metavar="SETTINGS")
    parsed_arguments = parser.parse_args()
    configure_process(ENVIRONMENT)
    print(f"{ENVIRONMENT.hardware}, one thread, precision={ENVIRONMENT.precision}")
    recipes, runs = [QUICKSTART_RECIPE, parsed_arguments.recipe], []
    for seed in range(*parsed_arguments.seeds):
        shared_settings = [*SIZE_SETTINGS, *parsed_arguments.settings, f"seed={seed}"]
        commands = [[*shared_settings, *recipe.split()] for recipe in recipes]
        runs.append(
            [[train_model([*command, variant]) for variant in VARIANTS] for command in commands]
        )
        print(f"seed {seed}: {np.round(runs[-1], 4).tolist()}", flush=True)
    print_costs(recipes, np.array(runs))


if __name__ == "__main__":
    main()

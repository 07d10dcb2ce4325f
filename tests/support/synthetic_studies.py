"""Write studies with simulated results, whose true effects are known, without training."""

import math
from itertools import product

import numpy as np

from lab.storage.io import edit_manifest
from lab.storage.schema import History, Result, RunRecord

DEFAULT_RESULT = {
    "status": "finished",
    "steps": 200,
    "initial_loss": 4.2,
    "unigram_loss": 3.3,
    "params": 110_000,
    "non_embedding_params": 100_000,
    "flops_per_token": 600_000,
    "tokens": 153_600,
    "tokens_per_second": 50_000.0,
    "train_seconds": 3.0,
    "lr": 0.003,
    "device": "cpu",
    "precision": "fp32",
    "threads": 1,
    "data": "code",
    "tokenizer": "bytes",
}


def write_study(
    directory,
    axes,
    seeds=(0, 1, 2),
    outcome=None,
    noise=0.002,
    points=20,
    get_unused_axes=None,
    **fields,
):
    """`outcome(variant, seed)` returns the fields of a result, or None for a pending run.

    `val_loss` gets two noise terms: one per seed, shared by all variants, and one per run.
    `get_unused_axes(point)` returns the axes that do not apply at a point of the grid.
    `fields` are attributes of the manifest.
    """
    variants = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    if get_unused_axes:
        reduced = (
            tuple((a, v) for a, v in p.items() if a not in get_unused_axes(p)) for p in variants
        )
        variants = list(map(dict, dict.fromkeys(reduced)))
    directory.mkdir(parents=True, exist_ok=True)
    with edit_manifest(directory) as manifest:
        manifest.axes, manifest.run_records = axes, []
        manifest.arguments = [f"{axis}={','.join(values)}" for axis, values in axes.items()]
        for name, value in fields.items():
            setattr(manifest, name, value)
        for (index, variant), seed in product(enumerate(variants), seeds):
            record = RunRecord(directory_name=f"run-{index}-{seed}", variant=variant, seed=seed)
            manifest.run_records.append(record)
            overrides = outcome(variant, seed) if outcome else {}
            if overrides is not None:
                seed_noise = np.random.default_rng(seed).normal(0, 5 * noise)
                run_noise = np.random.default_rng([index + 1, seed]).normal(0, noise)
                loss = overrides.get("val_loss", 2.0) + seed_noise + run_noise
                write_run(
                    directory / record.directory_name,
                    variant,
                    points,
                    **overrides | {"val_loss": loss},
                )
    return directory


def write_run(directory, variant, points=20, **fields):
    derived = {"steps": 10 * points, "tokens": 7680 * points, "lr": float(variant.get("lr", 0.003))}
    result = Result(**DEFAULT_RESULT | derived | fields)
    directory.mkdir(exist_ok=True)
    # No atomic writes: syncing thousands of files to disk would take longer than the tests.
    (directory / "result.json").write_text(result.model_dump_json())
    history = _simulate_history(result, int(variant.get("depth", 4)), points)
    (directory / "history.json").write_text(history.model_dump_json())


def _simulate_history(result, depth, points):
    steps = list(range(0, 10 * points + 1, 10))
    evaluation_steps = steps[:: max(1, points // 10)]
    gap = result.initial_loss - result.val_loss

    def compute_loss(step):
        return result.val_loss + gap * (1 - step / steps[-1]) ** 4

    curves = {
        "loss/train": [(step, compute_loss(step) + 0.02 * math.sin(step)) for step in steps[1:]],
        "loss/val": [(step, compute_loss(step)) for step in evaluation_steps],
        "time/train_seconds": [(s, result.train_seconds * s / steps[-1]) for s in evaluation_steps],
        "learning_rate": [(step, result.lr) for step in steps[1:]],
        "throughput/tokens_per_second": [(step, result.tokens_per_second) for step in steps[1:]],
    }
    for name, layer in product(("gradient_norm", "stream_rms", "max_logit"), range(depth)):
        magnitude = result.val_loss * (layer + 1) ** (-0.5 if name == "gradient_norm" else 0.5)
        curves[f"per_layer_{name}/decoder.{layer:02}"] = [
            (s, magnitude * (1 + s / 50)) for s in evaluation_steps
        ]
    return History(curves=curves)


def override_swiglu_result(**fields):
    """An `outcome` for `write_study` that sets `fields` for `ffn=swiglu` only."""
    return lambda variant, seed: fields if variant["ffn"] == "swiglu" else {}


def simulate_swiglu_gain(variant, seed):
    return {"val_loss": 2 - 0.1 * (variant["ffn"] == "swiglu")}


def write_kernel_study(directory, extra_axes=None, **fields):
    """A study with the axis `ffn.kernel`, which does not apply to `ffn=relu`."""

    def get_result(variant, seed):
        gain = {None: 0, "3": 0.1, "5": 0.3}[variant.get("ffn.kernel")]
        return {"val_loss": 2 - gain + 0.05 * (variant.get("norm") == "post")}

    def get_unused_axes(point):
        return ["ffn.kernel"] if point["ffn"] == "relu" else []

    axes = {"ffn": ["relu", "mine.py"], "ffn.kernel": ["3", "5"]} | (extra_axes or {})
    return write_study(
        directory, axes, outcome=get_result, get_unused_axes=get_unused_axes, noise=1e-4, **fields
    )


FFN = {"ffn": ["relu", "swiglu"]}
NORM_BY_FFN = {"norm": ["pre", "post"]} | FFN
SCALING_AXES = FFN | {"steps": ["400", "100", "1600"]}

"""`scale=K` multiplies the training FLOPs by K: the parameters by √K, and the steps by the rest.

The width grows as K^¼. The step count here assumes that FLOPs are proportional to width².
`lab.study.budget_matching.compute_scale` corrects it with measured FLOPs before training.
"""

from collections.abc import Iterable
from math import lcm
from typing import Annotated

from pydantic import Field

from lab.config.fields import FrozenModel, Positive
from lab.config.schema import RunConfig, align_size
from lab.config.settings import Settings

# Sizes that derive from the width by default. An explicit size keeps its ratio to the width.
EVEN_SIZE_KEYS = ("head_size", "kv_rank", "q_rank")  # attention keys; RoPE rotates feature pairs
SCALED_KEYS = ("width", "ffn.hidden", *(f"attention.{name}" for name in EVEN_SIZE_KEYS))
STEP_KEYS = ("steps", "warmup")


class ScaleSetting(FrozenModel):
    scale: Annotated[Positive, Field(le=1e6)] = 1.0


def scale_config(config: RunConfig, scale: float) -> RunConfig:
    if scale == 1:
        return config
    scaled = scale_width(config, scale, compute_width_multiple([config]))
    return replace_step_count(scaled, config.steps * scale * (config.width / scaled.width) ** 2)


def compute_width_multiple(configs: Iterable[RunConfig]) -> int:
    """Return a number whose multiples, as widths, give all layers of `configs` an even head
    size."""
    return 2 * lcm(*(layer.heads for config in configs for layer in config.distinct_layer_configs))


def scale_width(config: RunConfig, scale: float, step: int) -> RunConfig:
    """Scale the width to the nearest multiple of `step`, unless the current width is nearer."""
    target = config.width * scale**0.25
    candidates = (config.width, _round_to_multiple(target, step))
    width = min(candidates, key=lambda candidate: abs(candidate - target))
    ratio = width / config.width

    def scale_sizes(layer: RunConfig) -> Settings:
        updates: Settings = {"width": width}
        if layer.ffn.hidden:
            updates["ffn.hidden"] = align_size(layer.ffn.hidden * ratio)
        for name in ("head_size",) if layer.attention.plugin else EVEN_SIZE_KEYS:
            if size := getattr(layer.attention, name, None):
                updates[f"attention.{name}"] = _round_to_multiple(size * ratio, 2)
        return updates

    return config if ratio == 1 else config.map_layers(scale_sizes)


def replace_step_count(config: RunConfig, steps: float) -> RunConfig:
    """Set the step count, and scale `warmup` in proportion."""
    step_count = max(1, round(steps))
    if step_count == config.steps:
        return config
    warmup = config.warmup and max(1, round(config.warmup * step_count / config.steps))
    return config.model_copy(update={"steps": step_count, "warmup": warmup})


def _round_to_multiple(size: float, step: int) -> int:
    return max(1, round(size / step)) * step

"""Compare the step time and activation memory of blocks, in alternating rounds on one thread.

python -m benchmarks.blocks [--rounds N] [--precision 32] [PART...]
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import torch
from torch import Tensor, nn
from torch.nn import functional as F
lazy from transformers import AutoConfig, AutoModelForCausalLM

from lab.config.request import parse_run_config
from lab.exporters.architectures import find_nearest_architecture
from lab.model import build
from lab.training.device import configure_process, detect_environment

VOCAB_SIZE = 256
# transformers requires an expert's hidden size to be a multiple of 8, so both models round it.
PRESETS = (
    "qwen3",
    "gemma3 depth=6",  # includes its global attention layer
    "olmo2",
    "smollm3",
    "mixtral ffn.hidden=176",
    "deepseek_v3 ffn.hidden=344+112...",
    "gpt_oss ffn.hidden=176",
    "qwen3_next ffn.hidden=112",
    "lfm2",
)
HYBRID_SETTINGS = (
    "attention=3xdeltanet+softmax attention.gate=true attention.qk_norm=true "
    "position.fraction=0.25 normalizer=rmsnorm ffn=swiglu"
)


class TrainingStep:
    """One step with fused AdamW, identical for the lab's models and the reference models."""

    use_bf16 = False

    def __init__(
        self, model: nn.Module, compute_logits: Callable[[Tensor], Tensor], settings: str
    ) -> None:
        config = parse_run_config(settings.split())
        self.model = model.train()
        self.compute_logits = compute_logits
        self.batch_shape = config.batch_size, config.context + 1
        self.optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    @property
    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.model.parameters())

    def compute_loss(self) -> Tensor:
        # Each step has new tokens, so that the routing to experts varies.
        tokens = torch.randint(VOCAB_SIZE, self.batch_shape)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.use_bf16):
            logits = self.compute_logits(tokens[:, :-1])
            return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    def measure_milliseconds(self) -> float:
        """Return the CPU time of one step, which depends less on load than wall-clock time."""
        start = time.process_time()
        self.compute_loss().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return 1000 * (time.process_time() - start)

    def measure_activation_megabytes(self) -> float:
        """Return the size of the tensors saved for the backward pass, excluding weights."""
        sizes = {}

        def record_size(tensor: Tensor) -> Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            self.compute_loss()
        weights = {weight.untyped_storage().data_ptr() for weight in self.model.parameters()}
        return sum(size for address, size in sizes.items() if address not in weights) / 1e6


def build_lab_step(settings: str) -> TrainingStep:
    model = build(parse_run_config(settings.split()), VOCAB_SIZE)
    return TrainingStep(model, model, settings)


def build_transformers_step(settings: str, **options: str) -> TrainingStep:
    config = parse_run_config(settings.split())
    fields = find_nearest_architecture(config).build_config_json(config)
    fields |= {"vocab_size": VOCAB_SIZE, "tie_word_embeddings": config.tie_embeddings}
    fields |= {f"{role}_token_id": None for role in ("pad", "bos", "eos")}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**fields), **options)
    return TrainingStep(model, lambda tokens: model(tokens, use_cache=False).logits, settings)


def compare_steps(title: str, steps: dict[str, TrainingStep], rounds: int) -> None:
    """Print each step's time and its ratio to the first step's. The order reverses each round."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for round_index in range(1 + rounds):  # round 0 is a warmup
        for name in list(steps)[:: -1 if round_index % 2 else 1]:
            times[name].append(steps[name].measure_milliseconds())
    baseline_times = next(iter(times.values()))[1:]
    print(f"\n{title}")
    for name, (_, *step_times) in times.items():
        pairs = zip(step_times, baseline_times, strict=True)
        ratio = median(step_time / baseline_time for step_time, baseline_time in pairs)
        memory = f"{steps[name].measure_activation_megabytes():8.1f} MB of activations"
        print(f"  {name:<36}{median(step_times):8.1f} ms {ratio:6.2f}x {memory}", flush=True)


def benchmark_hybrid(rounds: int) -> None:
    step, reference = build_lab_step(HYBRID_SETTINGS), build_transformers_step(HYBRID_SETTINGS)
    assert step.parameter_count == reference.parameter_count
    steps = {"the lab": step, "transformers' Qwen3-Next": reference}
    compare_steps("Three delta nets to one softmax layer, at the default size", steps, 4 * rounds)


def benchmark_context_growth(rounds: int) -> None:
    names = (f"context={context}" for context in (1024, 2048, 4096, 8192))
    settings = "attention=deltanet depth=1 batch_size=1"
    steps = {name: build_lab_step(f"{settings} {name}") for name in names}
    compare_steps("One delta-net layer, as the context doubles", steps, rounds)


def benchmark_window(rounds: int) -> None:
    names = "attention.window=48", "attention.window=null", "position=alibi", "dropout=0.1"
    steps = {name: build_lab_step(f"{name} context=1920 batch_size=1") for name in names}
    compare_steps("The default model in a context of 1,920", steps, rounds)


def benchmark_experts(rounds: int) -> None:
    for ffn in ("ffn=relu", "ffn=swiglu"):
        steps = {name: build_lab_step(name) for name in (ffn, f"{ffn} ffn.experts=8")}
        compare_steps("2 of 8 experts, at the default size", steps, 4 * rounds)


def benchmark_wirings(rounds: int) -> None:
    names = (f"wiring={option}" for option in ("plain", "embedding", "unet", "hyper"))
    steps = {name: build_lab_step(name) for name in names}
    compare_steps("The wirings, at the default size", steps, 2 * rounds)


def benchmark_presets(rounds: int) -> None:
    for preset in PRESETS:
        settings = f"preset={preset}"
        step, reference = build_lab_step(settings), build_transformers_step(settings)
        assert step.parameter_count == reference.parameter_count
        steps = {"the lab": step, "transformers": reference}
        if parse_run_config(settings.split()).distinct_layer_configs[-1].ffn.experts > 1:
            eager = build_transformers_step(settings, experts_implementation="eager")
            steps["transformers, eager experts"] = eager
        compare_steps(settings, steps, 2 * rounds)


PARTS = {
    "hybrid": benchmark_hybrid,
    "growth": benchmark_context_growth,
    "window": benchmark_window,
    "experts": benchmark_experts,
    "wirings": benchmark_wirings,
    "presets": benchmark_presets,
}


def main() -> None:
    environment = detect_environment("cpu")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--precision", choices=["bf16", "32"], default=environment.precision)
    arguments = parser.parse_args()
    configure_process(environment)  # also applies to the reference models
    TrainingStep.use_bf16 = arguments.precision == "bf16"
    print(f"{environment.hardware}, precision {arguments.precision}")
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.rounds)


if __name__ == "__main__":
    main()

"""Time each feature's command at a small and a large size, relative to a control command.

python -m benchmarks.commands [PART...]

The first row of each table is the control. Every command runs once, so a ratio under 1.2 can be
noise. The cache starts empty, as on a first use.
"""

import argparse
import os
import shlex
import tempfile
from pathlib import Path

from benchmarks.processes import run_python
from lab.data.standard_library import split_by_file

PLUGIN_DIRECTORY = Path(__file__).parents[1] / "examples" / "plugins"
RUN_SIZES = {
    "small": "steps=20",
    "large": "steps=10 depth=8 width=256 context=256 batch_size=8",
}
PLAN_SIZES = {
    "small": "ffn=relu,swiglu",
    "large": "ffn=relu,swiglu,geglu norm=pre,post block=sequential,parallel depth=12 width=768",
}
TINY_SETTINGS = "depth=1 width=32 heads=2 context=32 batch_size=8 steps=40"
STUDY_SIZES = {
    "small": f"{TINY_SETTINGS} ffn=relu,swiglu",
    "large": f"{TINY_SETTINGS} ffn=relu,swiglu,geglu norm=pre,post block=sequential,parallel",
}
MODEL_SIZES = {
    "small": "",
    "large": "depth=32 width=4096 heads=32 context=2048 vocab_size=32000",
}
TRAINED_SIZES = {"small": "", "large": "depth=12 width=512 heads=8 context=128 batch_size=2"}


class CommandBenchmark:
    def __init__(self, work_directory: Path) -> None:
        self.work_directory = work_directory
        text = b"".join(split_by_file()[0].values()).decode("ascii", errors="ignore")
        (work_directory / "text.txt").write_text(text[:50_000])
        (work_directory / "test.txt").write_text(text[50_000:52_000])
        os.environ["LAB_CACHE"] = str(work_directory / "cache")
        self.time_run("steps=1")  # warmup: prepares the corpus, and fills the page cache

    def time_command(self, command: str) -> float:
        return run_python("-m", *shlex.split(command), cwd=self.work_directory)[0]

    def time_run(self, settings: str, output_directory: str = "") -> float:
        """Time `lab.run`. By default, `output_directory` is a new empty directory."""
        output_directory = output_directory or Path(tempfile.mkdtemp(dir=self.work_directory)).name
        data_settings = f"task=text task.path=text.txt output_dir={output_directory}"
        return self.time_command(f"lab.run {data_settings} {settings}")

    def time_runs(self) -> dict[str, list[float]]:
        features = [
            f"ffn={shlex.quote(str(PLUGIN_DIRECTORY / 'normformer_ffn.py'))}",
            f"optimizer={shlex.quote(str(PLUGIN_DIRECTORY / 'lion.py'))}",
            "attention.window=16+null",
            "attention.gate=true attention.value_residual=true",
            "attention.sinks=true attention.softcap=30",
            "short_conv=4",
            "attention=latent",
            "attention=deltanet",
            "attention=conv",
            "ffn.experts=8",
            "wiring=hyper",
            "recipe=steady",
            "logger=csv callbacks=[lr_monitor,ema]",
        ]
        return {
            feature.replace(f"{PLUGIN_DIRECTORY}{os.sep}", "") or "a short run": [
                self.time_run(f"{size} {feature}") for size in RUN_SIZES.values()
            ]
            for feature in ["", *features]
        }

    def time_plans(self) -> dict[str, list[float]]:
        features = [
            "seed=auto",
            "ablate=true",
            "match=params",
            "match=flops",
            "match=compute",
            "scale=0.25,1,4",
            "experiment=gauntlet",
        ]
        return {
            feature or "a dry run": [
                self.time_run(f"-m {size} {feature} dry_run=true") for size in PLAN_SIZES.values()
            ]
            for feature in ["", *features]
        }

    def time_studies(self) -> dict[str, list[float]]:
        def time_sweep(settings: str, share_output: bool = False) -> list[float]:
            return [
                self.time_run(f"-m {size} {settings}", name if share_output else "")
                for name, size in STUDY_SIZES.items()
            ]

        def time_report(arguments: str) -> list[float]:
            return [self.time_command(f"lab.report {name}/{arguments}") for name in STUDY_SIZES]

        return {
            "a sweep of 3 seeds": time_sweep("seed=0,1,2 study=first", share_output=True),
            "that sweep, all runs reused": time_sweep("seed=0,1,2 study=first", share_output=True),
            "a second study, all reused": time_sweep("seed=0,1,2 study=second", share_output=True),
            "seed=auto max_seeds=3": time_sweep("seed=auto max_seeds=3"),
            "match=time": time_sweep("seed=0,1,2 match=time"),
            "lab.report --json": time_report("first --json"),
            "lab.report on the output directory": time_report(""),
        }

    def time_models(self) -> dict[str, list[float]]:
        return {
            f"{command} preset={preset}": [
                self.time_command(f"{command} preset={preset} {size}")
                for size in MODEL_SIZES.values()
            ]
            for command in ("lab.check", "lab.describe")
            for preset in ("llama", "gemma3", "mixtral", "deepseek_v3", "qwen3_next")
        }

    def time_trained(self) -> dict[str, list[float]]:
        command_arguments = {
            "lab.generate": "'def main'",
            "lab.evaluate": "task.path=test.txt",
            "lab.attention": "'def main' --layer 3",
            "lab.export": "{run}-export",
        }
        seconds: dict[str, list[float]] = {}
        for preset in ("llama", "deepseek_v3", "qwen3_next"):
            for name, size in TRAINED_SIZES.items():
                self.time_run(f"preset={preset} {size} steps=1 study={name}", preset)
                run = f"{preset}/{name}"
                for command, arguments in command_arguments.items():
                    elapsed = self.time_command(f"{command} {run} {arguments.format(run=run)}")
                    seconds.setdefault(f"{command} on {preset}", []).append(elapsed)
        return seconds


PARTS = ("runs", "plans", "studies", "models", "trained")


def print_table(part: str, seconds: dict[str, list[float]]) -> None:
    print(f"\n| {part} | Small | Large |\n|---|---|---|")
    controls = next(iter(seconds.values()))
    for label, times in seconds.items():
        pairs = zip(times, controls, strict=True)
        cells = (f"{elapsed:.1f} s ({elapsed / control:.2f}x)" for elapsed, control in pairs)
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parts = parser.parse_args().parts or PARTS
    with tempfile.TemporaryDirectory() as work_directory:
        benchmark = CommandBenchmark(Path(work_directory))
        for part in parts:
            print_table(part, getattr(benchmark, f"time_{part}")())


if __name__ == "__main__":
    main()

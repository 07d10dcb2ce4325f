"""Compare the lab with reference implementations, in alternating rounds. Use an idle machine.

python -m benchmarks.speed [--text FILE] [--nanogpt CHECKOUT] [--earlier CHECKOUT] [PART...]
"""

import argparse
import json
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count, product
from operator import truediv
from pathlib import Path
from statistics import fmean, median, stdev

import loky

from benchmarks.processes import run_python
from lab.tasks.shakespeare import download_shakespeare
from lab.training.device import detect_environment

Timers = dict[str, Callable[[], float]]  # by label
STEPS = 300
TARGET_LOSS = 1.886
FP32_SDPA_SETTINGS = "precision=32 attention.kernel=sdpa"
NANOGPT_CPU_RECIPE = (
    "train.py config/train_shakespeare_char.py --device=cpu --compile=False --eval_iters=20 "
    "--log_interval=1 --block_size=64 --batch_size=12 --n_layer=4 --n_head=4 --n_embd=128 "
    "--lr_decay_iters=2000 --dropout=0.0"
)


class SpeedBenchmark:
    def __init__(self, arguments: argparse.Namespace, work_directory: Path) -> None:
        self.text_path = (arguments.text or download_shakespeare()).absolute()
        self.rounds = arguments.rounds
        self.work_directory = work_directory
        # `python -m` imports `lab` from its working directory. None is the current directory.
        self.lab_checkouts: dict[str, Path | None] = {"the lab": None}
        if arguments.earlier:
            self.lab_checkouts["the earlier lab"] = arguments.earlier
        self.nanogpt_checkout = None
        if arguments.nanogpt:
            self.nanogpt_checkout = shutil.copytree(arguments.nanogpt, work_directory / "nanogpt")
            shutil.copy(self.text_path, self.nanogpt_checkout / "data/shakespeare_char/input.txt")
            run_python("data/shakespeare_char/prepare.py", cwd=self.nanogpt_checkout)

    def run_lab(self, settings: str, checkout: Path | None = None) -> tuple[float, list[dict]]:
        """Return the seconds of the process, and the result of each run."""
        output_directory = Path(tempfile.mkdtemp(dir=self.work_directory))
        data_settings = "task=text", f"task.path={self.text_path}", f"output_dir={output_directory}"
        seconds, _ = run_python("-m", "lab.run", *settings.split(), *data_settings, cwd=checkout)
        result_paths = output_directory.glob("*/*/result.json")
        return seconds, [json.loads(path.read_text()) for path in result_paths]

    def run_reference(self, steps: int, run_count: int, *settings: str) -> tuple[float, list[dict]]:
        """Run x-transformers. Return the seconds of the process, and the result of each run."""
        arguments = self.text_path, steps, run_count, *settings
        seconds, output = run_python("-m", "benchmarks.peer", *arguments)
        return seconds, [json.loads(line) for line in output.splitlines() if line.startswith("{")]

    def run_nanogpt(self, steps: int) -> tuple[float, str]:
        arguments = *NANOGPT_CPU_RECIPE.split(), f"--max_iters={steps}"
        return run_python(*arguments, cwd=self.nanogpt_checkout)

    def make_lab_timers(self, timer: Callable[[Path | None], float]) -> Timers:
        return {name: partial(timer, checkout) for name, checkout in self.lab_checkouts.items()}

    def compare_times(self, title: str, unit: str, timers: Timers) -> None:
        """Print each time and its ratio to the first, the lab's. The order reverses each round."""
        times: dict[str, list[float]] = {name: [] for name in timers}
        for round_index in range(self.rounds):
            for name in list(timers)[:: -1 if round_index % 2 else 1]:
                times[name].append(timers[name]())
        lab_times = next(iter(times.values()))
        print(f"\n{title}")
        for name, samples in times.items():
            line = f"  {name:<44}{median(samples):8.1f} {unit}"
            if samples is not lab_times:
                ratios = list(map(truediv, samples, lab_times, strict=True))
                line += f"   {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
            print(line, flush=True)

    def measure_step(self) -> None:
        def time_lab(checkout: Path | None, settings: str = "") -> float:
            (result,) = self.run_lab(f"preset=nanogpt steps={STEPS} {settings}", checkout)[1]
            return 1000 * result["train_seconds"] / STEPS

        def time_reference(setting: str) -> float:
            return 1000 * self.run_reference(STEPS, 1, setting)[1][0]["step_seconds"]

        def time_nanogpt() -> float:
            step_times = re.findall(r"time ([\d.]+)ms", self.run_nanogpt(STEPS)[1])
            return fmean(map(float, step_times[10:]))

        # Lightning cannot clip gradients in bf16 with the fused optimizer. Emulated bf16 is slower
        # than fp32.
        bases = ["fused", "bf16"] if detect_environment().precision == "bf16" else ["fused"]
        settings = map("".join, product(bases, ["", "+flash"], ["", "+compile"]))
        _, trials = self.run_reference(50, 1, *settings)
        entries = (f"{trial['setting']} {1000 * trial['step_seconds']:.1f}" for trial in trials)
        print("\nx-transformers settings, ms per step:", "; ".join(entries))
        fastest = min(trials, key=lambda trial: trial["step_seconds"])["setting"]
        timers = self.make_lab_timers(time_lab) | {
            "the lab in fp32 with SDPA": lambda: time_lab(None, FP32_SDPA_SETTINGS),
            "x-transformers, default": lambda: time_reference("default"),
            f"x-transformers, {fastest}": lambda: time_reference(fastest),
        }
        if self.nanogpt_checkout:
            timers["nanoGPT"] = time_nanogpt
        self.compare_times("A training step", "ms", timers)

    def measure_sweep(self) -> None:
        sweep = "-m preset=nanogpt steps=400 norm=pre,post block=sequential,parallel seed=0,1,2"
        timers = self.make_lab_timers(lambda checkout: self.run_lab(sweep, checkout)[0])
        label = "x-transformers, default, run sequentially"
        timers[label] = lambda: self.run_reference(400, 12, "default")[0]
        title = "12 runs of 400 steps, whole process, with the lab's report"
        self.compare_times(title, "s", timers)

    def measure_speedrun(self) -> None:
        seeds = {checkout: count() for checkout in self.lab_checkouts.values()}
        losses: list[float] = []

        def time_lab(checkout: Path | None) -> float:
            commands = (f"preset=speedrun seed={next(seeds[checkout])}" for _ in range(3))
            runs = [self.run_lab(command, checkout) for command in commands]
            if checkout is None:
                losses.extend(result["val_loss"] for _, (result,) in runs)
            return fmean(seconds for seconds, _ in runs)

        timers = self.make_lab_timers(time_lab)
        label = "x-transformers, default, 2,000 steps"
        timers[label] = lambda: self.run_reference(2000, 1, "default")[0]
        if self.nanogpt_checkout:
            timers["nanoGPT's CPU recipe"] = lambda: self.run_nanogpt(2000)[0]
        title = f"Training to validation loss {TARGET_LOSS}, whole process, with preset=speedrun"
        self.compare_times(title, "s", timers)
        status = "reached" if fmean(losses) <= TARGET_LOSS else "NOT REACHED"
        print(f"  loss {fmean(losses):.4f} (sd {stdev(losses):.4f}, {len(losses)} seeds): {status}")

    def measure_agreement(self) -> None:
        print("\nFinal loss over 4 seeds of preset=speedrun")
        for name, settings in {"optimized": "", "fp32 with SDPA": FP32_SDPA_SETTINGS}.items():
            _, results = self.run_lab(f"-m preset=speedrun seed=range(4) {settings}")
            losses = [result["val_loss"] for result in results]
            print(f"  {name}: {fmean(losses):.4f} (sd {stdev(losses):.4f})")

    def measure_startup(self) -> None:
        print("\nStartup time, the slowest of 5")
        for argument, status in {"--help": 0, "norm=psot": 2, "task=text": 2}.items():
            command = "-m", "lab.run", argument
            seconds = max(run_python(*command, expected_status=status)[0] for _ in range(5))
            print(f"  {argument:<12}{seconds:.2f} s")


PARTS = ("startup", "step", "speedrun", "sweep", "agreement")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--text", type=Path, help="Tiny Shakespeare; downloaded by default")
    parser.add_argument("--nanogpt", type=Path, help="a checkout of nanoGPT")
    parser.add_argument("--earlier", type=Path, help="a checkout of the lab, to detect regressions")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    environment = detect_environment()
    print(f"{environment.hardware}, {loky.cpu_count()} cores, precision {environment.precision}")
    print("Ratios are the reference's time over the lab's: the median and range over rounds.")
    with tempfile.TemporaryDirectory() as work_directory:
        benchmark = SpeedBenchmark(arguments, Path(work_directory))
        for part in arguments.parts or PARTS:
            getattr(benchmark, f"measure_{part}")()


if __name__ == "__main__":
    main()

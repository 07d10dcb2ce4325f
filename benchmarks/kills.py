"""Kill a sweep at random times, and check that its results equal an uninterrupted sweep's.

python -m benchmarks.kills [KILLS]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

SWEEP = (
    "-m norm=pre,post seed=0,1 optimizer=muon dropout=0.1 depth=2 width=32 context=32 steps=400 "
    "trainer.checkpoint_seconds=0.05 workers=2"
)


def start_sweep(arguments: Sequence[str], output_directory: Path) -> psutil.Popen:
    command = [sys.executable, "-m", "lab.run", *arguments, f"output_dir={output_directory}"]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for_training(process: psutil.Popen, output_directory: Path) -> None:
    """Block until any run writes a checkpoint, or `process` exits."""

    def get_checkpoint_mtimes() -> set[int]:
        return {path.stat().st_mtime_ns for path in output_directory.glob("*/*/last.ckpt")}

    initial_mtimes = get_checkpoint_mtimes()
    while process.poll() is None and get_checkpoint_mtimes() == initial_mtimes:
        time.sleep(0.02)


def kill_process(process: psutil.Popen, include_children: bool) -> bool:
    """Send SIGKILL, and wait for the workers to exit too. Return whether `process` was running."""
    if process.poll() is not None:
        return False
    children = process.children(recursive=True)
    for target in [process, *(children if include_children else [])]:
        with suppress(psutil.NoSuchProcess):
            target.kill()
    process.communicate(timeout=60)  # the pipe closes only when every worker has exited
    return True


def load_run_outputs(output_directory: Path) -> dict[str, object]:
    """Return each run's exact weights and losses, by run directory name."""
    outputs: dict[str, object] = {}
    for run_directory in sorted(path.parent for path in output_directory.glob("*/*/result.json")):
        weights = torch.load(run_directory / "last.ckpt", weights_only=True)["state_dict"]
        curves = json.loads((run_directory / "history.json").read_text())["curves"]
        outputs[run_directory.name] = {
            "weights": {name: tensor.numpy().tobytes() for name, tensor in weights.items()},
            "curves": {tag: curves[tag] for tag in ("loss/train", "loss/val")},
            "val_loss": json.loads((run_directory / "result.json").read_text())["val_loss"],
            "has_repeated_steps": has_repeated_steps(run_directory),
        }
    return outputs


def has_repeated_steps(run_directory: Path) -> bool:
    """Whether a logged step fails to increase. Read raw events, since TensorBoard purges these."""
    files = sorted(run_directory.glob("events.out.tfevents.*"))
    events = (event for file in files for event in LegacyEventFileLoader(str(file)).Load())
    steps = [
        event.step for event in events for value in event.summary.value if value.tag == "loss/train"
    ]
    return any(previous >= current for previous, current in pairwise(steps))


def complete_sweep(arguments: Sequence[str], output_directory: Path) -> dict[str, object]:
    process = start_sweep(arguments, output_directory)
    output, _ = process.communicate()
    if process.returncode:
        raise RuntimeError(output)
    return load_run_outputs(output_directory)


def main(target_kills: int) -> None:
    rng, arguments = random.Random(0), SWEEP.split()
    with tempfile.TemporaryDirectory() as root:
        expected = complete_sweep(arguments, Path(root, "uninterrupted"))
        total_kills = identical_kills = 0
        while total_kills < target_kills:
            output_directory = Path(root, f"from-{total_kills}")
            kill_count = 0
            while total_kills + kill_count < target_kills:
                if any(output_directory.glob("*/report.html")):
                    break
                process = start_sweep(arguments, output_directory)
                if rng.random() < 0.9:  # otherwise, kill during startup
                    wait_for_training(process, output_directory)
                time.sleep(rng.uniform(0, 2.5))
                kill_count += kill_process(process, include_children=rng.random() < 0.5)
            is_identical = complete_sweep(arguments, output_directory) == expected
            total_kills += kill_count
            identical_kills += kill_count * is_identical
            status = "identical" if is_identical else "DIFFERENT"
            print(f"a sweep killed {kill_count} times: {status}", flush=True)
    print(f"{identical_kills} of {total_kills} kills ended bit-identical")
    sys.exit(identical_kills != total_kills)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)

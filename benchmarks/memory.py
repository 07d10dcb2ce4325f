"""Check for memory growth: print the peak RSS in each quarter of a long sweep.

python -m benchmarks.memory [RUNS]
"""

import sys
import tempfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.kills import start_sweep


def main(run_count: int) -> None:
    sweep = f"-m norm=pre,post seed=range({run_count // 2}) depth=1 width=32 steps=10"
    rss_samples = []
    with tempfile.TemporaryDirectory() as output_directory:
        process = start_sweep(sweep.split(), Path(output_directory))
        for line in process.stdout:
            if line.startswith("["):  # printed when a run ends
                with suppress(psutil.NoSuchProcess):
                    workers = process.children(recursive=True)
                    worker_rss = max(worker.memory_info().rss for worker in workers)
                    rss_samples.append((process.memory_info().rss, worker_rss))
        if process.wait():
            sys.exit(f"The sweep exited with status {process.returncode}.")
    for name, column in zip(
        ("parent", "largest worker"), zip(*rss_samples, strict=True), strict=True
    ):
        boundaries = (quarter * len(column) // 4 for quarter in range(5))
        peaks = [max(column[begin:end]) for begin, end in pairwise(boundaries)]
        megabytes = ", ".join(f"{peak / 2**20:.0f}" for peak in peaks)
        print(f"{name}: {megabytes} MB; last quarter / first = {peaks[-1] / peaks[0]:.3f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)

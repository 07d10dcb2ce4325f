"""Measure the CPU time and peak memory to prepare a corpus and to reload it, by format and size.

    python benchmarks/corpus.py --megabytes 100 1000 --formats txt parquet jsonl.zst

Each load runs in a new process. The files are written to a temporary directory, which needs up to
four times the largest size.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from compression import zstd
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

lazy import pyarrow as pa
lazy from pyarrow.parquet import ParquetWriter

from lab.config.request import parse_run_config
from lab.data.standard_library import split_by_file
from lab.tasks import load_task

FORMATS = ("txt", "parquet", "jsonl.zst")


def iter_document_batches(megabytes: int, document_bytes: int) -> Iterator[list[str]]:
    """Yield batches of excerpts from the standard library, numbered so that each is unique."""
    text = b"".join(split_by_file()[0].values()).decode("ascii", errors="ignore")
    excerpt_bytes = document_bytes - 10
    document_count = megabytes * 10**6 // document_bytes
    batch_size = 10**7 // document_bytes
    for first_index in range(0, document_count, batch_size):
        indices = range(first_index, min(first_index + batch_size, document_count))
        starts = ((index, index * excerpt_bytes % (len(text) - excerpt_bytes)) for index in indices)
        yield [f"{index:9}{text[start : start + excerpt_bytes]}\n" for index, start in starts]


def write_corpus(path: Path, megabytes: int, document_bytes: int) -> None:
    batches = iter_document_batches(megabytes, document_bytes)
    if path.suffix == ".parquet":
        with ParquetWriter(path, pa.schema({"text": pa.string()})) as writer:
            for batch in batches:
                writer.write_table(pa.table({"text": batch}))
    elif path.suffix == ".zst":
        with zstd.open(path, "wt") as stream:
            for batch in batches:
                stream.write("".join(json.dumps({"text": text}) + "\n" for text in batch))
    else:
        with path.open("w", newline="") as stream:
            stream.writelines(map("".join, batches))


def measure_load(path: Path, tokenizer: str) -> tuple[float, float, str]:
    """Return the CPU seconds to load the task, the peak RSS in megabytes, and the data digest."""
    config = parse_run_config(["task=text", f"task.path={path}", f"task.tokenizer={tokenizer}"])
    start = time.process_time()
    task = load_task(config)
    assert task.unigram_loss > 0
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak_rss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.process_time() - start, megabytes, task.fingerprint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--record", type=int, default=1000, help="bytes in each document")
    parser.add_argument("--tokenizer", default="characters")
    arguments = parser.parse_args()
    print("    MB     format  CPU s  s per GB  peak MB  next load, CPU s  speed / first format's")
    for size in arguments.megabytes:
        baseline_seconds = None
        record_digests = set()
        for extension in arguments.formats:
            with tempfile.TemporaryDirectory() as directory:
                os.environ["LAB_CACHE"] = directory
                path = Path(directory, f"corpus.{extension}")
                with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
                    pool.submit(write_corpus, path, size, arguments.record).result()
                    loads = pool.map(measure_load, [path] * 2, [arguments.tokenizer] * 2)
                    (seconds, peak_megabytes, digest), (reload_seconds, _, _) = loads
            baseline_seconds = baseline_seconds or seconds
            # Each record ends with an end-of-document token, which a single text file lacks.
            if extension != "txt":
                record_digests.add(digest)
            assert len(record_digests) <= 1, "The record formats have different data digests."
            print(
                f"{size:6} {extension:>10} {seconds:6.1f} {1000 * seconds / size:9.1f} "
                f"{peak_megabytes:8.0f} {reload_seconds:17.3f} {baseline_seconds / seconds:23.2f}"
            )


if __name__ == "__main__":
    main()

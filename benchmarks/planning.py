"""Measure how much longer planning takes with 10,000 stored runs than in an empty `output_dir`.

python -m benchmarks.planning [RUNS]

The stored runs match the plan's data, size and seed, and differ only in weight decay, so the
planner must read every one. Times are CPU seconds, the best of three.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from lab.config.request import parse_request
from lab.report.run_summary import create_console
from lab.study.runner import run_study

RUN_SETTINGS = "task=dates depth=1 width=16 heads=2 steps=2 precision=32"


def time_command(arguments: str, output_directory: Path) -> float:
    start = time.process_time()
    request = parse_request(
        [*RUN_SETTINGS.split(), *arguments.split(), f"output_dir={output_directory}"]
    )
    run_study(request, create_console(quiet=True))
    return time.process_time() - start


def write_studies(
    output_directory: Path, template: Path, study_count: int, runs_per_study: int
) -> None:
    """Fill `output_directory` with copies of the run directory `template`."""
    manifest = json.loads((template.parent / "study.json").read_text())
    provenance = json.loads((template / "origin.json").read_text())
    (record,) = manifest["cells"]
    run_names = [f"run-{index}" for index in range(runs_per_study)]
    manifest["cells"] = [record | {"folder": name} for name in run_names]
    for study_index in range(study_count):
        study_directory = output_directory / f"study-{study_index}"
        for weight_decay, run_name in enumerate(run_names, 1 + study_index * runs_per_study):
            run_directory = study_directory / run_name
            run_directory.mkdir(parents=True)
            provenance["config"]["optimizer"]["weight_decay"] = weight_decay
            (run_directory / "origin.json").write_text(json.dumps(provenance))
            for filename in ("result.json", "history.json", "last.ckpt"):
                (run_directory / filename).hardlink_to(template / filename)
        (study_directory / "study.json").write_text(json.dumps(manifest))


def time_plan(output_directory: Path) -> float:
    return min(
        time_command("norm=pre,post seed=0,1,2 dry_run=true", output_directory) for _ in range(3)
    )


def main(run_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        time_command("study=template", root)
        (template,) = root.glob("template/seed=*")
        empty_seconds = time_plan(root / "empty")
        print(f"empty: {empty_seconds:.2f} s")
        for runs_per_study in (100, 10, 1):
            output_directory = root / str(runs_per_study)
            study_count = run_count // runs_per_study
            write_studies(output_directory, template, study_count, runs_per_study)
            extra_seconds = time_plan(output_directory) - empty_seconds
            print(f"{study_count:,} studies of {runs_per_study}: {extra_seconds:+.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)

"""Read the outputs of a study."""

import csv

from lab.stats.results import Results


def read_csv_rows(study_directory, name):
    with (study_directory / name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_result_rows(result, name="runs.csv"):
    return read_csv_rows(result.run_directories[0].parent, name)


def list_result_mtimes(runs):
    return [(run / "result.json").stat().st_mtime_ns for run in runs]


def load_variant_groups(project):
    return {group.label: group for group in Results.from_directory(project.study_directory).groups}

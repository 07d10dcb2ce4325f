"""Helpers for studies that a release stored."""

import csv


def read_differences(study_directory):
    with (study_directory / "comparisons.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "val_loss"]
    return [(row["variant"], row["verdict"], round(float(row["difference"]), 6)) for row in rows]

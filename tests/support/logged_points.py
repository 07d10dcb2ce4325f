"""Read back the points that a logger wrote."""

import csv

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def sort_approximate_points(triples):
    """Sort into a list, so that duplicates are detected. TensorBoard stores 32-bit floats."""
    return sorted((tag, step, pytest.approx(value, rel=1e-6)) for tag, step, value in triples)


def read_tensorboard_points(run_directory):
    events = EventAccumulator(str(run_directory)).Reload()
    tags = events.Tags()["scalars"]
    logged_points = sort_approximate_points(
        (tag, e.step, e.value) for tag in tags for e in events.Scalars(tag)
    )
    assert {"loss/train", "loss/val", "final/val_loss"} <= set(tags)
    return logged_points


def read_csv_points(directory):
    rows = list(csv.DictReader((directory / "metrics.csv").read_text().splitlines()))
    entries = ((k, int(row["step"]), v) for row in rows for k, v in row.items() if k != "step")
    return sorted((tag, step, float(value)) for tag, step, value in entries if value)

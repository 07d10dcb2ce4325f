"""Lightning's CSV, MLflow and W&B loggers, with the real libraries on local files."""

import json
import os

import pytest
import yaml

import lab
from lab.errors import InputError
from tests.support.logged_points import read_csv_points, read_tensorboard_points
from tests.support.loggers import (
    QUICK_ARGUMENTS,
    offline_loggers,  # noqa: F401
    read_mlflow_runs,
)
from tests.support.runs import TINY_SETTINGS, run_lab


def read_wandb_points(directory):
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = directory.glob("*.wandb")
    content, offset, payload, points = file.read_bytes(), 7, b"", []
    # The LevelDB log format has blocks of 32 KiB, and a 7-byte header on each fragment.
    while offset + 7 <= len(content):
        if (remaining_bytes := -offset % 32768) and remaining_bytes < 7:
            offset += remaining_bytes
            continue
        size, fragment_type = (
            int.from_bytes(content[offset + 4 : offset + 6], "little"),
            content[offset + 6],
        )
        payload, offset = payload + content[offset + 7 : offset + 7 + size], offset + 7 + size
        if fragment_type in (1, 4):
            items, payload = Record.FromString(payload).history.item, b""
            row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}
            step = row.pop("trainer/global_step", None)
            points += [(tag, step, value) for tag, value in row.items() if tag[0] != "_"]
    return sorted(points)


def test_csv_and_mlflow_match_tensorboard_for_each_run(tmp_path):
    output_directory = tmp_path / "é 100% #1"
    runs = run_lab(
        output_directory, *QUICK_ARGUMENTS, "norm=pre,post", "logger=[csv,mlflow]", "workers=2"
    ).run_directories
    logged = read_mlflow_runs(runs[0].parent)
    assert len(logged) == 2
    for run, norm in zip(runs, ["pre", "post"], strict=True):
        curves, parameters = logged[f"norm={norm} seed=0"]
        assert read_tensorboard_points(run) == read_csv_points(run / "csv") == curves
        assert (parameters["norm"], parameters["width"]) == (norm, "16")
        assert yaml.safe_load((run / "csv/hparams.yaml").read_text())["norm"] == norm
    assert list(tmp_path.iterdir()) == [output_directory]


def test_offline_wandb_creates_one_run_per_lab_run(tmp_path):
    import wandb

    try:
        runs = [
            run_lab(
                tmp_path, *QUICK_ARGUMENTS, f"seed={seed}", "logger=wandb", "logger.offline=true"
            ).run_directories[0]
            for seed in (0, 1, 1)
        ]
    finally:
        wandb.teardown()
    directories = sorted(runs[0].parent.glob("wandb/offline-run-*"), key=os.path.getctime)
    assert [read_wandb_points(directory) for directory in directories] == [
        read_tensorboard_points(run) for run in runs[:2]
    ]


def test_python_api_accepts_logger_class_and_rejects_instance(tmp_path):
    from pytorch_lightning.loggers import CSVLogger

    logger = {"_target_": CSVLogger, "save_dir": tmp_path / "é, (x)", "name": "seed${seed}"}
    lab.train(
        *QUICK_ARGUMENTS, **TINY_SETTINGS, seed=3, logger=[logger], output_dir=tmp_path, quiet=True
    )
    (run,) = (path.parent for path in tmp_path.glob("*/*/result.json"))
    assert read_tensorboard_points(run) == read_csv_points(tmp_path / "é, (x)" / "seed3" / run.name)
    with pytest.raises(InputError, match="pass the class"):
        lab.train(logger=CSVLogger(tmp_path))

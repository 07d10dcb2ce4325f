"""A user-defined logger, and an offline environment for the logger libraries."""

import os

import pytest

QUICK_ARGUMENTS = "task=recall", "trainer.log_every=2", "trainer.evaluations=2"

JSONL_LOGGER_SOURCE = """
import json
from pytorch_lightning.loggers import Logger

class JsonLinesLogger(Logger):
    name, version = "jsonl", 0

    def __init__(self, file: str, api_key: str = ""):
        self.file = file

    def log_hyperparams(self, params): ...

    def log_metrics(self, metrics, step=None):
        with open(self.file, "a") as file:
            print(json.dumps([step, metrics]), file=file)
"""


@pytest.fixture(autouse=True)
def offline_loggers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))


def read_mlflow_runs(study_directory):
    """Map each MLflow run name to the run's points and parameters."""
    from mlflow import MlflowClient

    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    client, runs_by_name = MlflowClient((study_directory / "mlruns").as_uri()), {}
    for run in client.search_runs(
        [client.get_experiment_by_name(study_directory.name).experiment_id]
    ):
        assert run.info.status == "FINISHED" and run.info.run_name not in runs_by_name
        curves = (client.get_metric_history(run.info.run_id, tag) for tag in run.data.metrics)
        logged = sorted((m.key, m.step, m.value) for curve in curves for m in curve)
        runs_by_name[run.info.run_name] = logged, run.data.params
    return runs_by_name

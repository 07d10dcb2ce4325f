"""Parse and validate the arguments of loggers and callbacks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import lab
from lab.config.request import parse_request
from lab.errors import InputError
from tests.support.loggers import (
    JSONL_LOGGER_SOURCE,
    QUICK_ARGUMENTS,
    offline_loggers,  # noqa: F401
)
from tests.support.runs import add_tiny_defaults, run_lab

CSV_LOGGER_TARGET = "pytorch_lightning.loggers.CSVLogger"


def parse_integrations(*arguments):
    (spec,) = parse_request(arguments).variant_specs
    return [
        (a.target.rpartition(".")[2], json.loads(a.arguments)) for a in spec.config.integrations
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        ["logger=csv", "logger.name=x"],
        ["logger=csv", "logger.csv.name=x"],
        ["+logger=CSVLogger", "++logger.name=x"],
        [f"logger={CSV_LOGGER_TARGET}", "logger.name=x"],
        ["logger._target_=CSVLogger", "logger.name=x", "~callbacks"],
        [f"logger._target_={CSV_LOGGER_TARGET}", "logger.name=x"],
        [f"+logger._target_={CSV_LOGGER_TARGET}", "+logger.name=x"],
        [f"logger={{_target_: {CSV_LOGGER_TARGET}, name: x}}"],
        [f"logger=[{{_target_: {CSV_LOGGER_TARGET}, name: x}}]"],
        [f"logger.mine._target_={CSV_LOGGER_TARGET}", "logger.mine.name=x"],
        ["experiment=nested.yaml"],
        ["experiment=listed.yaml"],
        ["experiment=hydra.yaml"],
        ["preset=nested.yaml"],
        ["experiment=other.yaml", "logger=csv", "logger.name=x"],
        ["preset=other.yaml", f"logger._target_={CSV_LOGGER_TARGET}", "logger.name=x"],
        ["config_dir=conf", "logger=mine"],
        ["config_dir=conf", "logger=template"],
        ["config_dir=conf", "logger=many", "logger.mlflow=null"],
    ],
    ids=" ".join,
)
def test_equivalent_logger_syntaxes_parse_identically(arguments, tmp_path):
    (tmp_path / "conf/logger").mkdir(parents=True)
    for name, text in {
        "nested": f"logger:\n  _target_: {CSV_LOGGER_TARGET}\n  name: x",
        "listed": f"logger:\n  - _target_: {CSV_LOGGER_TARGET}\n    name: x",
        "hydra": "defaults:\n  - override /logger: csv\nlogger:\n  csv:\n    name: x",
        "other": "logger: mlflow\nlogger.run_name: y",
        "conf/logger/mine": f"_target_: {CSV_LOGGER_TARGET}\nname: x",
        "conf/logger/template": f"csv:\n  _target_: {CSV_LOGGER_TARGET}\n  name: x",
        "conf/logger/many": "defaults: [template, mlflow, _self_]",
    }.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    assert parse_integrations(*arguments) == [("CSVLogger", {"name": "x"})]


def test_logger_list_selects_several_loggers_instead_of_an_axis(tmp_path):
    (tmp_path / "both.yaml").write_text("logger: [csv, wandb]\nlogger.wandb.tags: [a, b]")
    expected = [("CSVLogger", {}), ("WandbLogger", {"tags": ["a", "b"]})]
    assert parse_integrations("experiment=both.yaml") == expected
    assert parse_integrations("logger=csv,wandb", "logger.wandb.tags=[a,b]") == expected
    assert parse_integrations("experiment=both.yaml", "logger=wandb") == expected[1:]
    assert parse_integrations("experiment=both.yaml", "logger=null") == []


def test_user_logger_with_kwargs_accepts_any_keyword(tmp_path):
    (tmp_path / "jsonl.py").write_text(
        JSONL_LOGGER_SOURCE.replace('api_key: str = ""', "**options")
    )
    arguments = "logger._target_=jsonl.JsonLinesLogger", "logger.file=j", "logger.any=1"
    assert parse_integrations(*arguments) == [("JsonLinesLogger", {"file": "j", "any": 1})]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("logger=wanb", "Did you mean 'wandb'"),
        ("trainer.logger=csv", "Did you mean 'logger'"),
        ("logger=wandb logger.projcet=x", "Did you mean 'logger.project'"),
        ("logger=csv logger.flush_logs_every_n_steps=often", "valid integer"),
        ("logger.project=x", "none is selected"),
        ("logger=csv logger.wandb.project=x", "without logger=wandb"),
        ("logger=[csv,mlflow] logger.prefix=x", "logger.csv.prefix or"),
        ("logger=csv logger.name=a,b", "would train the same run"),
        ("logger=csv logger.version=1 seed=0,1", "several runs in one location"),
        ("logger=mlflow logger.log_model=true", "without callbacks=model_checkpoint"),
        ("logger._target_=lightning.pytorch.loggers.CSVLogger", f"write {CSV_LOGGER_TARGET}"),
        ("logger._target_=pytorch_lightning.loggers.CVSLogger", "Cannot find"),
        ("logger._target_=aim_is_absent.AimLogger", "not installed"),
        ("logger._target_=pathlib.Path", "not a subclass"),
    ],
)
def test_invalid_logger_arguments_raise_input_error_before_training(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_lab(tmp_path / "out", *arguments.split())
    assert not (tmp_path / "out").exists()


def test_missing_logger_package_is_reported_without_importing_torch(tmp_path):
    block_imports = "import sys, runpy; sys.modules.update(wandb=None, torch=None)"
    program = f"{block_imports}; runpy.run_module('lab.run', run_name='__main__')"
    root = str(Path(lab.__file__).parents[1])
    command = [sys.executable, "-c", program, *add_tiny_defaults("logger=wandb")]
    process = subprocess.run(command, env=os.environ | {"PYTHONPATH": root}, capture_output=True)
    assert process.returncode == 2
    assert process.stderr.count(b"\n") == 1 and b"pip install wandb" in process.stderr
    assert not any(tmp_path.iterdir())


def test_loading_stored_run_imports_no_integration_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "untrusted.py").write_text(f"open('ran', 'w')\n{JSONL_LOGGER_SOURCE}")
    (run,) = run_lab(tmp_path / "out", *QUICK_ARGUMENTS).run_directories
    config, target = yaml.safe_load((run / "config.yaml").read_text()), "untrusted.JsonLinesLogger"
    provenance = json.loads((run / "origin.json").read_text())
    for injected, is_loadable in [
        ({"callbacks": f"{target}()"}, True),
        ({"integrations": [{"group": "logger", "name": "x", "target": target}]}, True),
        ({"logger": {"_target_": target}}, False),
        ({"callbacks": {"x": {"_target_": target}}}, False),
    ]:
        (run / "config.yaml").write_text(yaml.safe_dump(config | injected))
        (run / "origin.json").write_text(
            json.dumps(provenance | {"config": provenance["config"] | injected})
        )
        if is_loadable:
            lab.load(run)
        else:
            with pytest.raises(InputError, match="damaged"):
                lab.load(run)
        lab.compare(run.parent)
        run_lab(tmp_path / "out", *QUICK_ARGUMENTS, "dry_run=true")
    assert not (tmp_path / "ran").exists()
    parse_request([f"logger._target_={target}", "logger.file=j.txt"])  # positive control
    assert (tmp_path / "ran").exists()

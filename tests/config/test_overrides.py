"""Parsing of `key=value` arguments."""

import random

import pytest

from lab.config.request import parse_request


@pytest.mark.parametrize(
    ("arguments", "equivalent"),
    [
        ("norm=pre,sandwich +norm=post", "norm=post"),
        ("attention={window:4,gate:true} attention.window=8", "attention={window:8,gate:true}"),
        ("attention=latent attention={kv_rank:4}", "attention=latent attention.kv_rank=4"),
        ("logger=[{_target_:CSVLogger,name:x}] ~logger", "logger=null"),
        ("experiment=gated experiment=shape shape=x shape=a", "experiment=shape shape=a"),
    ],
)
def test_last_value_of_a_repeated_key_applies(arguments, equivalent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shape.yaml").write_text("axes: {shape: {a: {depth: 1}, b: {depth: 2}}}")
    assert (
        parse_request(arguments.split()).variant_specs
        == parse_request(equivalent.split()).variant_specs
    )


def test_plan_reports_a_repeated_key(project):
    project.run_command("lr=0.5 norm=post lr=0.01 dry_run=true")
    assert "'lr' is set 2 times. The last value applies: lr=0.01." in project.stdout
    assert project.stdout.count("times") == 1


def test_path_with_special_characters_is_preserved():
    rng = random.Random(0)
    for _ in range(100):
        name = "a" + "".join(rng.choices("é漢 =~(#&,${}[]:+@%", k=8)) + "z"
        request = parse_request([f"output_dir=/{name}", "task=text", f'task.path="/{name}"'])
        assert request.options.output_dir == request.variant_specs[0].config.task.path == f"/{name}"


def test_comma_in_an_existing_filename_is_not_a_sweep(tmp_path):
    (path := tmp_path / "war, peace.txt").touch()
    assert not parse_request(["task=text", f"task.path={path}"]).axes
    assert len(parse_request(["task=text", "task.path=a.txt,b.txt"]).variant_specs) == 2

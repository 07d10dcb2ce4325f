"""The public Python API in `lab`."""

import importlib
import pkgutil
import subprocess
import sys

import numpy as np
import pytest

import lab
from lab.errors import InputError
from tests.support.runs import TINY_SETTINGS, run_lab


def test_importing_lab_imports_nothing_else():
    script = "import lab, sys; print(*sys.modules); lab.compare; print(*sys.modules)"
    before, after = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert not {"lab.api", "numpy", "hydra"} & set(before.split())
    assert "lab.api" in after.split() and "torch" not in after.split()


def test_importing_a_command_module_keeps_api_names_callable():
    for module in pkgutil.iter_modules(lab.__path__):
        if module.name in lab.__all__:
            importlib.import_module(f"lab.{module.name}")
    assert all(callable(getattr(lab, name)) for name in lab.__all__)
    assert set(lab.__all__) <= set(dir(lab))
    assert not hasattr(lab, "trian")


def test_string_and_keyword_settings_give_equal_configs():
    from_strings = lab.build(
        "norm=post", "attention.kv_heads=2", "bias=true", "clip=null", "lr=1e-5"
    )
    from_keywords = lab.build(norm="post", attention={"kv_heads": 2}, bias=True, clip=None, lr=1e-5)
    assert from_strings.config == from_keywords.config
    assert from_keywords.config.kv_heads == 2


def test_description_and_attention_maps_render_as_html(tmp_path):
    description = lab.describe("norm=post", arch="encoder_decoder", **TINY_SETTINGS)
    lines = repr(description).splitlines()
    (masked,), (cross,) = (
        [x for x in lines if word in x] for word in ("masked", "encoder's output")
    )
    assert "cross" in cross and lines.index("Decoder layer 1 of 1") < lines.index(masked)
    assert description._repr_html_().startswith("<img ") and masked in description._repr_html_()
    maps = lab.train(task="dates", output_dir=tmp_path, quiet=True, **TINY_SETTINGS).attention(
        "3 mars 2026"
    )
    assert maps._repr_html_().count("<img ") == len(maps) == 3


def test_build_with_vocab_size_reads_no_data():
    assert len(lab.build(task="text", vocab_size=50, **TINY_SETTINGS).embedding) == 50


def test_train_and_the_command_line_share_one_run(tmp_path, capsys):
    output_directory = tmp_path / "é, a=b"
    run = lab.train(task="dates", output_dir=output_directory, quiet=True, **TINY_SETTINGS)
    assert not capsys.readouterr().out
    assert run.result.steps == TINY_SETTINGS["steps"]
    assert run_lab(output_directory, "task=dates").run_directories == [run.folder]


def test_iterable_setting_becomes_a_sweep_axis(tmp_path, monkeypatch):
    requests = []
    monkeypatch.setattr("lab.api.run_study", lambda r, _: requests.append(r) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        lab.sweep("ffn=relu,gelu", lr=np.array([1e-3, 1e-2]), norm=("pre", "post"), seed=range(3))
    assert requests[0].seeds == [0, 1, 2]
    assert len(requests[0].variant_specs) == 8
    assert list(requests[0].axes["lr"]) == ["0.001", "0.01"]


def test_sweep_and_compare_give_the_same_comparison(tmp_path):
    comparison = lab.sweep(
        task="dates", output_dir=tmp_path, study="mine", quiet=True, **TINY_SETTINGS
    )
    assert repr(comparison) == repr(lab.compare(str(tmp_path / "mine"))) != ""


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.build(nrom="pre"), "Did you mean 'norm'"),
        (lambda: lab.build(norm=["pre", "post"]), "one model"),
        (lambda: lab.build({"norm": "pre"}), "as strings"),
        (lambda: lab.train(seed=[0, 1]), "lab.sweep"),
        (lambda: lab.sweep(norm=[]), "no values"),
        (lambda: lab.sweep(dry_run=True), "command line"),
        (lambda: lab.compare(__file__), "is a file"),
    ],
)
def test_invalid_call_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()

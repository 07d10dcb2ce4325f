"""A class from a notebook's cell, which has no file."""

import hashlib
import math
import subprocess
import sys

import pytest
import torch

import lab
from lab.errors import InputError
from lab.model import FeedForward
from lab.plugins import notebook_classes
from tests.support.notebook import run_cells
from tests.support.project import SMALL_ARGUMENTS, edit_json
from tests.support.runs import TINY_SETTINGS

CELL = """
import torch
from lab.model import FeedForward
SCALE = {scale}
def squash(x):
    return torch.tanh(x * SCALE)
class Mine(FeedForward):
    def __init__(self, parts, shift: float = 0.0):
        super().__init__(parts)
        self.shift = shift
    def forward(self, x, context):
        return super().forward(squash(x) + self.shift, context)
"""


def define_sourceless_class(scale, blank_lines=0):
    """Execute the cell in `__main__` with no source available, so that the class is pickled."""
    namespace = {"__name__": "__main__"}
    exec("\n" * blank_lines + CELL.format(scale=scale), namespace)
    return namespace["Mine"]


def test_notebook_class_builds_trains_and_sweeps(tmp_path, capsys):
    user_class, settings = (
        define_sourceless_class(2),
        {**TINY_SETTINGS, "task": "recall", "output_dir": tmp_path},
    )
    assert isinstance(
        lab.build(ffn=user_class, **TINY_SETTINGS).stack.layers[0].branches["ffn"], user_class
    )
    first = lab.train(ffn=user_class, **settings)
    assert (
        lab.train(ffn=define_sourceless_class(2, blank_lines=3), **settings).folder == first.folder
    )
    assert (
        lab.train(ffn=define_sourceless_class(3), **settings).result.val_loss
        != first.result.val_loss
    )
    prompt = "aQ kB cD eF k"
    assert lab.load(first.folder, define_sourceless_class(2)).generate(prompt) == first.generate(
        prompt
    )
    with pytest.raises(InputError, match="not a plug-in that this run used"):
        lab.load(first.folder, define_sourceless_class(3))
    comparison = lab.sweep("ffn.shift=0,1", ffn=["relu", user_class], seed=[0, 1], **settings)
    assert [contrast.variant for contrast in comparison.verdicts] == [
        f"ffn.shift={shift} ffn=Mine.py" for shift in (0, 1)
    ]


def read_plugin_file(user_class):
    with notebook_classes.open_class_registry() as register_class:
        return notebook_classes.get_registered_file(register_class(user_class)).read_text()


def test_source_is_stored_and_opens_under_another_bytecode_version(project, monkeypatch):
    user_class = run_cells(CELL.format(scale=2))["Mine"]
    run = lab.train(*SMALL_ARGUMENTS.split(), ffn=user_class)
    assert isinstance(run.model.stack.layers[0].branches["ffn"], user_class)
    (snapshot,) = run.folder.glob("plugins/*/Mine.py")
    assert "return torch.tanh(x * SCALE)" in snapshot.read_text()
    assert run.config.ffn.plugin.sha256 == hashlib.sha256(snapshot.read_bytes()).hexdigest()

    monkeypatch.setattr(notebook_classes, "BYTECODE_COMMENT", "# Bytecode: cpython-399")
    same_class = run_cells("\n\n" + CELL.format(scale=2))["Mine"]
    for supplied in (snapshot, same_class):
        assert lab.load(run.folder, supplied).generate("12") == run.generate("12")
    assert lab.train(*SMALL_ARGUMENTS.split(), ffn=same_class).folder == run.folder
    with pytest.raises(InputError, match="not a plug-in that this run used"):
        lab.load(run.folder, run_cells(CELL.format(scale=3))["Mine"])


DEPENDENCIES = """
import functools, math
import numpy as np
import torch
import torch.nn.functional as F
from lab.model import FeedForward
UNUSED, x = "unreferenced", object()
GAINS = torch.tensor([0.5, 2.0])
OFFSETS = np.array([1, 2], dtype=np.int32)
ACTIVATIONS = {"gelu": F.gelu, "elu": functools.partial(F.elu, alpha=0.5)}
halve = lambda x: x / 2
@functools.cache
def get_gain(index):
    return float(GAINS[index]) * math.pi + int(OFFSETS[index])
class Base(FeedForward):
    @torch.no_grad()
    def get_scale(self):
        return get_gain(1)
"""
FACTORY = """
def create_class(name):
    class Mine(Base):
        def forward(self, x, context):
            return self.get_scale() * super().forward(ACTIVATIONS[name](halve(x)), context)
    return Mine
"""


def test_source_includes_the_dependencies_from_other_cells():
    user_class = run_cells(DEPENDENCIES, FACTORY)["create_class"]("elu")
    source = read_plugin_file(user_class)
    assert "pickle" not in source and "unreferenced" not in source
    ffn = lab.build(ffn=user_class, vocab_size=8, **TINY_SETTINGS).stack.layers[0].branches["ffn"]
    x = torch.randn(1, 3, TINY_SETTINGS["width"])
    activated = torch.nn.functional.elu(x / 2, alpha=0.5)
    expected = (2 * math.pi + 2) * FeedForward.forward(ffn, activated, None)
    torch.testing.assert_close(ffn(x, None), expected)


def test_source_is_found_in_the_repl_and_in_a_script(tmp_path):
    script = (
        "class Mine:\n    def get(self):\n        return LIMIT\n\nLIMIT = 3\n"
        "from lab.plugins.notebook_classes import _write_plugin_file\n"
        "print(_write_plugin_file(Mine).read_text())\n"
    )
    (tmp_path / "script.py").write_text(script)
    outputs = [
        subprocess.run([sys.executable, argument], input=script, capture_output=True, text=True)
        for argument in ("-i", tmp_path / "script.py")
    ]
    assert outputs[0].stdout == outputs[1].stdout
    assert outputs[0].stdout.startswith("LIMIT = 3\n\n\nclass Mine:")


@pytest.mark.parametrize(
    "edit", ["Mine.gain = 2", "Mine.__init__.__wrapped__.__defaults__ = (1.,)"]
)
def test_class_that_differs_from_its_source_is_pickled(edit):
    assert "pickle.loads" in read_plugin_file(run_cells(CELL.format(scale=2), edit)["Mine"])


def test_pickled_class_follows_a_reassigned_global():
    namespace = {"__name__": "__main__"}
    exec(CELL.format(scale=2), namespace)
    x, outputs = torch.ones(1, 2, TINY_SETTINGS["width"]), []
    for namespace["SCALE"] in (2, 0.5):
        model = lab.build(ffn=namespace["Mine"], vocab_size=8, **TINY_SETTINGS)
        outputs.append(model.stack.layers[0].branches["ffn"](x, None))
    assert not torch.allclose(*outputs)


@pytest.mark.parametrize("init", ["zero_out", "xavier"])
def test_class_pickled_by_another_python_is_verified_by_the_fingerprint(project, init):
    run = lab.train(*SMALL_ARGUMENTS.split(), ffn=define_sourceless_class(2), init=init)
    edit_json(run.folder / "origin.json", lambda o: o["versions"].update(python="3.11.7"))
    same_class, different_class = (run_cells(CELL.format(scale=scale))["Mine"] for scale in (2, 3))
    assert lab.load(run.folder, same_class).generate("12") == run.generate("12")
    with pytest.raises(InputError, match="Mine does not reproduce this run"):
        lab.load(run.folder, different_class)

"""Helpers for the tests of the captured step."""

import json

import pytest
import torch

from lab.training.cuda_graph import backend
from tests.support.runs import load_result_json


def approximate_for_device(device, value):
    """A trace is exact. On a GPU, even two eager runs differ slightly."""
    return pytest.approx(
        value, rel=0 if device == "cpu" else 2e-3, abs=0 if device == "cpu" else 1e-5
    )


def write_ffn_plugin(directory, body, name="custom_ffn"):
    """Write an FFN whose forward pass first runs `body`, which may set `gain`."""
    path = directory / f"{name}.py"
    path.write_text(f"""
import itertools, os, random, signal, torch
from lab.model import FeedForward
CALLS, COUNT = [0], itertools.count()
class CustomFFN(FeedForward):
    calls = 0
    def __init__(self, parts):
        super().__init__(parts)
        self.average = torch.zeros((), device="cpu")
        self.register_buffer("ticks", torch.zeros(()))
    def forward(self, x, context):
        gain = 1.0
        if self.training and type(x) is torch.Tensor and not x.is_meta:
            {body}
        return gain * super().forward(x, context)
""")
    return f"ffn={path}"


def freeze_replay_inputs(monkeypatch, device, get_tensors):
    """Patch the backend so that replays read the capture-time values of `get_tensors(learner)`."""
    base = backend.GRAPH_BACKENDS[device]

    class FrozenInputBackend(base):
        def capture_step(self, step):
            replay, tensors = super().capture_step(step), get_tensors(step.__self__.learner)
            frozen = [tensor.clone() for tensor in tensors]

            def replay_with_frozen_inputs():
                current = [tensor.clone() for tensor in tensors]
                torch._foreach_copy_(tensors, frozen)
                output = replay()
                torch._foreach_copy_(tensors, current)
                return output

            return replay_with_frozen_inputs

    monkeypatch.setitem(backend.GRAPH_BACKENDS, device, FrozenInputBackend)


def get_learning_rates(learner):
    return [group["lr"] for optimizer in learner.optimizers for group in optimizer.param_groups]


class CommandRunner:
    def __init__(self, project, device):
        self.project, self.device = project, device

    def __call__(self, arguments):
        """Run the command, and return the result and curve values that do not depend on time."""
        self.project.run_command(f"{arguments} trainer.accelerator={self.device}")
        self.directory = self.project.result.run_directories[0]
        self.result = load_result_json(self.directory)
        curves = json.loads((self.directory / "history.json").read_text())["curves"]
        values = {key: self.result[key] for key in ("val_loss", "tokens", "steps")}
        for tag in ("loss/train", "loss/val", "learning_rate"):
            values |= {f"{tag} {step}": value for step, value in curves[tag]}
        return values

    def run_eagerly(self, arguments):
        values = self(f"{arguments} trainer.capture=false output_dir=eager")
        assert (self.result["captured"], self.result["capture_failure"]) == (False, None)
        return approximate_for_device(self.device, values)

    @property
    def log(self):
        return (self.directory / "log.txt").read_text()


SYNCHRONIZING_BODY = "gain = 1 / (1 + next(self.parameters()).std().item())"

"""Tracing a layer into a graph."""

import torch

from lab.diagrams.description import describe_model
from lab.diagrams.trace import format_layer_widths, trace_layer
from lab.model import build
from tests.support.diagrams import trace_single_layer
from tests.support.example_plugins import EXAMPLE_OVERRIDES
from tests.support.models import VOCAB_SIZE, build_model_config
from tests.support.plugin_checks import write_plugin


def list_node_inputs(*arguments):
    return [
        (node.label, sorted(s.label for s in node.inputs))
        for node in trace_single_layer(*arguments)
    ][1:-1]


def test_traced_graph_matches_layer_equation():
    assert list_node_inputs("block=parallel") == [
        ("LayerNorm", ["x"]),
        ("attention", ["LayerNorm"]),
        ("ffn", ["LayerNorm"]),
        ("+", ["attention", "ffn", "x"]),
    ]
    assert list_node_inputs("block=parallel", "block.shared_norm=false")[-1] == (
        "+",
        ["attention", "ffn", "x"],
    )
    assert list_node_inputs("norm=deepnorm", "depth=8")[:4] == [
        ("× 2", ["x"]),
        ("attention", ["x"]),
        ("+", ["attention", "× 2"]),
        ("LayerNorm", ["+"]),
    ]
    assert format_layer_widths(trace_single_layer("block=parallel")) == "16 → (2 × 8 ‖ 64) → 16"


def test_plugin_operations_are_traced():
    labels = [node.label for node in trace_single_layer(*EXAMPLE_OVERRIDES)]
    assert labels[:6] == ["x", "DynamicTanh", "first_ffn", "× 0.5", "× learned", "+"]
    assert (
        "g · tanh(α x) + b"
        in describe_model(build_model_config(*EXAMPLE_OVERRIDES), VOCAB_SIZE).text
    )


def test_subtraction_is_labeled_with_coefficients(tmp_path):
    source = "class Mine(Placement):\n  def forward(self, x, f): return x - f(x)"
    assert list_node_inputs(write_plugin(tmp_path, "norm", source))[1][0] == "+1 (x) -1 (attention)"


def test_tracing_does_not_modify_model():
    model, tokens = build(build_model_config(), VOCAB_SIZE), torch.arange(5)[None]
    before = model(tokens)
    trace_layer(model, model.stack, 1)
    assert torch.equal(model(tokens), before)

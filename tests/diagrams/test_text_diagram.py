"""Rendering a traced layer as text."""

from lab.diagrams.text_diagram import render_text_diagram
from tests.support.diagrams import trace_single_layer


def test_parallel_layer_renders_with_skip_lanes():
    lines = [
        line[:18].rstrip() for line in render_text_diagram(trace_single_layer("block=parallel"))
    ]
    assert lines == [
        "╭────── x",
        "│       ↓",
        "│   ╭── LayerNorm",
        "│   │   ↓",
        "│ ╭─│── masked att",
        "│ │ │",
        "│ │ ╰─▶ ffn",
        "│ │     ↓",
        "╰─┴───▶ +",
        "        ↓",
        "        next layer",
    ]

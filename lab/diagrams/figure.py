"""Draw traced layers as a figure, with one column per layer."""

import textwrap
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from lab.diagrams.text_diagram import assign_skip_lanes, format_shape
from lab.diagrams.trace import TraceNode
from lab.errors import InputError
from lab.report.plots.figure_grid import FIGURE_STYLE
from lab.report.plots.fonts import escape_missing_glyphs, select_font_families

FILL_COLORS = {"stream": "white", "branch": "#cfe6f5", "norm": "#fbe8bd", "operation": "#eeeeee"}
LINE_COLOR, ENCODER_OUTPUT_COLOR = "#444444", "#0072b2"
# In inches.
ROW_HEIGHT, COLUMN_WIDTH, GUTTER_WIDTH = 0.58, 1.6, 0.3
LANE_WIDTH, CHARACTER_WIDTH = 0.16, 0.075


class Box(NamedTuple):
    """A node's center and half extents."""

    x: float
    y: float
    half_width: float
    half_height: float


def save_layer_figure(layers: dict[str, list[TraceNode]], path: Path) -> None:
    figure = draw_layer_figure(layers)
    try:
        with matplotlib.rc_context(FIGURE_STYLE):
            figure.savefig(path, dpi=160)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def draw_layer_figure(layers: dict[str, list[TraceNode]]) -> Figure:
    labels = [*layers, *(node.label for nodes in layers.values() for node in nodes)]
    with matplotlib.rc_context(FIGURE_STYLE | {"font.family": select_font_families(labels)}):
        figure = Figure()
        axes = figure.add_axes((0, 0, 1, 1))
        left = 0.0
        boxes: dict[TraceNode, Box] = {}
        gutters: dict[TraceNode, float] = {}  # the gutter's x, by cross-attention node
        for title, nodes in layers.items():
            gutters |= {node: left + GUTTER_WIDTH / 2 for node in nodes if node.has_cross_attention}
            left, layer_boxes = _draw_layer(axes, title, nodes, left + GUTTER_WIDTH)
            boxes |= layer_boxes
        bottom = min(box.y for box in boxes.values()) - 0.35
        encoders = [nodes for title, nodes in layers.items() if title.startswith("Encoder")]
        for node, gutter in gutters.items():
            _draw_encoder_arrow(axes, boxes[encoders[-1][-1]], boxes[node], gutter, bottom)
        if gutters:
            bottom -= 0.25
        right, top = left + 0.25, 0.65 + 0.16 * (max(map(len, layers)) // 22)
        axes.set(xlim=(0, right), ylim=(bottom, top))
        axes.set_axis_off()
        figure.set_size_inches(right, top - bottom)
    return figure


def _draw_encoder_arrow(
    axes: Axes, encoder: Box, target: Box, gutter: float, bottom: float
) -> None:
    """Draw an arrow from `encoder` down to `bottom`, up `gutter`, and into the top of `target`."""
    x, top = target.x - 0.7 * target.half_width, target.y + target.half_height
    points = [(encoder.x, encoder.y - encoder.half_height), (encoder.x, bottom), (gutter, bottom)]
    _draw_arrow(
        axes, [*points, (gutter, top + 0.16), (x, top + 0.16), (x, top)], ENCODER_OUTPUT_COLOR
    )
    label = "the encoder's output: keys and values"
    axes.text(
        encoder.x - 0.55, bottom - 0.13, label, color=ENCODER_OUTPUT_COLOR, va="center", fontsize=8
    )


def _draw_arrow(axes: Axes, points: list[tuple[float, float]], color: str) -> None:
    axes.plot(*zip(*points[:-1], strict=True), color=color, linewidth=0.9)
    arrow = {"arrowstyle": "-|>", "color": color, "lw": 0.9, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", points[-1], points[-2], arrowprops=arrow)


def _draw_layer(
    axes: Axes, title: str, nodes: list[TraceNode], left: float
) -> tuple[float, dict[TraceNode, Box]]:
    """Draw one layer, with independent nodes side by side. Return its right edge and its boxes."""
    row_by_node: dict[TraceNode, int] = {}
    for node in nodes:
        row_by_node[node] = max((row_by_node[source] + 1 for source in node.inputs), default=0)
    rows = [
        [s for s in nodes if row_by_node[s] == row] for row in range(max(row_by_node.values()) + 1)
    ]
    edges = [(source, node) for node in nodes for source in node.inputs]
    skips = assign_skip_lanes(
        {(nodes.index(a), nodes.index(b)) for a, b in edges if row_by_node[b] - row_by_node[a] > 1}
    )
    nodes_left = left + LANE_WIDTH * (max(skips.values(), default=0) + 1)
    width = COLUMN_WIDTH * max(map(len, rows))
    centers = {
        node: (
            nodes_left + width / 2 + COLUMN_WIDTH * (column - (len(row) - 1) / 2),
            -ROW_HEIGHT * row_by_node[node],
        )
        for row in rows
        for column, node in enumerate(row)
    }
    axes.text(
        nodes_left + width / 2,
        0.4,
        textwrap.fill(escape_missing_glyphs(title), 28),
        va="bottom",
        ha="center",
        weight="bold",
    )
    boxes = {node: _draw_node(axes, node, *centers[node]) for node in nodes}
    for source, node in edges:
        start, end = boxes[source], boxes[node]
        x0, y0, x1, y1 = start.x, start.y, end.x, end.y
        points = [(x0, y0 - start.half_height), (x1, y1 + end.half_height)]
        if (lane := skips.get((nodes.index(source), nodes.index(node)))) is not None:
            x, below, above = (
                nodes_left - LANE_WIDTH * lane,
                y0 - ROW_HEIGHT / 2,
                y1 + ROW_HEIGHT / 2,
            )
            # Route through the gap between rows, unless the node is leftmost in its row.
            departure = [points[0], (x0, below), (x, below)]
            arrival = [(x, above), (x1 - 0.1, above), (x1 - 0.1, points[1][1])]
            if rows[row_by_node[source]][0] is source:
                departure = [(x0 - start.half_width, y0), (x, y0)]
                if start.half_width < 0.5 and source.inputs:  # arrows may end at that side
                    departure = [points[0], (x0, y0 - 0.22), (x, y0 - 0.22)]
            if rows[row_by_node[node]][0] is node:
                arrival = [(x, y1), (x1 - end.half_width, y1)]
            points = [*departure, *arrival]
        _draw_arrow(axes, points, LINE_COLOR)
    return nodes_left + width, boxes


def _draw_node(axes: Axes, node: TraceNode, x: float, y: float) -> Box:
    lines = [escape_missing_glyphs(node.title)]
    if node.category == "stream":
        lines.append(format_shape(node.shape))
    elif node.category == "branch" and node.inner_size_label:
        lines.append(node.inner_size_label)
    min_half_width = 0 if node.category == "operation" else 0.55
    half_width = max(max(map(len, lines)) * CHARACTER_WIDTH / 2 + 0.1, min_half_width)
    half_height = 0.04 + 0.07 * len(lines)
    corner, style = (x - half_width, y - half_height), "round,pad=0,rounding_size=0.06"
    fill = FILL_COLORS[node.category]
    axes.add_patch(
        FancyBboxPatch(
            corner, 2 * half_width, 2 * half_height, style, fc=fill, ec=LINE_COLOR, lw=0.8
        )
    )
    axes.text(x, y, "\n".join(lines), ha="center", va="center", fontsize=8)
    return Box(x, y, half_width, half_height)

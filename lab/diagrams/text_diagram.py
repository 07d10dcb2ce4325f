"""Render a traced layer as text: one node per line, with skip connections in the left margin."""

from lab.diagrams.trace import TensorShape, TraceNode

SkipConnection = tuple[int, int]  # the rows of the source node and of the target node


def assign_skip_lanes(skips: set[SkipConnection]) -> dict[SkipConnection, int]:
    """Assign each skip connection a lane. The shortest are innermost, to reduce crossings.

    Connections from the same node may share a lane.
    """
    lanes: dict[SkipConnection, int] = {}
    for start, end in sorted(skips, key=lambda skip: (skip[1] - skip[0], skip)):
        occupied = {lane for (a, b), lane in lanes.items() if a != start and a < end and start < b}
        lanes[start, end] = min(set(range(len(lanes) + 1)) - occupied)
    return lanes


def format_shape(shape: TensorShape) -> str:
    return " × ".join(map(str, shape))


def render_text_diagram(nodes: list[TraceNode]) -> list[str]:
    row_by_node = {node: row for row, node in enumerate(nodes)}
    edges = {(row_by_node[source], row_by_node[node]) for node in nodes for source in node.inputs}
    skips = assign_skip_lanes({(start, end) for start, end in edges if end - start > 1})
    lane_count = max(skips.values(), default=-1) + 1
    label_width = max(len(node.title) for node in nodes) + 3
    lines = []
    for row, node in enumerate(nodes):
        inner_shapes = ", ".join(
            f"{name}: {format_shape(shape)}" for name, shape in node.inner_shapes[:-1]
        )
        shape = format_shape(node.shape) if node.category != "operation" else ""
        shape += f"   ({inner_shapes})" if inner_shapes else ""
        shape += "   ◀── the encoder's output" if node.has_cross_attention else ""
        lines.append(
            f"{_render_margin(skips, lane_count, row)} {node.title:<{label_width}}{shape}".rstrip()
        )
        if row < len(nodes) - 1:
            active_lanes = {lane for (start, end), lane in skips.items() if start <= row < end}
            margin = "".join(
                "│ " if lane in active_lanes else "  " for lane in reversed(range(lane_count))
            )
            lines.append(f"{margin}  {'↓' if (row, row + 1) in edges else ''}".rstrip())
    return lines


def _render_margin(skips: dict[SkipConnection, int], lane_count: int, row: int) -> str:
    """Render the lanes left of `row`, outermost first, and their connectors to its node."""
    margin, is_joined, has_arrow = "", False, False
    for lane in reversed(range(lane_count)):
        lane_skips = [skip for skip, skip_lane in skips.items() if skip_lane == lane]
        extends_up = any(start < row <= end for start, end in lane_skips)
        extends_down = any(start <= row < end for start, end in lane_skips)
        if any(row in skip for skip in lane_skips):
            margin += ("╭╰├", "┬┴┼")[is_joined][2 * extends_up + extends_down - 1] + "─"
            is_joined, has_arrow = True, has_arrow or extends_up
        elif extends_up:
            margin += "│─" if is_joined else "│ "
        else:
            margin += "──" if is_joined else "  "
    return margin + ("▶" if has_arrow else "─" if is_joined else " ")

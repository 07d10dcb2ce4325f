"""Plot attention weights as pages of heat maps. Cells have a fixed size, so long texts paginate."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

from lab.report.plots.fonts import format_token_label, select_font_families

DPI, CELL_PIXELS = 100, 14  # a cell is the square that shows one weight
PAGE_CELLS = 170  # the maximum width and height of a page
HEADING_CELLS, GAP_CELLS = 5, 2
COLORBAR_TICKS = (0, 0.1, 0.5, 1)

Panel = tuple[str, np.ndarray]  # a title and its (T, S) weights


def iter_heatmap_pages(
    name: str, layers: dict[int, np.ndarray], layout: HeatmapLayout
) -> Iterator[tuple[str, Figure]]:
    """Yield named figures: one for all `layers` if they fit, otherwise one or more per layer."""
    rows_by_layer = {
        layer: list(batched(_build_panels(layer, heads), layout.column_count))  # noqa: B911
        for layer, heads in layers.items()
    }
    all_rows = [row for rows in rows_by_layer.values() for row in rows]
    if len(all_rows) <= layout.row_count:
        yield name, layout.draw_page(all_rows)
        return
    for layer, rows in rows_by_layer.items():
        pages = list(batched(rows, layout.row_count))  # noqa: B911
        for page_number, page_rows in enumerate(pages, 1):
            suffix = f"-part{page_number:02}" if len(pages) > 1 else ""
            yield f"{name}-layer{layer:02}{suffix}", layout.draw_page(page_rows)


def _build_panels(layer: int, heads: np.ndarray) -> list[Panel]:
    return [
        (f"layer {layer}, mean", heads.mean(axis=0)),
        *((f"layer {layer}, head {head}", weights) for head, weights in enumerate(heads)),
    ]


class HeatmapLayout:
    """The layout of a page, in cells from its top left corner.

    A page is one mesh with text on it, because separate axes for each panel render much slower.
    """

    def __init__(self, title: str, caption: str, queries: list[str], keys: list[str]) -> None:
        self.title, self.caption = title, caption
        self.query_labels = [*map(format_token_label, queries)]
        self.key_labels = [*map(format_token_label, keys)]
        self.left_margin = _measure_label_width(self.query_labels) + 1
        self.panel_width = max(len(self.key_labels), 8) + GAP_CELLS  # a panel title takes 8 cells
        self.panel_height = (
            len(self.query_labels) + _measure_label_width(self.key_labels) + GAP_CELLS
        )
        self.column_count = max(1, (PAGE_CELLS - self.left_margin) // self.panel_width)
        self.row_count = max(1, (PAGE_CELLS - HEADING_CELLS) // self.panel_height)

    def draw_page(self, rows: Sequence[Sequence[Panel]]) -> Figure:
        width = max(self.left_margin + self.panel_width * max(map(len, rows)), 44)
        height = HEADING_CELLS + 1 + self.panel_height * len(rows)
        figure = Figure(figsize=(width * CELL_PIXELS / DPI, height * CELL_PIXELS / DPI), dpi=DPI)
        cell_transform = (
            Affine2D().scale(1 / width, -1 / height).translate(0, 1) + figure.transFigure
        )
        fonts = select_font_families([*self.query_labels, *self.key_labels])
        style: dict[str, Any] = {"fontsize": 8, "fontfamily": fonts, "va": "center"}

        def draw_text(x: float, y: float, text: str, **overrides: Any) -> None:
            figure.text(x, y, text, transform=cell_transform, parse_math=False, **style | overrides)

        image = np.full((height, width), np.nan)
        draw_text(1, 1.4, self.title, fontsize=11)
        draw_text(1, 3, self.caption)
        # The square root spreads the small weights of a long text over more of the color map.
        image[1, width - 14 : width - 2] = np.linspace(0, 1, 12)
        for tick in COLORBAR_TICKS:
            draw_text(width - 13.5 + 11 * tick**0.5, 0.6, f"{tick:g}", ha="center", fontsize=7)

        for row, panels in enumerate(rows):
            top = HEADING_CELLS + 1 + row * self.panel_height
            bottom = top + len(self.query_labels)
            for offset, label in enumerate(self.query_labels):
                draw_text(self.left_margin - 0.3, top + offset + 0.5, label, ha="right")
            for column, (title, weights) in enumerate(panels):
                left = self.left_margin + column * self.panel_width
                image[top:bottom, left : left + len(self.key_labels)] = np.sqrt(weights)
                draw_text(left, top - 0.7, title)
                for offset, label in enumerate(self.key_labels):
                    x = left + offset + 0.5
                    if len(label) > 1:
                        draw_text(x, bottom + 0.3, label, ha="center", va="top", rotation=90)
                    else:
                        draw_text(x, bottom + 1, label, ha="center", va="baseline")

        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        axes.pcolormesh(image[::-1], cmap="viridis", vmin=0, vmax=1)  # faster than imshow
        return figure


def _measure_label_width(labels: list[str]) -> int:
    """The longest label's width in cells. East Asian characters are wider than others."""
    return 1 + int(max(sum(0.9 if c >= "\u1100" else 0.6 for c in label) for label in labels))

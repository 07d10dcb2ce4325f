"""The layout and labels of heat map pages."""

import io
import warnings

import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg

from lab.data.tokenizers import Bytes, Characters
from lab.errors import InputError
from lab.inference.attention_maps import AttentionMap
from lab.report.plots import fonts
from tests.support.attention_runs import build_untrained_run, list_figure_texts


def test_weight_is_drawn_at_its_row_and_column_labels():
    weights = np.array([[[1.0, 0.0], [0.25, 0.75]]])
    ((_, figure),) = AttentionMap("cross", ["p", "q"], ["x", "y"], {0: weights}).figures()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    positions = {t.get_text(): t.get_transform().transform(t.get_position()) for t in figure.texts}
    for (row, column), weight in np.ndenumerate(weights[0]):
        pixel = pixels[int(positions["pq"[row]][1]), int(positions["xy"[column]][0])]
        np.testing.assert_allclose(pixel / 255, colormaps["viridis"](weight**0.5), atol=0.02)


def test_long_text_is_paginated_with_every_head():
    run = build_untrained_run(Bytes(), "context=200", "depth=2", "heads=4")
    pages = dict(run.attention("x" * 60)["decoder-self"].figures())
    titles = [
        text
        for page in pages.values()
        for text in list_figure_texts(page)
        if text.startswith("layer")
    ]
    panels = ["mean", "head 0", "head 1", "head 2", "head 3"]
    assert titles == [f"layer {layer}, {panel}" for layer in (0, 1) for panel in panels]
    assert all(max(page.get_size_inches() * page.dpi) < 2500 for page in pages.values())
    assert list(run.attention("x", layer=1)["decoder-self"].layers) == [1]
    with pytest.raises(InputError, match="128 tokens"):
        run.attention("x" * 129)
    with pytest.raises(InputError, match="no layer 2"):
        run.attention("x", layer=2)


def test_labels_have_no_missing_glyphs_or_math_parsing():
    text = "я東한ก🙂\U00013000\x1b\u0301 $\n"
    (_, figure), *_ = (
        build_untrained_run(Characters(text)).attention(text)["decoder-self"].figures()
    )
    assert {"я", "U+001B", "␣", "\\n"} <= set(list_figure_texts(figure))
    assert not any(text.get_parse_math() for text in figure.texts)
    with warnings.catch_warnings(action="error"):
        figure.savefig(io.BytesIO())
        figure.text(0, 0, "\U0010fffd")
        with pytest.raises(UserWarning, match="missing"):
            figure.savefig(io.BytesIO())
    assert fonts.format_token_label("\U0010fffd") == "U+10FFFD"

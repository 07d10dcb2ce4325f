"""Render a figure or preformatted text as HTML for a notebook."""

import io
from base64 import b64encode
from html import escape

from matplotlib.figure import Figure

PIXELS_PER_INCH = 100  # the display size, which is independent of `dpi`


def render_image_html(figure: Figure, description: str, dpi: int = PIXELS_PER_INCH) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    width = round(figure.get_figwidth() * PIXELS_PER_INCH)
    source = f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" width="{width}" src="{source}">'


def render_preformatted_html(text: str) -> str:
    return f'<pre style="white-space: pre; overflow-x: auto">{escape(text)}</pre>'

"""Font fallback for figure labels: each character is drawn as a glyph or as its code point."""

import unicodedata
from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager

from lab.formatting import format_code_point

DEFAULT_FONT_FAMILY = "DejaVu Sans"  # bundled with matplotlib
MAX_TOKEN_LABEL_LENGTH = 14


def format_token_label(token: str) -> str:
    if len(token) > MAX_TOKEN_LABEL_LENGTH:
        token = f"{token[: MAX_TOKEN_LABEL_LENGTH - 1]}…"
    label = "".join(c if c == " " or _find_font_family(c) else format_code_point(c) for c in token)
    # A leading combining mark needs a base character.
    return f"◌{label}" if label and unicodedata.category(label[0]).startswith("M") else label


def escape_missing_glyphs(text: str) -> str:
    """Replace each character that no font has with its code point. Keep ASCII and joiners."""
    return "".join(
        c
        if c.isascii() or unicodedata.category(c) == "Cf" or _find_font_family(c)
        else f"[{format_code_point(c)}]"
        for c in text
    )


def select_font_families(labels: Iterable[str]) -> list[str]:
    """Return the font families that cover `labels`, in matplotlib's fallback order."""
    families = (_find_font_family(c) for label in labels for c in label if not c.isascii())
    return list(dict.fromkeys([DEFAULT_FONT_FAMILY, *filter(None, families)]))


@cache
def _find_font_family(character: str) -> str | None:
    if unicodedata.category(character)[0] in "CZ":  # invisible even if a font has a glyph for it
        return None
    return next((family for family in _list_font_families() if _has_glyph(family, character)), None)


def _has_glyph(family: str, character: str) -> bool:
    try:
        path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        return bool(font_manager.get_font(path).get_char_index(ord(character)))
    except OSError, RuntimeError:  # a font that FreeType cannot open or scale
        return False


@cache
def _list_font_families() -> list[str]:
    """List the installed text fonts, sans-serif first. Exclude math and placeholder fonts."""
    fonts = font_manager.fontManager.ttflist
    names = {font.name for font in fonts if font.weight == 400 and font.style == "normal"}
    usable = [name for name in names if not name.startswith(("cm", "STIX", "Last Resort"))]
    return sorted(usable, key=lambda name: (name != DEFAULT_FONT_FAMILY, "Sans" not in name, name))

"""Render the ranking table as Markdown and as LaTeX, with user text escaped."""

import re
import unicodedata

from lab.formatting import format_code_point, make_printable
from lab.report.text.table import TEXT_COLUMNS, RankingTable

MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>&|#!~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# Only commands that need no package and work with every engine and font encoding.
LATEX_ESCAPES = {
    **{special: f"\\{special}" for special in "%_&$#{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{"[": "{[}", "*": "{*}"},  # either would be parsed as an argument of a preceding \\
    **{"-": "-{}"},  # two hyphens would form a dash ligature
    **{"`": r"\`{}", "–": "--", "—": "---", "×": r"$\times$", "µ": r"$\mu$", "’": "'"},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "œ": r"\oe{}", "ø": r"\o{}", "ł": r"\l{}", "ı": r"\i{}"},
    **{"Æ": r"\AE{}", "Œ": r"\OE{}", "Ø": r"\O{}", "Ł": r"\L{}"},
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
}
LATEX_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)


def escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL_PATTERN.sub(lambda match: f"&#{ord(match[0])};", make_printable(text))


def render_markdown_table(table: RankingTable) -> str:
    if not table.rows:
        return ""
    header, *rows = (
        [*map(escape_markdown, row)] for row in [table.columns, *map(dict.values, table.rows)]
    )
    separator = ["---" if column in TEXT_COLUMNS else "--:" for column in table.columns]
    lines = [f"| {' | '.join(cells)} |" for cells in [header, separator, *rows]]
    return "\n".join([*lines, "", escape_markdown(table.note), ""])


def escape_latex(text: str) -> str:
    return "".join(map(_escape_latex_character, unicodedata.normalize("NFC", make_printable(text))))


def _escape_latex_character(character: str) -> str:
    if character in LATEX_ESCAPES or character.isascii():
        return LATEX_ESCAPES.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if not (letter.isascii() and letter.isalpha() and set(marks) <= LATEX_ACCENTS.keys()):
        return f"{{[}}{format_code_point(character)}]"
    for mark in marks:
        letter = f"\\{LATEX_ACCENTS[mark]}{{{letter}}}"
    return letter


def render_latex_table(table: RankingTable) -> str:
    """Render a `tabular` for `\\input` in a table or a `\\resizebox`. The note is a comment."""
    columns = [column for column in table.columns if column != "within"]

    def format_row(row: dict[str, str]) -> str:
        cells = (
            escape_latex(t) if c in TEXT_COLUMNS else escape_latex(t).replace("-{}", "$-$")
            for c, t in row.items()
        )
        return rf"{' & '.join(cells)} \\"

    alignment = "".join("l" if column in TEXT_COLUMNS else "r" for column in columns) or "l"
    lines = [f"% {escape_latex(table.note)}", rf"\begin{{tabular}}{{{alignment}}}", r"\hline"]
    lines += [format_row({column: column for column in columns}), r"\hline"]
    for stratum_name, rows in table.rows_by_stratum.items():
        if stratum_name:
            subheading = rf"\textit{{{escape_latex(stratum_name)}}}"
            lines.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{{subheading}}} \\")
        lines += [*map(format_row, rows), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])

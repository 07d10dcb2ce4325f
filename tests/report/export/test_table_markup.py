"""The ranking table as Markdown and as LaTeX."""

import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from lab.formatting import make_printable
from lab.report.comparison import analyze_study
from lab.report.export.table_markup import render_latex_table
from tests.support.report_outputs import EDGE_CASE_NAMES, parse_html
from tests.support.synthetic_studies import write_study


def test_markdown_table_escapes_labels(edge_case_study):
    html = (
        MarkdownIt()
        .enable("table")
        .render((edge_case_study / "table.md").read_text(encoding="utf-8"))
    )
    tags, text = parse_html(html)
    assert {tag for tag, _ in tags} == {"table", "thead", "tbody", "tr", "th", "td", "p"}
    assert all(f"\nname={make_printable(name)}\n" in text for name in EDGE_CASE_NAMES)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_table_with_special_characters_compiles(tmp_path):
    names = ["5%_a&b$", "é ñ ç Å ß ł ệ", "#{~^}\\input", '<|>"--`', "μP 日本", "[1]*"]
    axes = {"[x]": names, "size_&": ["1%", "2%"]}
    comparison = analyze_study(write_study(tmp_path, axes, within=["size_&"], points=1))
    document = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(document)

    def is_valid_latex(table):
        (tmp_path / "table.tex").write_text(table, encoding="utf-8")
        command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0

    table = render_latex_table(comparison.table)
    assert is_valid_latex(table)
    assert "Missing character" not in (tmp_path / "paper.log").read_text(errors="replace")
    assert not is_valid_latex(table.replace(r"\_", "_"))

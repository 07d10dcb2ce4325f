"""Helpers that read the files and the printed text of a report."""

import csv
import io
from html.parser import HTMLParser

from rich.console import Console

from lab.report.comparison import analyze_study
from lab.report.terminal import print_study_report

EDGE_CASE_NAMES = [
    "=1+1",
    "<script>x</script>",
    "[/red]$\\oops$\x1b[2J",
    "../日本語 *a*|_b_",
    "-0.5",
]


def read_csv_rows(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8"))))


def capture_report(directory, is_terminal):
    console = Console(file=io.StringIO(), width=80, force_terminal=is_terminal, color_system=None)
    print_study_report(analyze_study(directory), console)
    return console.file.getvalue()


def parse_html(html):
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed(html)
    return tags, "".join(text)


def list_figure_names(directory, suffix="png"):
    return {path.stem for path in (directory / "figures").glob(f"*.{suffix}")}

"""`report.html` and its figure files."""

from lab.report.comparison import analyze_study
from tests.support.report_outputs import list_figure_names, parse_html


def test_study_axes_determine_which_figures_are_written(grid_study, edge_case_study):
    assert list_figure_names(grid_study) == list_figure_names(grid_study, "pdf")
    assert list_figure_names(grid_study) - list_figure_names(edge_case_study) == {
        *("learning_rate", "scaling", "evaluation_length", "gradient_by_depth")
    }
    assert {"differences", "loss_by_time", "per_layer_gradient_norm"} < list_figure_names(
        edge_case_study
    )


def test_html_is_self_contained_and_escapes_labels(edge_case_study):
    tags, text = parse_html((edge_case_study / "report.html").read_text(encoding="utf-8"))
    assert not {"script", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == len(list_figure_names(edge_case_study))
    assert all(source.startswith("data:image/png") for source in sources)
    assert "name=<script>x</script>" in text
    assert "script" not in {
        tag for tag, _ in parse_html(analyze_study(edge_case_study)._repr_html_())[0]
    }


def test_pdf_figures_embed_truetype_fonts(grid_study):
    for path in (grid_study / "figures").glob("*.pdf"):
        assert b"/Type3" not in path.read_bytes() and b"/FontFile2" in path.read_bytes()

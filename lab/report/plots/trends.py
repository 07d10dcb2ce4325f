"""Figures of loss along an axis: the learning rate, compute and the evaluation length."""

import numpy as np

from lab.metrics import parse_evaluation_length
from lab.report.plots.figure_grid import GRAY, FigureGrid, Plot, set_log_scale
from lab.report.plots.panels import MAX_PANELS, build_panel_layout, sample_evenly
from lab.report.plots.training import SEED_RANGE_CAPTION
from lab.report.text.labels import format_full_name, format_short_name, format_stratum_name
from lab.stats.analysis import StudyAnalysis
from lab.stats.results import group_by
from lab.stats.trends import LearningRateCurve

LOSS_AXIS_LABEL = "validation loss (nats)"


def plot_learning_rate_curves(analysis: StudyAnalysis) -> Plot | None:
    title = "Loss against learning rate"
    caption = f"A flat curve means a low sensitivity to the learning rate. {SEED_RANGE_CAPTION}"
    return _plot_loss_by_learning_rate(analysis, analysis.learning_rate_curves, title, caption)


def plot_tuning_curves(analysis: StudyAnalysis) -> Plot | None:
    title = "The search for each learning rate"
    caption = "These runs chose the rates, on seeds of their own. No verdict uses them."
    return _plot_loss_by_learning_rate(analysis, analysis.tuning_curves, title, caption)


def _plot_loss_by_learning_rate(
    analysis: StudyAnalysis, curves: list[LearningRateCurve], title: str, caption: str
) -> Plot | None:
    if not curves:
        return None
    results = analysis.results
    strata = group_by(curves, lambda curve: format_stratum_name(results, curve.variant))
    titles = sample_evenly(list(strata), MAX_PANELS)
    if len(titles) < len(strata):
        caption += f" Only {len(titles)} of {len(strata)} panels are drawn."
    # Order the labels as the other figures do, so that each variant has the same color in all.
    prioritized = [group.omit_axes(["lr"]) for group in analysis.prioritized_groups]
    variants = [curve.variant for curve in curves]
    variants = [variant for variant in prioritized if variant in variants] + variants
    labels = list(dict.fromkeys(format_short_name(results, variant) for variant in variants))
    has_failures = any(group.failure_count for curve in curves for group in curve.groups)
    grid = FigureGrid(labels, "learning rate", LOSS_AXIS_LABEL, titles, has_failures)
    for panel_index, (axes, stratum) in enumerate(zip(grid.panels, titles, strict=True)):
        for curve in strata[stratum]:
            label = format_short_name(results, curve.variant)
            grid.plot_series(label, curve.learning_rates, curve.losses, panel_index)
            grid.mark_failures(curve.learning_rates, curve.groups, "val_loss", panel_index)
            if curve.has_best_learning_rate and (style := grid.styles.get(label)):
                optimum = curve.best_learning_rate, curve.best_group.compute_mean("val_loss")
                axes.plot(*optimum, "o", ms=11, mfc="none", color=style["color"])
        if axes.dataLim.x0 > 0:
            set_log_scale(axes, "x")
    return Plot(title, f"Rings mark the best rates. {caption}", grid.figure)


def plot_power_laws(analysis: StudyAnalysis) -> Plot | None:
    laws = {format_full_name(analysis.results, law.variant): law for law in analysis.power_laws}
    if not laws:
        return None
    has_failures = any(group.failure_count for law in laws.values() for group in law.groups)
    x_label = "training compute (FLOPs)"
    grid = FigureGrid(list(laws), x_label, LOSS_AXIS_LABEL, has_failures=has_failures)
    for label, law in laws.items():
        losses = [group.get_values("val_loss") for group in law.groups]
        grid.plot_series(label, law.train_flops, losses, linestyle="")
        grid.mark_failures(law.train_flops, law.groups, "val_loss")
        color = grid.styles.get(label, {"color": GRAY})["color"]
        flop_counts = np.geomspace(law.train_flops[0], law.train_flops[-1], 20)
        fits = [law.predict_log_loss(flops) for flops in flop_counts]
        low, high = np.exp([fit.interval() for fit in fits]).T
        grid.axes.plot(flop_counts, np.exp([fit.mean for fit in fits]), color=color)
        grid.axes.fill_between(flop_counts, low, high, color=color, alpha=0.15, linewidth=0)
    set_log_scale(grid.axes, "x")
    set_log_scale(grid.axes, "y")
    caption = (
        "Marks are means over seeds, and lines fitted power laws. Bands are 95% intervals for the "
        "luck of the seeds. They do not show that the law holds, least of all at larger sizes."
    )
    return Plot("Loss against compute", caption, grid.figure)


def plot_loss_by_length(analysis: StudyAnalysis) -> Plot | None:
    layout = build_panel_layout(analysis)
    length_fields = {
        group: sorted(
            (length, field)
            for field in group.runs[0].result_fields
            if (length := parse_evaluation_length(field))
        )
        for group in layout.displayed_groups
    }
    if not (all_lengths := sorted({n for pairs in length_fields.values() for n, _ in pairs})):
        return None
    x_label = "evaluation length (tokens)"
    grid = FigureGrid(layout.legend_labels, x_label, LOSS_AXIS_LABEL, layout.titles)
    for panel_index, groups in enumerate(layout.groups_by_panel.values()):
        for label, group in groups.items():
            losses = [group.get_values(field) for _, field in length_fields[group]]
            grid.plot_series(label, [n for n, _ in length_fields[group]], losses, panel_index)
        set_log_scale(grid.panels[panel_index], "x", all_lengths)
    caption = (
        "A rise past the training length means that a model does not extrapolate. "
        f"{SEED_RANGE_CAPTION}{layout.truncation_note}"
    )
    return Plot("Loss against evaluation length", caption, grid.figure)

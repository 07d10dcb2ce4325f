"""Select the variants that a figure shows, with the panel and the legend label of each."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from lab.report.text.labels import format_full_name, format_short_name
from lab.stats.analysis import StudyAnalysis
from lab.stats.results import VariantRuns

MAX_PANELS = 12
MAX_SERIES_PER_PANEL = 40


@dataclass(frozen=True)
class PanelLayout:
    groups_by_panel: dict[str, dict[str, VariantRuns]]  # by panel title, then by legend label
    truncation_note: str  # a caption sentence if variants were omitted, else ""

    @property
    def titles(self) -> list[str]:
        return list(self.groups_by_panel)

    @property
    def legend_labels(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.groups_by_panel.values())))

    @property
    def displayed_groups(self) -> list[VariantRuns]:
        return [group for panel in self.groups_by_panel.values() for group in panel.values()]

    @property
    def has_failures(self) -> bool:
        return any(group.failure_count for group in self.displayed_groups)


def build_panel_layout(analysis: StudyAnalysis, max_panels: int = MAX_PANELS) -> PanelLayout:
    """Assign one panel to each stratum, so that a panel holds only comparable variants."""
    results, groups, all_panels = analysis.results, analysis.prioritized_groups, {}
    if not results.baseline:
        all_panels[""] = {format_full_name(results, group.variant): group for group in groups}
    for stratum in results.strata if results.baseline else []:
        members = set(stratum.groups)
        all_panels[stratum.name] = {
            _format_legend_label(analysis, group, group is stratum.baseline): group
            for group in groups
            if group in members
        }
    titles = sample_evenly([title for title, panel in all_panels.items() if panel], max_panels)
    panels = {title: dict([*all_panels[title].items()][:MAX_SERIES_PER_PANEL]) for title in titles}
    displayed_count = len({group for panel in panels.values() for group in panel.values()})
    note = f" Only {displayed_count} of the {len(groups):,} variants are drawn."
    return PanelLayout(panels, note if displayed_count < len(groups) else "")


def _format_legend_label(analysis: StudyAnalysis, group: VariantRuns, is_baseline: bool) -> str:
    name = format_short_name(analysis.results, group.variant)
    return f"{name} (baseline)" if is_baseline and analysis.verdicts else name


def sample_evenly(titles: list[str], max_count: int) -> list[str]:
    """Return at most `max_count` titles, evenly spaced from the first to the last."""
    indices = np.linspace(0, len(titles) - 1, min(max_count, len(titles))).round().astype(int)
    return [titles[index] for index in indices]

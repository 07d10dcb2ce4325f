"""`seed=auto`: apply the stopping rule to the runs that a study has so far."""

from collections.abc import Mapping
from pathlib import Path

from lab.stats.analysis_plan import build_analysis_plan
from lab.stats.results import Results
from lab.stats.stopping import StoppingState, evaluate_stopping_rule
from lab.storage.schema import StudyManifest


def apply_stopping_rule(
    directory: Path, manifest: StudyManifest, cached_directories: Mapping[str, Path]
) -> StoppingState:
    """Return the seed count that each variant needs. `cached_directories` are not copied yet.

    Which variants continue reveals the verdicts, so the analysis plan is added to `manifest`.
    """
    results = Results.from_directory(directory, manifest, cached_directories)
    state, analysis_plan = evaluate_stopping_rule(results), build_analysis_plan(results)
    if any(state.stopping_seed_counts.values()) and analysis_plan not in manifest.analysis_plans:
        manifest.analysis_plans.append(analysis_plan)
    return state

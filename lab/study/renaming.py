"""An axis value keeps its runs when its file moves or the experiment file renames it."""

from dataclasses import replace
from pathlib import Path, PurePath

from lab.config.request import StudyRequest
from lab.storage.schema import StudyManifest
from lab.storage.variants import Variant
from lab.study.directories import has_run_with_same_inputs, is_file_reference

RenamedValues = dict[tuple[str, str], str]  # (axis, stored name) → new name


def find_renamed_values(
    request: StudyRequest, directory: Path, manifest: StudyManifest
) -> RenamedValues:
    renamed: RenamedValues = {}
    for axis, values in request.axes.items():
        declared = request.declared_axes.get(axis, {}) | values
        removed = [old for old in manifest.axes[axis] if old not in declared]
        for new in (name for name in values if name not in manifest.axes[axis]):
            matches = (
                n for n in removed if _is_renamed(request, directory, manifest, axis, n, new)
            )
            if (old := next(matches, None)) is not None:
                renamed[axis, old] = new
                removed.remove(old)
    return renamed


def rename_values(manifest: StudyManifest, renamed: RenamedValues) -> None:
    """Modify `manifest` in place. Run directories keep their names."""

    def rename_variant(variant: Variant) -> Variant:
        return {axis: renamed.get((axis, name), name) for axis, name in variant.items()}

    labels = {}
    for record in [*manifest.run_records, *manifest.superseded] if renamed else []:
        old_label, record.variant = record.label, rename_variant(record.variant)
        labels[old_label] = record.label
    for (axis, old), new in renamed.items():
        manifest.axes[axis] = [new if name == old else name for name in manifest.axes[axis]]
        manifest.named_values.get(axis, {}).pop(old, None)
    for plan in manifest.analysis_plans:
        plan.variants = sorted(labels.get(label, label) for label in plan.variants)
        plan.baseline = rename_variant(plan.baseline)
    manifest.baseline = rename_variant(manifest.baseline)
    manifest.throughput = {labels.get(k, k): value for k, value in manifest.throughput.items()}
    manifest.differences = {labels.get(k, k): value for k, value in manifest.differences.items()}


def _is_renamed(
    request: StudyRequest, directory: Path, manifest: StudyManifest, axis: str, old: str, new: str
) -> bool:
    if request.axes[axis][new].keys() == {axis}:  # one key's value, not a name for several keys
        if not (is_file_reference(axis, new) and PurePath(old).name == PurePath(new).name):
            return False
        if Path(old).resolve() == Path(new).resolve():
            return True
    elif (settings := manifest.named_values.get(axis, {}).get(old)) is not None:
        return settings == request.named_values[axis][new]
    specs = [spec for spec in request.variant_specs if spec.variant.get(axis) == new]
    records = [record for record in manifest.run_records if record.variant.get(axis) == old]
    subset = manifest.model_copy(update={"run_records": records, "superseded": []})
    return has_run_with_same_inputs(replace(request, variant_specs=specs), directory, subset)

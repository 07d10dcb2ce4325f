"""Load a Hugging Face dataset by name, as Arrow files in the cache."""

from functools import partial
from pathlib import Path

from lab.data.cache import CacheMetadata, get_or_build_entry
from lab.data.splits import SplitFiles, assign_held_out, parse_split_name
from lab.errors import InputError
from lab.formatting import make_printable


def load_dataset_splits(dataset: str) -> SplitFiles:
    """`dataset` is OWNER/NAME or OWNER/NAME:SUBSET. Only the first use needs a connection."""
    has_subset = ":" in dataset and not Path(dataset).is_dir()
    name, subset = dataset.rsplit(":", 1) if has_subset else (dataset, "")
    local_files = sorted(file for file in Path(name).rglob("*") if file.is_file())
    entry = get_or_build_entry(
        ["dataset", dataset], partial(_download_dataset, name, subset), local_files
    )
    groups: dict[str, list[Path]] = {"train": []}
    for split, names in entry.metadata.items():
        role = parse_split_name(split, lenient=True) if len(entry.metadata) > 1 else "train"
        groups.setdefault(role or "skipped", []).extend(entry.directory / name for name in names)
    if not groups["train"]:
        raise InputError(
            f"task.dataset={dataset} has no split named train, only {', '.join(entry.metadata)}. "
            "Save the split to train on as Parquet, and set task.path to that file."
        )
    return SplitFiles(dataset, **assign_held_out(groups, fallback="skipped"))


def _download_dataset(name: str, subset: str, directory: Path) -> CacheMetadata:
    try:
        import datasets
    except ImportError:
        raise InputError(
            "task.dataset requires the datasets library. Install it with `pip install datasets`."
        ) from None
    try:
        splits = datasets.load_dataset(name, subset or None, cache_dir=str(directory))
    except Exception as error:  # library, network and format errors have no common base
        raise InputError(
            f"Cannot load the dataset {name}: {make_printable(str(error))[:500]} Check the "
            "connection, and that task.dataset is OWNER/NAME or OWNER/NAME:SUBSET."
        ) from None
    root = directory.resolve()
    return {
        split: [
            str(Path(file["filename"]).resolve().relative_to(root)) for file in rows.cache_files
        ]
        for split, rows in splits.items()
    }

"""Files that have the same stem and different formats."""

import pytest

from lab.errors import InputError
from tests.support.corpora import join_notes, load_pair_task, write_data_file, write_directory
from tests.support.data_samples import load_source_column, make_pair_records


@pytest.mark.parametrize("load_task", [load_source_column, load_pair_task])
@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz"])
def test_alternate_format_is_skipped_only_if_content_is_equal(tmp_path, load_task, name):
    write_directory(tmp_path, {"a.jsonl": make_pair_records(0), name: make_pair_records(0)})
    assert f"Skipped: {name}" in join_notes(load_task(tmp_path))
    write_data_file(tmp_path / name, make_pair_records(1))
    with pytest.raises(InputError, match="their content differs"):
        load_task(tmp_path)

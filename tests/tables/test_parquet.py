import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from sharpfit.tables.parsing.columns import infer_kind, parse_column
from sharpfit.tables.readers.dispatch import read_table


def write_part(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"x": [value]}).to_parquet(path)


@pytest.mark.parametrize(
    ("data_type", "options"),
    [
        (pa.string_view(), {}),
        (pa.string(), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    ],
)
def test_text_in_any_type_and_encoding(tmp_path, data_type, options):
    cells = pa.table({"a": pa.array(["1,5", "2"], data_type), "nested": [{"b": "x"}, {"b": "y"}]})
    parquet.write_table(cells, tmp_path / "file", **options)
    table = read_table(tmp_path / "file")
    assert infer_kind(table, 0) == "number"
    assert list(parse_column(table, "a", "number")) == [1.5, 2]
    assert table.cells["nested"] == cells["nested"]


def test_directory_keeps_partition_keys_and_natural_order(tmp_path):
    for number in (2, 10):
        write_part(tmp_path / "zip=007" / "_a%20b=x%2Fy" / f"part.{number}.parquet", number)
    write_part(tmp_path / "zip=__HIVE_DEFAULT_PARTITION__" / "part.parquet", 11)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("Sales")
    expected = {"x": [2, 10, 11], "zip": ["007", "007", None], "_a b": ["x/y", "x/y", None]}
    assert read_table(tmp_path).cells.to_pydict() == expected


def test_directory_reads_any_extension_and_follows_links(tmp_path):
    write_part(tmp_path / "table" / "a.parquet.gzip", 1)
    write_part(tmp_path / "elsewhere" / "b.snappy", 2)
    (tmp_path / "table" / "linked").symlink_to(tmp_path / "elsewhere")
    assert read_table(tmp_path / "table").cells["x"].to_pylist() == [1, 2]


@pytest.mark.parametrize(
    ("add_entry", "message"),
    [
        (lambda root: (root / "b.parquet").symlink_to("absent"), "b.parquet"),
        (lambda root: (root / "b.csv").write_text("x\n2\n"), "b.csv cannot be read as Parquet"),
        (lambda root: (root / "loop").symlink_to(root), "count twice"),
        (lambda root: (root / "_delta_log").mkdir(), "Delta format"),
    ],
)
def test_directory_is_rejected_if_rows_would_be_wrong(tmp_path, add_entry, message):
    write_part(tmp_path / "a.parquet", 1)
    add_entry(tmp_path)
    with pytest.raises((ValueError, OSError), match=message):
        read_table(tmp_path)


def test_partition_of_a_delta_table_is_rejected(tmp_path):
    write_part(tmp_path / "year=2024" / "a.parquet", 1)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta format"):
        read_table(tmp_path / "year=2024")


def test_unreadable_subdirectory_is_an_error(tmp_path, monkeypatch):
    write_part(tmp_path / "a.parquet", 1)
    write_part(tmp_path / "private" / "b.parquet", 2)
    scandir = os.scandir

    def scan_unless_private(path):  # permissions do not bind the superuser
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_private)
    with pytest.raises(PermissionError, match="private"):
        read_table(tmp_path)

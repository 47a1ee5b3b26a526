"""Reads any input as a table. The content, not the file name, determines the format."""

from collections.abc import Collection, Sequence
from pathlib import Path

from sharpfit.tables.options import ReadOptions
from sharpfit.tables.readers.content import STANDARD_STREAM, ZIP_SIGNATURE, read_content
from sharpfit.tables.readers.delimited import read_delimited
from sharpfit.tables.readers.layout import drop_non_data, drop_skipped_rows
from sharpfit.tables.readers.parquet import PARQUET_SIGNATURE, read_directory, read_parquet
from sharpfit.tables.readers.vector import is_vector_file, read_vector_file
from sharpfit.tables.readers.workbook import XLS_SIGNATURE, read_workbook
from sharpfit.tables.table import Table
from sharpfit.tables.writers.vector import VECTOR_FORMATS


def read_table(
    path: Path,
    requested_columns: Sequence[str] = (),
    options: ReadOptions | None = None,
    read_all_columns: bool = True,
    known_labels: Collection[str] = (),
) -> Table:
    """Read a file, a directory of Parquet files, or "-" for standard input.

    `requested_columns` identify the header and the sheet. Unless `read_all_columns`, the other
    columns may be null. A last row with one of `known_labels` is never taken for a row of totals.
    """
    options = options or ReadOptions()
    projection = None if read_all_columns else requested_columns
    source = "standard input" if path == STANDARD_STREAM else str(path)
    if path.is_dir():
        table = read_directory(path, options, projection)
    else:
        content = read_content(path, source)
        if not content or content.isspace():
            raise ValueError(f"{source} is empty.")
        if content.startswith(PARQUET_SIGNATURE):
            table = drop_skipped_rows(read_parquet(content, source, options, projection))
        elif is_vector_file(content):
            table = drop_skipped_rows(read_vector_file(content, path, source, options))
        elif path.suffix.lower() in VECTOR_FORMATS:
            raise ValueError(f"{source} is not a valid GeoJSON (UTF-8), GeoPackage or Shapefile.")
        else:
            is_workbook = content.startswith((ZIP_SIGNATURE, XLS_SIGNATURE))
            read = read_workbook if is_workbook else read_delimited
            table = drop_non_data(read(content, source, requested_columns, options), known_labels)
    if not len(table):
        raise ValueError(f"{source} has column names but no rows.")
    return table

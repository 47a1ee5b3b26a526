"""Reads a Parquet file, or a directory of them with Hive partitions such as city=Lyon/."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sharpfit.tables.geometry import read_geo_metadata
from sharpfit.tables.limits import check_column_count, check_expanded_size, check_read_memory
from sharpfit.tables.options import ReadOptions
from sharpfit.tables.table import Table, normalize_name

type Projection = Sequence[str] | None  # the columns to read; None is all

PARQUET_SIGNATURE = b"PAR1\x15"
_BYTES_PER_CELL = 8
_MAX_DICTIONARY_BYTES = 2**21  # twice the size at which the usual writers fall back
# Arrow has few compute functions for its view types.
_PLAIN_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_TEXT_TYPES = {pa.string(), pa.large_string(), pa.string_view()}
# In these formats a log, not the directory listing, says which files belong to the table.
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_DOCUMENTATION_SUFFIXES = (".md", ".txt", ".json", ".yaml", ".yml", ".crc")


class Part(NamedTuple):
    """A file of a directory, with the values of its Hive partition keys."""

    path: Path
    keys: dict[str, str | None]


def read_parquet(
    file: Path | bytes, source: str, options: ReadOptions, projection: Projection = None
) -> Table:
    """Read a file. Columns outside `projection` keep their names but may be null."""
    from pyarrow import parquet

    # Registers pandas's extension types, without which a period is a bare integer.
    import_module("pandas.core.arrays.arrow.extension_types")
    data = pa.py_buffer(file) if isinstance(file, bytes) else file
    try:
        reader = parquet.ParquetFile(data)
        schema = reader.schema_arrow
        row_count = reader.metadata.num_rows
        check_column_count(len(schema), source)
        names = _select_columns(schema, projection)
        check_read_memory(row_count * len(names or schema) * _BYTES_PER_CELL, source)
        file_bytes = len(file) if isinstance(file, bytes) else file.stat().st_size
        encoded_columns = _inspect_text_columns(reader.metadata, file_bytes, source)
        reader = parquet.ParquetFile(
            data, metadata=reader.metadata, read_dictionary=encoded_columns
        )
        cells = reader.read(names)
        expanded_bytes = sum(_measure_text(it) for column in cells.columns for it in column.chunks)
        check_expanded_size(expanded_bytes, file_bytes, source)
        check_read_memory(expanded_bytes, source)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} cannot be read as Parquet: {error}") from None
    fields = [field.with_type(_PLAIN_TYPES.get(field.type, field.type)) for field in schema]
    columns = cells.columns
    if names is not None:
        columns_by_name = dict(zip(names, columns, strict=True))
        nulls = pa.nulls(row_count)
        columns = [columns_by_name.get(field.name, nulls) for field in fields]
        fields = [
            field if field.name in columns_by_name else pa.field(field.name, pa.null())
            for field in fields
        ]
    cells = pa.Table.from_arrays(columns, schema=pa.schema(fields))
    return wrap_cells(source, _copy_metadata(cells, schema.metadata or {}), options)


def _select_columns(schema: pa.Schema, projection: Projection) -> list[str] | None:
    """Text columns are always read, since they can determine the decimal separator."""
    if projection is None or len(set(schema.names)) < len(schema):
        return None
    geometries = read_geo_metadata(schema).get("columns", ())
    keys = set(map(normalize_name, [*projection, *geometries]))
    return [
        field.name
        for field in schema
        if normalize_name(field.name) in keys or field.type in _TEXT_TYPES
    ]


def _inspect_text_columns(metadata: Any, file_bytes: int, source: str) -> list[int]:
    """Check the size of the text pages, and return the columns to read as dictionaries.

    A dictionary can expand without bound, so its expansion is measured before it happens.
    """
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    columns = []
    page_bytes = 0
    for index, column in enumerate(metadata.schema):
        if column.physical_type == "BYTE_ARRAY":
            chunks = [group.column(index) for group in groups]
            page_bytes += sum(chunk.total_uncompressed_size for chunk in chunks)
            # Arrow cannot decode nested or delta-encoded text into a dictionary.
            is_supported = column.path == column.name and not any(
                "DELTA" in str(chunk.encodings) for chunk in chunks
            )
            if is_supported and any(map(_is_dictionary_encoded, chunks)):
                columns.append(index)
    check_expanded_size(page_bytes, file_bytes, source)
    return columns


def _is_dictionary_encoded(chunk: Any) -> bool:
    """Return False after a fallback to plain pages, which are slow to read as a dictionary."""
    return chunk.has_dictionary_page and (
        chunk.total_uncompressed_size < _MAX_DICTIONARY_BYTES + 4 * chunk.num_values
        or 2 * (chunk.data_page_offset - chunk.dictionary_page_offset) > chunk.total_compressed_size
    )


def _measure_text(chunk: pa.Array) -> int:
    """Return the size in bytes that a dictionary-encoded chunk of text has when decoded."""
    if not pa.types.is_dictionary(chunk.type) or pa.types.is_primitive(chunk.type.value_type):
        return 0
    return pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0


def _copy_metadata(cells: pa.Table, metadata: dict[bytes, bytes]) -> pa.Table:
    """Keep only the metadata that stays valid when columns are appended or files concatenated."""
    kept = {key: json.loads(metadata[key]) for key in (b"pandas", b"geo") if key in metadata}
    for geometry in kept.get(b"geo", {}).get("columns", {}).values():
        geometry.pop("bbox", None)
    if pandas := kept.get(b"pandas"):
        pandas["column_indexes"] = []  # the type of the column names, which new ones need not have
        # A RangeIndex exists only in the metadata, so a named one becomes a column.
        index = next(iter(pandas["index_columns"]), None)
        if isinstance(index, dict) and index["name"] is not None:
            name = str(index["name"])
            values = np.arange(index["start"], index["stop"], index["step"])
            if len(values) == len(cells) and name not in cells.column_names:
                cells = cells.append_column(name, pa.array(values))
                pandas["index_columns"] = [name]
                types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
                pandas["columns"].append({"name": name, "field_name": name, **types})
    return cells.replace_schema_metadata({key: json.dumps(value) for key, value in kept.items()})


def list_parts(directory: Path, options: ReadOptions) -> list[Part]:
    """List the data files in natural order, so that part.2 precedes part.10."""
    from pyarrow import dataset

    def raise_error(error: OSError) -> None:
        raise error

    if options.skip_rows:
        raise ValueError(f"--skip-rows needs a single file, but {directory} is a directory.")
    resolved = directory.resolve()
    for partition in takewhile(lambda path: "=" in path.name, [resolved, *resolved.parents]):
        _reject_table_formats(partition.parent)
    paths: dict[Path, Path] = {}  # by resolved path
    walk = directory.walk(on_error=raise_error, follow_symlinks=True)
    for parent, directory_names, file_names in walk:
        _reject_table_formats(parent)
        directory_names[:] = [it for it in directory_names if "=" in it or it[0] not in "._"]
        for path in (parent / name for name in file_names if name[0] not in "._"):
            is_data = path.suffix.lower() not in _DOCUMENTATION_SUFFIXES
            if is_data and (other := paths.setdefault(path.resolve(), path)) != path:
                raise ValueError(
                    f"{other} and {path} are links to one file, whose rows would count twice."
                )
    if not paths:
        raise ValueError(f"{directory} is a directory with no Parquet files.")
    files = sorted(
        paths.values(), key=lambda path: re.sub(r"\d+", lambda run: run[0].zfill(20), str(path))
    )
    relative_paths = [path.relative_to(directory).as_posix() for path in files]
    # Declared as text, since inference would read the key 007 as 7.
    key_names = [name for path in relative_paths for name in re.findall(r"([^/=]+)=[^/]*/", path)]
    key_schema = pa.schema(dict.fromkeys(map(unquote, key_names), pa.string()))
    partitioning = dataset.HivePartitioning(key_schema)
    keys = (dataset.get_partition_keys(partitioning.parse(f"/{path}")) for path in relative_paths)
    return list(map(Part, files, keys, strict=True))


def _reject_table_formats(directory: Path) -> None:
    for pattern, name in _TABLE_LOGS.items():
        if any(directory.glob(pattern)):
            raise ValueError(
                f"{directory} is a table in {name} format, whose files can hold deleted rows. "
                "Export its current rows to Parquet."
            )


def read_part(part: Part, options: ReadOptions, projection: Projection) -> Table:
    """Read one file of a directory, with a text column for each partition key."""
    table = read_parquet(part.path, str(part.path), options, projection)
    cells = table.cells
    for key, value in part.keys.items():
        if key not in cells.column_names:
            cells = cells.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(cells)))
    return replace(table, cells=cells)


def read_directory(directory: Path, options: ReadOptions, projection: Projection) -> Table:
    tables = []
    total_bytes = 0
    for part in list_parts(directory, options):
        tables.append(read_part(part, options, projection))
        total_bytes += tables[-1].cells.nbytes
        check_read_memory(total_bytes, str(directory))
    schema = unify_schemas([table.cells.schema for table in tables], directory)
    cells = pa.concat_tables(conform_to_schema(table, schema).cells for table in tables)
    return wrap_cells(str(directory), cells, options)


def unify_schemas(schemas: list[pa.Schema], directory: Path) -> pa.Schema:
    """Return every column of any file, in a type that holds its values in all of them."""
    descriptions = map(read_geo_metadata, schemas)
    systems = [[it.get("crs", "") for it in geo["columns"].values()] for geo in descriptions if geo]
    if any(system != systems[0] for system in systems):
        raise ValueError(f"The geometries in {directory} do not all have the same CRS.")
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        message = f"The files in {directory} do not have the same columns: {error}"
        raise ValueError(message) from None


def conform_to_schema(table: Table, schema: pa.Schema) -> Table:
    if table.cells.schema == schema:
        return table
    cells = pa.concat_tables([schema.empty_table(), table.cells], promote_options="permissive")
    return replace(table, cells=cells)


def wrap_cells(source: str, cells: pa.Table, options: ReadOptions) -> Table:
    """Return a table whose rows count from 1, since Parquet has no header row and no footer."""
    return Table(source, cells, np.arange(1, len(cells) + 1), replace(options, footer_rows=0))

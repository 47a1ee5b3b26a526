"""Writes a table in the format that a file's name specifies."""

import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sharpfit._core.text import escape_control_characters
from sharpfit.tables.geometry import apply_declared_crs, convert_geometry_to_text
from sharpfit.tables.readers.content import CODECS, STANDARD_STREAM, Codec
from sharpfit.tables.table import Table
from sharpfit.tables.writers.delimited import write_delimited
from sharpfit.tables.writers.parquet import write_parquet
from sharpfit.tables.writers.vector import VECTOR_FORMATS
from sharpfit.tables.writers.workbook import write_workbook

_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", *VECTOR_FORMATS)
_NO_COMPRESSION = Codec(b"", open, {})


def get_table_format(path: Path) -> tuple[str, str | None]:
    """Return the extensions of the format and of the compression."""
    if path == STANDARD_STREAM:
        return ".csv", None
    suffix = path.suffix.lower()
    inner_suffix = Path(path.stem).suffix.lower()
    if suffix in CODECS and inner_suffix in (".csv", ".tsv"):
        return inner_suffix, suffix
    if suffix not in _FORMATS:
        raise ValueError(
            f"The name {str(path)!r} must end in {', '.join(_FORMATS)}, or in .csv or .tsv "
            f"and then {', '.join(CODECS)}."
        )
    return suffix, None


def write_table(parts: Iterable[Table], path: Path, temporary_path: Path) -> list[str]:
    """Write the concatenated `parts` to `temporary_path` in the format of `path`; return notes."""
    extension, compression = get_table_format(path)
    if extension == ".parquet":
        write_parquet(map(apply_declared_crs, parts), temporary_path)
        return []
    remaining = map(convert_geometry_to_text, parts)
    first = next(remaining)
    parts = chain([first], remaining)
    if extension == ".xlsx":
        write_workbook(first.cells.column_names, parts, temporary_path)
        return []
    if path == STANDARD_STREAM:
        return write_delimited(first, parts, extension, _write_to_stdout)
    codec = CODECS.get(compression or "", _NO_COMPRESSION)
    with codec.open(temporary_path, "wb", **codec.write_options) as stream:
        if first.needs_bom and not _is_ascii(first.cells):
            stream.write("\ufeff".encode())
        return write_delimited(first, parts, extension, stream.write)


def _write_to_stdout(content: pa.Buffer) -> None:
    if sys.stdout.isatty():
        sys.stdout.write(escape_control_characters(bytes(content).decode(), keep="\n\t"))
    else:
        sys.stdout.buffer.write(content)
    sys.stdout.flush()


def _is_ascii(cells: pa.Table) -> bool:
    texts = [column for column in cells.columns if column.type == pa.string()]
    return "".join(cells.column_names).isascii() and all(
        pc.all(pc.string_is_ascii(text), min_count=0).as_py() for text in texts
    )

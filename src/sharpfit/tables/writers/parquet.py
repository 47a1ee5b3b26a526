"""Writes a table as Parquet."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sharpfit.tables.table import Table
from sharpfit.tables.writers.types import convert_numeric_text

_CARDINALITY_SAMPLE_SIZE = 10_000


def write_parquet(parts: Iterable[Table], path: Path) -> None:
    from pyarrow import parquet

    tables = map(convert_numeric_text, parts)
    first = next(tables)
    names = _deduplicate_names(first.column_names)
    schema = first.rename_columns(names).schema.with_metadata(first.schema.metadata or {})
    repetitive = [
        name for name, cells in zip(names, first.columns, strict=True) if _is_repetitive(cells)
    ]
    with parquet.ParquetWriter(path, schema, use_dictionary=repetitive) as writer:
        for table in chain([first], tables):
            writer.write_table(table.rename_columns(names))


def _deduplicate_names(names: list[str]) -> list[str]:
    """Number the repeats of a name, since pandas cannot read a file that has any."""
    taken = set(names)
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}_{counts[name]}" in taken:
            counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
    return unique_names


def _is_repetitive(cells: pa.ChunkedArray) -> bool:
    """Return whether dictionary encoding would shrink a column. Otherwise it only costs time."""
    head = cells[:_CARDINALITY_SAMPLE_SIZE]
    return not pa.types.is_primitive(cells.type) or 2 * len(pc.unique(head)) < len(head)

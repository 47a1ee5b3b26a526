"""A directory of Parquet files that the workers of a cluster read, file by file."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sharpfit._core import progress
from sharpfit._core.cluster import map_on_cluster
from sharpfit.tables.cells import get_sample_indices
from sharpfit.tables.options import ReadOptions
from sharpfit.tables.parsing.numbers import DECIMAL_SEPARATORS, detect_decimal_separators
from sharpfit.tables.readers.parquet import (
    Projection,
    conform_to_schema,
    list_parts,
    read_part,
    unify_schemas,
    wrap_cells,
)
from sharpfit.tables.table import Table

_FILES_PER_THREAD = 2


@dataclass(frozen=True)
class _PartReader:
    options: ReadOptions
    columns: Projection
    schema: pa.Schema | None = None

    def run_task[Result](self, function: Callable[..., Result], task: tuple[Any, ...]) -> Result:
        part, *arguments = task
        table = read_part(part, self.options, self.columns)
        if self.schema is not None:
            table = conform_to_schema(table, self.schema)
        return function(table, *arguments)


class ClusterSource:
    """`preview` holds the cells that type inference would sample from the whole table."""

    def __init__(self, path: Path, options: ReadOptions, columns: Projection, client: Any) -> None:
        self.client = client
        self._reader = _PartReader(options, columns)
        self._files = list_parts(path.resolve(), options)
        schemas, row_counts, valid_counts = zip(*self.map(_inspect_part), strict=True)
        self._row_count = sum(row_counts)
        if not self._row_count:
            raise ValueError(f"{path} has column names but no rows.")
        schema = unify_schemas(list(schemas), path)
        self._reader = replace(self._reader, schema=schema)
        self._files = list(compress(self._files, row_counts))
        cells = self._sample_cells(schema, list(compress(valid_counts, row_counts)))
        self.preview = wrap_cells(str(path), cells, options)
        # A single file may be too small to determine the decimal separator.
        detected = detect_decimal_separators(self.preview)
        for name, separator in DECIMAL_SEPARATORS.items():
            if detected == {separator}:
                self._reader = replace(self._reader, options=replace(options, decimal=name))

    def __len__(self) -> int:
        return self._row_count

    @property
    def thread_count(self) -> int:
        return max(1, sum(self.client.nthreads().values()))

    def make_tasks[Result](
        self, function: Callable[..., Result], *file_arguments: Iterable[Any]
    ) -> tuple[Callable[[Any], Result], list[Any]]:
        """Return the function that a worker calls, and its argument for each file."""
        tasks = list(zip(self._files, *file_arguments, strict=True))
        return partial(self._reader.run_task, function), tasks

    def map[Result](
        self, function: Callable[..., Result], *file_arguments: Iterable[Any]
    ) -> Iterator[Result]:
        """Yield `function(table, *arguments)` for each file, with a bounded number in flight."""
        run_task, tasks = self.make_tasks(function, *file_arguments)
        max_pending = _FILES_PER_THREAD * self.thread_count
        with progress.track_steps("Working through the files", len(tasks)) as advance:
            for result in map_on_cluster(self.client, run_task, tasks, max_pending):
                advance()
                yield result

    def _sample_cells(self, schema: pa.Schema, valid_counts: list[dict[str, int]]) -> pa.Table:
        column_indices = []
        for name in schema.names:
            starts = np.cumsum([0, *(counts.get(name, 0) for counts in valid_counts)])
            indices = get_sample_indices(starts[-1])
            file_indices = np.split(indices, np.searchsorted(indices, starts[1:-1]))
            column_indices.append(list(map(np.subtract, file_indices, starts[:-1], strict=True)))
        samples = self.map(_take_valid_cells, zip(*column_indices, strict=True))
        columns = [pa.concat_arrays(chunks) for chunks in zip(*samples, strict=True)]
        row_count = max(map(len, columns))
        padded = [[cells, pa.nulls(row_count - len(cells), cells.type)] for cells in columns]
        return pa.table(list(map(pa.chunked_array, padded)), names=schema.names)


def _inspect_part(part: Table) -> tuple[pa.Schema, int, dict[str, int]]:
    """Return the schema, the row count and each column's count of non-null cells."""
    columns = zip(part.cells.column_names, part.cells.columns, strict=True)
    valid_counts = {name: len(part) - cells.null_count for name, cells in columns}
    return part.cells.schema, len(part), valid_counts


def _take_valid_cells(part: Table, column_indices: tuple[np.ndarray, ...]) -> list[pa.Array]:
    return [
        cells.drop_null().take(indices).combine_chunks()
        for cells, indices in zip(part.cells.columns, column_indices, strict=True)
    ]

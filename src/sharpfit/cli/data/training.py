"""Selects the training rows and passes them to an estimator."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sharpfit._core.memory import check_memory
from sharpfit.cli.data.rows import RowSelection, check_has_usable_rows
from sharpfit.cli.data.source import Source
from sharpfit.columns import encode_labels, find_levels, fold_label, normalize_label
from sharpfit.tables.table import Table

_BYTES_PER_CELL = 16


class Batch(NamedTuple):
    """The arguments of `fit`: `X`, and keyword arguments with one value for each row."""

    X: pd.DataFrame
    arguments: dict[str, np.ndarray]

    def take_rows(self, rows: np.ndarray) -> Batch:
        arguments = {name: values[rows] for name, values in self.arguments.items()}
        return Batch(self.X.iloc[rows], arguments)


class Partition(NamedTuple):
    """The whole table or one file of a directory, with the batch of its usable rows."""

    table: Table
    rows: RowSelection
    batch: Batch


type BatchReader = Callable[[Table], tuple[Batch, RowSelection]]  # the batch has every row


class TrainingSet:
    """The usable rows of `source`, as one partition in this process."""

    #: Whether the estimator read the rows from Dask, so that they may not fit in memory.
    is_streamed = False

    def __init__(
        self, source: Source, read_batch: BatchReader, by: str | None, min_group_rows: int | None
    ) -> None:
        self._source = source
        self.by = by
        self.row_count = len(source)
        self._select_rows(partial(_build_partition, read_batch, by, {}, ()))
        # Spellings of one group can lie in different files, so they are merged after counting.
        renames = _unify_spellings(self.group_sizes) if self.group_sizes else {}
        sizes = sum_counts(
            {renames.get(label, label): size} for label, size in self.group_sizes.items()
        )
        small_groups = [name for name, size in sizes.items() if size < (min_group_rows or 0)]
        if renames or small_groups:
            self._select_rows(partial(_build_partition, read_batch, by, renames, small_groups))
        check_has_usable_rows(self.used_row_count, self.excluded_counts)

    def _select_rows(self, build_partition: Callable[[Table], Partition]) -> None:
        self._load_partitions(build_partition)
        counts = self.map(partial(_count_rows, self.by))
        used_counts, excluded_counts, self._partition_groups = zip(*counts, strict=True)
        self._offsets = np.cumsum([0, *used_counts])
        self.used_row_count = sum(used_counts)
        self.excluded_counts = sum_counts(excluded_counts)
        self.group_sizes = sum_counts(self._partition_groups)

    def _load_partitions(self, build_partition: Callable[[Table], Partition]) -> None:
        self._partition = build_partition(self._source.preview)

    def map[Result](
        self, function: Callable[..., Result], *partition_arguments: Iterable[Any]
    ) -> Iterator[Result]:
        """Yield `function(partition, *arguments)` for each partition."""
        return map(function, [self._partition], *partition_arguments, strict=True)

    def split_by_partition(self, columns: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
        """Split `columns`, which have one value for each used row, into arguments for `map`."""
        spans = starmap(slice, pairwise(self._offsets))
        return [{name: values[span] for name, values in columns.items()} for span in spans]

    def collect(self, groups: Collection[str] | None = None) -> Batch:
        """Load the used rows, or those of `groups`, into this process."""
        return concatenate_batches(self.map(partial(_filter_groups, self.by, groups)))

    def fit(self, estimator: Any, supports_dask: bool = False, **shared: Any) -> Any:
        """Return the fitted `estimator` or, with a group column, a `GroupedModel` of it.

        `supports_dask` says that `estimator` can fit a Dask collection. `shared` has the arguments
        of its `fit` that do not vary by row.
        """
        return fit_batch(estimator, self.by, self.collect(), shared, self._source.client)


def sum_counts(counts: Iterable[dict[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for count in counts:
        total.update(count)
    return total


def _unify_spellings(group_sizes: Counter[str]) -> dict[str, str]:
    """Map each label to the name that `GroupedModel` gives its group, where the two differ."""
    sizes = sum_counts({normalize_label(label): size} for label, size in group_sizes.items())
    # Ranks order the spellings as their sizes do, without an array as long as the table.
    ranks = pd.Series(sizes).groupby(fold_label).rank(method="dense").astype(int)
    names = find_levels(ranks.index.repeat(ranks))
    codes = encode_labels(list(group_sizes), names).astype(int)
    pairs = zip(group_sizes, codes, strict=True)
    return {label: names[code] for label, code in pairs if label != names[code]}


def _build_partition(
    read_batch: BatchReader,
    by: str | None,
    renames: dict[str, str],
    small_groups: Collection[str],
    table: Table,
) -> Partition:
    batch, rows = read_batch(table)
    if renames:
        batch.X[by] = batch.X[by].map(renames).fillna(batch.X[by])
    if small_groups:
        rows.exclude(batch.X[by].isin(small_groups), "a small group")
    return Partition(table, rows, batch if rows.mask.all() else batch.take_rows(rows.mask))


def _count_rows(by: str | None, partition: Partition) -> tuple[int, Counter[str], dict[str, int]]:
    X = partition.batch.X
    group_sizes = {} if by is None else X[by].value_counts().to_dict()
    return len(X), partition.rows.excluded_counts, group_sizes


def _filter_groups(by: str | None, groups: Collection[str] | None, partition: Partition) -> Batch:
    batch = partition.batch
    return batch if groups is None else batch.take_rows(batch.X[by].isin(groups).to_numpy())


def concatenate_batches(batches: Iterable[Batch]) -> Batch:
    loaded = []
    cell_count = 0
    for batch in batches:
        loaded.append(batch)
        cell_count += batch.X.size
        required_bytes = cell_count * _BYTES_PER_CELL
        check_memory(required_bytes, "One model of these rows", "Fit groups, with --by.")
    if len(loaded) == 1:
        return loaded[0]
    arguments = {
        name: np.concatenate([part.arguments[name] for part in loaded]) for name in batch.arguments
    }
    return Batch(pd.concat([part.X for part in loaded if len(part.X)]), arguments)


def fit_batch(
    estimator: Any, by: str | None, batch: Batch, shared: dict[str, Any], client: Any = None
) -> Any:
    if by is None:
        return estimator.fit(batch.X, **batch.arguments, **shared)
    from sharpfit.grouped import GroupedModel

    grouped = GroupedModel(estimator, by, n_jobs=estimator.n_jobs)
    try:
        return grouped.fit(batch.X, client=client, **batch.arguments, **shared)
    except ValueError as error:
        raise ValueError(f"{error} (--min-group-rows leaves out small groups.)") from None

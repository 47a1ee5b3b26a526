"""Dask collections and parallel maps. Nothing here imports Dask."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import joblib
import numpy as np

from sharpfit._core.cluster import map_on_cluster
from sharpfit._core.processes import map_processes
from sharpfit._core.state import snapshot_method
from sharpfit._core.threads import get_thread_count, map_threads


def is_dask_collection(X: object) -> bool:
    """Return whether `X` is a Dask array, dataframe or series."""
    return hasattr(type(X), "__dask_graph__")


def is_dask_frame(X: object) -> bool:
    """Return whether `X` is a Dask dataframe or series."""
    return hasattr(type(X), "map_partitions")


def map_parallel[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None,
    *,
    client: Any = None,
    advance: Callable[[], None] = lambda: None,
    use_processes: bool = False,
) -> list[Result]:
    """Like `map_threads`, but on the cluster of `client` or of joblib's active Dask backend.

    `function` must then be picklable, and must return its results instead of storing them.
    `advance` is called in this process after each item. With `use_processes`, local work
    goes to `map_processes`.
    """

    def report(result: Result) -> Result:
        advance()
        return result

    if (client := client or _get_joblib_client()) is None:
        if use_processes:
            return list(map(report, map_processes(function, list(items), n_jobs)))
        return map_threads(lambda item: report(function(item)), items, n_jobs)
    return list(map(report, map_on_cluster(client, function, items, math.inf)))


def get_parallel_width(n_jobs: int | None) -> int:
    """Return how many items `map_parallel` processes at once."""
    return joblib.effective_n_jobs(-1) if _get_joblib_client() else get_thread_count(n_jobs)


def _get_joblib_client() -> Any:
    """Return the client of `joblib.parallel_config(backend="dask")`, or None outside it."""
    backend, _ = joblib.parallel.get_active_backend()
    return None if backend.nesting_level else getattr(backend, "client", None)


def read_first_rows(X: Any) -> Any:
    """Return rows in memory with the column types of a two-dimensional Dask collection.

    Rows are computed only if a dtype, such as that of text, does not determine the type.
    """
    if X.ndim != 2:
        raise ValueError(
            f"X must have two dimensions; got {X.ndim}. Pass one column as X[:, None]."
        )
    if not is_dask_frame(X):
        return np.empty((0, X.shape[1]), X.dtype)
    if all(dtype.kind != "O" for dtype in X.dtypes):
        return X._meta
    return compute_first_partition(X)


def compute_first_partition(X: Any) -> Any:
    """Return the first partition of a Dask array or dataframe that has rows, or else the last."""
    for partition in X.partitions if is_dask_frame(X) else X.rechunk({1: -1}).blocks.ravel():
        if len(rows := partition.compute()):
            break
    return rows


def map_rows(
    method: Callable[..., Any],
    X: Any,
    columns: int | Sequence[str] | None = None,
    *,
    as_tuple: bool = False,
    dtype: type = float,
    **arguments: Any,
) -> Any:
    """Apply an estimator's row-wise method lazily, with the estimator as it is now.

    Parameters
    ----------
    method : callable
        A bound method, or a `functools.partial` of one.
    X : Dask array or dataframe
        An array gives an array. A dataframe gives a series or a dataframe with the same index.
    columns : int or sequence of str, optional
        The number or the names of the result's columns. None is one float for each row.
    as_tuple : bool
        Whether `method` returns a tuple of `columns` vectors. The result is then a tuple too.
    dtype : type
        The dtype of the result.
    **arguments
        Passed to `method`. A Dask collection among them is partitioned along with `X`.
    """
    labels = None if columns is None else range(columns) if isinstance(columns, int) else columns
    lazy = {name: value for name, value in arguments.items() if is_dask_collection(value)}
    constants = {name: value for name, value in arguments.items() if name not in lazy}
    method = partial(snapshot_method(method), **constants)
    function = _BlockFunction(method, list(lazy), labels, dtype)
    for name, value in lazy.items():
        if value.ndim != 1 or is_dask_frame(value) != is_dask_frame(X):
            expected = "series" if is_dask_frame(X) else "array of one dimension"
            raise ValueError(f"{name} must be a Dask {expected}; got {type(value).__name__}.")
    if is_dask_frame(X):
        meta = function.apply_to_partition(X._meta)
        result = X.map_partitions(function.apply_to_partition, *lazy.values(), meta=meta)
        return tuple(result[label] for label in labels or ()) if as_tuple else result
    X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
    vectors = [value.rechunk(X.chunks[:1])[:, *[None] * (X.ndim - 1)] for value in lazy.values()]
    shape = () if labels is None else (len(labels),)
    result = X.map_blocks(
        function.apply_to_block,
        *vectors,
        drop_axis=list(range(1 + len(shape), X.ndim)),
        new_axis=list(range(X.ndim, 1 + len(shape))) or None,
        chunks=(X.chunks[0], *shape),
        meta=np.empty((0, *shape), dtype),
    )
    return tuple(result.T) if as_tuple else result


@dataclass(frozen=True)
class _BlockFunction:
    method: Callable[..., Any]
    vector_names: list[str]
    labels: Sequence[Any] | None
    dtype: type

    def apply_to_block(self, block: Any, *vectors: Any) -> np.ndarray:
        if not len(block):
            return np.empty(0 if self.labels is None else (0, len(self.labels)), self.dtype)
        arguments = dict(zip(self.vector_names, map(np.ravel, vectors), strict=True))
        result = self.method(block, **arguments)
        if hasattr(result, "columns") and not isinstance(self.labels, range):
            if unexpected := result.columns.difference(self.labels).tolist():
                raise ValueError(f"The result has the columns {unexpected} beyond {self.labels}.")
            result = result.reindex(columns=self.labels, fill_value=0.0)
        result = np.column_stack(result) if isinstance(result, tuple) else result
        return np.asarray(result, self.dtype)

    def apply_to_partition(self, partition: Any, *vectors: Any) -> Any:
        import pandas as pd

        values = self.apply_to_block(partition, *vectors)
        if self.labels is None:
            return pd.Series(values, partition.index)
        return pd.DataFrame(values, partition.index, self.labels)

"""Splits rows by group, and merges the groups' results in the original order."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sharpfit.columns.frames import read_column


def index_groups(codes: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the row indices of each name whose code occurs. Negative codes are skipped."""
    # NumPy sorts integers of up to 16 bits by radix.
    shifted = (codes + 1).astype(np.min_scalar_type(len(names)))
    ends = np.cumsum(np.bincount(shifted, minlength=len(names) + 1))
    parts = np.split(np.argsort(shifted, kind="stable"), ends[:-1])[1:]
    return {name: part for name, part in zip(names, parts, strict=True) if len(part)}


def make_row_selector(
    arguments: dict[str, Any], row_count: int, shared_names: Collection[str]
) -> Callable[[np.ndarray], dict]:
    """Return a function from row indices to the arguments for those rows.

    Scalars and the arguments in `shared_names` are passed whole, and None is dropped.
    """
    shared = {}
    per_row = {}
    for name, value in arguments.items():
        if value is None:
            continue
        if name in shared_names or np.isscalar(value):
            shared[name] = value
        elif (shape := np.shape(value))[:1] != (row_count,):
            raise ValueError(f"{name} has the shape {shape}, but X has {row_count} rows.")
        else:
            per_row[name] = read_column(value) if len(shape) == 1 else np.asanyarray(value)
    return lambda rows: shared | {name: it.take(rows, axis=0) for name, it in per_row.items()}


def merge_rows(parts: list[Any], order: np.ndarray) -> Any:
    """Concatenate arrays, tuples or frames, and move row i to `order[i]`.

    Rows of `order` beyond the parts are filled with NaN, or with -1 for integers.
    """
    if isinstance(parts[0], tuple):
        return tuple(merge_rows(list(items), order) for items in zip(*parts, strict=True))
    if isinstance(parts[0], pd.DataFrame):
        # A part that a group's model lacks contributes zero to the sum of the parts.
        columns = list(dict.fromkeys(name for part in parts for name in part.columns))
        aligned = [part.reindex(columns=columns, fill_value=0.0) for part in parts]
        return pd.concat(aligned).iloc[np.argsort(order)]
    values = np.concatenate(parts)
    merged = np.empty((len(order), *values.shape[1:]), values.dtype)
    merged[order[: len(values)]] = values
    if len(values) < len(order):
        merged[order[len(values) :]] = np.nan if values.dtype.kind == "f" else -1
    return merged

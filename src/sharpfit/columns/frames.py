"""Splits any array or data frame into columns without loss of precision, masks or time zones."""

import sys
from numbers import Integral
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from sharpfit._core.dask import is_dask_collection

if TYPE_CHECKING:
    import pandas as pd

#: A vector of real numbers with NaN for missing, or a Series. Only a Series needs pandas.
type Column = np.ndarray | pd.Series

_MAX_EXACT_INTEGER = 2**53


def is_real_array(values: Any) -> bool:
    """Return whether `values` is an unmasked NumPy array of booleans, integers or floats."""
    return type(values) in (np.ndarray, np.memmap) and values.dtype.kind in "biuf"


def read_table(X: Any) -> tuple[np.ndarray | list[Column], tuple[str | int, ...] | None]:
    """Return the columns of `X`, and their names, which are None for an array.

    An array of real numbers is returned as its transpose, of shape (n_columns, n_rows).
    """
    if is_real_array(X) and X.ndim == 2 and X.shape[1]:
        return X.T, None
    if nw.dependencies.is_pandas_dataframe(X):
        names = get_column_names(X)
        columns = [read_column(series) for _, series in X.items()]
    elif isinstance(frame := nw.from_native(X, eager_only=True, pass_through=True), nw.DataFrame):
        names = tuple(frame.columns)
        columns = [read_column(series.to_native()) for series in frame.iter_columns()]
    else:
        _check_in_memory(X)
        source = _convert_sequence(X) if isinstance(X, list | tuple) else X
        array = check_array(
            source, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X"
        )
        if isinstance(X, np.ma.MaskedArray):
            array = X
        return array.T if is_real_array(array) else list(map(read_column, array.T)), None
    if not columns:
        raise ValueError(f"X needs at least one column; got shape {X.shape}.")
    return columns, names


def count_rows(X: Any) -> int:
    """Return the number of rows of an array or data frame in memory. Zero is an error."""
    _check_in_memory(X)
    shape = np.shape(X) if hasattr(X, "shape") else np.asarray(X, object).shape
    if not shape or not shape[0]:
        raise ValueError(f"X needs at least one row; got shape {shape}.")
    return shape[0]


def convert_to_pandas(X: Any) -> pd.DataFrame:
    """Return any array or data frame as a pandas frame. An array's columns are named 0, 1, ..."""
    import pandas as pd

    if isinstance(X, pd.DataFrame):
        return X
    if is_real_array(X) and X.ndim == 2:
        return pd.DataFrame(X, copy=False)
    columns, names = read_table(X)
    return pd.DataFrame(dict(zip(names or range(len(columns)), columns, strict=True)), copy=False)


def get_column_names(frame: pd.DataFrame) -> tuple[str | int, ...]:
    """Return the names of a pandas frame's columns as strings and integers."""
    return tuple(int(name) if isinstance(name, Integral) else str(name) for name in frame.columns)


def read_column(values: Any) -> Column:
    """Return a one-dimensional array, list, Series or Arrow array as a `Column`."""
    if isinstance(values, list | tuple | range):
        values = _convert_sequence(values)
    if is_real_array(values):
        return values
    if nw.dependencies.is_polars_series(values):
        is_plain = values.dtype.is_float() or (values.dtype.is_integer() and not values.has_nulls())
        if is_plain or values.dtype.is_object():
            return read_column(values.to_numpy())
        values = values.to_arrow()
    import pandas as pd

    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = pd.Series(values).array.__arrow_array__()
    if (pa := sys.modules.get("pyarrow")) and isinstance(values, pa.Array | pa.ChunkedArray):
        series = values.to_pandas(date_as_object=False, integer_object_nulls=True)
    elif isinstance(values, np.ma.MaskedArray):
        data = values.data.astype(object) if values.dtype.kind in "biuS" else values.data
        series = pd.Series(data).mask(np.ma.getmaskarray(values))
    elif isinstance(values, np.ndarray) and values.dtype.kind in "OST":
        series = pd.Series(values.astype(object, copy=False), dtype=object, copy=False)
    elif isinstance(values, pd.Series):
        series = values
    else:
        series = pd.Series(values if isinstance(values, pd.Index) else pd.array(values))
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
    return series.to_numpy() if is_plain else series


def factorize_column(column: Column) -> tuple[np.ndarray, list[Any]]:
    """Return each row's index among the distinct values, or -1 if missing, and those values."""
    import pandas as pd

    if isinstance(column, np.ndarray):
        column = pd.Series(column.astype(column.dtype.newbyteorder("="), copy=False), copy=False)
    codes, distinct = column.factorize()
    return codes, distinct.tolist()


def _check_in_memory(X: Any) -> None:
    if is_dask_collection(X):
        name = type(X).__name__
        raise ValueError(f"X must be in memory here; got a Dask {name}. Use X.compute().")
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError("X must be in memory; got a Polars LazyFrame. Use X.collect().")


def _convert_sequence(values: Any) -> np.ndarray:
    """Convert to objects where NumPy would turn numbers into text or round large integers."""
    array = np.asarray(values)
    is_rounded = array.dtype.kind == "f" and (np.abs(array) >= _MAX_EXACT_INTEGER).any()
    return np.array(values, object) if is_rounded or array.dtype.kind in "US" else array

"""`ColumnEncoder`: learns the type of each column, and encodes tables as float64 matrices."""

import math
from dataclasses import dataclass
from datetime import date, time, timedelta
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from sharpfit._core.dask import is_dask_collection, read_first_rows
from sharpfit._core.validation import require
from sharpfit.columns.coordinates import WGS84, check_degrees
from sharpfit.columns.frames import Column, read_column, read_table
from sharpfit.columns.georeference import (
    Georeference,
    append_layout,
    drop_geometry,
    expand_geometry,
    insert_coordinates,
    is_geo_frame,
)
from sharpfit.columns.labels import UNSEEN, encode_labels, find_levels
from sharpfit.columns.lookup import find_column_settings, find_columns
from sharpfit.columns.times import (
    ISO_DATE,
    ISO_MONTH,
    convert_from_days,
    convert_to_days,
    find_time_zone,
)

#: The period of a column that does not wrap around.
NOT_PERIODIC = 0.0
_TEMPORAL_KINDS = ("date", "duration", "time")
_TEXT_SAMPLE_SIZE = 2000
_KINDS = ("number", "category", *_TEMPORAL_KINDS)


@dataclass(frozen=True, eq=False)
class ColumnEncoder:
    """The types of the training columns, which convert any table to a float64 matrix.

    Attributes
    ----------
    names : tuple of str or int, or None
        The columns' names, or None after fitting on an array.
    kinds : tuple of str
        For each column: "number", "category" (encoded as an index into `levels`, or `UNSEEN`),
        "date" (days since 1970), "duration" (days) or "time" (the fraction of a day).
    levels : tuple of tuple of str
        The sorted levels of each category, and () for any other column.
    time_zones : tuple of str or None
        The time zone to which each column's dates are converted.
    periods : ndarray of shape (n_columns,)
        Each column's period, or `NOT_PERIODIC`.
    coordinates : tuple of int
        The indices of latitude and longitude, whose ranges are checked, or ().
    numeric_only : bool
        Whether labels and missing values are errors.
    georeference : Georeference or None
        The map's columns and CRS, with which the geometry of new rows is reprojected.
    """

    names: tuple[str | int, ...] | None
    kinds: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    time_zones: tuple[str | None, ...]
    periods: np.ndarray
    coordinates: tuple[int, ...]
    numeric_only: bool
    georeference: Georeference | None = None

    def __post_init__(self) -> None:
        count = len(self.kinds)
        require(set(self.kinds) <= set(_KINDS), f"kinds must be among {_KINDS}; got {self.kinds}")
        per_column = (self.names or self.kinds, self.levels, self.time_zones, self.periods)
        require(set(map(len, per_column)) == {count}, f"every field must have {count} columns")
        is_valid = all(0 <= period < np.inf for period in self.periods)
        require(is_valid, f"periods must be finite and >= 0; got {self.periods.tolist()}")
        is_valid = len(set(self.coordinates) & set(range(count))) == len(self.coordinates) in (0, 2)
        require(is_valid, f"coordinates must be two columns; got {self.coordinates}")
        if reference := self.georeference:
            is_valid = set(reference.columns) <= set(range(count))
            require(is_valid, f"the map's columns {reference.columns} are out of range")
            row = reference.typical_row
            require(row is None or len(row) == count, f"typical_row must have {count} values")

    @classmethod
    def fit(
        cls,
        X: Any,
        estimator: Any = None,
        *,
        numeric_only: bool = False,
        categorical: Any = None,
        periods: Any = None,
        coordinates: Any = None,
        row_mask: np.ndarray | None = None,
        missing_as_level: bool = False,
        use_geometry: bool = True,
        layout: np.ndarray | None = None,
    ) -> ColumnEncoder:
        """Learn the type of each column of `X`.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            For a Dask collection, the types are those of its first rows.
        estimator : estimator, optional
            Receives `n_features_in_` and `feature_names_in_`.
        numeric_only : bool
            Whether labels and missing values are errors.
        categorical, coordinates : column reference or list of them, optional
            The columns to read as labels; the columns of latitude and longitude.
        periods : dict by column or list, optional
            Positive numbers or durations. A single column may have a bare period. A time of day
            has the period 1 by default.
        row_mask : ndarray of bool, of shape (n_rows,), optional
            The rows whose labels become levels.
        missing_as_level : bool
            Whether a missing label is the level "" instead of NaN.
        use_geometry : bool
            Whether the geometry of a GeoDataFrame becomes two last columns, unless `coordinates`
            is set. Otherwise it is dropped.
        layout : ndarray of shape (n_rows, 2), optional
            The coordinates of a graph's nodes, which become two last columns.
        """
        georeference = None
        if is_geo_frame(X) and use_geometry and coordinates is None:
            X, georeference, is_geographic = expand_geometry(X)
            coordinates = X.columns[-2:].tolist() if is_geographic else None
        elif is_geo_frame(X):
            X = drop_geometry(X)
        elif layout is not None:
            X = append_layout(X, layout)
            georeference = Georeference((X.shape[1] - 2, X.shape[1] - 1), None, layout=layout)
        is_lazy = is_dask_collection(X)
        X = read_first_rows(X) if is_lazy else X
        columns, names = read_table(X)
        if not is_lazy:
            _check_has_rows(columns)
        if estimator is not None:
            validate_data(estimator, X, skip_check_array=True)
        categories = set(find_columns(categorical, "categorical", names, len(columns)))
        kinds = []
        levels = []
        time_zones = []
        for index, column in enumerate(columns):
            is_declared = column.dtype.name == "category" and not numeric_only
            kind = "category" if is_declared or index in categories else _infer_kind(column)
            kind = "number" if numeric_only and kind == "category" else kind
            labels: tuple[str, ...] = ()
            if kind == "category":
                labels = find_levels(column if row_mask is None else column[row_mask])
            kinds.append(kind)
            levels.append(tuple(label for label in labels if label or missing_as_level))
            try:
                time_zones.append(find_time_zone(column) if kind == "date" else None)
            except ValueError as error:
                cause = f"{error}. Mark it as missing, or read the column as categorical"
                raise _make_type_error(names, index, kind, cause) from None
        period_array = _resolve_periods(periods, names, kinds)
        degrees = tuple(find_columns(coordinates, "coordinates", names, len(columns)))
        if coordinates is not None and not len(degrees) == len(set(degrees)) == 2:
            raise ValueError(
                f"coordinates must name two columns, latitude then longitude; got {coordinates!r}."
            )
        for index in [*degrees, *np.flatnonzero(period_array).tolist()]:
            if kinds[index] == "category" or (index in degrees and kinds[index] != "number"):
                raise _make_type_error(names, index, "number", f"it is a {kinds[index]}")
        per_column = ((*kinds,), (*levels,), (*time_zones,), period_array)
        return cls(names, *per_column, degrees, numeric_only, georeference)

    def get_georeference(self) -> Georeference | None:
        """Return `georeference`, or that of WGS 84 if only `coordinates` is set."""
        if self.georeference is None and self.coordinates:
            return Georeference(self.coordinates[::-1], WGS84)
        return self.georeference

    def select_georeference(self, kept: list[int]) -> Georeference | None:
        """Return the georeference of the columns `kept`, or None if they lack a coordinate."""
        if self.georeference is None or not set(self.georeference.columns) <= set(kept):
            return None
        columns = tuple(map(kept.index, self.georeference.columns))
        return Georeference(columns, self.georeference.crs)

    def replace_geometry(self, X: Any) -> Any:
        """Return a GeoDataFrame as a plain frame. Its geometry fills absent coordinates."""
        layout = self.georeference.layout if self.georeference else None
        if layout is not None and np.shape(X)[1:] == (len(self.kinds) - 2,):
            return append_layout(X, layout)
        if not is_geo_frame(X):
            return X
        frame = drop_geometry(X)
        if (reference := self.get_georeference()) and frame.shape[1] == len(self.kinds) - 2:
            return insert_coordinates(X, reference, self.names)
        return frame

    def encode(
        self, X: Any, estimator: Any = None, *, check_finite: bool = True, allow_empty: bool = False
    ) -> np.ndarray:
        """Return `X` as a float64 matrix of shape (n_rows, n_columns), with NaN for missing.

        A float64 array of numbers is not copied, so the result must not be modified. With
        `estimator`, scikit-learn checks the number and names of the columns. `check_finite` rejects
        infinity, and NaN too if `numeric_only`.
        """
        X = self.replace_geometry(X)
        columns, names = read_table(X)
        if not allow_empty:
            _check_has_rows(columns)
        has_other_count = len(columns) != len(self.kinds)
        if estimator is not None and (has_other_count or names or self.names):
            validate_data(estimator, X, reset=False, skip_check_array=True)
        if has_other_count:
            raise ValueError(f"X has {len(columns)} columns; expected {len(self.kinds)}.")
        if names and self.names and names != self.names and set(names) == set(self.names):
            raise ValueError(f"X has the column order {names}; expected {self.names}.")
        if isinstance(columns, np.ndarray) and set(self.kinds) == {"number"}:
            matrix = np.asarray(columns, np.float64).T
        else:
            matrix = np.empty((len(columns[0]), len(columns)), order="F")
            for index, column in enumerate(columns):
                matrix[:, index] = self.encode_column(column, index)
        if check_finite:
            self._check_finite(matrix)
        if self.coordinates:
            check_degrees(*(matrix[:, index] for index in self.coordinates))
        if self.georeference and (areas := self.georeference.areas):
            matrix = matrix.copy()
            map_columns = list(self.georeference.columns)
            matrix[:, map_columns] = areas.snap_points(matrix[:, map_columns])
        return matrix

    def encode_column(self, values: Any, index: int) -> np.ndarray:
        """Return a vector as the float64 values of column `index`. Finiteness is not checked."""
        column = read_column(values)
        kind = self.kinds[index]
        if kind == "category":
            return self._encode_category(column, index)
        actual_kind = _infer_kind(column)
        try:
            if actual_kind == "number":
                numbers = _convert_to_floats(column)
                accepts_days = kind != "date" or self.numeric_only or self.periods[index]
                if not accepts_days and not np.isnan(numbers).all():
                    raise ValueError("it holds numbers")
                return numbers
            if kind != "number":
                return convert_to_days(column, kind, self.time_zones[index])
            # A version 1 SharpRegressor does not record which of its numbers were durations.
            if actual_kind == "duration" and not self.numeric_only:
                return convert_to_days(column, actual_kind)
            if actual_kind != "category" and column.notna().any():  # type: ignore[union-attr]
                raise ValueError(f"it holds {actual_kind}s ({column.dtype})")
            return _convert_to_floats(column.astype(object))
        except ValueError as error:
            raise _make_type_error(self.names, index, kind, error) from None

    def decode_column(self, values: np.ndarray, index: int) -> np.ndarray:
        """Return encoded values of column `index` as datetime64 or timedelta64 if it is temporal.

        Dates are clock times in the training time zone. Other kinds are returned unchanged.
        """
        kind = self.kinds[index]
        return convert_from_days(values, kind) if kind in _TEMPORAL_KINDS else values

    def find_columns(self, references: Any, parameter: str) -> list[int]:
        """Return the indices of None, one column reference or several. Errors cite `parameter`."""
        return find_columns(references, parameter, self.names, len(self.kinds))

    def get_display_names(self) -> list[str]:
        """Return the columns' names if all are strings, and otherwise "x0", "x1" and so on."""
        if self.names and all(isinstance(name, str) for name in self.names):
            return list(map(str, self.names))
        return [f"x{index}" for index in range(len(self.kinds))]

    def describe_column(self, index: int) -> str:
        """Return "Column 'price'" or "Column 3", to begin an error message."""
        return _describe_column(self.names, index)

    def _encode_category(self, column: Column, index: int) -> np.ndarray:
        codes = encode_labels(column, self.levels[index])
        if isinstance(column, np.ndarray) or column.dtype.kind not in "Mm":
            return codes
        # Levels without a time zone match by clock time, as dates do.
        local = column.dt.tz_localize(None) if column.dtype.kind == "M" else column
        # Version 1 named the levels of nanosecond dates by their integer ticks.
        ticks = [local.to_numpy().view(np.int64)] if local.dt.unit == "ns" else []
        for values in (local, *ticks):
            if (is_unseen := codes == UNSEEN).any():
                codes[is_unseen] = encode_labels(values[is_unseen], self.levels[index])
        return codes

    def _check_finite(self, matrix: np.ndarray) -> None:
        # A finite sum proves, without a temporary array, that every value is finite.
        with np.errstate(all="ignore"):
            if math.isfinite(matrix.sum()):
                return
        is_invalid = ~np.isfinite(matrix) if self.numeric_only else np.isinf(matrix)
        if is_invalid.any():
            row, index = np.unravel_index(np.argmax(is_invalid), matrix.shape)
            cause = "NaN" if np.isnan(matrix[row, index]) else "infinity"
            raise ValueError(f"{self.describe_column(int(index))} contains {cause} in row {row}.")


def _infer_kind(column: Column) -> str:
    if isinstance(column, np.ndarray) or column.dtype.kind in "biufc":
        return "number"
    if column.dtype.kind in "Mm":
        return "date" if column.dtype.kind == "M" else "duration"
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        return _infer_kind(read_column(column.dtype.categories))
    present = column.dropna()
    sample = present.array[:: len(present) // _TEXT_SAMPLE_SIZE + 1]
    types = set(map(type, present.to_numpy() if column.dtype == object else sample[:1]))
    if any(issubclass(found, str | bytes) for found in types):
        texts = {str(value).strip() for value in sample.to_numpy()} - {""}
        # A few invalid dates among valid ones must cause an error, not a column of labels.
        date_count = sum(1 for text in texts if ISO_DATE.fullmatch(text))
        is_date = 2 * date_count > len(texts) or (texts and all(map(ISO_MONTH.fullmatch, texts)))
        return "date" if is_date else "category"
    for kind, classes in (
        ("date", (date, np.datetime64, pd.Period)),
        ("duration", (timedelta, np.timedelta64)),
        ("time", time),
    ):
        if any(issubclass(found, classes) for found in types):
            return kind
    return "number"


def _convert_to_floats(column: Column) -> np.ndarray:
    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if isinstance(column, np.ndarray):
        return column.astype(np.float64, copy=False)
    if column.dtype.kind == "O":
        return column.to_numpy(object, na_value=np.nan).astype(np.float64)
    return column.to_numpy(np.float64, na_value=np.nan)


def _resolve_periods(periods: Any, names: Any, kinds: list[str]) -> np.ndarray:
    result = np.where(np.array(kinds) == "time", 1.0, NOT_PERIODIC)
    if len(kinds) == 1 and isinstance(periods, Real | timedelta):
        periods = [periods]
    for index, period in find_column_settings(periods, "periods", names, len(kinds)):
        if isinstance(period, timedelta | np.timedelta64) and kinds[index] in _TEMPORAL_KINDS:
            period = convert_to_days([period], "duration")[0]
        if not isinstance(period, Real) or not 0 < float(period) < np.inf:
            raise ValueError(
                f"{_describe_column(names, index)} has the period {period!r}; "
                "periods must be positive numbers."
            )
        if kinds[index] == "time" and float(period) > 1:
            raise ValueError(
                f"{_describe_column(names, index)} holds times of day, so its period is in days "
                f"and at most 1; got {period!r}."
            )
        result[index] = period
    return result


def _check_has_rows(columns: np.ndarray | list[Column]) -> None:
    if not len(columns[0]):
        raise ValueError(f"X needs at least one row; got shape (0, {len(columns)}).")


def _describe_column(names: Any, index: int) -> str:
    return f"Column {names[index] if names else int(index)!r}"


def _make_type_error(names: Any, index: int, kind: str, cause: object) -> ValueError:
    return ValueError(f"{_describe_column(names, index)} must hold {kind}s: {cause}.")

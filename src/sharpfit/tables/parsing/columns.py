"""Infers the kind of a column, and parses columns into the values that an estimator takes."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sharpfit._core.threads import map_threads
from sharpfit.columns import convert_from_days, convert_to_days, normalize_label
from sharpfit.tables.cells import cast_to_text, clean_text, is_text, map_distinct, match_pattern
from sharpfit.tables.limits import MAX_LABEL_BYTES
from sharpfit.tables.parsing.dates import is_date_text, is_date_type, read_dates
from sharpfit.tables.parsing.numbers import (
    DURATION,
    compute_numeric_fraction,
    has_clock_times,
    is_numeric_type,
    parse_durations,
    read_numbers,
)
from sharpfit.tables.table import Table

#: "days" is a date as the number of days since 1970.
type Kind = Literal["number", "category", "date", "days", "duration", "time"]

MAX_LABEL_COUNT = 20  # up to this many distinct values, text such as "5 kg" is read as labels
_NUMBER_WITH_UNIT = r"^[-+\x{2212}]?\d[\d.,]* ?[^\d\s]{1,8}\d?$"


def infer_kind(table: Table, column: int) -> Kind:
    """Return the kind of most cells, so that a few invalid cells cause an error, not labels."""
    if forced_kind := table.get_forced_kind(column):
        return cast(Kind, forced_kind)
    data_type = table.cells.column(column).type
    if is_date_type(data_type):
        return "date"
    if pa.types.is_duration(data_type):
        return "duration"
    if pa.types.is_dictionary(data_type):
        return "category"
    text = table.sample_text(column)
    name = table.names[column]
    if len(text) and is_date_text(text, name):
        return "date"
    if is_numeric_type(data_type) or not len(text) or compute_numeric_fraction(text, name) > 0.5:
        return "number"
    if match_pattern(text, DURATION).all():
        return "duration"
    # Many distinct measurements are not labels, even with a unit or among repeats of ***.
    distinct = pa.chunked_array([pc.unique(text)])
    has_units = match_pattern(text, _NUMBER_WITH_UNIT).mean() > 0.5
    is_numeric = has_units or compute_numeric_fraction(distinct, name) > 0.9
    return "number" if is_numeric and len(distinct) > MAX_LABEL_COUNT else "category"


def read_labels(table: Table, column: int) -> pd.Series:
    """Return labels as text, with NaN for blank cells. The estimators normalise the spelling."""
    cells = table.get_cells(column)
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if not is_text(cells):
        is_hashable = pa.types.is_primitive(cells.type) or pa.types.is_decimal(cells.type)
        cells = map_distinct(cells if is_hashable else cast_to_text(cells), _format_labels)
    lengths = pc.binary_length(pc.utf8_trim_whitespace(cells)).fill_null(0).to_numpy()
    problem = f"is longer than a label's limit of {MAX_LABEL_BYTES:,} bytes."
    table.reject_cells(column, lengths > MAX_LABEL_BYTES, problem)
    return pc.if_else(lengths > 0, cells, None).to_pandas()


def _format_labels(values: pa.Array) -> pa.Array:
    return pa.array(list(map(normalize_label, values.to_pylist())), pa.string())


def read_durations(table: Table, column: int) -> np.ndarray:
    """Return durations or times of day as timedelta64[us]. A plain number counts days."""
    cells = table.get_cells(column)
    if pa.types.is_duration(cells.type):
        return cells.cast(pa.duration("us"), safe=False).to_numpy()
    text = clean_text(cast_to_text(cells))
    if match_pattern(text, DURATION).any():
        return parse_durations(table, column, text)
    unit = "h" if has_clock_times(text) else "D"
    return pd.to_timedelta(read_numbers(table, column), unit).round("us").to_numpy("m8[us]")


def parse_column(
    table: Table, name: str, kind: Kind, time_zone: str | None = None, is_coordinate: bool = False
) -> np.ndarray | pd.Series:
    """Parse the column `name` as `kind`. Dates with a zone are converted to `time_zone`."""
    column = table.find_column(name)
    if kind == "number":
        return read_numbers(table, column, is_coordinate)
    if kind == "category":
        return read_labels(table, column)
    if kind in ("duration", "time"):
        return read_durations(table, column)
    dates = read_dates(table, column, time_zone)
    if kind == "days":
        return convert_to_days(dates)
    if time_zone is None:
        return dates
    # An estimator uses the clock time, which is the same for both readings of a repeated hour.
    return pd.Series(dates).dt.tz_localize(time_zone, np.ones(len(dates), bool), "shift_forward")


def read_frame(
    table: Table,
    kinds: Mapping[str, Kind],
    time_zones: Mapping[str, str | None] | None = None,
    coordinates: Collection[str] = (),
) -> pd.DataFrame:
    """Parse the columns in `kinds` in parallel, under the names that `kinds` gives them."""

    def read_named_column(name: str) -> Any:
        time_zone = (time_zones or {}).get(name)
        return parse_column(table, name, kinds[name], time_zone, name in coordinates)

    columns = map_threads(read_named_column, kinds, pa.cpu_count())
    return pd.DataFrame(dict(zip(kinds, columns, strict=True)), copy=False)


def restore_dates(frame: pd.DataFrame, kinds: Mapping[str, Kind]) -> pd.DataFrame:
    """Convert the temporal columns that hold days to dates or durations, rounded to seconds."""
    restored = frame.copy(deep=False)
    for name, kind in kinds.items():
        if kind not in ("number", "category") and frame[name].dtype.kind == "f":
            restored[name] = convert_from_days(frame[name], "date" if kind == "days" else kind)
    return restored

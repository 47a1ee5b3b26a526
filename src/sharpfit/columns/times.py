"""Dates, durations and times of day as days.

A date is the days since 1970 on the clock of the training time zone, so equal instants get equal
values and daily cycles stay local. A time of day is a fraction of a day.
"""

import re
from collections import Counter
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np

from sharpfit.columns.frames import Column, factorize_column, read_column

ISO_DATE = re.compile(r"\d{4}-(?:0[1-9]|1[012])-[0-3]\d(?:[T ]\d\d:\d\d[-+:.,\dZ]*)?")
ISO_MONTH = re.compile(r"[12]\d{3}-(?:0[1-9]|1[012])")
_NULL_TEXT = ("", "NaT")
_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64(0, "D")
_SECONDS_PER_DAY = 86_400


def parse_date(value: Any) -> datetime:
    """Return a date, a datetime, the start of a pandas Period or ISO 8601 text as a datetime."""
    if isinstance(value, str):
        text = value.strip()
        try:
            if ISO_DATE.fullmatch(text):
                return datetime.fromisoformat(text)
            if ISO_MONTH.fullmatch(text):
                return datetime.fromisoformat(f"{text}-01")
        except ValueError:
            pass
    elif isinstance(value, datetime):
        return value
    elif isinstance(value, date):
        return datetime.combine(value, time())
    elif isinstance(value, np.datetime64):
        return parse_date(value.astype("M8[us]").item())
    elif hasattr(value, "start_time"):
        return value.start_time
    raise ValueError(f"{value!r} is not a date such as 2024-01-31")


def find_time_zone(column: Column) -> str | None:
    """Return the name or UTC offset of the commonest time zone of `column`, or None."""
    if isinstance(column, np.ndarray):
        return None
    column = _cast_dates(column)
    if column.dtype.kind == "M":
        zone = column.dt.tz
    else:
        dates = map(parse_date, _factorize_present(column)[1])
        counts = Counter(value.tzinfo for value in dates if value.tzinfo)
        zone = max(counts, key=lambda zone: (counts[zone], str(zone)), default=None)
    if zone is None:
        return None
    import pyarrow as pa

    return pa.timestamp("us", zone).tz


def convert_to_days(values: Any, kind: str = "date", time_zone: str | None = None) -> np.ndarray:
    """Return a vector of the `kind` "date", "duration" or "time" as days, with NaN for missing.

    Dates with a time zone are converted to `time_zone`. Dates without one, and all dates if
    `time_zone` is None, are read as the clock showed them.
    """
    import pandas as pd

    column = pd.Series(read_column(values), copy=False)
    column = _cast_dates(column) if kind == "date" else column
    if kind == "date" and column.dtype.kind == "M":
        if column.dt.tz is not None:
            column = column.dt.tz_convert(time_zone or column.dt.tz).dt.tz_localize(None)
        return (column.to_numpy().astype("M8[us]") - _EPOCH) / _DAY
    if kind == "duration" and column.dtype.kind == "m":
        return column.to_numpy() / _DAY
    codes, distinct = _factorize_present(column)
    if kind == "date":
        dates = list(map(parse_date, distinct))
        zone = pd.DatetimeTZDtype(tz=time_zone).tz if time_zone else None
        clock_times = [
            value.astimezone(zone or value.tzinfo).replace(tzinfo=None) if value.tzinfo else value
            for value in dates
        ]
        days = convert_to_days(pd.Series(clock_times, dtype="M8[us]"))
    else:
        days = np.array(list(map(_convert_time if kind == "time" else _convert_duration, distinct)))
    return np.append(days, np.nan)[codes]


def convert_from_days(days: np.ndarray, kind: str = "date") -> np.ndarray:
    """Return datetime64 for the `kind` "date" and timedelta64 otherwise, rounded to seconds."""
    seconds = np.round(np.asarray(days, np.float64) * _SECONDS_PER_DAY)
    return seconds.astype("M8[s]" if kind == "date" else "m8[s]")


def _cast_dates(column: Any) -> Any:
    """Convert a Series of Periods, or of ISO text without offsets, in one vectorised step."""
    import pandas as pd

    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    if column.dtype.kind == "O" and pd.api.types.infer_dtype(column) == "string":
        import pyarrow as pa

        with suppress(pa.ArrowException):
            return pa.array(column).cast(pa.timestamp("us")).to_pandas()
    return column


def _factorize_present(column: Column) -> tuple[np.ndarray, list[Any]]:
    """Like `factorize_column`, with blank text as missing."""
    codes, distinct = factorize_column(column)
    is_present = [
        not isinstance(value, str) or value.strip() not in _NULL_TEXT for value in distinct
    ]
    new_codes = np.where(is_present, np.cumsum(is_present, dtype=np.intp) - 1, -1)
    present = [value for value, keep in zip(distinct, is_present, strict=True) if keep]
    return np.append(new_codes, -1)[codes], present


def _convert_duration(value: Any) -> float:
    if isinstance(value, timedelta):
        return value / timedelta(days=1)
    if isinstance(value, np.timedelta64):
        return value / _DAY
    raise ValueError(f"{value!r} is not a duration")


def _convert_time(value: Any) -> float:
    if isinstance(value, str):
        value = time.fromisoformat(value.strip())
    if not isinstance(value, time):
        return _convert_duration(value)
    return _convert_duration(datetime.combine(date.min, value, None) - datetime.min)

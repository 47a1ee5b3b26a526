"""Parses dates and times. An ambiguous day, month or century is an error."""

import re
import warnings
from collections.abc import Callable
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sharpfit.tables.cells import (
    cast_to_text,
    clean_text,
    map_distinct,
    match_pattern,
    replace_pattern,
    try_cast,
)
from sharpfit.tables.parsing.checks import make_parse_error
from sharpfit.tables.table import Table, split_words

type _Reject = Callable[[np.ndarray, str], None]

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR = r"(?:\d{4}|\d{2})"
_YEAR_LAST = rf"\d\d?[-./]\d\d?[-./]{_YEAR}"
_FORMATS = (
    r"\d{4}[-./]\d\d?[-./]\d\d?",
    r"[12]\d{3}-(?:0\d|1[012])",
    _YEAR_LAST,
    rf"\d\d?[-. ]+{_MONTH}[-, ]+{_YEAR}",
    rf"{_MONTH} +(?:\d\d?(?:st|nd|rd|th)?,? +)?\d{{4}}",
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_ZONE = r" ?(?P<zone>Z|UTC|GMT|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?)$"
_DATE = rf"(?i)^(?:{'|'.join(_FORMATS)})(?:(?:T|,? +){_TIME}(?:{_ZONE})?)?$"
_SHORT_YEAR = rf"(?i)^(\d\d?[-./ ]+(?:\d\d?|{_MONTH})[-./, ]+)(\d\d)($|[T, ])"
_COMPACT = r"^((?:1[89]|2[01])\d\d)(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])(?:\.0)?$"
_SERIAL = r"^[2-5]\d{4}(?:[.,]\d+)?$"  # days since 1900, from 1954 to 2064
# "date" as the first or last word, except in names of amounts such as sales_to_date.
_DATE_NAME = re.compile(r"^(?:date|datum|fecha)\b|(?<! to )(?<! by )(?<! per )\b(?:date|datum)$")
_COMPACT_NAME = re.compile(r"\b(?:date|datum|fecha|day|time|dt|yyyymmdd)\b")
_MIN_COMPACT_DATES = 20  # distinct valid dates that make a column dates under any name
_POSIX_PIVOT_YEAR = 69
_MAX_FUTURE_YEARS = 10


def is_date_type(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))


def is_date_text(text: pa.ChunkedArray, name: str) -> bool:
    """Return whether a non-empty sample of the column `name` holds dates."""
    words = split_words(name)
    if _DATE_NAME.search(words) and match_pattern(text, _SERIAL).all():
        return True
    if (is_compact := match_pattern(text, _COMPACT)).mean() > 0.5:
        has_many_dates = is_compact.all() and len(pc.unique(text)) >= _MIN_COMPACT_DATES
        return bool(has_many_dates or _COMPACT_NAME.search(words))
    # Compiling `_DATE` costs more than the rest of a column's inference.
    return try_cast(text, pa.float64()) is None and match_pattern(text, _DATE).mean() > 0.5


def detect_time_zone(table: Table, column: int) -> str | None:
    """Return the time zone of a column's type, or the commonest UTC offset in its text."""
    data_type = table.cells.column(column).type
    if pa.types.is_timestamp(data_type):
        return data_type.tz
    offsets = _parse_offsets(table.sample_text(column)).dropna()
    if offsets.empty:
        return None
    minutes = int(offsets.mode()[0].total_seconds()) // 60
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def read_dates(table: Table, column: int, time_zone: str | None = None) -> np.ndarray:
    """Return clock times as datetime64[us], with NaT for missing.

    Times with a zone are converted to `time_zone`, or keep their own clock time if it is None.
    """
    cells = table.get_cells(column)
    if is_date_type(cells.type):
        if pa.types.is_timestamp(cells.type) and cells.type.tz:
            return _convert_to_clock(cells, time_zone or cells.type.tz)
        return cells.cast(pa.timestamp("us"), safe=False).to_numpy()
    text = clean_text(cast_to_text(cells))
    is_valid = text.is_valid().to_numpy()
    if _is_serial(table, column):
        if (is_invalid := is_valid & ~match_pattern(text, _SERIAL)).any():
            raise make_parse_error(table, column, is_invalid, "a spreadsheet's day number")
        days = pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
        serial_dates = pd.to_datetime(days, unit="D", origin=table.serial_epoch)
        return serial_dates.round("s").to_numpy("M8[us]")
    if (iso_dates := try_cast(text, pa.timestamp("us"))) is not None:
        return iso_dates.to_numpy()
    if time_zone and (instants := try_cast(text, pa.timestamp("us", "UTC"))) is not None:
        return _convert_to_clock(instants, time_zone)
    dates = map_distinct(text, lambda it: _parse_distinct(table, column, text, it, time_zone))
    if (is_invalid := is_valid & dates.is_null().to_numpy()).any():
        raise make_parse_error(table, column, is_invalid, "a date such as 2024-01-31")
    return dates.to_numpy()


def _is_serial(table: Table, column: int) -> bool:
    if not (table.get_forced_kind(column) or _DATE_NAME.search(split_words(table.names[column]))):
        return False
    return 2 * match_pattern(text := table.sample_text(column), _SERIAL).sum() > len(text)


def _convert_to_clock(instants: pa.ChunkedArray, time_zone: str) -> np.ndarray:
    return pc.local_timestamp(instants.cast(pa.timestamp("us", time_zone), safe=False)).to_numpy()


def _parse_offsets(text: pa.ChunkedArray) -> pd.Series:
    """Return each cell's offset from UTC, or NaT."""
    zones = pc.struct_field(pc.extract_regex(text, f"(?i){_TIME}{_ZONE}"), "zone")
    codes, distinct = zones.to_pandas().factorize()
    offsets = [pd.Timestamp(f"2000-01-01 00:00 {zone.upper()}").utcoffset() for zone in distinct]
    return pd.Series(pd.to_timedelta([*offsets, None]).as_unit("us")[codes])


def _parse_distinct(
    table: Table, column: int, cells: pa.ChunkedArray, distinct: pa.Array, time_zone: str | None
) -> pa.Array:
    """Parse the `distinct` values of `cells` in order of appearance, with null for invalid ones."""

    def reject_values(is_invalid: np.ndarray, problem: str) -> None:
        if is_invalid.any():
            index = cells.index(distinct[int(np.argmax(is_invalid))]).as_py()
            raise table.make_cell_error(column, index, problem)

    text = replace_pattern(pa.chunked_array([distinct]), _COMPACT, r"\1-\2-\3")
    text = pc.if_else(match_pattern(text, _DATE), text, None)
    text = _expand_years(text, table.options.first_year, reject_values)
    text = _reorder_fields(text, table.options.dates, reject_values)
    has_zone = match_pattern(text, f"(?i){_TIME}{_ZONE}")
    clock_text = replace_pattern(text, f"(?i)({_TIME}){_ZONE}", r"\1") if has_zone.any() else text
    dates = _parse_clock_times(clock_text)
    if time_zone and has_zone.any():
        instants = pa.chunked_array([dates - _parse_offsets(text).to_numpy()])
        dates = np.where(has_zone, _convert_to_clock(instants, time_zone), dates)
    return pa.array(dates, from_pandas=True)


def _parse_clock_times(text: pa.ChunkedArray) -> np.ndarray:
    """Try ISO 8601, then the format of the first remaining cell, then each cell's own format."""
    if (iso_dates := try_cast(text, pa.timestamp("us"))) is not None:
        return iso_dates.to_numpy()
    strings = text.to_numpy()
    dates = np.full(len(text), np.datetime64("NaT", "us"))
    # pandas would swap an impossible month with the day.
    is_pending = text.is_valid().to_numpy() & ~match_pattern(text, r"^\d{4}[-./](?:1[3-9]|[2-9]\d)")
    with warnings.catch_warnings(action="ignore"):
        for date_format in ("ISO8601", None, "mixed"):
            dates[is_pending] = pd.to_datetime(
                strings[is_pending], format=date_format, errors="coerce"
            )
            is_pending &= np.isnat(dates)
    return dates


def _expand_years(
    text: pa.ChunkedArray, first_year: int | None, reject: _Reject
) -> pa.ChunkedArray:
    """Give two-digit years their century."""
    if not match_pattern(text, _SHORT_YEAR).any():
        return text
    digits = pc.replace_substring_regex(text, f"{_SHORT_YEAR}.*", r"\2")
    years = pc.if_else(match_pattern(text, _SHORT_YEAR), digits, None).cast(pa.float64()).to_numpy()
    if first_year is None:
        first_year = 1900 + _POSIX_PIVOT_YEAR
        reject(
            (years > date.today().year % 100 + _MAX_FUTURE_YEARS) & (years < _POSIX_PIVOT_YEAR),
            "could be in either century. Give the earliest possible year, as --first-year 1930.",
        )
    century, pivot = divmod(first_year, 100)
    earlier, later = (
        pc.replace_substring_regex(text, _SHORT_YEAR, rf"\1{prefix}\2\3")
        for prefix in (century, century + 1)
    )
    return pc.if_else(years >= pivot, earlier, later)


def _reorder_fields(text: pa.ChunkedArray, order: str | None, reject: _Reject) -> pa.ChunkedArray:
    """Rewrite dates such as 31/1/2024 as 2024-01-31."""
    if not match_pattern(text, f"^{_YEAR_LAST}").any():
        return text
    fields = pc.extract_regex(
        text, r"^(?P<first>\d\d?)[-./](?P<second>\d\d?)[-./](?P<year>\d{4}),?(?P<time>.*)"
    )
    first, second, year, time = fields.flatten()
    first_numbers, second_numbers = (it.cast(pa.float64()).to_numpy() for it in (first, second))
    if order is None:
        is_month_first = (second_numbers > 12).sum() > (first_numbers > 12).sum()
        order = "month-first" if is_month_first else "day-first"
        if not (np.fmax(first_numbers, second_numbers) > 12).any():
            is_dotted = match_pattern(text, r"^\d+\.")
            reject(
                (np.abs(first_numbers - second_numbers) > 0) & ~is_dotted,
                "could have the day or the month first. "
                "Give --dates day-first or --dates month-first.",
            )
    is_day_first = order == "day-first"
    reject((second_numbers if is_day_first else first_numbers) > 12, f"is not a {order} date.")
    month_and_day = (second, first) if is_day_first else (first, second)
    month, day = (pc.utf8_lpad(field, 2, "0") for field in month_and_day)
    return pc.coalesce(pc.binary_join_element_wise(year, "-", month, "-", day, time, ""), text)

"""Parses numbers such as 1,234.5 and 1.234,5, with currency signs and any form of minus."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sharpfit.tables.cells import (
    PROBE_SIZE,
    SAMPLE_SIZE,
    all_match,
    cast_to_text,
    clean_text,
    is_text,
    map_distinct,
    match_pattern,
    may_contain,
    replace_byte,
    replace_pattern,
    try_cast,
)
from sharpfit.tables.parsing.checks import check_numbers, make_parse_error
from sharpfit.tables.parsing.dates import is_date_text
from sharpfit.tables.table import Table, split_words

DECIMAL_SEPARATORS: dict[Any, str] = {"point": ".", "comma": ","}
_BOOLEAN_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_BOOLEAN_INITIALS = {word[0]: value for word, value in _BOOLEAN_WORDS.items()}
_CURRENCY = r"(?:US|AU|CA|NZ|HK|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|JPY|[kK]r\.?|zł|Kč"
_SPACE = r"[\s\p{Zs}]"
_UNIT_REWRITES = [
    ("[\u2212\u2012\u2013]", "-"),
    (rf"^([-+(]?)(?:{_CURRENCY}){_SPACE}*", r"\1"),
    (rf"{_SPACE}*(?:{_CURRENCY}|%|°)(\)?)$", r"\1"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^(.*\d)-$", r"-\1"),
]
_COORDINATE_NAME = re.compile(r"\b(?:lat|lon|long|lng|latitude|longitude)\b")
DURATION = r"^-?\d+ days?(?:,? [-+]?\d+:\d\d:\d\d(?:\.\d+)?)?$|^-?PT?\d[\d.DTHMS]*[DHMS]$"
_CLOCK = r"^(?P<sign>-?)(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?$"


def read_numbers(table: Table, column: int, is_coordinate: bool = False) -> np.ndarray:
    """Return finite floats, with NaN for missing. Yes is 1, 12% is 0.12, and times are hours."""
    values = parse_numbers(table, column, is_coordinate)
    check_numbers(table, column, values)
    return values


def parse_numbers(table: Table, column: int, is_coordinate: bool = False) -> np.ndarray:
    """Return the values of `read_numbers`, without its plausibility checks."""
    cells = table.get_cells(column)
    if is_numeric_type(cells.type):
        values = cells.cast(pa.float64(), safe=False).to_numpy()
    elif (exact := table.number_cells.get(column)) is not None:
        text = pc.if_else(np.isnan(exact), cells, None)
        values = np.where(np.isnan(exact), _parse_text(table, column, text, is_coordinate), exact)
    else:
        values = _parse_text(table, column, cast_to_text(cells), is_coordinate)
    for code in table.get_missing_codes(column):
        if re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", code):  # -999 also matches -999.00
            values = np.where(values == float(code), np.nan, values)
    return values


def is_numeric_type(data_type: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(data_type) for test in tests)


def compute_numeric_fraction(text: pa.ChunkedArray, name: str) -> float:
    """Return the fraction of `text` that is numbers. Initials such as Y and N count as labels."""
    is_plain = try_cast(text, pa.float64()) is not None
    if is_plain or _parse_booleans(text, _BOOLEAN_WORDS) is not None:
        return 1.0
    pattern = "|".join([_build_pattern("."), _build_pattern(","), _CLOCK])
    return float(match_pattern(_strip_units(_apply_hemispheres(text, name)), pattern).mean())


def detect_decimal_separators(table: Table) -> set[str]:
    """Return the decimal separators that the text columns prove. 1,5 does; 1,500 does not."""
    if table.options.decimal:
        return {DECIMAL_SEPARATORS[table.options.decimal]}
    if not table.decimal_cache:
        columns = range(table.cells.num_columns)
        table.decimal_cache.update({column: _detect_in_column(table, column) for column in columns})
    return set(filter(None, table.decimal_cache.values()))


def _detect_in_column(table: Table, column: int) -> str | None:
    if not is_text(table.cells.column(column)) or column in table.number_cells:
        return None
    text = table.sample_text(column)
    if not may_contain(text, b".,"):
        return None
    if try_cast(text, pa.float64()) is not None and _proves_separator(text, "."):
        return "."
    digits = _strip_units(text)
    valid = [separator for separator in ".," if all_match(digits, _build_pattern(separator))]
    return valid[0] if len(valid) == 1 else None


def _build_pattern(decimal_separator: str) -> str:
    thousands = ("," if decimal_separator == "." else r"\.", _SPACE, "['\u2019]")
    integers = [r"\d+", *(rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+" for separator in thousands)]
    if decimal_separator == ".":
        integers.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # Indian grouping
    point = f"[{decimal_separator}]"
    return rf"^[-+]?(?:(?:{'|'.join(integers)})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?$"


def _strip_units(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove currency, percent and degree signs, and move any minus to the front."""
    if match_pattern(text, r"[^-\d.,]|\d-").any():
        if (is_full_width := match_pattern(text, "[\uff10-\uff19]")).any():
            text = pc.if_else(is_full_width, pc.utf8_normalize(text, "NFKC"), text)
        for pattern, replacement in _UNIT_REWRITES:
            text = replace_pattern(text, pattern, replacement)
    return text


def _apply_hemispheres(text: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Turn 28.0N and 94.8W into signed numbers. Under another name, 60W could be watts."""
    if _COORDINATE_NAME.search(split_words(name)):
        for letters, sign in (("[NE]", ""), ("[SW]", "-")):
            pattern = rf"^(?:([\d.,]+) ?°? ?{letters}|{letters} ?([\d.,]+)°?)$"
            text = replace_pattern(text, pattern, rf"{sign}\1\2")
    return text


def _parse_booleans(text: pa.ChunkedArray, spellings: dict[str, float]) -> np.ndarray | None:
    for cells in (text[:PROBE_SIZE], text):
        codes = pc.index_in(pc.ascii_lower(cells), pa.array(list(spellings)))
        if codes.null_count > cells.null_count:
            return None
    return pa.array(list(spellings.values())).take(codes).to_numpy()


def _parse_plain(table: Table, text: pa.ChunkedArray) -> np.ndarray | None:
    """Parse in one pass if the only separator in `text` is a proven decimal separator."""
    allowed = DECIMAL_SEPARATORS.get(table.options.decimal, ".,")
    proven = [separator for separator in allowed if _proves_separator(text, separator)]
    # The cast itself fails on a comma, but would take an unproven point for a decimal one.
    if proven != ["."] and may_contain(text, b"."):
        return None
    values = try_cast(replace_byte(text, b",", b".") if proven == [","] else text, pa.float64())
    return None if values is None else values.to_numpy()


def _proves_separator(text: pa.ChunkedArray, separator: str) -> bool:
    """Return whether one of the first cells has `separator` where it cannot group thousands."""
    pattern = rf"(?:^-?0?|\d{{4}})[{separator}]\d|[{separator}](?:\d\d?$|\d{{4}})"
    return any(re.search(pattern, cell or "") for cell in text[:PROBE_SIZE].to_pylist())


def _parse_text(
    table: Table, column: int, text: pa.ChunkedArray, is_coordinate: bool
) -> np.ndarray:
    if (values := _parse_plain(table, text)) is not None:
        return values
    text = _apply_hemispheres(clean_text(text), "lat" if is_coordinate else table.names[column])
    if (values := _parse_plain(table, text)) is not None:
        return values
    if (values := _parse_booleans(text, _BOOLEAN_WORDS | _BOOLEAN_INITIALS)) is not None:
        return values
    if 2 * match_pattern(sample := text.drop_null()[:SAMPLE_SIZE], DURATION).sum() > len(sample):
        return parse_durations(table, column, text) / np.timedelta64(1, "h")
    if has_clock_times(text):
        return _parse_hours(table, column, text)
    stripped = _strip_units(text)
    separator = _choose_decimal_separator(table, column, stripped)
    digits = pc.replace_substring(stripped, "," if separator == "." else ".", "")
    digits = replace_pattern(digits, rf"[^-+\deE{separator}]", "")
    values = replace_byte(digits, b",", b".").cast(pa.float64()).to_numpy()
    if stripped is text:
        return values
    units = map_distinct(pc.ascii_trim(text, "0123456789.,-+() "), _extract_units)
    distinct_units = pc.unique(units.drop_null()).to_pylist()
    if len(distinct_units) > 1:
        problem = f"is in {distinct_units[1]}, but cells above it are in {distinct_units[0]}."
        raise table.make_cell_error(column, units.index(distinct_units[1]).as_py(), problem)
    if distinct_units != ["%"]:
        return values
    lacks_unit = units.is_null().to_numpy() & (np.abs(values) > 0)
    table.reject_cells(column, lacks_unit, "lacks the % that other cells have.")
    return values / 100


def _extract_units(text: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(text, rf"(?P<unit>{_CURRENCY}|%)"), "unit")


def parse_durations(table: Table, column: int, text: pa.ChunkedArray) -> np.ndarray:
    """Return the cleaned `text` of a column, in the forms of `DURATION`, as timedelta64[us]."""
    strings = pc.if_else(match_pattern(text, DURATION), text, None).to_numpy()
    durations = pd.to_timedelta(strings, errors="coerce").to_numpy("m8[us]")
    if (is_invalid := text.is_valid().to_numpy() & np.isnat(durations)).any():
        raise make_parse_error(table, column, is_invalid, "a duration such as 1 days 06:00:00")
    return durations


def has_clock_times(text: pa.ChunkedArray) -> bool:
    return bool(match_pattern(text.drop_null()[:SAMPLE_SIZE], _CLOCK).any())


def _parse_hours(table: Table, column: int, text: pa.ChunkedArray) -> np.ndarray:
    """Require seconds in all cells or in none, since 59:30 beside 1:02:03 would mean minutes."""
    fields = pc.extract_regex(text, _CLOCK)
    parts = (pc.struct_field(fields, name) for name in ("hour", "minute", "second"))
    hour, minute, second = (clean_text(part).cast(pa.float64()).to_numpy() for part in parts)
    is_valid = text.is_valid().to_numpy()
    if is_valid.sum() > 2 * np.isfinite(hour).sum():
        table.reject_cells(column, np.isfinite(hour), "is a time among numbers.")
    differs = np.isnan(hour) | (np.isnan(second) != np.isnan(second[np.argmax(is_valid)]))
    if (is_invalid := is_valid & differs).any():
        raise make_parse_error(table, column, is_invalid, "a time in the same form as the others")
    hours = hour + minute / 60 + np.nan_to_num(second) / 3600
    return np.where(match_pattern(text, "^-"), -hours, hours)


def _choose_decimal_separator(table: Table, column: int, text: pa.ChunkedArray) -> str:
    """Return the separator under which every cell is a number. Other columns break a tie."""
    allowed = DECIMAL_SEPARATORS.get(table.options.decimal, ".,")
    valid = [separator for separator in allowed if all_match(text, _build_pattern(separator))]
    if not valid:
        is_null = text.is_null().to_numpy()
        parses = {other: match_pattern(text, _build_pattern(other)) | is_null for other in ".,"}
        likeliest = max(allowed, key=lambda separator: parses[separator].sum())
        index = np.argmin(parses[likeliest])
        if parses["."][index] or parses[","][index]:
            problem = f"is not a number when the decimal separator is {likeliest!r}, as it is here."
            raise table.make_cell_error(column, index, problem)
        if column not in table.number_cells and not match_pattern(text, r"\d").any():
            problem = "is not a number, nor yes or no. This column holds labels."
            raise table.make_cell_error(column, index, problem)
        if is_date_text(table.sample_text(column), table.names[column]):
            raise table.make_cell_error(column, index, "is not a number. This column holds dates.")
        raise make_parse_error(table, column, ~parses[likeliest], "a number")
    if len(valid) == 1 or not (is_ambiguous := match_pattern(text, "[.,]")).any():
        return valid[0]
    detected = detect_decimal_separators(table)
    if not match_pattern(text, ",").any():
        # A number format gives every cell three decimals or drops trailing zeros, so 250.000
        # beside 950 suggests grouping. A field separator other than a comma is a third sign.
        has_integers = is_ambiguous.sum() < len(text) - text.null_count
        has_zeros = 2 * match_pattern(text, r"\.\d\d0$").sum() > is_ambiguous.sum()
        may_use_commas = table.separator != "," and "." not in detected
        if int(has_integers) + int(has_zeros) + int(may_use_commas) >= 2:
            detected.discard(".")
        elif table.separator == "," or not (detected or table.separator == ";"):
            detected.add(".")
    if len(detected) == 1:
        return detected.pop()
    problem = (
        "could have a decimal or a thousands separator. Give --decimal point or --decimal comma."
    )
    raise table.make_cell_error(column, np.argmax(is_ambiguous), problem)

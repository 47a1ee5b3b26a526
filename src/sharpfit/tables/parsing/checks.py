"""Errors for cells that do not parse, and for numbers that are not measurements."""

import re
import shlex

import numpy as np

from sharpfit.tables.cells import SAMPLE_SIZE, cast_to_text
from sharpfit.tables.table import Table

# Conventional codes for a missing value: nines, integer limits, and fill values such as 1e+30.
_UNMISTAKABLE_CODE = re.compile(r"-?9{3,}[78]?(\.9+)?|-?99\.99+|-3276[78]|-?[\d.]+e\+[23]\d")
# Codes that are also ordinary values, so they count only when repeated.
_REPEATED_CODE = re.compile(r"-?9[789](\.9+)?|-[19]|-[1-9]00+|-?([78])\2\2+|32767|65535")
_MIN_GAP_RATIO = 5  # of the gap beside a code to the range of the other values
_CODE_FAMILY_WIDTH = 0.15  # codes such as -97, -98 and -99 occur together
_MAX_CODE_FAMILY_SIZE = 4
_MIN_SUM_TERMS = 8
_MAX_LISTED_ROWS = 10


def make_parse_error(
    table: Table, column: int, is_invalid: np.ndarray, expected: str
) -> ValueError:
    """Return the error for the first invalid cell, with the options that would accept it."""
    indices = np.flatnonzero(is_invalid)
    texts = cast_to_text(table.cells.column(column).take(indices[:_MAX_LISTED_ROWS])).to_pylist()
    rows = [table.row_numbers[indices[rank]] for rank, text in enumerate(texts) if text == texts[0]]
    code = texts[0].strip()
    code = f'"{code}"' if "," in code else code
    problem = (
        f"is not {expected}. If it marks a missing value, give --missing="
        f"{shlex.quote(code) if len(code) <= 20 else 'CODE'}. If the row is not data, give "
        f"--skip-rows {','.join(map(str, rows))}. If the column holds labels, name it in "
        "--categorical."
    )
    return table.make_cell_error(column, indices[0], problem)


def check_numbers(table: Table, column: int, values: np.ndarray) -> None:
    """Raise a ValueError for infinity, an undeclared missing-value code or a row of totals."""
    extremes = (np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan))
    if np.isinf(extremes).any():
        raise make_parse_error(table, column, np.isinf(values), "a finite number")
    for extreme in extremes:
        if _is_missing_code(values, extreme) and table.get_forced_kind(column) != "number":
            is_code = values == extreme
            problem = (
                f"fills {is_code.sum():,} of {len(values):,} cells, far from the other values. If "
                f"it marks a missing value, give --missing={_format_code(extreme)}. If it is data, "
                f"give --types {shlex.quote(table.names[column] + '=number')}."
            )
            table.reject_cells(column, is_code, problem)
    if table.options.footer_rows is None and _ends_with_sum(values):
        problem = (
            "is the sum of the cells above it. Give --footer-rows 1 if this is a row of totals, "
            "or --footer-rows 0 if it is data."
        )
        raise table.make_cell_error(column, len(values) - 1, problem)


def _format_code(value: float) -> str:
    """Return the shortest text of `value`, which may have been stored as float32."""
    is_single = abs(value) <= np.finfo(np.float32).max.item() and float(np.float32(value)) == value
    return repr(float(str(np.float32(value)) if is_single else value)).removesuffix(".0")


def _is_missing_code(values: np.ndarray, extreme: float) -> bool:
    """Return whether the minimum or maximum `extreme` is a conventional code and isolated."""
    text = _format_code(extreme)
    is_repeated_code = _REPEATED_CODE.fullmatch(text) and np.sum(values == extreme) > 1
    if not (is_repeated_code or _UNMISTAKABLE_CODE.fullmatch(text)):
        return False
    distances = np.abs(values - extreme)
    family_width = _CODE_FAMILY_WIDTH * abs(extreme)
    others = values[distances > family_width]
    if not len(others) or len(np.unique(values[distances <= family_width])) > _MAX_CODE_FAMILY_SIZE:
        return False
    gap = np.abs(others - extreme).min()
    if extreme <= -97:  # a lone negative value needs less of a gap than the end of a long tail
        return bool(others.min() >= 0 or gap > np.ptp(others) > 0)
    return bool(gap > _MIN_GAP_RATIO * np.ptp(others) > 0)


def _ends_with_sum(values: np.ndarray) -> bool:
    terms = values[:-1]
    return bool(
        len(terms)
        and not (np.abs(terms[:SAMPLE_SIZE]) >= abs(values[-1])).any()
        and np.sum(np.abs(terms) > 0) >= _MIN_SUM_TERMS
        and np.isclose(values[-1], np.nansum(terms), rtol=1e-7, atol=0)
    )

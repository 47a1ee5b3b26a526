"""Locates the data in a sheet or a text file, among titles, units, empty rows and totals."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sharpfit._core.text import format_count
from sharpfit.tables.cells import MISSING_SPELLINGS
from sharpfit.tables.options import ReadOptions
from sharpfit.tables.parsing.numbers import parse_numbers
from sharpfit.tables.table import Table, normalize_name, quote_text

type Rows = Sequence[Sequence[object]]

HEADER_SEARCH_ROWS = 100
_UNITS_CONTEXT_ROWS = 30
_TOTAL_TOLERANCE = 0.01  # totals are often rounded
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal|average|mean):?", re.I)
_WORD = re.compile(r"(?<![\d.])[^\W\d]")
_NUMERIC = re.compile(r"[^\w]{0,3}\d[\d\W]*(?:[eE][-+]?\d+)?")  # dates and amounts too
_DASHES = re.compile(r"[-:=\u2013\u2014 ]*")
# mm, $, (m/s), [1/s], kg/m3 and 1000 t; not 5 kg, <5, about 5, *** or #DIV/0!
_UNIT = re.compile(
    r"[(\[]?(?:1/|1[,.]?000 )?(?:[^\d#<>*]|(?<=[a-z^])-?\d(?![\d.,])|(?<=\w)\*){1,25}"
)


class HeaderScore(NamedTuple):
    name_count: int  # of the requested names that a row has
    word_count: int  # of its cells that hold words


class Header(NamedTuple):
    """A candidate for the header row. A greater `score` is a better candidate."""

    score: HeaderScore
    row_index: int


def find_header(rows: Rows, requested_columns: Sequence[str], options: ReadOptions) -> Header:
    """Return the first row with the most requested names, and then the most words."""
    keys = set(map(normalize_name, requested_columns))
    are_all_words = all(map(_WORD.search, requested_columns))

    def score_row(index: int) -> Header:
        row = rows[index] if index < len(rows) and not options.is_skipped(index + 1) else []
        cells = [str(cell).strip('" ') for cell in row]
        words = list(filter(_WORD.search, cells))
        matches = keys.intersection(map(normalize_name, words if are_all_words else cells))
        return Header(HeaderScore(len(matches), len(words)), index)

    indices = [options.header_row - 1] if options.header_row else range(max(len(rows), 1))
    return max(map(score_row, indices), key=lambda header: header.score)


def find_first_data_row(
    rows: Rows, header: int, options: ReadOptions
) -> tuple[int, tuple[str, ...]]:
    """Return the index at which the data start, and notes on the rows omitted before it."""
    notes: tuple[str, ...] = ()
    if any(str(cell).strip() for row in rows[:header] for cell in row):
        notes += (
            f"Row {header + 1} names the columns, and what is above it is left out "
            "(--header-row changes that).",
        )
    texts = [
        [str(cell).strip() for cell in row]
        for row in rows[header + 1 : header + _UNITS_CONTEXT_ROWS]
    ]
    missing = {*MISSING_SPELLINGS, *(code.rpartition("=")[2].lower() for code in options.missing)}
    is_candidate = len(texts) >= 2 and not options.is_skipped(header + 2)
    if not (is_candidate and _is_units_row(texts[0], texts[1:], missing)):
        return header + 1, notes
    units = quote_text(", ".join(filter(None, texts[0])))
    return header + 2, (*notes, f"Row {header + 2} is left out as a row of units: {units}.")


def _is_units_row(row: list[str], later_rows: list[list[str]], missing: set[str]) -> bool:
    """Return whether `row` is only dashes, or has units and no number above numeric columns."""
    if all(map(_DASHES.fullmatch, row)):
        return any(row)
    has_unit = False
    for column, cell in enumerate(row):
        if cell.lower() in missing:
            continue
        cells = [other[column] for other in later_rows if column < len(other) and other[column]]
        if _NUMERIC.fullmatch(cell) or cell in cells:
            return False
        if 2 * sum(bool(_NUMERIC.fullmatch(other)) for other in cells) > len(cells):
            if not _UNIT.fullmatch(cell):
                return False
            has_unit = True
    return has_unit


def drop_non_data(table: Table, known_labels: Collection[str]) -> Table:
    """Remove unnamed empty columns, skipped and empty rows, and the footer."""
    table = _drop_blank_rows(drop_skipped_rows(_drop_blank_columns(table)))
    return _drop_footer(table, known_labels)


def drop_skipped_rows(table: Table) -> Table:
    if not table.options.skip_rows:
        return table
    mask = np.ones(len(table), bool)
    for numbers in table.options.skipped_ranges:
        mask &= (table.row_numbers < numbers.start) | (table.row_numbers >= numbers.stop)
    return table.filter_rows(mask)


def _drop_blank_columns(table: Table) -> Table:
    columns = enumerate(zip(table.names, table.cells.columns, strict=True))
    kept = [index for index, (name, cells) in columns if name or cells.null_count < len(cells)]
    number_cells = {
        new: table.number_cells[old] for new, old in enumerate(kept) if old in table.number_cells
    }
    return replace(table, cells=table.cells.select(kept), number_cells=number_cells)


def _drop_blank_rows(table: Table) -> Table:
    is_blank = np.ones(len(table), dtype=bool)
    for cells in table.cells.columns:
        is_empty = pc.utf8_is_space(cells) if cells.type == pa.string() else cells.is_null()
        is_blank &= is_empty.fill_null(True).to_numpy()
        if not is_blank.any():
            break
    table = table.filter_rows(~is_blank) if is_blank.any() else table
    if len(table) and (count := int(table.row_numbers[-1] - table.row_numbers[0]) + 1 - len(table)):
        noun = "row" if table.options.skip_rows else "empty row"
        return replace(table, notes=(*table.notes, f"Skipped {format_count(count, noun)}."))
    return table


def _drop_footer(table: Table, known_labels: Collection[str]) -> Table:
    footer_rows = table.options.footer_rows
    last = len(table) - 1
    if footer_rows:
        remaining = 0 if table.separator else footer_rows  # a text file's footer is never parsed
        note = f"Left out the last {format_count(footer_rows, 'row')}."
        return table.filter_rows(np.arange(len(table)) <= last - remaining, note)
    for column, cells in enumerate(table.cells.columns if footer_rows is None and last > 0 else ()):
        label = cells[-1].as_py()
        if not (isinstance(label, str) and _TOTAL.fullmatch(label.strip())):
            continue
        is_known = label.strip().casefold() in map(str.casefold, known_labels)
        if is_known or cells.index(label).as_py() < last:
            continue
        if not _is_last_row_aggregate(table):
            problem = (
                "could label a row of totals, but no number in it is its column's sum or mean. "
                "Give --footer-rows 1 to leave the row out, or --footer-rows 0 if it is data."
            )
            raise table.make_cell_error(column, last, problem)
        note = (
            f"Row {table.row_numbers[-1]} says {label!r}, so it is left out as a summary of the "
            "others (--footer-rows 0 keeps it)."
        )
        return table.filter_rows(np.arange(len(table)) < last, note)
    return table


def _is_last_row_aggregate(table: Table) -> bool:
    """Return whether the last row has a column's sum or mean, or has no number at all."""
    has_number = False
    for column in range(table.cells.num_columns):
        with suppress(ValueError):  # the column is not numeric
            values = parse_numbers(table, column)
            terms = values[:-1][np.isfinite(values[:-1])]
            if len(terms) and np.isfinite(values[-1]):
                has_number = True
                if np.isclose(values[-1], [terms.sum(), terms.mean()], _TOTAL_TOLERANCE).any():
                    return True
    return not has_number

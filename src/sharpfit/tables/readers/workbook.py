"""Reads the table in an .xlsx, .xls or .ods workbook."""

import io
from collections.abc import Sequence
from datetime import date, datetime, time
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa

from sharpfit.tables.limits import check_expanded_size, check_read_memory
from sharpfit.tables.options import ReadOptions
from sharpfit.tables.readers.layout import HEADER_SEARCH_ROWS, find_first_data_row, find_header
from sharpfit.tables.readers.workbook_markup import CellRange, WorkbookMarkup
from sharpfit.tables.table import Table

XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
MAX_EXACT_INTEGER = 10**15  # a spreadsheet keeps fifteen digits
_MEMORY_PER_CELL = 100


def read_workbook(
    content: bytes, source: str, requested_columns: Sequence[str], options: ReadOptions
) -> Table:
    """Read the sheet that has `requested_columns`."""
    from python_calamine import CalamineError, CalamineWorkbook

    markup = WorkbookMarkup(content)
    check_expanded_size(markup.estimate_text_bytes(), len(content), source)
    has_merged_cells = markup.may_have_excel_merges()
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = workbook.sheet_names
        if options.sheet is not None and options.sheet not in names:
            raise ValueError(f"{source} has no sheet {options.sheet!r}; its sheets are {names}.")
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
            for name in (names if options.sheet is None else [options.sheet])
        }
    except CalamineError as error:
        raise ValueError(f"{source} cannot be opened as a workbook: {error}.") from None
    search_rows = HEADER_SEARCH_ROWS + (options.header_row or 0)
    headers = {
        name: find_header(sheet.to_python(False, search_rows), requested_columns, options)
        for name, sheet in sheets.items()
    }
    name = max(headers, key=lambda name: headers[name].score)
    score, header = headers[name]
    candidates = [it for it in headers if headers[it].score.name_count == score.name_count]
    if score.name_count and len(candidates) > 1:
        raise ValueError(f"{source}: the sheets {candidates} all fit. Choose one with --sheet.")
    if not (any(score) or options.header_row):
        raise ValueError(f"{source} has no row of column names. Add one, or give --header-row.")
    sheet = sheets[name]
    check_read_memory((sheet.total_height + 1) * (sheet.total_width + 1) * _MEMORY_PER_CELL, source)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for row, column, width in markup.find_zero_padded_cells(name):
        if row < len(rows) and column < len(rows[row]) and _is_exact_integer(rows[row][column]):
            rows[row][column] = str(int(rows[row][column])).zfill(width)
    merged_ranges = (
        sheet.merged_cell_ranges if has_merged_cells else markup.find_ods_merged_ranges(name)
    )
    if merged_ranges:
        # A merged title must not look like a header, so values fill sideways only below it.
        _fill_merged_cells(rows, [(start, (end[0], start[1])) for start, end in merged_ranges])
        header = find_header(rows[:search_rows], requested_columns, options).row_index
        data_ranges = [(start, end) for start, end in merged_ranges if start[0] > header]
        _fill_merged_cells(rows, data_ranges)
    first_row, notes = find_first_data_row(rows, header, options)
    if len(sheets) > 1:
        notes = (f"The table is on the sheet {name!r} (--sheet chooses another).", *notes)
    row_numbers = list(filterfalse(options.is_skipped, range(first_row + 1, len(rows) + 1)))
    if not row_numbers:
        raise ValueError(f"{source} has column names but no rows.")
    body = (rows[number - 1] for number in row_numbers)
    arrays, numbers = zip(*map(_build_column, zip(*body, strict=True)), strict=True)
    return Table(
        source,
        pa.table(list(arrays), names=list(map(_format_cell, rows[header]))),
        np.array(row_numbers),
        options,
        needs_bom=True,
        number_cells={index: values for index, values in enumerate(numbers) if values is not None},
        serial_epoch="1904-01-01" if markup.uses_1904_epoch() else Table.serial_epoch,
        notes=notes,
    )


def _fill_merged_cells(rows: list[list[Any]], ranges: list[CellRange]) -> None:
    """Copy the top left value of each range to its other cells."""
    for (top, left), (bottom, right) in ranges:
        for row in rows[top : bottom + 1]:
            row[left : right + 1] = rows[top][left : left + 1] * len(row[left : right + 1])


def _build_column(cells: Sequence[Any]) -> tuple[pa.Array, np.ndarray | None]:
    """Return cells of one type as that type, and mixed cells as text and an array of numbers."""
    values = [None if cell == "" else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    if types == {date, datetime}:
        values = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in values]
        return pa.array(values), None
    has_errors = any(cell_type.__name__ == "CellError" for cell_type in types)
    if (len(types) == 1 and not has_errors) or types == {int, float}:
        column = pa.array(values)
        if float in types and all(cell is None or _is_exact_integer(cell) for cell in values):
            column = column.cast(pa.int64())  # as a float, a long code is written with an exponent
        return column, None
    text = pa.array([None if cell is None else _format_cell(cell) for cell in values], pa.string())
    if not types & {int, float}:
        return text, None
    return text, np.array([cell if type(cell) in (int, float) else np.nan for cell in values])


def _is_exact_integer(cell: Any) -> bool:
    return type(cell) in (int, float) and cell % 1 == 0 and abs(cell) < MAX_EXACT_INTEGER


def _format_cell(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)

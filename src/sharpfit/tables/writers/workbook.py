"""Writes a table as an .xlsx workbook."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from sharpfit.tables.cells import cast_to_text
from sharpfit.tables.readers.workbook import MAX_EXACT_INTEGER
from sharpfit.tables.table import Table
from sharpfit.tables.writers.types import convert_numeric_text

_MAX_ROWS = 2**20 - 1
_MAX_COLUMNS = 2**14
_MAX_CELL_CHARACTERS = 2**15 - 1
_FIRST_DATE = date(1900, 1, 1)  # a spreadsheet's day number 1


def write_workbook(names: list[str], parts: Iterable[Table], path: Path) -> None:
    """Write `parts` below a header of `names`. No text becomes a formula or a link."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    if len(names) > _MAX_COLUMNS:
        raise ValueError(f"A workbook holds {_MAX_COLUMNS:,} columns; write .csv or .parquet.")
    options = {"constant_memory": True, "remove_timezone": True, "use_zip64": True}
    with TemporaryDirectory(prefix=".sharpfit-", dir=path.parent) as directory:
        workbook = Workbook(path, options | {"tmpdir": directory})
        _write_sheet(workbook, names, parts)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _write_sheet(workbook: Any, names: list[str], parts: Iterable[Table]) -> None:
    sheet = workbook.add_worksheet()
    sheet.freeze_panes(1, 0)

    def write_text(row: int, column: int, cell: object, *style: object) -> None:
        text = str(cell)
        if len(text) > _MAX_CELL_CHARACTERS:
            raise ValueError(
                f"Row {row + 1}, column {names[column]!r} has more than the "
                f"{_MAX_CELL_CHARACTERS:,} characters that a workbook's cell holds; "
                "write .csv or .parquet."
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would treat this as rich-text markup, and not escape it.
            sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        else:
            sheet.write_string(row, column, text, *style)

    def write_number(row: int, column: int, cell: float) -> None:
        if abs(cell) < (MAX_EXACT_INTEGER if isinstance(cell, int) else np.inf):
            sheet.write_number(row, column, cell)
        elif cell == cell:
            write_text(row, column, cell)

    def write_decimal(row: int, column: int, cell: Decimal) -> None:
        if Decimal(f"{cell:.15g}") == cell:
            sheet.write_number(row, column, float(cell))
        else:
            write_text(row, column, f"{cell:f}")

    def make_date_writer(pattern: str) -> Callable[[int, int, Any], None]:
        style = workbook.add_format({"num_format": pattern})

        def write_date(row: int, column: int, cell: Any) -> None:
            if isinstance(cell, date) and cell.year < _FIRST_DATE.year:
                write_text(row, column, cell)
            elif isinstance(cell, datetime) and cell.date() == _FIRST_DATE:
                # XlsxWriter treats this date as a bare time of day.
                elapsed = cell.replace(tzinfo=None) - datetime.combine(_FIRST_DATE, time())
                sheet.write_number(row, column, 1 + elapsed / timedelta(days=1), style)
            else:
                sheet.write_datetime(row, column, cell, style)

        return write_date

    writers: dict[type, Callable[[int, int, Any], None]] = {
        float: write_number,
        int: write_number,
        Decimal: write_decimal,
        bool: sheet.write_boolean,
        date: make_date_writer("yyyy-mm-dd"),
        datetime: make_date_writer("yyyy-mm-dd hh:mm:ss"),
        time: make_date_writer("hh:mm:ss"),
        timedelta: make_date_writer("[h]:mm:ss"),
    }
    bold = workbook.add_format({"bold": True})
    for column, name in enumerate(names):
        sheet.set_column(column, column, min(max(len(name) + 2, 12), 40))
        write_text(0, column, name, bold)
    for row, cells in enumerate(chain.from_iterable(map(_iterate_rows, parts)), start=1):
        check_workbook_rows(row)
        for column, cell in enumerate(cells):
            if cell is not None:
                writers.get(type(cell), write_text)(row, column, cell)


def check_workbook_rows(row_count: int) -> None:
    if row_count > _MAX_ROWS:
        raise ValueError(f"A workbook holds {_MAX_ROWS:,} rows; write .csv or .parquet.")


def _iterate_rows(table: Table) -> Iterator[tuple[Any, ...]]:
    cells = convert_numeric_text(table)
    for block in table.get_row_blocks():
        columns = [_convert_to_python(column[block]) for column in cells.columns]
        for index, numbers in table.number_cells.items():
            values = np.array(columns[index], dtype=object)
            columns[index] = np.where(np.isnan(numbers[block]), values, numbers[block]).tolist()
        yield from zip(*columns, strict=True)


def _convert_to_python(cells: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp("us", cells.type.tz), safe=False)
    elif pa.types.is_duration(cells.type):
        cells = cells.cast(pa.duration("us"), safe=False)
    elif isinstance(cells.type, pa.ExtensionType):
        cells = cast_to_text(cells)
    return cells.to_pylist()

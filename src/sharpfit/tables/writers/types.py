"""Converts a text file's numeric columns for the output formats that have types."""

import pyarrow as pa
import pyarrow.compute as pc

from sharpfit._core.threads import map_threads
from sharpfit.tables.cells import all_match, match_pattern, replace_byte
from sharpfit.tables.parsing.numbers import detect_decimal_separators
from sharpfit.tables.table import Table

_PLAIN_INTEGER = r"^(?:0|-?[1-9]\d{0,14})$"
_MAX_FLOAT_DIGITS = 17


def get_output_decimal_separator(table: Table) -> str | None:
    """Return the input's decimal separator, or None if it is ambiguous."""
    if table.separator is None:
        return "."
    separators = detect_decimal_separators(table) or {"," if table.separator == ";" else "."}
    # In a comma-separated file, "1,5" is as likely to be a list.
    may_be_list = "," in separators and table.separator == "," and table.options.decimal is None
    return None if may_be_list or len(separators) > 1 else separators.pop()


def convert_numeric_text(table: Table) -> pa.Table:
    """Cast the text columns of plain numbers. Labels and codes such as 007 stay text."""
    if table.separator is None:
        return table.cells
    separator = get_output_decimal_separator(table)
    plain_float = (
        rf"^-?(?:0|[1-9]\d{{0,14}})(?:[{separator}]\d+(?:[eE][-+]?\d\d?)?|[eE][-+]\d\d?)?$"
    )

    def convert_column(column: int) -> pa.ChunkedArray:
        cells = table.cells.column(column)
        is_labels = table.get_forced_kind(column) == "category"
        if is_labels or cells.type != pa.string() or cells.null_count == len(cells):
            return cells
        if all_match(cells, _PLAIN_INTEGER):
            return cells.cast(pa.int64())
        if separator and all_match(cells, plain_float) and not _exceeds_float_precision(cells):
            text = cells if separator == "." else replace_byte(cells, b",", b".")
            return text.cast(pa.float64())
        return cells

    columns = map_threads(convert_column, range(table.cells.num_columns), pa.cpu_count())
    return pa.table(columns, names=table.cells.column_names, metadata=table.cells.schema.metadata)


def _exceeds_float_precision(text: pa.ChunkedArray) -> bool:
    """Return whether a number without an exponent has more significant digits than a float."""
    long_cells = text.filter(pc.greater(pc.binary_length(text), _MAX_FLOAT_DIGITS + 1))
    pattern = rf"[1-9](?:[.,]?\d){{{_MAX_FLOAT_DIGITS - 1},}}[.,]?[1-9]0*$"
    return bool(match_pattern(long_cells, pattern).any())

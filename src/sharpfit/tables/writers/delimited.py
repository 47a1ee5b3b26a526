"""Writes CSV or TSV in the input's dialect, so that the program that made the input opens it."""

import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sharpfit._core.text import format_count
from sharpfit._core.threads import make_slices, map_threads
from sharpfit.tables.cells import cast_to_text, match_pattern, may_contain, replace_byte
from sharpfit.tables.table import Table
from sharpfit.tables.writers.types import get_output_decimal_separator

# A formula starts with =, or starts with a sign or @ and has a function call, a link or an
# expression. -5, -1e+5, @name, "- fixed roof" and +44 (20) 7946 are not formulas.
_NUMBER = r"(?:\d[\d.]*(?:[eE][-+]?\d+)?%?)"
_REFERENCE = r"(?:\$?[A-Za-z]{1,3}\$?\d+)"
_OPERAND = rf'[-+(\s]*(?:{_NUMBER}|{_REFERENCE}|"[^"]*")[)\s]*'
_OPERATIONS = rf"(?:[-+*/^&=<>:]+{_OPERAND})*"
_FORMULA = (
    r"(?s)^\s*(?:=.|[-+@](?:.*(?:[A-Za-z][\w.]*\(|\|.*!|!\$?[A-Za-z]+\$?\d)"
    rf"|[-+(\s]*{_REFERENCE}[)\s]*{_OPERATIONS}$"
    rf"|{_OPERAND}{_OPERATIONS}(?:[+*/^&=<>]+{_OPERAND}|-\s*{_REFERENCE}[)\s]*){_OPERATIONS}$))"
)
_FORMULA_PREFIXES = b"=+-@"
_FORMULA_CHARACTERS = f"=+*/^&<>|{string.ascii_letters}".encode()
_BLOCKS_PER_THREAD = 4


def write_delimited(
    first: Table, parts: Iterable[Table], extension: str, write: Callable[[pa.Buffer], object]
) -> list[str]:
    """Write the names of the `first` part and the rows of all `parts`; return notes."""
    separator = "\t" if extension == ".tsv" else ";" if first.separator == ";" else ","
    dialect = _Dialect(separator, get_output_decimal_separator(first) or ".")
    names, formula_count = dialect.format_column(pa.chunked_array([first.cells.column_names]))
    write(pa.py_buffer(f"{separator.join(names.to_pylist())}\n".encode()))
    thread_count = pa.cpu_count()
    for part in parts:
        blocks = [part.cells[rows] for rows in part.get_row_blocks()]
        for batch in make_slices(len(blocks), _BLOCKS_PER_THREAD * thread_count):
            for lines, count in map_threads(dialect.format_rows, blocks[batch], thread_count):
                write(lines)
                formula_count += count
    if not formula_count:
        return []
    return [
        f"Put an apostrophe before {format_count(formula_count, 'cell')} that a spreadsheet would "
        "run as a formula. In .xlsx and .parquet files such text needs none."
    ]


@dataclass(frozen=True)
class _Dialect:
    """Formats cells. Arrow's CSV writer quotes all text, which would change the input's cells."""

    separator: str
    decimal_separator: str

    def format_rows(self, cells: pa.Table) -> tuple[pa.Buffer, int]:
        """Return the encoded lines, and the number of cells escaped as formulas."""
        fields, formula_counts = zip(*map(self.format_column, cells.columns), strict=True)
        # Each line gets one extra separator, which is then overwritten with the line end.
        lines = pc.binary_join_element_wise(*fields, "", self.separator, null_handling="replace")
        _, offsets, content = lines.buffers()
        ends = np.frombuffer(offsets, np.int32)[1 : len(lines) + 1]
        np.frombuffer(content, np.uint8)[ends - 1] = ord("\n")
        return content[: ends[-1]], sum(formula_counts)

    def format_column(self, cells: pa.ChunkedArray) -> tuple[pa.StringArray, int]:
        # A copy, so that `may_contain` searches only the buffer of these rows.
        text = cast_to_text(pa.chunked_array([pa.concat_arrays(cells.chunks)]))
        formula_count = 0
        if pa.types.is_floating(cells.type):
            text = text if self.decimal_separator == "." else replace_byte(text, b".", b",")
        elif may_contain(text, _FORMULA_PREFIXES) and may_contain(text, _FORMULA_CHARACTERS):
            is_formula = match_pattern(text, _FORMULA)
            if formula_count := int(is_formula.sum()):
                text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
        if may_contain(text, f'"\r\n{self.separator}'.encode()):
            escaped = pc.replace_substring(text, '"', '""')
            quoted = pc.binary_join_element_wise('"', escaped, '"', "")
            text = pc.if_else(match_pattern(text, f'["\r\n{self.separator}]'), quoted, text)
        return text.chunk(0), formula_count

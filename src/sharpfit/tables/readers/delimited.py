"""Reads CSV, TSV and space-aligned text. Every cell stays text."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from sharpfit._core.text import format_count
from sharpfit.tables.cells import may_contain
from sharpfit.tables.limits import MAX_ROW_BYTES, check_column_count, check_read_memory
from sharpfit.tables.options import ReadOptions
from sharpfit.tables.readers.layout import (
    HEADER_SEARCH_ROWS,
    Header,
    find_first_data_row,
    find_header,
)
from sharpfit.tables.readers.text import decode_text
from sharpfit.tables.table import Table, quote_text

# A tie goes to the first. A single column ties, and a tab leaves its decimal commas intact.
_SEPARATORS = "\t,;|"
# Aligned columns: any run of blanks, or a run of two or more, which lets a cell hold spaces.
_ALIGNMENTS = (rb"[ \t]+", rb"[ \t]{2,}")
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "spaces": ""}
_MARKUP = re.compile(rb'(?i)\s*(?:<(?:\?xml|!doctype|html|table)\b|(?:\[\s*)?\{\s*")')
_HEAD_BYTES = 2**20
_MIN_HEAD_ROWS = 8
_MEMORY_PER_BYTE = 3
_MEMORY_PER_CELL = 16


class _Layout(NamedTuple):
    header: Header
    rows: list[list[str]]  # the first rows of the file
    separator: str
    alignment: bytes | None

    @property
    def names(self) -> list[str]:
        return self.rows[self.header.row_index]

    def get_rank(self) -> tuple[Any, ...]:
        width = len(self.names)
        consistent_count = sum(len(row) == width for row in self.rows) if self.alignment else 0
        return *self.header.score, -self.header.row_index, width, consistent_count


def read_delimited(
    content: bytes, source: str, requested_columns: Sequence[str], options: ReadOptions
) -> Table:
    content, needs_bom, notes = decode_text(content, source, options.encoding)
    if _MARKUP.match(content):
        raise ValueError(f"{source} is HTML, XML or JSON. Save the table as CSV or .xlsx.")
    layout = _find_layout(content, source, requested_columns, options)
    names = layout.names
    separator = layout.separator
    prefix = content[: _HEAD_BYTES // 16]
    cells_per_byte = (prefix.count(separator.encode()) + 2 * prefix.count(b"\n")) / len(prefix)
    check_read_memory(len(content) * (_MEMORY_PER_BYTE + cells_per_byte * _MEMORY_PER_CELL), source)
    if layout.alignment:
        content = _replace_blanks(content, layout.alignment)
        if not options.separator:
            notes += (f"{source} is read as aligned with spaces (--separator changes that).",)
    first_row, layout_notes = find_first_data_row(layout.rows, layout.header.row_index, options)
    # Some programs end each row with a separator, but not the header.
    first = next((row for row in layout.rows[first_row:] if "".join(row).strip()), names)
    padding = 0 if "".join(first[len(names) :]).strip() else max(0, len(first) - len(names))
    content = _drop_last_lines(content, separator, options.footer_rows or 0)
    cells, row_numbers = _read_body(
        content, first_row, separator, len(names) + padding, source, options
    )
    if b'"' in content and any(may_contain(column, b"\r\n") for column in cells.columns):
        _check_quotes(content, separator, source)
    cells = cells.rename_columns(names + [""] * padding)
    notes += layout_notes
    table = Table(source, cells, row_numbers, options, separator, needs_bom, notes=notes)
    for column in range(len(names), len(names) + padding):
        is_filled = cells.column(column).is_valid().to_numpy()
        table.reject_cells(column, is_filled, "lies beyond the last column of the header.")
    return table


def _open_lines(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _replace_blanks(content: bytes, alignment: bytes) -> bytes:
    """Trim the lines, and replace each unquoted match of `alignment` with a tab."""
    parts = b"\n".join(line.strip(b" \t") for line in content.splitlines()).split(b'"')
    parts[::2] = [re.sub(alignment, b"\t", part) for part in parts[::2]]
    return b'"'.join(parts)


def _read_head(content: bytes, source: str, header_row: int) -> bytes:
    """Return the lines to search for the header, which are fewer if they are long."""
    stream = _open_lines(content)
    lines: list[str] = []
    size = 0
    while len(lines) < header_row + (HEADER_SEARCH_ROWS if size < _HEAD_BYTES else _MIN_HEAD_ROWS):
        if not (line := stream.readline(MAX_ROW_BYTES)):
            break
        if len(line) == MAX_ROW_BYTES:
            raise _make_long_row_error(source)
        lines.append(line)
        size += len(line)
    return "".join(lines).encode()


def _make_long_row_error(source: str) -> ValueError:
    return ValueError(f"{source} has a row longer than the limit of {MAX_ROW_BYTES // 2**20} MB.")


def _find_layout(
    content: bytes, source: str, requested_columns: Sequence[str], options: ReadOptions
) -> _Layout:
    separators = _SEPARATORS
    if options.separator is not None:
        separators = _NAMED_SEPARATORS.get(options.separator, options.separator)
        if not re.fullmatch(r"[\0-\t -!#-~\x1c-\x1f]?", separators):
            raise ValueError(f"--separator takes one character, tab or spaces; got {separators!r}.")
    elif declared := re.match(rb'"?sep=([\t !#-~])"?[\r\n]', content):
        separators = declared[1].decode()
    head = _read_head(content, source, options.header_row or 0)
    csv.field_size_limit(2**31 - 1)

    def choose_layout(dialects: list[tuple[str, bytes | None]]) -> _Layout | None:
        layouts = []
        for separator, alignment in dialects:
            lines = _open_lines(_replace_blanks(head, alignment) if alignment else head)
            rows = candidates = list(csv.reader(lines, delimiter=separator))
            check_column_count(max(map(len, rows), default=0), source)
            if alignment:  # Titles split into words too, so a header must be as wide as the data.
                rows = [row[1:] if row[:1] == ["#"] else row for row in rows]
                width = mode([len(row) for row in reversed(rows) if row][:_MIN_HEAD_ROWS] or [0])
                # R and pandas print no name above their row labels.
                rows = [["", *row] if row and len(row) == width - 1 else row for row in rows]
                candidates = [row if len(row) == width else [] for row in rows]
            header = find_header(candidates, requested_columns, options)
            if header.row_index < len(rows) and (any(header.score) or options.header_row):
                layouts.append(_Layout(header, rows, separator, alignment))
        return max(layouts, key=_Layout.get_rank, default=None)

    best = choose_layout([(separator, None) for separator in separators])
    if separators in ("", _SEPARATORS) and not _is_convincing(best, requested_columns):
        aligned = choose_layout([("\t", alignment) for alignment in _ALIGNMENTS])
        if aligned and len(aligned.names) > 1:
            has_more_names = best and best.header.score.name_count > aligned.header.score.name_count
            best = best if has_more_names else aligned
    if best is None and options.header_row:
        raise ValueError(f"{source} ends before row {options.header_row}, the --header-row.")
    if best is None:
        raise ValueError(f"{source} has no row of column names. Add one, or give --header-row.")
    return best


def _is_convincing(layout: _Layout | None, requested_columns: Sequence[str]) -> bool:
    """Return whether the header has every requested name, or it and most later rows are split."""
    if layout is None:
        return False
    is_split = [len(row) > 1 for row in layout.rows[layout.header.row_index :] if row]
    has_all_names = 0 < len(set(requested_columns)) == layout.header.score.name_count
    return has_all_names or (len(layout.names) > 1 and 2 * sum(is_split) > len(is_split))


def _drop_last_lines(content: bytes, separator: str, count: int) -> bytes:
    """Remove a footer before parsing, since it seldom has a field for each column."""
    if not count:
        return content
    lines = content.splitlines(keepends=True)
    while lines and count:
        count -= bool(lines.pop().strip(f" \t\r\n{separator}".encode()))
    return b"".join(lines)


def _read_body(
    content: bytes, first_row: int, separator: str, width: int, source: str, options: ReadOptions
) -> tuple[pa.Table, np.ndarray]:
    """Return the cells from the row index `first_row` on, and the number of each row."""
    reader = csv.reader(_open_lines(content), delimiter=separator)
    list(islice(reader, first_row))
    offset = sum(len(line.encode()) for line in islice(_open_lines(content), reader.line_num))
    if offset >= len(content) or width == 0:
        raise ValueError(f"{source} has column names but no rows.")
    names = [str(column) for column in range(width)]
    skipped_indices: list[int] = []
    ragged_rows: list[arrow_csv.InvalidRow] = []

    def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
        is_blank = not row.text.replace(separator, "").strip(' \t"\x1a')
        if is_blank or options.is_skipped(first_row + row.number):
            skipped_indices.append(row.number - 1)
            return "skip"
        ragged_rows.append(row)
        return "error"

    def parse_rows(handler: Any = None, **read_options: Any) -> pa.Table:
        return arrow_csv.read_csv(
            pa.py_buffer(content)[offset:],
            arrow_csv.ReadOptions(column_names=names, **read_options),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in content,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    with suppress(pa.ArrowInvalid):
        # Each block has a chunk for each column, so a wide table needs larger blocks.
        cells = parse_rows(block_size=min(max(_HEAD_BYTES, 4096 * width), MAX_ROW_BYTES))
        return cells, np.arange(first_row + 1, first_row + 1 + len(cells))
    try:
        # Arrow reports row numbers only when it uses one thread.
        cells = parse_rows(handle_invalid_row, use_threads=False, block_size=MAX_ROW_BYTES)
    except pa.ArrowInvalid as error:
        if not ragged_rows or ragged_rows[0].text.count('"') % 2:
            _check_quotes(content, separator, source)
        if not ragged_rows:
            raise _make_long_row_error(source) if "straddl" in str(error) else error from None
        row = ragged_rows[0]
        raise ValueError(
            f"{source}, row {first_row + row.number} has "
            f"{format_count(row.actual_columns, 'field')} where the header has {width}: "
            f"{quote_text(row.text)}. Text that contains the separator must be in double quotes. "
            f"If the row is not data, give --skip-rows {first_row + row.number}. If the layout is "
            "misread, give --separator, --header-row or --footer-rows."
        ) from None
    indices = np.delete(np.arange(len(cells) + len(skipped_indices)), skipped_indices)
    return cells, indices + first_row + 1


def _check_quotes(content: bytes, separator: str, source: str) -> None:
    """Reject an unclosed quote, which Arrow accepts although it swallows the following rows."""
    ends = rf"\x{ord(separator):02x}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*)?'
    scalar = pa.scalar(content, pa.large_binary())
    if pc.match_substring_regex(scalar, f"^{cell}(?:[{ends}]{cell})*$").as_py():
        return
    # The csv module is much slower, but it locates the row.
    row_count = 0
    try:
        for _ in csv.reader(_open_lines(content), delimiter=separator, strict=True):
            row_count += 1
    except csv.Error:
        raise ValueError(
            f"{source}, row {row_count + 1}: a double quote opens a cell but does not close "
            'it. Write a quote inside a quoted cell twice, as "".'
        ) from None

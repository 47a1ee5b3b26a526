"""A file's uninterpreted cells, and the lookup of its columns by name."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from sharpfit._core.threads import make_slices
from sharpfit.tables.cells import SAMPLE_SIZE, cast_to_text, clean_text, mask_codes, take_sample
from sharpfit.tables.options import KINDS_BY_TYPE, ReadOptions

_BLOCK_CELLS = 2**18
_MIN_BLOCK_ROWS = 2**11
_MAX_LISTED_COLUMNS = 30
_MAX_QUOTED_CHARACTERS = 60


@dataclass(frozen=True)
class Table:
    """Delimited text has only text columns here; workbooks and Parquet keep their types."""

    source: str
    cells: pa.Table
    row_numbers: np.ndarray  # as a spreadsheet shows them, in ascending order
    options: ReadOptions
    separator: str | None = None  # None unless the file is delimited text
    needs_bom: bool = False  # the file came from a program that does not assume UTF-8
    # For each workbook column that mixes numbers and text: the numbers, with NaN at the text.
    number_cells: dict[int, np.ndarray] = field(default_factory=dict)
    serial_epoch: str = "1899-12-30"  # the date of a spreadsheet's day number 0
    notes: tuple[str, ...] = ()
    # Each column's proven decimal separator, computed on first use.
    decimal_cache: dict[int, str | None] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def names(self) -> list[str]:
        return [name.strip() for name in self.cells.column_names]

    @cached_property
    def _columns_by_key(self) -> dict[str, list[int]]:
        columns = defaultdict(list)
        for column, name in enumerate(self.names):
            columns[normalize_name(name)].append(column)
        return dict(columns)

    def match_columns(self, name: str) -> list[int]:
        """Return the columns called exactly `name`, or else those that normalise to it."""
        columns = self._columns_by_key.get(normalize_name(name), [])
        return [column for column in columns if self.names[column] == name.strip()] or columns

    def find_column(self, name: str) -> int:
        """Return the index of the one column that matches `name`, or raise a ValueError."""
        columns = self.match_columns(name)
        if len(columns) == 1:
            return columns[0]
        if columns:
            numbers = " and ".join(str(column + 1) for column in columns[:2])
            raise ValueError(
                f"{self.source}: columns {numbers} are both called {name!r}. Rename one."
            )
        key = normalize_name(name)
        keys = self._columns_by_key
        similar = difflib.get_close_matches(key, keys, n=1)
        similar += [other for other in keys if key in other and len(key) > 1]
        hint = f" Did you mean {quote_text(self.names[keys[similar[0]][0]])}?" if similar else ""
        if self.separator and len(self.names) == 1 and key in normalize_name(self.names[0]):
            hint += " If that is several columns, give --separator."
        listed = ", ".join(map(quote_text, self.names[:_MAX_LISTED_COLUMNS]))
        ending = ", ..." if len(self.names) > _MAX_LISTED_COLUMNS else "."
        raise ValueError(
            f"{self.source} has no column {name!r}.{hint} Its columns are {listed}{ending}"
        )

    def get_missing_codes(self, column: int) -> list[str]:
        """Return the codes of --missing that apply to `column`."""
        entries = (entry.rpartition("=") for entry in self.options.missing)
        return [code for name, _, code in entries if not name or column in self.match_columns(name)]

    def get_forced_kind(self, column: int) -> str | None:
        """Return the kind that --types sets for `column`, or None."""
        for name, _, type_name in (entry.rpartition("=") for entry in self.options.types):
            if column in self.match_columns(name):
                return KINDS_BY_TYPE[type_name]
        return None

    def get_cells(self, column: int) -> pa.ChunkedArray:
        """Return a column with null in place of the codes of --missing."""
        return mask_codes(self.cells.column(column), self.get_missing_codes(column))

    def sample_text(self, column: int) -> pa.ChunkedArray:
        """Return evenly spaced cells of a column as trimmed text, without missing values."""
        text = cast_to_text(take_sample(self.cells.column(column)))
        return clean_text(mask_codes(text, self.get_missing_codes(column))).drop_null()

    def make_cell_error(self, column: int, index: int | np.integer, problem: str) -> ValueError:
        value = self.cells.column(column)[int(index)].as_py()
        return ValueError(
            f"{self.source}, row {self.row_numbers[index]}, column {self.names[column]!r}: "
            f"{quote_text('' if value is None else str(value))} {problem}"
        )

    def reject_cells(self, column: int, is_invalid: np.ndarray, problem: str) -> None:
        """Raise a ValueError that names the first invalid cell of `column`, if there is one."""
        if np.any(is_invalid):
            raise self.make_cell_error(column, np.argmax(is_invalid), problem)

    def get_row_blocks(self) -> list[slice]:
        """Return slices of rows that each hold a bounded number of cells."""
        return make_slices(len(self), max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // self.cells.num_columns))

    def take_first_rows(self) -> Table:
        rows = slice(SAMPLE_SIZE)
        return replace(self, cells=self.cells[rows], row_numbers=self.row_numbers[rows])

    def filter_rows(self, mask: np.ndarray, *notes: str) -> Table:
        return replace(
            self,
            cells=self.cells.filter(mask),
            row_numbers=self.row_numbers[mask],
            number_cells={column: cells[mask] for column, cells in self.number_cells.items()},
            notes=self.notes + notes,
        )

    def append_columns(self, columns: dict[str, np.ndarray]) -> Table:
        """Add columns at the right, with a suffix where a name is taken. NaN becomes null."""
        cells = self.cells
        for name, values in columns.items():
            column = pa.array(values, from_pandas=True)
            cells = cells.append_column(make_unique_name(name, cells.column_names), column)
        return replace(self, cells=cells)


def create_table(frame: pd.DataFrame) -> Table:
    """Wrap results that come from no file."""
    columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    cells = pa.table(columns, names=list(map(str, frame.columns)))
    return Table("the result", cells, np.arange(len(cells)) + 2, ReadOptions())


def normalize_name(name: str) -> str:
    """Remove differences of case, spacing, underscores and Unicode form."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def split_words(name: str) -> str:
    """Return the words of a name such as SaleDate or sale_date as "sale date"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()


def make_unique_name(name: str, existing_names: Iterable[str]) -> str:
    keys = set(map(normalize_name, existing_names))
    candidate = name
    suffix = 1
    while normalize_name(candidate) in keys:
        suffix += 1
        candidate = f"{name}_{suffix}"
    return candidate


def quote_text(text: str) -> str:
    is_short = len(text) <= _MAX_QUOTED_CHARACTERS
    return repr(text if is_short else text[:_MAX_QUOTED_CHARACTERS] + "...")

"""The options that determine how a file is read. `--help` imports this, so it stays light."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from cyclopts import Parameter

#: The kind of column that each type in --types stands for.
KINDS_BY_TYPE = {"number": "number", "label": "category", "date": "date"}


def _split_tokens(_: Any, tokens: Sequence[Any]) -> tuple[str, ...]:
    """Split "a,b,c" into items. An item that contains a comma is double-quoted, as in CSV."""
    rows = csv.reader((token.value for token in tokens), skipinitialspace=True)
    return tuple(item.strip() for row in rows for item in row if item.strip())


COMMA_SEPARATED = Parameter(converter=_split_tokens)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """An option that is None is inferred from the file.

    Parameters
    ----------
    separator
        The character between fields, "tab", or "spaces" for aligned columns.
    decimal
        The decimal separator.
    dates
        The order in dates such as 01/02/2024.
    first_year
        The earliest year that a two-digit year can mean, such as 1930.
    encoding
        The text encoding, such as cp1251, if not UTF-8, UTF-16 or Windows-1252.
    sheet
        The name of the workbook's sheet.
    header_row
        The row that names the columns, counting from 1.
    footer_rows
        How many rows at the end are not data.
    skip_rows
        Rows that are not data, numbered as in messages: 2,10-12.
    missing
        Codes for a missing value, in every column or in one: -999,glucose=0.
    types
        Read these columns as number, label or date: zip=label,day=date.
    layer
        The name of the GeoPackage's layer.
    geometry
        The column of WKT geometries, or none to take no coordinates from a layer.
    crs
        The coordinate reference system, such as EPSG:28992, if the file has none or a wrong one.
    """

    separator: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    first_year: int | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    footer_rows: int | None = None
    skip_rows: Annotated[tuple[str, ...], COMMA_SEPARATED] = ()
    missing: Annotated[tuple[str, ...], COMMA_SEPARATED, Parameter(allow_leading_hyphen=True)] = ()
    types: Annotated[tuple[str, ...], COMMA_SEPARATED] = ()
    layer: str | None = None
    geometry: str | None = None
    crs: str | None = None

    def __post_init__(self) -> None:
        if self.header_row is not None and self.header_row < 1:
            raise ValueError(f"--header-row counts from 1; got {self.header_row}.")
        if self.footer_rows is not None and self.footer_rows < 0:
            raise ValueError(f"--footer-rows cannot be negative; got {self.footer_rows}.")
        if self.first_year is not None and not 1000 <= self.first_year <= 9900:
            raise ValueError(f"--first-year must be a year such as 1930; got {self.first_year}.")
        if not all(self.skipped_ranges):
            raise ValueError(f"--skip-rows takes rows as 2,10-12; got {','.join(self.skip_rows)}.")
        for name, _, type_name in (entry.rpartition("=") for entry in self.types):
            if not name or type_name not in KINDS_BY_TYPE:
                raise ValueError(
                    f"--types takes COLUMN=number, label or date; got {','.join(self.types)}."
                )

    @cached_property
    def skipped_ranges(self) -> list[range]:
        """The row numbers of `skip_rows`. An invalid entry gives an empty range."""
        matches = (re.fullmatch(r"([1-9]\d*)(?:-(\d+))?", entry) for entry in self.skip_rows)
        return [range(int(m[1]), int(m[2] or m[1]) + 1) if m else range(0) for m in matches]

    def is_skipped(self, row_number: int) -> bool:
        return any(row_number in numbers for numbers in self.skipped_ranges)

"""Selects the usable rows of a table, and counts the others by reason."""

from collections import Counter

import numpy as np
import pandas as pd

from sharpfit.tables.parsing.columns import parse_column
from sharpfit.tables.table import Table


class RowSelection:
    """A mask of the rows in use. An excluded row is counted once, under its first reason."""

    def __init__(self, row_count: int) -> None:
        self.mask = np.ones(row_count, dtype=bool)
        self.excluded_counts: Counter[str] = Counter()
        self.incomplete_counts: Counter[str] = Counter()  # rows in use, by what they lack

    def exclude(self, is_unusable: np.ndarray | pd.Series, reason: str) -> None:
        is_excluded = self.mask & np.asarray(is_unusable)
        if is_excluded.any():
            self.excluded_counts[reason] += int(is_excluded.sum())
            self.mask &= ~is_excluded

    def read_positive_column(self, table: Table, name: str, role: str) -> np.ndarray:
        """Read weights or exposures, and exclude the rows where they are missing or zero."""
        values = np.asarray(parse_column(table, name, "number"))
        reject_cells(table, name, values < 0, f"is negative, which no {role} can be.")
        self.exclude(np.isnan(values), f"no {name}")
        self.exclude(values == 0, f"zero {role}")
        return values

    def read_weights(self, table: Table, name: str | None) -> dict[str, np.ndarray]:
        """Return the `sample_weight` argument of `fit`, or no argument if `name` is None."""
        if name is None:
            return {}
        return {"sample_weight": self.read_positive_column(table, name, "weight")}

    def scatter(self, values: np.ndarray) -> np.ndarray:
        """Expand `values`, one for each row in use, to a masked column of the whole table."""
        if self.mask.all():
            return values
        column = np.ma.masked_all(self.mask.shape + values.shape[1:], values.dtype)
        column[self.mask] = values
        return column


def check_has_usable_rows(row_count: int, excluded_counts: Counter[str]) -> None:
    if not row_count:
        reasons = ", ".join(f"{count:,} with {reason}" for reason, count in excluded_counts.items())
        raise ValueError(f"No row can be used: there are {reasons or 'none'}.")


def reject_cells(table: Table, name: str, is_invalid: np.ndarray | pd.Series, problem: str) -> None:
    """Raise a ValueError that names the first invalid cell of the column `name`, if any."""
    table.reject_cells(table.find_column(name), np.asarray(is_invalid), problem)

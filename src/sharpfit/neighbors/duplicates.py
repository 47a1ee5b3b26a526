"""Sorts rows and finds identical ones, so that later steps do not depend on row order."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np


def argsort_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return the lexicographic order of the rows. Later `columns` are sorted only within ties."""
    order = np.argsort(columns[0])
    ties_previous = np.ones(len(order), bool)
    tied = np.arange(len(order))
    for column, next_column in pairwise(columns):
        values = column[order[tied]]
        ties_previous[tied[1:]] &= values[1:] == values[:-1]
        ties_previous[0] = False
        continues = ties_previous[tied]
        tied = tied[continues | np.append(continues[1:], False)]
        if not len(tied):
            break
        rows = order[tied]
        rank = np.empty(len(rows), np.int64)
        rank[np.argsort(next_column[rows])] = np.arange(len(rows))
        order[tied] = rows[np.argsort(np.cumsum(~ties_previous[tied]) * len(rows) + rank)]
    return order


def mark_run_starts(*sorted_arrays: np.ndarray) -> np.ndarray:
    """Return the mask of rows that differ from the previous row in any of the arrays."""
    differs = np.zeros(len(sorted_arrays[0]), bool)
    differs[:1] = True
    for array in sorted_arrays:
        for column in array.reshape(len(array), -1).T:
            differs[1:] |= column[1:] != column[:-1]
    return differs

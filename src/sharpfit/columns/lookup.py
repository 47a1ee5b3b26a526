"""Resolves the parameters that refer to columns.

A reference is a column's name. An integer that is no column's name is a position.
"""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np


def find_columns(
    references: Any, parameter: str, names: Iterable[Any] | None, column_count: int
) -> list[int]:
    """Return the indices of `references`: None, one reference or several.

    `names` is None if the columns have no names. Errors cite `parameter`.
    """
    if references is None:
        return []
    names = [] if names is None else list(names)
    indices = []
    for reference in [references] if np.isscalar(references) else references:
        is_boolean = isinstance(reference, bool | np.bool_)
        if reference in names and not is_boolean:
            indices.append(names.index(reference))
        elif (
            isinstance(reference, Integral)
            and not is_boolean
            and -column_count <= int(reference) < column_count
        ):
            indices.append(int(reference) % column_count)
        else:
            choices = ", ".join(map(str, names)) or f"numbered 0 to {column_count - 1}"
            raise ValueError(
                f"{parameter} names the column {reference!r}; the columns are {choices}."
            )
    return indices


def find_column_settings(
    settings: Any, parameter: str, names: Iterable[Any] | None, column_count: int
) -> list[tuple[int, Any]]:
    """Return (column index, entry) for each entry of `settings` that is not None.

    `settings` is None, a dict by column reference, or a list with one entry for each column.
    """
    if settings is None:
        return []
    if isinstance(settings, Mapping):
        indices = find_columns(settings, parameter, names, column_count)
        entries = list(zip(indices, settings.values(), strict=True))
    elif (
        isinstance(settings, Collection)
        and not isinstance(settings, str)
        and len(settings) == column_count
    ):
        entries = list(enumerate(settings))
    else:
        raise ValueError(
            f"{parameter} must be a dict by column, or a list with an entry for each of the "
            f"{column_count} columns; got {settings!r}."
        )
    return [(index, entry) for index, entry in entries if entry is not None]

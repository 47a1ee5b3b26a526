"""Validates the regressors' parameters."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from sharpfit._core.validation import check_non_negative


def check_option(value: Any, name: str, options: Collection[Any]) -> None:
    if not any(isinstance(value, type(option)) and value == option for option in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def check_candidates(value: Any, name: str, whole: bool = False) -> np.ndarray | None:
    """Return None for "auto", and otherwise the sorted values of a number or a sequence."""
    if isinstance(value, str) or value is None:
        if value == "auto":
            return None
        raise ValueError(f'{name} must be "auto", a number or a sequence; got {value!r}.')
    values = np.unique(check_non_negative(np.atleast_1d(value), name))
    if not len(values):
        raise ValueError(f"{name} is an empty sequence.")
    if whole and (values[0] < 1 or (values % 1).any()):
        raise ValueError(f"{name} must hold integers of at least 1; got {value!r}.")
    return values


def check_positive(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number; got {value!r}.")
    return float(value)

"""Finds the features from which the target can be computed, which make a fit look perfect."""

import numpy as np
import pandas as pd

from sharpfit.tables.cells import get_sample_indices

_MAX_RESIDUAL_RATIO = 0.005  # of standard deviations, which allows for rounded cells
_MIN_COEFFICIENT = 0.01  # standardised
_MIN_ROWS = 20
_ROWS_PER_COLUMN = 4


def find_leaks(X: pd.DataFrame, y: np.ndarray) -> list[str]:
    """Return the numeric columns that are linear in `y`, its running total, or its row number."""
    numbers = X.select_dtypes("number")
    indices = get_sample_indices(len(y) - 1) + 1
    if len(y) <= _MIN_ROWS or not numbers.shape[1] or not (scale := y[indices].std()):
        return []
    sample = numbers.iloc[indices].to_numpy(float)
    steps = sample - numbers.iloc[indices - 1].to_numpy(float)
    is_leak = np.abs(steps - y[indices, None]).max(axis=0) < _MAX_RESIDUAL_RATIO * scale
    differences = np.diff(y[indices])
    if numbers.shape[1] > 1 and (differences.min() >= 0 or differences.max() <= 0):
        is_leak |= (steps == 1).all(axis=0)  # the file is sorted by its target
    is_varying = np.fmax.reduce(sample) > np.fmin.reduce(sample)
    is_usable = is_varying & (np.isnan(sample).mean(axis=0) < 0.1)
    is_complete = ~np.isnan(sample[:, is_usable]).any(axis=1)
    design = np.column_stack([sample[:, is_usable], y[indices]])[is_complete]
    min_rows = max(_MIN_ROWS, _ROWS_PER_COLUMN * design.shape[1])
    if len(design) >= min_rows and design.std(axis=0).all():
        design = (design - design.mean(axis=0)) / design.std(axis=0)
        coefficients = np.linalg.lstsq(design[:, :-1], design[:, -1], rcond=1e-8)[0]
        if np.std(design[:, :-1] @ coefficients - design[:, -1]) < _MAX_RESIDUAL_RATIO:
            is_leak[is_usable] |= np.abs(coefficients) > _MIN_COEFFICIENT
    return list(numbers.columns[is_leak])

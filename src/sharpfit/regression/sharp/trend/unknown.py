"""The variance of the trend at values that its training rows say nothing about."""

import numpy as np

from sharpfit.regression.sharp.preprocessing.transforms import MissingTransform, NumericTransform
from sharpfit.regression.sharp.trend.additive import AdditiveTrend
from sharpfit.regression.sharp.trend.basis import FeatureBasis, LevelBasis, LinearBasis, SplineBasis

_GRID_SIZE = 64


def compute_unknown_variance(trend: AdditiveTrend, table: np.ndarray) -> np.ndarray:
    """Return each row's variance from new levels, new missing values and extrapolated curves."""
    variance = np.zeros(len(table))
    has_missing = np.isnan(table).any(axis=0)
    is_continued = np.zeros(table.shape[1], bool)
    splines = []
    ranges = {}
    for basis, span in trend.iterate_bases():
        coefficients = trend.coefficients[span]
        if isinstance(basis, LevelBasis) and coefficients.any():
            # A level with no training rows has an effect of exactly zero.
            indices, values = basis.evaluate(table)
            is_new = (coefficients.take(indices) * values)[:, 0] == 0
            variance += is_new * np.mean(coefficients[coefficients != 0] ** 2)
        elif isinstance(basis, FeatureBasis) and isinstance(basis.transform, MissingTransform):
            has_missing[basis.column] = False
        elif isinstance(basis, LinearBasis):
            is_continued[basis.column] = np.isinf(basis.high)
            ranges[basis.column] = basis.center + basis.scale * np.linspace(-1, 1, _GRID_SIZE)
        elif isinstance(basis, SplineBasis) and isinstance(basis.transform, NumericTransform):
            ranges[basis.column] = basis.transform.knots[1:-1]
            splines.append((basis, basis.transform.knots, coefficients))
    for column, grid in ranges.items():
        if has_missing[column]:
            terms = trend.compute_terms(_make_table(grid, table.shape[1]))[:, column]
            variance += np.isnan(table[:, column]) * terms.var()
    for basis, knots, coefficients in splines:
        if is_continued[basis.column]:
            variance += _compute_drift_variance(basis, knots, coefficients, table)
    return variance


def _compute_drift_variance(
    basis: SplineBasis, knots: np.ndarray, coefficients: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """Return the variance of a random walk that departs from a straight line as the spline does."""
    values = table[:, basis.column]
    excess = np.nan_to_num(np.abs(values - np.clip(values, knots[0], knots[-1])))
    if not excess.any():
        return excess
    grid = np.linspace(knots[0], knots[-1], _GRID_SIZE)
    indices, weights = basis.evaluate(_make_table(grid, basis.column + 1))
    curve = np.sum(coefficients.take(indices) * weights, axis=1)
    # A spline is smooth over a few segments, so shorter lags would understate the walk's steps.
    lag = _GRID_SIZE // 8
    horizon = np.minimum(excess / np.ptp(knots), 1e3)
    step_variance = np.var(curve[lag:] - curve[:-lag]) * _GRID_SIZE / lag
    # The spline's total change is how far the continued slope is from the average one.
    return step_variance * horizon * (1 + horizon) + ((curve[-1] - curve[0]) * horizon) ** 2


def _make_table(values: np.ndarray, column_count: int) -> np.ndarray:
    return np.broadcast_to(values[:, None], (len(values), column_count))

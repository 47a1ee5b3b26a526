"""Limits the influence of gross errors in the target."""

import numpy as np
from scipy.special import ndtri

from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.preprocessing.rows import (
    ModelStructure,
    TrainingRows,
    subsample_indices,
)
from sharpfit.regression.sharp.preprocessing.target import TargetScale
from sharpfit.regression.sharp.preprocessing.transforms import quantize
from sharpfit.regression.sharp.trend.learner import TrendLearner

_MIN_ROWS = 20
_PILOT_FOLDS = 3
_PILOT_ITERATIONS = 6
_PILOT_ROWS = 10_000
_MAX_HEAP_FRACTION = 0.98


def clip_outliers(rows: TrainingRows, structure: ModelStructure, scale: TargetScale) -> np.ndarray:
    """Return the unscaled `rows.y`, with its extreme and unpredictable values clipped.

    One such value would alone decide every squared error of the search. An extreme value that a
    trend fitted without it predicts is rare but valid, and stays.
    """
    values = np.log(rows.y) if scale.is_logarithmic else rows.y
    if len(values) < _MIN_ROWS or scale.family == "binomial":
        return rows.y
    rank = max(1, len(values) // 200)
    low, high = np.partition(values, [rank, -1 - rank])[[rank, -1 - rank]]
    margin = CONFIG.outlier_distance * (high - low) or np.inf
    clipped = np.clip(values, low - margin, high + margin)
    suspects = np.flatnonzero(clipped != values)
    clipped = np.exp(clipped) if scale.is_logarithmic else clipped
    scaled = rows._replace(y=quantize(scale.scale_target(rows.y)))
    result = rows.y.copy()
    for fold in range(min(_PILOT_FOLDS, len(suspects))):
        held_out = suspects[fold::_PILOT_FOLDS]
        kept = np.union1d(subsample_indices(len(values), _PILOT_ROWS), suspects)
        kept = np.setdiff1d(kept, held_out)
        learner = TrendLearner(scaled.take(kept), structure, np.zeros(len(kept)))
        learner.fit_independent()
        predicted = structure.family.invert_link(learner.get_trend().predict(rows.table[held_out]))
        y = scaled.y[held_out]
        outliers = held_out[np.abs(y - predicted) > np.abs(y - np.median(scaled.y)) * 0.75]
        result[outliers] = clipped[outliers]
    return result


def start_huber_iteration(rows: TrainingRows, structure: ModelStructure) -> np.ndarray:
    """Return `rows.y`, clipped loosely about a robust additive trend."""
    sample = rows.subsample(_PILOT_ROWS)
    learner = TrendLearner(sample, structure, np.zeros(len(sample.y)))
    predicted = np.full(len(sample.y), np.median(sample.y))
    for _ in range(_PILOT_ITERATIONS):
        learner.rows = sample._replace(
            y=winsorize_residuals(sample.y, predicted, sample.y - predicted)
        )
        learner.fit_independent()
        predicted = learner.predict_rows()
    predicted = learner.get_trend().predict(rows.table)
    return winsorize_residuals(rows.y, predicted, 3 * (rows.y - predicted))


def winsorize_residuals(y: np.ndarray, predicted: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return Huber's pseudo-observations, clipped at a robust scale of `errors`."""
    residual = y - predicted
    center = np.median(residual)
    deviation = np.abs(errors - np.median(errors))
    # Rows at one heaped value, such as zero, would take the median deviation to 0.
    level = (1 + min(np.mean(y == np.median(y)), _MAX_HEAP_FRACTION)) / 2
    scale = np.quantile(deviation, level) / ndtri((1 + level) / 2)
    limit = CONFIG.huber_threshold * (scale or deviation.mean())
    return quantize(predicted + center + np.clip(residual - center, -limit, limit))

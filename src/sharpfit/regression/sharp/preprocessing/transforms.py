"""Transforms from encoded columns to unit-free features for the metric and the trend.

They are fitted without the target, so all folds share them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sharpfit._core.validation import require
from sharpfit.columns import NOT_PERIODIC
from sharpfit.neighbors.metric_transform import (
    canonicalize_degrees,
    compute_phase,
    compute_weighted_std,
    to_unit_vectors,
)
from sharpfit.regression.sharp.config import CONFIG

_CURVATURES = 4.0 ** np.arange(8)
_KNOT_COUNT = 33
_EMBEDDING_STEPS = 1.2207440846 ** -np.arange(1.0, 4.0)
# Squared distances stay finite, however far a new row is.
_MAX_FEATURE = 1e9


@dataclass(frozen=True, eq=False)
class FeatureTransform:
    """Maps `columns` of the encoded table to `width` features of about unit variance."""

    columns: tuple[int, ...]

    @cached_property
    def width(self) -> int:
        return self.transform(np.empty((0, max(self.columns) + 1))).shape[1]

    def transform(self, table: np.ndarray) -> np.ndarray:
        """Return the (n_rows, width) features. A missing value maps to the centre, zero."""
        features = self._compute_features(*(table[:, column] for column in self.columns))
        features = np.where(np.isnan(features), 0.0, features)
        return quantize(features.clip(-_MAX_FEATURE, _MAX_FEATURE))

    def _compute_features(self, *values: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class NumericTransform(FeatureTransform):
    """Two features: one equalised by rank, and one without ranks for oblique directions."""

    #: Equally spaced quantiles of the training values, from the minimum to the maximum.
    knots: np.ndarray
    #: The strength of the logarithmic transform; negative for a left tail.
    curvature: float
    center: float
    scale: float
    #: The features' slopes below and above the training range, for each multiple of that range.
    outside_slopes: np.ndarray
    distinct_count: int

    def __post_init__(self) -> None:
        numbers = [*self.knots, *self.outside_slopes, self.curvature, self.center, self.scale]
        require(np.isfinite(numbers).all() and self.scale > 0, "a transform is not finite")
        require(len(self.knots) > 1 and self.knots[0] < self.knots[-1], "`knots` has no range")
        require(len(self.outside_slopes) == 2, "`outside_slopes` must have length 2")

    def compute_rank(self, values: np.ndarray) -> np.ndarray:
        """Return the approximate fraction of the training rows below each value."""
        return np.interp(values, self.knots, np.arange(len(self.knots)) / (len(self.knots) - 1))

    def deskew(self, values: np.ndarray) -> np.ndarray:
        """Clip to the training range, and map that range logarithmically to [0, 1]."""
        return _apply_curvature(np.clip(self._normalize(values), 0, 1), self.curvature)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        return (self.deskew(values) - self.center) / self.scale

    def _normalize(self, values: np.ndarray) -> np.ndarray:
        return (values - self.knots[0]) / (self.knots[-1] - self.knots[0])

    def _compute_features(self, *values: np.ndarray) -> np.ndarray:
        straight = self.standardize(values[0])
        equalized = (straight + (self.compute_rank(values[0]) - 0.5) * 12**0.5) / 2
        position = self._normalize(values[0])
        excess = self.outside_slopes[1 * (position > 1)] * (position - np.clip(position, 0, 1))
        return np.column_stack([equalized + excess, straight + excess])


@dataclass(frozen=True, eq=False)
class PeriodicTransform(FeatureTransform):
    """The cosine and sine of the phase."""

    period: float
    scale: float

    def __post_init__(self) -> None:
        require(0 < self.period < np.inf and 0 < self.scale < np.inf, "`period` is out of range")

    def _compute_features(self, *values: np.ndarray) -> np.ndarray:
        angle = 2 * np.pi * compute_phase(values[0], self.period)
        return np.column_stack([np.cos(angle), np.sin(angle)]) / self.scale


@dataclass(frozen=True, eq=False)
class LevelTransform(FeatureTransform):
    """Row `code` of `embedding` for each level, and zeros for an unseen one."""

    embedding: np.ndarray

    def __post_init__(self) -> None:
        require(self.embedding.size and np.isfinite(self.embedding).all(), "invalid `embedding`")

    def _compute_features(self, *values: np.ndarray) -> np.ndarray:
        is_known = (values[0] >= 0) & (values[0] < len(self.embedding))
        return self.embedding[np.where(is_known, values[0], 0).astype(np.int64)] * is_known[:, None]


@dataclass(frozen=True, eq=False)
class MissingTransform(FeatureTransform):
    """The indicator of a missing value."""

    def _compute_features(self, *values: np.ndarray) -> np.ndarray:
        return 1.0 * np.isnan(values[0])[:, None]


@dataclass(frozen=True, eq=False)
class CoordinateTransform(FeatureTransform):
    """Planar coordinates, or unit vectors for latitude and longitude, on one common scale."""

    is_geographic: bool
    center: np.ndarray
    scale: float

    def __post_init__(self) -> None:
        require(len(self.center) == 2 + self.is_geographic, "`center` has the wrong length")
        require(np.isfinite(self.center).all() and 0 < self.scale < np.inf, "invalid map scale")

    def _compute_features(self, *values: np.ndarray) -> np.ndarray:
        return (_embed_coordinates(values, self.is_geographic) - self.center) / self.scale


def quantize(values: np.ndarray) -> np.ndarray:
    """Round standardised values, so that the whole fit is identical in any units."""
    return np.rint(values * 2.0**28) / 2.0**28


def transform_table(transforms: Sequence[FeatureTransform], table: np.ndarray) -> np.ndarray:
    """Return the features of all `transforms` side by side."""
    return np.hstack([np.empty((len(table), 0)), *(item.transform(table) for item in transforms)])


def fit_coordinate_transform(
    table: np.ndarray, weight: np.ndarray, columns: tuple[int, ...], is_geographic: bool
) -> CoordinateTransform:
    points = _embed_coordinates(table[:, columns].T, is_geographic)
    is_known = ~np.isnan(points).any(axis=1)
    if not is_known.any():
        raise ValueError("No row has both coordinates.")
    points = points[is_known]
    weight = weight[is_known]
    stds = [compute_weighted_std(values, weight) for values in points.T]
    center = np.average(points, axis=0, weights=weight)
    scale = max(float(np.hypot.reduce(stds)) / 2**0.5, 1e-9 * np.abs(center).max()) or 1.0
    return CoordinateTransform(columns, is_geographic, center, scale)


def fit_column_transforms(
    values: np.ndarray, weight: np.ndarray, column: int, kind: str, period: float
) -> Iterator[FeatureTransform]:
    """Yield the transforms of one column; none if it is constant."""
    is_known = ~np.isnan(values)
    if is_known.any() and not is_known.all():
        yield MissingTransform((column,))
    values = values[is_known]
    weight = weight[is_known]
    if not len(values) or values.min() == values.max():
        return
    if kind == "category":
        yield LevelTransform((column,), _embed_levels(int(values.max()) + 1))
        return
    periods = [period]
    if period == NOT_PERIODIC:
        yield _fit_numeric_transform(values, weight, column)
        periods = [it for it in CONFIG.date_periods if kind == "date" and np.ptp(values) > 2 * it]
    for cycle in periods:
        angle = 2 * np.pi * compute_phase(values, cycle)
        if (scale := compute_weighted_std(angle, weight, 2 * np.pi)) > 1e-6:
            yield PeriodicTransform((column,), float(cycle), scale)


def _embed_coordinates(
    values: Sequence[np.ndarray] | np.ndarray, is_geographic: bool
) -> np.ndarray:
    if is_geographic:
        return to_unit_vectors(*canonicalize_degrees(*values))
    return np.column_stack(list(values))


def _embed_levels(level_count: int) -> np.ndarray:
    """Give the levels points about a unit apart, in a dimension that does not grow with them."""
    if level_count <= len(_EMBEDDING_STEPS) + 1:
        return np.eye(level_count)
    # An additive recurrence with irrational steps fills the cube evenly.
    return 2 * (np.outer(np.arange(level_count), _EMBEDDING_STEPS) % 1) - 1


def _fit_numeric_transform(values: np.ndarray, weight: np.ndarray, column: int) -> NumericTransform:
    distinct, index = np.unique(values, return_inverse=True)
    weight = np.bincount(index, weight) / weight.sum()
    position = (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    curvature = 0.0
    skewness = _compute_skewness(position, weight)
    if abs(skewness) > CONFIG.max_skewness and len(distinct) > 2:
        candidates = np.copysign(_CURVATURES, skewness)
        remaining = [_compute_skewness(_apply_curvature(position, c), weight) for c in candidates]
        signed = np.sign(skewness) * np.array(remaining)
        # The weakest transform that removes the skewness, or nearly all that can be removed.
        curvature = float(candidates[np.argmax(signed <= max(0.1, signed.min() + 0.1))])
    position = _apply_curvature(position, curvature)
    ranks = np.cumsum(weight) - weight / 2
    knots = np.interp(np.linspace(ranks[0], ranks[-1], _KNOT_COUNT), ranks, distinct)
    knots[[0, -1]] = distinct[[0, -1]]
    scale = compute_weighted_std(position, weight)
    ends = _apply_curvature(np.array([0, 1e-6, 1 - 1e-6, 1]), curvature)
    slopes = np.diff(ends)[::2] / 1e-6 / scale
    center = float(weight @ position)
    return NumericTransform((column,), knots, curvature, center, scale, slopes, len(distinct))


def _apply_curvature(position: np.ndarray, curvature: float) -> np.ndarray:
    if curvature < 0:
        return 1 - _apply_curvature(1 - position, -curvature)
    return np.log1p(curvature * position) / np.log1p(curvature) if curvature else position


def _compute_skewness(values: np.ndarray, weight: np.ndarray) -> float:
    deviation = values - weight @ values
    squares = weight * deviation**2
    return float(squares @ deviation / squares.sum() ** 1.5)

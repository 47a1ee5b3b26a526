"""Transforms rows into points, so that every metric becomes a norm with optional periods."""

from dataclasses import dataclass

import numpy as np

from sharpfit._core.scaling import floor_to_power_of_two
from sharpfit._core.validation import require
from sharpfit.neighbors.index import PointIndex
from sharpfit.neighbors.tree import CHEBYSHEV, EUCLIDEAN, MANHATTAN

EARTH_RADIUS_KM = 6371.0088
NORMS = {
    "euclidean": EUCLIDEAN,
    "manhattan": MANHATTAN,
    "chebyshev": CHEBYSHEV,
    "cosine": EUCLIDEAN,
    "haversine": EUCLIDEAN,
}
_SPHERICAL_METRICS = ("cosine", "haversine")
_MAX_COORDINATE = 1e150  # its square is finite


@dataclass(frozen=True, eq=False)
class MetricTransform:
    """A metric. A point is `(row - center) / scale / unit`, or a unit vector on a sphere."""

    metric: str
    center: np.ndarray
    scale: np.ndarray
    #: A power of two that keeps squared distances in range.
    unit: float
    #: In the user's units; infinite for an ordinary column.
    period: np.ndarray

    def __post_init__(self) -> None:
        require(self.metric in NORMS, f"metric={self.metric!r} is unknown")
        shapes = {array.shape for array in (self.center, self.scale, self.period)}
        require(shapes == {(self.center.size,)}, f"center, scale and period have shapes {shapes}")
        require(
            np.isfinite([*self.center, *self.scale, self.unit]).all(),
            "center, scale and unit must be finite",
        )
        require(
            (np.r_[self.scale, self.period, self.unit] > 0).all(),
            "scale, period and unit must be positive",
        )

    @classmethod
    def fit(
        cls,
        metric: str,
        rows: np.ndarray,
        weight: np.ndarray,
        period: np.ndarray,
        standardize: bool,
    ) -> MetricTransform:
        """Fit the transform to `rows`, which are in `canonicalize_rows` form."""
        low, high = compute_column_range(rows)
        # Subtracting a value no larger in magnitude than any in the column adds little error.
        center = np.where(np.isinf(period), np.clip(0.0, low, high), 0.0)
        extent = np.maximum(high - center, center - low)
        scale = np.ones(len(period))
        if metric in _SPHERICAL_METRICS:
            return cls(metric, 0 * center, scale, 1.0, period)
        for column in np.flatnonzero((high > low) & standardize):
            values = (rows[:, column] - center[column]) / extent[column]
            scale[column] = extent[column] * compute_weighted_std(
                values, weight, period[column] / extent[column]
            )
        unit = floor_to_power_of_two((extent / scale).max())
        return cls(metric, center, scale, unit, period)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Return the points of `rows`, which are in `canonicalize_rows` form."""
        if self.metric == "haversine":
            return to_unit_vectors(rows[:, 0], rows[:, 1])
        with np.errstate(over="ignore"):
            points = (rows - self.center) / (self.scale * self.unit)
        return np.clip(points, -_MAX_COORDINATE, _MAX_COORDINATE, out=points)

    def build_index(self, points: np.ndarray, n_jobs: int | None) -> PointIndex:
        period = (
            None if self.metric in _SPHERICAL_METRICS else self.period / (self.scale * self.unit)
        )
        return PointIndex.build(points, period, NORMS[self.metric], n_jobs)

    def to_index_distance(self, distance: float) -> float:
        """Convert a distance in the metric's units to a distance between points."""
        if self.metric == "haversine":
            angle = distance / EARTH_RADIUS_KM
            return 2 * np.sin(angle / 2) if angle <= np.pi else 3.0
        return (2 * distance) ** 0.5 if self.metric == "cosine" else distance / self.unit

    def from_index_distance(self, distance: float) -> float:
        """Convert a distance between points to the metric's units."""
        if self.metric == "haversine":
            return 2 * EARTH_RADIUS_KM * float(np.arcsin(min(distance / 2, 1.0)))
        return distance**2 / 2 if self.metric == "cosine" else distance * self.unit


def canonicalize_rows(X: np.ndarray, metric: str, period: np.ndarray) -> np.ndarray:
    """Return `X` in a canonical form, in which rows at distance zero are equal."""
    if metric == "haversine":
        return np.column_stack(canonicalize_degrees(X[:, 0], X[:, 1]))
    if metric == "cosine":
        X = X / np.abs(X).max(axis=1, keepdims=True)
        return np.round(X / np.linalg.norm(X, axis=1, keepdims=True), 13)
    if np.isinf(period).all():
        return X
    X = X.copy()
    for column in np.flatnonzero(np.isfinite(period)):
        X[:, column] = compute_phase(X[:, column], period[column]) * period[column]
    return X


def compute_phase(values: np.ndarray, period: float) -> np.ndarray:
    """Return `values / period` modulo 1, rounded so that values whole periods apart are equal."""
    return np.rint(values / period % 1 * 2**44) % 2**44 / 2**44


def canonicalize_degrees(
    latitude: np.ndarray, longitude: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates with longitude in [-180, 180), and zero at the poles."""
    longitude = np.round(np.where(longitude >= 180, longitude - 360, longitude), 11)
    return latitude, np.where(np.abs(latitude) == 90, 0.0, longitude)


def to_unit_vectors(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Return (n, 3) points whose Euclidean neighbours are the great-circle neighbours."""
    north = np.radians(latitude)
    east = np.radians(longitude)
    cos_latitude = np.cos(north)
    return np.column_stack(
        [cos_latitude * np.cos(east), cos_latitude * np.sin(east), np.sin(north)]
    )


def compute_weighted_std(values: np.ndarray, weight: np.ndarray, period: float = np.inf) -> float:
    """Return the weighted standard deviation, or the angular deviation of a periodic column."""
    if np.isinf(period):
        deviation = values - np.average(values, weights=weight)
        return float(np.average(deviation**2, weights=weight) ** 0.5)
    resultant = abs(np.average(np.exp(2j * np.pi * values / period), weights=weight))
    return float(period / (2 * np.pi) * max(2 - 2 * resultant, 1e-16) ** 0.5)


def compute_column_range(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Column by column: NumPy is slow to reduce a tall, narrow array along its first axis.
    low, high = np.array([(column.min(), column.max()) for column in rows.T]).T
    return low, high

"""The locations of the nodes: coordinates, or columns of a precomputed distance matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sharpfit._core.validation import require
from sharpfit.neighbors.index import PointIndex
from sharpfit.neighbors.metric_transform import MetricTransform, canonicalize_rows
from sharpfit.neighbors.precomputed import DistanceIndex


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The distinct training rows, sorted."""

    metric_transform: MetricTransform
    rows: np.ndarray

    def __post_init__(self) -> None:
        require(
            self.rows.dtype == np.float64 and self.rows.ndim == 2, "rows must be a float64 matrix"
        )
        require(
            self.rows.size and self.rows.shape[1] == self.metric_transform.center.size,
            "rows must have the metric's columns",
        )
        require(np.isfinite(self.rows).all(), "rows must be finite")

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _cached_index(self) -> list[PointIndex]:
        return []

    def get_index(self, n_jobs: int | None) -> PointIndex:
        """Return the index of the rows, which the first call builds."""
        if not self._cached_index:
            points = self.metric_transform.transform(self.rows)
            self._cached_index.append(self.metric_transform.build_index(points, n_jobs))
        return self._cached_index[0].with_n_jobs(n_jobs)

    def prepare_queries(self, X: np.ndarray, n_jobs: int | None) -> tuple[PointIndex, np.ndarray]:
        """Return an index, and the queries that represent the rows of `X` in it."""
        rows = canonicalize_rows(X, self.metric_transform.metric, self.metric_transform.period)
        return self.get_index(n_jobs), self.metric_transform.transform(rows)

    def to_index_distance(self, distance: float) -> float:
        return self.metric_transform.to_index_distance(distance)

    def from_index_distance(self, distance: float) -> float:
        return self.metric_transform.from_index_distance(distance)


@dataclass(frozen=True, eq=False)
class MatrixColumns:
    """The node of each column of a distance matrix, or -1 for a row that had no weight."""

    node: np.ndarray

    def __post_init__(self) -> None:
        require(self.node.dtype == np.int64 and self.node.ndim == 1, "node must be an int64 vector")
        require(self.node.size and self.node.min() >= -1, "node must be at least -1")

    def __len__(self) -> int:
        return int(self.node.max()) + 1

    def prepare_queries(self, X: Any, n_jobs: int | None) -> tuple[DistanceIndex, np.ndarray]:
        require(
            X.shape[1] == len(self.node), f"X has {X.shape[1]} columns; expected {len(self.node)}."
        )
        return DistanceIndex(X, self.node), np.arange(X.shape[0])

    def to_index_distance(self, distance: float) -> float:
        return distance

    from_index_distance = to_index_distance


type Locations = Coordinates | MatrixColumns

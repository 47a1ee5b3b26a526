"""The fitted regions, which label new rows and give them a value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sharpfit._core.threads import map_threads
from sharpfit._core.validation import require
from sharpfit.neighbors.index import PointIndex
from sharpfit.regression.sharp.field.kriging import Covariance, solve_kriging
from sharpfit.regression.sharp.metric.metric import Metric
from sharpfit.regression.sharp.preprocessing.rows import find_neighbors, group_nearby_queries
from sharpfit.regression.sharp.spatial.barriers import Visibility


@dataclass(frozen=True, eq=False)
class RegionMap:
    """A row takes the label of its nearest point, and interpolates the nearest values."""

    metric: Metric
    points: np.ndarray
    labels: np.ndarray
    #: On the link scale: the region's offset, blended with its neighbours' near a border.
    values: np.ndarray
    neighbor_count: int
    visibility: Visibility | None = None

    def __post_init__(self) -> None:
        shape = (len(self.values), self.metric.matrix.shape[1])
        require(self.points.shape == shape, f"the regions' `points` must have shape {shape}")
        require(self.labels.shape == self.values.shape, "the regions' `labels` has a wrong shape")
        require(np.isfinite(self.points).all() and np.isfinite(self.values).all(), "bad regions")
        require(self.labels.min() >= -1 and 0 < self.neighbor_count <= 256, "bad region `labels`")
        if self.visibility:
            require(len(self.visibility.locations) == len(self.values), "bad `visibility`")

    @classmethod
    def make_single(cls) -> RegionMap:
        """Return the map with one region of value zero."""
        metric = Metric((), np.zeros((0, 1)))
        return cls(metric, np.zeros((1, 1)), np.zeros(1, np.int64), np.zeros(1), 1)

    @cached_property
    def _index(self) -> PointIndex:
        return PointIndex.build(self.points).with_n_jobs(1)

    @cached_property
    def _unit_weights(self) -> np.ndarray:
        return np.ones(len(self.points))

    @cached_property
    def _covariance(self) -> Covariance:
        """Ordinary kriging with a linear variogram, which interpolates alike at any density."""
        rate = 1 / (np.linalg.norm(np.ptp(self.points, axis=0)) or 1.0)
        return Covariance(0.0, 1.0, 0.0, 10.0, float(rate), 1.0, 0.0)

    def predict_labels(self, table: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        if not self.labels.any():
            return np.zeros(len(table), np.int64)

        def find_labels(table: np.ndarray, queries: np.ndarray) -> np.ndarray:
            return self.labels[self._find_visible(table, queries, 1)[0][:, 0]]

        return self._map_blocks(find_labels, table, np.empty(len(table), np.int64), n_jobs)

    def predict(self, table: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        if not self.values.any():
            return np.zeros(len(table))

        def interpolate(table: np.ndarray, queries: np.ndarray) -> np.ndarray:
            neighbors, is_blocked = self._find_visible(table, queries, self.neighbor_count)
            values = self.values.take(neighbors)
            result = values[:, 0].copy()
            # Most rows lie inside a region, where all the values are equal.
            rows = np.flatnonzero((values != result[:, None]).any(axis=1))
            weights = self._solve_weights(queries[rows], neighbors[rows], is_blocked[rows])
            result[rows] = np.einsum("ij,ij->i", weights, values[rows])
            return result

        return self._map_blocks(interpolate, table, np.empty(len(table)), n_jobs)

    def compute_border_variance(self, table: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return the mean squared difference of the nearest values from the `predicted` ones."""
        if not self.values.any():
            return np.zeros(len(table))
        neighbors = self._find_visible(table, self.metric.embed(table), self.neighbor_count)[0]
        return np.mean((self.values.take(neighbors) - predicted[:, None]) ** 2, axis=1)

    def find_interpolation(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's (n_rows, k) nearest points, and their weights, which sum to one."""
        queries = self.metric.embed(table)
        neighbors, is_blocked = self._find_visible(table, queries, self.neighbor_count)
        return neighbors, self._solve_weights(queries, neighbors, is_blocked)

    def _map_blocks(
        self,
        function: Callable[[np.ndarray, np.ndarray], np.ndarray],
        table: np.ndarray,
        out: np.ndarray,
        n_jobs: int | None,
    ) -> np.ndarray:
        """Fill `out` with `function` of blocks of nearby rows and their points."""
        queries = self.metric.embed(table)

        def fill_block(rows: np.ndarray) -> None:
            out[rows] = function(table[rows], queries[rows])

        map_threads(fill_block, group_nearby_queries(self._index, queries), n_jobs)
        return out

    def _find_visible(
        self, table: np.ndarray, queries: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_rows, count) nearest points, and whether a barrier blocks any of them."""
        neighbors = find_neighbors(self._index, queries, count)
        if not self.visibility:
            return neighbors, np.zeros(len(queries), bool)
        neighbors, is_blocked = self.visibility.replace_blocked(
            self._index, queries, table, neighbors
        )
        return neighbors, is_blocked.any(axis=1)

    def _solve_weights(
        self, queries: np.ndarray, neighbors: np.ndarray, is_blocked: np.ndarray
    ) -> np.ndarray:
        weights = solve_kriging(
            self.points, self._unit_weights, queries, neighbors, self._covariance
        )[0]
        # With too few visible neighbours, take the first, which is visible if any is.
        weights[is_blocked] = np.arange(neighbors.shape[1]) == 0
        return weights / weights.sum(axis=1, keepdims=True)

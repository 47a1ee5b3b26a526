"""The fitted field: values at nodes, and the kriging that carries them to new rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sharpfit._core.threads import map_threads
from sharpfit._core.validation import require
from sharpfit.neighbors.index import PointIndex
from sharpfit.regression.sharp.field.clusters import cluster_points, compute_centroids
from sharpfit.regression.sharp.field.kriging import Covariance, solve_kriging
from sharpfit.regression.sharp.metric.metric import Metric
from sharpfit.regression.sharp.preprocessing.rows import find_neighbors, group_nearby_queries
from sharpfit.regression.sharp.spatial.barriers import Visibility

_MAX_NEIGHBORS = 256


@dataclass(frozen=True, eq=False)
class Field:
    """Local simple kriging of `values`, which have mean zero far from the `points`."""

    metric: Metric
    #: The fields of `Covariance`, in order.
    covariance: np.ndarray
    points: np.ndarray
    values: np.ndarray
    weight: np.ndarray
    neighbor_count: int
    #: A query farther than `gap_distance` from every point takes `gap_neighbor_count` neighbours,
    #: because the nearest few all lie at one spot on the gap's edge.
    gap_neighbor_count: int
    gap_distance: float
    visibility: Visibility | None = None

    def __post_init__(self) -> None:
        shape = (len(self.values), self.metric.matrix.shape[1])
        require(self.points.shape == shape, f"the field's `points` must have shape {shape}")
        require(self.weight.shape == self.values.shape, "the field's `weight` has the wrong shape")
        arrays = (self.covariance, self.points, self.values, self.weight)
        require(all(np.isfinite(array).all() for array in arrays), "the field is not finite")
        require(self.covariance.shape == (7,) and self.covariance.min() >= 0, "bad `covariance`")
        require(self.covariance[1:4].any() and self.weight.min() > 0, "the field has no variance")
        if self.visibility:
            require(len(self.visibility.locations) == len(self.values), "bad `visibility`")
        counts = (self.neighbor_count, self.gap_neighbor_count)
        require(
            0 < min(counts) <= max(counts) <= _MAX_NEIGHBORS, "a neighbour count is out of range"
        )

    @cached_property
    def index(self) -> PointIndex:
        return PointIndex.build(self.points).with_n_jobs(1)

    @cached_property
    def _padded_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """`points` and `weight`, with a last node whose weight is negligible."""
        return np.vstack([self.points, self.points[:1]]), np.append(self.weight, 1e-100)

    def _solve_visible(
        self, visibility: Visibility, queries: np.ndarray, table: np.ndarray, neighbors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the neighbours that no barrier blocks, their weights, and the variance."""
        neighbors, is_blocked = visibility.replace_blocked(self.index, queries, table, neighbors)
        padded = np.where(is_blocked, np.uint32(len(self.points)), neighbors)
        weights, variance = solve_kriging(
            *self._padded_nodes, queries, padded, self.get_covariance()
        )
        return neighbors, np.where(is_blocked, 0.0, weights), variance

    def merge_nodes(self, cluster_size: int, n_jobs: int | None) -> tuple[Field, np.ndarray]:
        """Return the field on the centroids of clusters, and each node's cluster."""
        cluster = cluster_points(self.points, self.weight, cluster_size, n_jobs)
        weight = np.bincount(cluster, self.weight)
        merged = replace(
            self,
            points=compute_centroids(self.points, self.weight, cluster),
            values=np.bincount(cluster, self.weight * self.values) / weight,
            weight=weight,
            gap_distance=self.gap_distance * cluster_size**0.5,
        )
        return merged, cluster

    def get_covariance(self) -> Covariance:
        return Covariance(*self.covariance.tolist())

    def compute_distances(self, table: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return the distance from each row of `table` to the nearest node."""
        queries = self.metric.embed(table)
        return self._measure_gaps(
            queries, find_neighbors(self.index.with_n_jobs(n_jobs), queries, 1)
        )

    def _measure_gaps(self, queries: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.points[neighbors[:, 0]] - queries, axis=1)

    def build_operator(self, table: np.ndarray, n_jobs: int | None) -> KrigingOperator:
        """Return the linear map from node values to predictions at the rows of `table`."""
        queries = self.metric.embed(table)
        variance = np.empty(len(table))
        distance = np.empty(len(table))
        covariance = self.get_covariance()

        def solve_block(rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
            neighbors = find_neighbors(self.index, queries[rows], self.neighbor_count)
            distance[rows] = self._measure_gaps(queries[rows], neighbors)
            is_in_gap = distance[rows] > self.gap_distance
            groups = [(rows, neighbors)]
            if self.gap_neighbor_count > self.neighbor_count and is_in_gap.any():
                more = find_neighbors(self.index, queries[rows[is_in_gap]], self.gap_neighbor_count)
                groups = [(rows[~is_in_gap], neighbors[~is_in_gap]), (rows[is_in_gap], more)]
            parts = []
            for group, found in groups:
                if self.visibility:
                    found, weights, variance[group] = self._solve_visible(
                        self.visibility, queries[group], table[group], found
                    )
                else:
                    weights, variance[group] = solve_kriging(
                        self.points, self.weight, queries[group], found, covariance
                    )
                parts.append((group, found, weights))
            return parts

        blocks = map_threads(solve_block, group_nearby_queries(self.index, queries), n_jobs)
        parts = [part for block in blocks for part in block]
        return KrigingOperator(parts, np.maximum(variance, 0), distance)


class KrigingOperator(NamedTuple):
    #: Groups of rows, each with its (n, k) neighbours and their kriging weights.
    parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    #: Each row's kriging variance, and its distance to the nearest node.
    variance: np.ndarray
    distance: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return the prediction at each row from `values` at the nodes."""
        result = np.empty(len(self.variance))
        for rows, neighbors, weights in self.parts:
            result[rows] = np.einsum("ij,ij->i", weights, values.take(neighbors))
        return result

    def count_effective_neighbors(self) -> float:
        """Return the median over the rows of Kish's effective number of neighbours."""
        counts = [
            weights.sum(axis=1) ** 2 / (np.sum(weights**2, axis=1) + 1e-300)
            for _, _, weights in self.parts
        ]
        return float(np.median(np.concatenate(counts)))


def make_row_matrix(columns: np.ndarray, values: np.ndarray, column_count: int) -> sparse.csr_array:
    """Return the sparse matrix whose row i has `values[i]` in `columns[i]`."""
    starts = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), column_count))

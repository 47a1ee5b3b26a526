"""Merges nearby points into clusters, whose means are less noisy."""

import numpy as np

from sharpfit.neighbors.index import PointIndex
from sharpfit.regression.sharp.preprocessing.rows import find_neighbors


def cluster_points(
    points: np.ndarray, weight: np.ndarray, cluster_size: int, n_jobs: int | None
) -> np.ndarray:
    """Label clusters of mean size `cluster_size`, by two steps of Lloyd's k-means algorithm.

    The `points` must be in random order, so that the first few are random seeds.
    """

    def assign_points(centers: np.ndarray) -> np.ndarray:
        nearest = find_neighbors(PointIndex.build(centers, n_jobs=n_jobs), points, 1)[:, 0]
        return (np.cumsum(np.bincount(nearest) > 0) - 1)[nearest]

    cluster = assign_points(points[: -(-len(points) // cluster_size)])
    return assign_points(compute_centroids(points, weight, cluster))


def compute_centroids(points: np.ndarray, weight: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """Return the (n_clusters, dimension) weighted means of the (n, dimension) `points`."""
    sums = [np.bincount(cluster, weight * values) for values in points.T]
    return np.column_stack(sums) / np.bincount(cluster, weight)[:, None]

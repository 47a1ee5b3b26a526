"""A learned metric: a linear map from the transforms' features to points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sharpfit._core.threads import make_slices
from sharpfit._core.validation import require
from sharpfit.regression.sharp.preprocessing.transforms import (
    FeatureTransform,
    NumericTransform,
    transform_table,
)

#: A direction is dropped below this fraction of both the largest scale and the covariance's range.
MIN_RELATIVE_SCALE = 0.03
_BLOCK_ROWS = 16_384
_MAX_RELATIVE_DISTANCE = 3.0


@dataclass(frozen=True, eq=False)
class Metric:
    transforms: tuple[FeatureTransform, ...]
    #: Shape (n_features, dimension).
    matrix: np.ndarray

    def __post_init__(self) -> None:
        feature_count = sum(transform.width for transform in self.transforms)
        require(len(self.matrix) == feature_count, "the metric's `matrix` has the wrong shape")
        require(self.matrix.shape[1] and np.isfinite(self.matrix).all(), "`matrix` is not finite")

    @cached_property
    def _used_part(self) -> tuple[list[FeatureTransform], np.ndarray]:
        """The transforms that have a non-zero row in `matrix`, and their rows."""
        owner = np.repeat(np.arange(len(self.transforms)), [it.width for it in self.transforms])
        used = np.unique(owner[self.matrix.any(axis=1)])
        return [self.transforms[index] for index in used], self.matrix[np.isin(owner, used)]

    def embed(self, table: np.ndarray) -> np.ndarray:
        """Return the (n_rows, dimension) points whose Euclidean distance is this metric."""
        transforms, matrix = self._used_part
        points = np.empty((len(table), matrix.shape[1]))
        for rows in make_slices(len(table), _BLOCK_ROWS):
            points[rows] = transform_table(transforms, table[rows]) @ matrix
        # The last digits of a matrix product depend on the other rows.
        return np.rint(points * 2**24) / 2**24

    def extend_transforms(self, transforms: Sequence[FeatureTransform]) -> Metric:
        """Return the equal metric on `transforms`, which include its own in the same order."""
        own = set(self.transforms)
        is_own = np.repeat([it in own for it in transforms], [it.width for it in transforms])
        matrix = np.zeros((len(is_own), self.matrix.shape[1]))
        matrix[is_own] = self.matrix
        return Metric(tuple(transforms), matrix)

    def compute_column_scales(self, column_count: int) -> np.ndarray:
        """Return how far a typical change in each column moves a point, relative to the largest."""
        squares = np.zeros(column_count)
        start = 0
        for transform in self.transforms:
            rows = self.matrix[start : start + transform.width]
            start += len(rows)
            if isinstance(transform, NumericTransform):
                rows = rows.sum(axis=0, keepdims=True)
            squares[list(transform.columns)] += np.sum(rows**2) / len(rows)
        return np.sqrt(squares / (squares.max() or 1))


def find_principal_axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the decreasing standard deviations along the axes, and the axes as rows.

    The farthest points are left out, so that a few wrong coordinates do not decide them.
    """
    distance = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    points = points[distance <= _MAX_RELATIVE_DISTANCE * np.quantile(distance, 0.9)]
    _, lengths, axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return lengths / len(points) ** 0.5, axes


def make_isotropic_metric(transforms: Sequence[FeatureTransform]) -> Metric:
    """Return the metric that gives every transform the same scale."""
    is_used = [
        index == 1 or not isinstance(transform, NumericTransform)
        for transform in transforms
        for index in range(transform.width)
    ]
    return Metric(tuple(transforms), np.eye(len(is_used))[:, is_used].copy())


def average_metrics(metrics: Sequence[Metric]) -> Metric:
    """Return the metric whose squared distances are the mean of these, without minor directions."""
    if len(metrics) == 1:
        return metrics[0]
    # The overall scale is poorly determined, so one large matrix must not dominate the others.
    norms = np.array([np.linalg.norm(metric.matrix) for metric in metrics])
    factors = np.minimum(1, np.median(norms) / np.maximum(norms, 1e-300)) / len(metrics) ** 0.5
    matrix = np.hstack([factor * it.matrix for factor, it in zip(factors, metrics, strict=True)])
    is_in_majority = np.mean([metric.matrix.any(axis=1) for metric in metrics], axis=0) >= 0.5
    if is_in_majority.any():
        matrix = matrix * is_in_majority[:, None]
    if matrix.any():
        _, scales, directions = np.linalg.svd(matrix, full_matrices=False)
        matrix = matrix @ directions[scales > MIN_RELATIVE_SCALE * min(scales[0], 1)].T
    return Metric(metrics[0].transforms, matrix)

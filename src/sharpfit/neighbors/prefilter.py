"""A cheap lower bound on Euclidean distances, which rules out most leaves in many dimensions.

|p - q|² = |p|² - 2 p·q + |q|² takes a quarter of the work in single precision. The squares are
reduced by more than its rounding error, so the bound is never too high. Exact distances decide.
"""

from typing import NamedTuple

import numpy as np

from sharpfit._core.simd import WIDTH, make_aligned_zeros
from sharpfit.neighbors.tree import Tree

_MIN_COLUMNS = 12
_UNDERFLOW = 1e-30
_OVERFLOW = 1e30


class Float32Prefilter(NamedTuple):
    """The terms of the bound, for the points p of a tree and for a block of queries q."""

    #: Shape (n_leaves, n_columns + 1, WIDTH), with the rows -2p and |p|²; empty if disabled.
    leaves: np.ndarray
    center: np.ndarray
    inverse_square_scale: float
    #: q and 1, of shape (n_queries, n_columns + 1); and |q|². Both are padded to whole packets.
    factors: np.ndarray = np.empty((0, 0), np.float32)
    query_terms: np.ndarray = np.empty(0)

    def with_queries(self, queries: np.ndarray) -> Float32Prefilter:
        if not len(self.leaves):
            return self
        n_columns = len(self.center)
        queries = np.pad(queries, ((0, -len(queries) % WIDTH), (0, 0)))
        factors = np.zeros((len(queries), self.leaves.shape[1]), np.float32)
        with np.errstate(over="ignore"):
            scaled = (queries - self.center) * self.inverse_square_scale**0.5
            factors[:, :n_columns] = scaled
            factors[:, n_columns] = 1
            terms = _bound_squared_norms(scaled) - _UNDERFLOW
        return self._replace(
            factors=factors, query_terms=np.where(terms < _OVERFLOW, terms, np.nan)
        )


def build_prefilter(tree: Tree) -> Float32Prefilter:
    n_leaves, n_columns, _ = tree.leaves.shape
    extent = float((tree.high[0] - tree.low[0]).max())
    if (
        n_columns < _MIN_COLUMNS
        or not tree.is_plain_euclidean
        or not _UNDERFLOW < extent < _OVERFLOW
    ):
        return Float32Prefilter(np.empty((0, 0, 0), np.float32), np.empty(0), 1.0)
    center = np.median(tree.leaves[:, :, 0], axis=0)
    scaled = (tree.leaves - center[:, None]) / extent
    leaves = make_aligned_zeros((n_leaves, n_columns + 1, WIDTH), np.float32)
    leaves[:, :n_columns] = -2 * scaled
    leaves[:, n_columns] = _bound_squared_norms(scaled)
    return Float32Prefilter(leaves, center, extent**-2)


def _bound_squared_norms(points: np.ndarray) -> np.ndarray:
    return np.square(points).sum(axis=1) * (1 - (points.shape[1] + 8) * 2.0**-22)

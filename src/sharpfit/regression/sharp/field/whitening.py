"""Vecchia's approximation to the inverse square root of the rows' covariance matrix."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sharpfit._core.jit import jit
from sharpfit._core.threads import make_slices, map_threads
from sharpfit.neighbors.index import PointIndex
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.field.field import make_row_matrix
from sharpfit.regression.sharp.field.kriging import Covariance, solve_kriging
from sharpfit.regression.sharp.preprocessing.rows import find_neighbors, merge_points

_BLOCK_ROWS = 1024
_BLOCK_COLUMNS = 64
_PROBE_COUNT = 16
# A fixed number, so that the order of summation does not depend on the threads.
_GRAM_PARTS = 4


class Whitener(NamedTuple):
    """The matrix W = diag(`diagonal`) - `conditional` @ `average`, which decorrelates the rows."""

    diagonal: np.ndarray
    #: Shape (n_rows, n_nodes).
    conditional: sparse.csr_array
    #: Shape (n_nodes, n_rows): the weighted mean of each node's rows.
    average: sparse.csr_array

    @classmethod
    def from_weights(cls, weight: np.ndarray) -> Whitener:
        """Return the whitener of independent rows."""
        count = len(weight)
        return cls(np.sqrt(weight), sparse.csr_array((count, 1)), sparse.csr_array((1, count)))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return W `values`, for a vector or a matrix."""
        return (self.diagonal * values.T).T - self.conditional @ (self.average @ values)

    def apply_precision(self, values: np.ndarray) -> np.ndarray:
        """Return WᵀW `values`, for a vector or a matrix."""
        return self._apply_transpose(self.apply(values))

    def _apply_transpose(self, values: np.ndarray) -> np.ndarray:
        return (self.diagonal * values.T).T - self.average.T @ (self.conditional.T @ values)

    def compute_sandwich_bias(
        self, design: sparse.csr_array, contrasts: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Return each contrast's variance over its sandwich estimate, if the rows are independent.

        Whitening correlates such rows, which the sandwich ignores. `contrasts` is (p, k).
        """
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(weight), _PROBE_COUNT))
        variance = np.mean(self.apply(signs / np.sqrt(weight)[:, None]) ** 2, axis=1)
        ratios = np.empty(contrasts.shape[1])
        for columns in make_slices(len(ratios), _BLOCK_COLUMNS):
            whitened = self.apply(design @ contrasts[:, columns])
            exact = (1 / weight) @ self._apply_transpose(whitened) ** 2
            ratios[columns] = exact / (variance @ whitened**2 + 1e-300)
        return ratios

    def compute_gram(
        self, matrix: sparse.csr_array, row_scale: np.ndarray | None = None, n_jobs: int | None = 1
    ) -> np.ndarray:
        """Return the Gram matrix of W `matrix`, with its rows multiplied by `row_scale`."""
        node_means = _get_csr_arrays(self.average @ matrix)
        slices = make_slices(matrix.shape[0], _BLOCK_ROWS)

        def sum_blocks(first: int) -> np.ndarray:
            gram = np.zeros((matrix.shape[1],) * 2)
            for rows in slices[first::_GRAM_PARTS]:
                block = matrix[rows].toarray()
                block *= self.diagonal[rows, None]
                _subtract_product(*_get_csr_arrays(self.conditional[rows]), *node_means, block)
                if row_scale is not None:
                    block *= row_scale[rows, None]
                gram += block.T @ block
            return gram

        return np.sum(map_threads(sum_blocks, range(min(_GRAM_PARTS, len(slices))), n_jobs), axis=0)


class NeighborOrder:
    """The rows' nodes in random order, each with its nearest predecessors."""

    def __init__(self, row_points: np.ndarray, n_jobs: int | None = 1) -> None:
        self._points, self._node = merge_points(row_points)
        self._n_jobs = n_jobs
        count = len(self._points)
        # Missing predecessors are filled with an extra node of negligible weight.
        self._neighbors = np.full((count, CONFIG.learning_neighbors), count, np.uint32)
        head = min(count, 2 * CONFIG.learning_neighbors)
        distance = np.linalg.norm(self._points[:head, None] - self._points[:head], axis=2)
        distance[np.triu_indices(head)] = np.inf
        nearest = np.argsort(distance, axis=1, kind="stable")[:, : CONFIG.learning_neighbors]
        is_earlier = nearest < np.arange(head)[:, None]
        self._neighbors[:head, : nearest.shape[1]] = np.where(is_earlier, nearest, count)

        def search_prefix(size: int) -> None:
            index = PointIndex.build(self._points[:size], n_jobs=1)
            queries = self._points[size : 2 * size]
            self._neighbors[size : 2 * size] = find_neighbors(
                index, queries, CONFIG.learning_neighbors
            )

        sizes = head * 2 ** np.arange(((count - 1) // head).bit_length())
        map_threads(search_prefix, sizes[::-1], n_jobs)

    def build_whitener(self, covariance: Covariance, weight: np.ndarray) -> Whitener:
        """Return the whitener for rows of the given `weight`."""
        node = self._node
        count = len(self._points)
        totals = np.bincount(node, weight)
        points = np.vstack([self._points, self._points[:1]])
        padded_totals = np.append(totals, 1e-100)

        def solve_block(nodes: slice) -> tuple[np.ndarray, np.ndarray]:
            queries = self._points[nodes]
            return solve_kriging(points, padded_totals, queries, self._neighbors[nodes], covariance)

        blocks = map_threads(solve_block, make_slices(count, 4 * _BLOCK_ROWS), self._n_jobs)
        solution, variance = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        variance = np.maximum(variance, 0) + covariance.nugget / totals
        fraction = weight / totals[node]
        # A row is its deviation from its node's mean, plus its part of the node's innovation.
        within = np.sqrt(weight / covariance.nugget)
        between = np.sqrt(fraction / variance[node])
        columns = np.column_stack([self._neighbors[node], node])
        values = np.column_stack([solution[node] * between[:, None], within - between])
        average = sparse.csr_array((fraction, (node, np.arange(len(node)))), (count + 1, len(node)))
        return Whitener(within, make_row_matrix(columns, values, count + 1), average)


def _get_csr_arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data


@jit(_nrt=False)
def _subtract_product(
    left_start: np.ndarray,
    left_column: np.ndarray,
    left: np.ndarray,
    right_start: np.ndarray,
    right_column: np.ndarray,
    right: np.ndarray,
    dense: np.ndarray,
) -> None:
    """Subtract the product of CSR matrices (n, m) and (m, p) from the (n, p) array `dense`."""
    for row in range(len(dense)):
        for entry in range(left_start[row], left_start[row + 1]):
            middle = left_column[entry]
            factor = left[entry]
            for other in range(right_start[middle], right_start[middle + 1]):
                dense[row, right_column[other]] -= factor * right[other]

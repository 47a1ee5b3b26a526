"""Validates a user's graph and converts it to a list of weighted edges."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sharpfit._core.jit import jit
from sharpfit._core.validation import check_non_negative
from sharpfit.fused.network import MAX_EDGES


def check_edges(
    edges: Any, edge_weight: ArrayLike | None, n_nodes: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return valid node indices of shape (n_edges, 2), and the edge weights or None.

    The indices are None for a series: if `edges` is None, or joins each node to the next in order.
    """
    if sparse.issparse(edges):
        if edge_weight is not None:
            raise ValueError(
                "edge_weight must be None when edges is a matrix, which holds its own weights."
            )
        return _convert_adjacency_matrix(edges, n_nodes)
    pairs = None if edges is None else _check_pairs(np.asarray(edges), n_nodes)
    if edge_weight is None:
        return pairs, None
    n_edges = n_nodes - 1 if pairs is None else len(pairs)
    if np.isscalar(edge_weight):
        edge_weight = np.full(n_edges, edge_weight)
    return pairs, check_non_negative(edge_weight, "edge_weight", n_edges)


def _check_pairs(pairs: np.ndarray, n_nodes: int) -> np.ndarray | None:
    if pairs.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"edges must have shape (m, 2), but its shape is {pairs.shape}.")
    if pairs.dtype.kind not in "iu":
        raise ValueError(f"edges must hold integer node indices, not {pairs.dtype} values.")
    if len(pairs) > MAX_EDGES:
        raise ValueError(f"edges has {len(pairs):,} rows, but the limit is {MAX_EDGES:,}.")
    if len(pairs) == n_nodes - 1 and _is_ordered_chain(np.require(pairs.ravel(), np.int64, "W")):
        return None
    if pairs.min() < 0 or pairs.max() >= n_nodes:
        row = int(np.argmax(((pairs < 0) | (pairs >= n_nodes)).any(axis=1)))
        raise ValueError(
            f"edges[{row}] is {pairs[row].tolist()}, but node indices run from 0 to {n_nodes - 1}."
        )
    return pairs


@jit(_nrt=False)
def _is_ordered_chain(endpoints: np.ndarray) -> bool:
    """Return whether `endpoints` (2 * n_edges,) is 0, 1, 1, 2, 2, 3, ..."""
    mismatch = 0
    for index in range(len(endpoints)):
        mismatch |= endpoints[index] - ((index + 1) >> 1)
    return mismatch == 0


def _convert_adjacency_matrix(matrix: Any, n_nodes: int) -> tuple[np.ndarray | None, np.ndarray]:
    if matrix.shape != (n_nodes, n_nodes):
        raise ValueError(f"edges is a matrix of shape {matrix.shape}, but y has {n_nodes} values.")
    matrix = sparse.csr_array(matrix, copy=True)
    matrix.data = check_non_negative(matrix.data, "edges.data")
    upper = sparse.triu(matrix.maximum(matrix.T), k=1, format="csr").sorted_indices().tocoo()
    return _check_pairs(np.column_stack(upper.coords), n_nodes), upper.data


def make_grid_edges(shape: tuple[int, ...]) -> np.ndarray:
    """Join each entry of an array to the next one along every axis, in row-major numbering."""
    index = np.arange(np.prod(shape)).reshape(shape)
    lines = (np.moveaxis(index, axis, 0) for axis in range(len(shape)))
    return np.vstack([np.stack([it[:-1], it[1:]], axis=-1).reshape(-1, 2) for it in lines])

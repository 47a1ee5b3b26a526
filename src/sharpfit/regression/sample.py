"""The training rows in canonical order, grouped into nodes."""

from dataclasses import dataclass

import numpy as np

from sharpfit.neighbors.duplicates import argsort_rows, mark_run_starts


@dataclass(frozen=True, eq=False)
class SortedSample:
    """The rows of positive weight, sorted. Equal `keys` make one node, in sorted order too."""

    #: Each sorted row's position among the user's rows, its node, target and weight.
    source_row: np.ndarray
    node: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    #: Each node's first sorted row.
    first_row: np.ndarray

    @classmethod
    def from_rows(cls, keys: np.ndarray, y: np.ndarray, weight: np.ndarray) -> SortedSample:
        source = argsort_rows([*keys.T, y, weight])
        if not weight.all():
            source = source[weight[source] > 0]
        is_first = mark_run_starts(keys.take(source, axis=0))
        node = np.cumsum(is_first, dtype=np.uint32) - np.uint32(1)
        return cls(source, node, y[source], weight[source], np.flatnonzero(is_first))


def aggregate_by_node(
    node: np.ndarray, y: np.ndarray, weight: np.ndarray, n_nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's weighted mean and total weight. A node of zero weight has mean zero."""
    total = np.bincount(node, weight, n_nodes)
    fraction = weight / np.where(total > 0, total, 1.0).take(node)
    return np.bincount(node, fraction * y, n_nodes), total


def invert_permutation(order: np.ndarray) -> np.ndarray:
    position = np.empty(len(order), np.uint32)
    position[order] = np.arange(len(order), dtype=np.uint32)
    return position

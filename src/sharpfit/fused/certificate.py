"""The duality gap of a solution, and the labels of its regions."""

import numpy as np

from sharpfit._core.jit import jit


def renumber_regions(region: np.ndarray) -> np.ndarray:
    """Map region identifiers to 0, 1, 2, ... in order of first appearance."""
    labels = np.empty(len(region), np.int64)
    _number_regions(region, np.full(int(region.max(initial=0)) + 1, -1), labels)
    return labels


@jit(_nrt=False)
def compute_duality_gap(
    y: np.ndarray,
    weight: np.ndarray,
    theta: np.ndarray,
    tail: np.ndarray,
    head: np.ndarray,
    capacity: np.ndarray,
    edge_flow: np.ndarray,
    residual: np.ndarray,
) -> float:
    """Return the duality gap of `theta` and `edge_flow`, relative to the primal objective.

    `y`, `weight`, `theta` and the work array `residual` have shape (n_nodes,). The others have
    shape (n_edges,), and `capacity` may have (1,). The gap is a sum of non-negative terms, so there
    is no cancellation.
    """
    capacity_stride = np.uint32(len(capacity) > 1)
    objective = 0.0
    gap = 0.0
    y_min = y_max = y[0]
    for node in range(len(theta)):
        residual[node] = weight[node] * (y[node] - theta[node])
        objective += residual[node] * (y[node] - theta[node]) / 2
        y_min = min(y_min, y[node])
        y_max = max(y_max, y[node])
    for edge in range(len(tail)):
        flow = edge_flow[edge]
        difference = theta[tail[edge]] - theta[head[edge]]
        penalty = capacity[edge * capacity_stride] * abs(difference)
        objective += penalty
        gap += penalty - flow * difference
        residual[tail[edge]] -= flow
        residual[head[edge]] += flow
    for node in range(len(theta)):
        # The solution lies within the range of y, which bounds the term of a zero-weight node.
        size = abs(residual[node])
        gap += size * min(size / (2 * weight[node]), y_max - y_min)
    return gap / objective if objective > 0 else 0.0


@jit(_nrt=False)
def _number_regions(region: np.ndarray, label_of_region: np.ndarray, labels: np.ndarray) -> None:
    """Fill `labels` (n,) from `region` (n,). `label_of_region` (max + 1,) starts at -1."""
    count = 0
    for position in range(len(region)):
        label = label_of_region[region[position]]
        labels[position] = label_of_region[region[position]] = count if label < 0 else label
        count += label < 0

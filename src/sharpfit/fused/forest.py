"""Solves the squared loss on a forest directly, by dynamic programming from the leaves.

The derivative of a subtree's optimal cost is an increasing, piecewise linear function of its root's
value. Its parent sees that function clipped to the capacity of their edge. The breakpoints are
kept in two pairing heaps, one for each end, so the time is O(n log n).
"""

from typing import NamedTuple

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit.fused.certificate import compute_duality_gap, renumber_regions
from sharpfit.fused.network import INDEX
from sharpfit.fused.state import NONE, RELATIVE_ERROR

_MAX_CHILDREN = 2**17  # a larger hub's heaps outgrow the CPU cache, and cuts are faster
_MAX_VIOLATION = 1e-11  # of an optimality condition, relative to the terms at one node
#: Breakpoint 2 * v + side is where node v's derivative is clipped: 0 below, 1 above. It is item
#: 2 * breakpoint + side of each side's heap, where side 1 negates keys and slope changes.
_ITEM = np.dtype([("key", np.float64), ("child", INDEX), ("sibling", INDEX)])


class Forest(NamedTuple):
    """Nodes ordered with children first. Each array has shape (n_nodes,) and is in that order."""

    node: np.ndarray
    #: The position of the parent, and the row of the edge to it. A root has itself and n_edges.
    parent: np.ndarray
    edge: np.ndarray


def find_forest(pairs: np.ndarray, n_nodes: int) -> Forest | None:
    """Return the forest that the edges `pairs` form, or None if the cuts should solve them."""
    if len(pairs) >= n_nodes:
        return None
    forest = Forest(*(np.empty(n_nodes, INDEX) for _ in range(3)))
    if not _remove_leaves(pairs.astype(INDEX, order="C"), np.zeros((n_nodes, 3), INDEX), forest):
        return None
    if np.bincount(forest.parent).max() > _MAX_CHILDREN:
        return None
    position = np.empty(n_nodes, INDEX)
    position[forest.node] = np.arange(n_nodes, dtype=INDEX)
    return forest._replace(parent=position.take(forest.parent))


def solve_forest(
    forest: Forest, pairs: np.ndarray, y: np.ndarray, weight: np.ndarray, capacity: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return the values, labels, flow and duality gap; infinite if rounding broke optimality.

    `weight` has shape (n_nodes,) or (1,), and `capacity` (n_edges,) or (1,).
    """
    n_nodes = len(y)
    (node, parent, edge) = forest
    y = y.take(node)
    weight = weight.take(node, mode="clip")
    capacity = capacity.take(edge, mode="clip") * (edge < len(pairs))
    bounds = np.empty((n_nodes, 2))
    heaps = np.full((n_nodes, 2), NONE, INDEX)
    items = np.empty(4 * n_nodes, _ITEM)
    work = np.zeros((3, n_nodes))
    _compute_bounds(
        parent, y, weight, capacity, bounds, heaps, items, np.empty(2 * n_nodes), work[0]
    )
    del items
    theta, flow = np.zeros((2, n_nodes))
    region = np.empty(n_nodes, INDEX)
    is_optimal = _assign_levels(parent, y, weight, capacity, bounds, theta, flow, region, work[1:])
    position = np.arange(n_nodes, dtype=INDEX)
    gap = compute_duality_gap(y, weight, theta, position, parent, capacity, flow, work[0])
    position[node] = position.copy()
    edge_flow = np.empty(len(pairs) + 1)
    edge_flow[edge] = np.where(pairs[:, 0].take(edge, mode="clip") == node, flow, -flow)
    labels = renumber_regions(region.take(position))
    return theta.take(position), labels, edge_flow[:-1], gap if is_optimal else np.inf


@jit(_nrt=False)
def _remove_leaves(pairs: np.ndarray, incident: np.ndarray, forest: Forest) -> bool:
    """Fill `forest`, with nodes as parents; return whether no cycle remains.

    `incident` (n_nodes, 3) starts at zero. It holds each node's degree, and the exclusive or of its
    neighbours and of its edges, which at a leaf are its parent and their edge.
    """
    for edge in range(len(pairs)):
        for end in range(2):
            node = pairs[edge, end]
            incident[node, 0] += 1
            incident[node, 1] ^= pairs[edge, 1 - end]
            incident[node, 2] ^= edge
    # `forest.node` is the queue. Unlike following one path, its cache misses overlap.
    count = 0
    for node in range(len(incident)):
        if incident[node, 0] <= 1:
            forest.node[count] = node
            count += 1
    position = 0
    while position < count:
        node = forest.node[position]
        is_root = incident[node, 0] == 0
        parent = forest.parent[position] = node if is_root else incident[node, 1]
        forest.edge[position] = len(pairs) if is_root else incident[node, 2]
        position += 1
        if not is_root:
            incident[parent, 0] -= 1
            incident[parent, 1] ^= node
            incident[parent, 2] ^= incident[node, 2]
            if incident[parent, 0] == 1:
                forest.node[count] = parent
                count += 1
    return count == len(incident)


@jit_internal(_nrt=False, forceinline=True)
def _meld_heaps(items: np.ndarray, first: np.uint32, second: np.uint32) -> np.uint32:
    """Return the root of the union of two heaps, either of which may be NONE."""
    if first == NONE or second == NONE:
        return min(first, second)
    if items[second].key < items[first].key:
        first, second = second, first
    items[second].sibling = items[first].child
    items[first].child = second
    return first


@jit_internal(_nrt=False, forceinline=True)
def _pop_minimum(items: np.ndarray, root: np.uint32) -> np.uint32:
    """Remove `root` from its heap by two-pass pairing, and return the new root."""
    first = items[root].child
    stack = root = np.uint32(NONE)
    while first != NONE:
        second = items[first].sibling
        following = second if second == NONE else items[second].sibling
        pair = _meld_heaps(items, first, second)
        items[pair].sibling = stack
        stack = pair
        first = following
    while stack != NONE:
        following = items[stack].sibling
        root = _meld_heaps(items, root, stack)
        stack = following
    return root


@jit(_nrt=False)
def _compute_bounds(
    parent: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    capacity: np.ndarray,
    bounds: np.ndarray,
    heaps: np.ndarray,
    items: np.ndarray,
    slope_change: np.ndarray,
    child_capacity: np.ndarray,
) -> None:
    """Fill `bounds` (n_nodes, 2), the interval to which each node clips its parent's value.

    `heaps` (n_nodes, 2) starts at NONE. `items` has shape (4 * n_nodes,), and `slope_change`
    (2 * n_nodes,), with NaN for a removed breakpoint. The others have shape (n_nodes,), and
    `child_capacity` starts at zero.
    """
    for node in range(len(parent)):
        for side in range(2):
            sign = 1.0 - 2 * side
            # The derivative plus the capacity is slope * (key - sign * y) - deficit.
            slope = weight[node]
            deficit = child_capacity[node] - capacity[node]
            origin = sign * y[node]
            root = heaps[node, side]
            while root != NONE:
                change = sign * slope_change[root >> 1]
                if not np.isnan(change):
                    if slope * (items[root].key - origin) >= deficit:
                        break
                    slope = max(slope + change, weight[node])
                    deficit += change * (items[root].key - origin)
                    slope_change[root >> 1] = np.nan
                root = _pop_minimum(items, root)
            heaps[node, side] = root
            bounds[node, side] = sign * (origin + deficit / slope)
            slope_change[2 * node + side] = sign * slope
            if capacity[node] == 0:
                bounds[node, 1] = bounds[node, 0]
                break
        if capacity[node] == 0:
            continue
        child_capacity[parent[node]] += capacity[node]
        for side in range(2):
            root = heaps[node, side]
            for end in (1 - side, side):
                item = np.uint32(4 * node + 2 * end + side)
                items[item].key = (1.0 - 2 * side) * bounds[node, end]
                items[item].child = NONE
                root = _meld_heaps(items, item, root)
            heaps[parent[node], side] = _meld_heaps(items, root, heaps[parent[node], side])


@jit(_nrt=False)
def _assign_levels(
    parent: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    capacity: np.ndarray,
    bounds: np.ndarray,
    theta: np.ndarray,
    flow: np.ndarray,
    region: np.ndarray,
    sums: np.ndarray,
) -> bool:
    """Fill `theta`, `region` and the `flow` to each parent; return whether they are optimal.

    The `bounds` (n_nodes, 2) decide the regions, whose levels are then summed again to drop the
    rounding errors of the heaps. `sums` (2, n_nodes) and `flow` start at zero. The others have
    shape (n_nodes,).
    """
    total_weight = sums[0]
    magnitude = sums[1]
    for node in range(len(parent) - 1, -1, -1):
        above = theta[parent[node]]
        theta[node] = min(max(above, bounds[node, 0]), bounds[node, 1])
        is_fused = capacity[node] > 0 and theta[node] == above
        region[node] = region[parent[node]] if is_fused else node
    for node in range(len(parent)):
        flow[node] += weight[node] * (y[node] - theta[node])
        total_weight[node] += weight[node]
        magnitude[node] += weight[node] * abs(y[node]) + abs(flow[node])
        if region[node] == node:
            outflow = np.copysign(capacity[node], theta[node] - theta[parent[node]])
            bounds[node, 0] = (flow[node] - outflow) / total_weight[node]
            flow[node] = outflow
        else:
            total_weight[parent[node]] += total_weight[node]
            magnitude[parent[node]] += magnitude[node]
        flow[parent[node]] += flow[node]
    is_optimal = True
    for node in range(len(parent) - 1, -1, -1):
        above = theta[parent[node]]
        if region[node] != node:
            correction = bounds[node, 0] = bounds[parent[node], 0]
            unclipped = flow[node] - total_weight[node] * correction
            flow[node] = min(max(unclipped, -capacity[node]), capacity[node])
            is_optimal &= abs(flow[node] - unclipped) <= _MAX_VIOLATION * magnitude[node]
        else:
            theta[node] += bounds[node, 0]
            tolerance = min(magnitude[node] / total_weight[node], 64 * (abs(y[node]) + abs(above)))
            if parent[node] == node or abs(theta[node] - above) > 8 * RELATIVE_ERROR * tolerance:
                is_optimal &= flow[node] * (theta[node] - above) >= 0
                continue
        theta[node] = above
        region[node] = region[parent[node]]
    return is_optimal

"""Maintains the partition into regions: union-find, boundary edges and merges.

`region` is a union-find forest. Between compiled calls it is flat: each node stores its root.
`boundary_edges` and `violations` are vectors of edge indices, and `out` is a vector at least as
long as the input range or vector. `unsolved` is a mask of shape (n_nodes,), read at the roots.
"""

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit.fused.state import PartitionedGraph

_EPSILON = np.finfo(np.float64).eps
_FLOW_DAMPING = 0.99  # takes an edge out of saturation
_MAX_TIE_MARGIN = 1e-12  # relative to the largest magnitude of y


@jit_internal(_nrt=False, forceinline=True)
def _find_root(region: np.ndarray, node: int) -> int:
    while region[node] != node:
        region[node] = region[region[node]]
        node = region[node]
    return node


@jit_internal(_nrt=False)
def _flatten_forest(region: np.ndarray) -> None:
    for node in range(len(region)):
        region[node] = _find_root(region, region[node])


@jit(_nrt=False)
def join_unsaturated(
    graph: PartitionedGraph,
    fraction: float,
    edges: tuple[int, int],
    nodes: tuple[int, int],
    out: np.ndarray,
) -> np.uint64:
    """Join the endpoints of `edges` whose flow is below `fraction` of capacity; count them.

    If the range `nodes` is not empty, it contains all the endpoints, and its regions are reset.
    """
    region = graph.region
    count = np.uint64(0)
    for edge in range(np.uint64(edges[0]), np.uint64(edges[1])):
        out[count] = edge
        capacity = graph.capacity[edge * graph.capacity_stride]
        count += np.uint64(abs(graph.flow[edge]) < fraction * capacity)
    remaining = count
    if nodes[0] < nodes[1]:
        # Unions are slow since their branches are unpredictable. These passes leave few to do.
        for node in range(np.uint64(nodes[0]), np.uint64(nodes[1])):
            region[node] = node
        for position in range(count):
            region[graph.head[out[position]]] = graph.tail[out[position]]
        for node in range(np.uint64(nodes[0]), np.uint64(nodes[1])):
            region[node] = region[region[node]]
        remaining = np.uint64(0)
        for position in range(count):
            edge = out[remaining] = out[position]
            remaining += np.uint64(region[graph.tail[edge]] != region[graph.head[edge]])
    for position in range(remaining):
        first = _find_root(region, region[graph.tail[out[position]]])
        second = _find_root(region, region[graph.head[out[position]]])
        region[max(first, second)] = min(first, second)
    return count


@jit(_nrt=False)
def compute_region_levels(
    graph: PartitionedGraph, weight: np.ndarray, estimate: np.ndarray
) -> float:
    """Set each region's level to its mean `estimate`; return the unrouted excess per node."""
    region = graph.region
    for node in range(len(region)):
        graph.level[node] = graph.total_weight[node] = graph.tolerance[node] = 0.0
        # A parent never has a larger index, so it already points to its root.
        root = region[node] = region[region[node]]
        graph.total_weight[root] += weight[node]
        graph.level[root] += weight[node] * estimate[node]
    unrouted = 0.0
    for node in range(len(region)):
        graph.level[node] /= graph.total_weight[node]
        unrouted += weight[node] * abs(estimate[node] - graph.level[region[node]])
    return unrouted / len(region)


@jit_internal(_nrt=False, forceinline=True)
def _compute_tie_margin(graph: PartitionedGraph, first: int, second: int) -> float:
    """Return the difference below which two regions' levels are equal up to rounding."""
    errors = graph.tolerance[first], graph.tolerance[second]
    # The large error of regions of near-zero weight must not mask a violation between others.
    error = min(errors[0] + errors[1], 64 * min(errors), _MAX_TIE_MARGIN)
    return error + _EPSILON * abs(graph.level[first])


@jit_internal(_nrt=False, forceinline=True)
def _is_violated(graph: PartitionedGraph, first: int, second: int, edge: int) -> bool:
    """Return whether `edge` carries flow from the lower of two regions to the higher."""
    increase = (graph.level[second] - graph.level[first]) * np.copysign(1.0, graph.flow[edge])
    return (
        increase > 0
        and graph.flow[edge] != 0
        and increase > _compute_tie_margin(graph, first, second)
    )


@jit(_nrt=False)
def find_boundary_edges(graph: PartitionedGraph, edges: tuple[int, int], out: np.ndarray) -> int:
    """Write the edges of the range `edges` that join two regions to `out`; return the count."""
    count = 0
    for edge in range(np.uint64(edges[0]), np.uint64(edges[1])):
        out[np.uint64(count)] = edge
        count += graph.region[graph.tail[edge]] != graph.region[graph.head[edge]]
    return count


@jit(_nrt=False)
def find_violations(graph: PartitionedGraph, boundary_edges: np.ndarray, out: np.ndarray) -> int:
    """Write the boundary edges that carry flow to a higher level to `out`; return the count."""
    count = 0
    for edge in boundary_edges:
        if _is_violated(
            graph, graph.region[graph.tail[edge]], graph.region[graph.head[edge]], edge
        ):
            out[count] = edge
            count += 1
    return count


@jit(_nrt=False)
def saturate_boundary_edges(graph: PartitionedGraph, boundary_edges: np.ndarray) -> None:
    """Saturate the boundary edges, and update the levels to match."""
    for edge in boundary_edges:
        saturated_flow = np.copysign(graph.capacity[edge * graph.capacity_stride], graph.flow[edge])
        first = graph.region[graph.tail[edge]]
        second = graph.region[graph.head[edge]]
        graph.level[first] -= (saturated_flow - graph.flow[edge]) / graph.total_weight[first]
        graph.level[second] += (saturated_flow - graph.flow[edge]) / graph.total_weight[second]
        graph.flow[edge] = saturated_flow


@jit(_nrt=False)
def saturate_between_bands(graph: PartitionedGraph, band: np.ndarray) -> None:
    """Saturate the edges from a higher `band` (n_nodes,) to a lower one, and only those."""
    for edge in range(len(graph.tail)):
        difference = np.float64(np.int64(band[graph.tail[edge]]) - np.int64(band[graph.head[edge]]))
        capacity = np.copysign(graph.capacity[edge * graph.capacity_stride], difference)
        graph.flow[edge] = capacity if difference else _FLOW_DAMPING * graph.flow[edge]


@jit(_nrt=False)
def merge_violating_regions(
    graph: PartitionedGraph, violations: np.ndarray, unsolved: np.ndarray
) -> None:
    """Merge the regions whose common edge is still violated, and flag them in `unsolved`."""
    region = graph.region
    level = graph.level
    total_weight = graph.total_weight
    for edge in violations:
        first = _find_root(region, region[graph.tail[edge]])
        second = _find_root(region, region[graph.head[edge]])
        if _is_violated(graph, first, second, edge):
            if total_weight[first] < total_weight[second]:
                first, second = second, first
            region[second] = first
            total_weight[first] += total_weight[second]
            level[first] += (
                (level[second] - level[first]) * total_weight[second] / total_weight[first]
            )
            unsolved[first] = True
    _flatten_forest(region)


@jit(_nrt=False)
def merge_ties(graph: PartitionedGraph, boundary_edges: np.ndarray) -> None:
    """Merge adjacent regions whose levels are equal up to rounding."""
    region = graph.region
    for edge in boundary_edges:
        first = _find_root(region, region[graph.tail[edge]])
        second = _find_root(region, region[graph.head[edge]])
        if abs(graph.level[second] - graph.level[first]) <= _compute_tie_margin(
            graph, first, second
        ):
            if graph.tolerance[first] > graph.tolerance[second]:
                first, second = second, first
            region[second] = first
    _flatten_forest(region)


@jit(_nrt=False)
def rescale_flow(graph: PartitionedGraph, new_capacity: np.ndarray) -> int:
    """Move saturated edges' flow to `new_capacity`, (n_edges,) or (1,), and clip the others.

    Return the number of edges that are now saturated.
    """
    saturated = 0
    for edge in range(len(graph.flow)):
        flow = graph.flow[edge]
        index = edge * graph.capacity_stride
        if abs(flow) >= min(graph.capacity[index], new_capacity[index]):
            graph.flow[edge] = np.sign(flow) * new_capacity[index]
            saturated += 1
    return saturated

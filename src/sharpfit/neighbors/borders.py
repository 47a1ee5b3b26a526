"""Finds the planar points whose Voronoi cell can touch that of a point with another label."""

import numpy as np

from sharpfit._core.jit import jit
from sharpfit._core.threads import make_slices, map_threads
from sharpfit.neighbors.index import PointIndex

# This many neighbours determine about 97% of the cells of uniformly random points.
_NEIGHBOR_COUNT = 28
_BLOCK_POINTS = 8192


def mark_border_points(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Mark a subset of distinct (n, 2) `points` that gives each position the same nearest label.

    It holds every point that has a Delaunay neighbour with another label, or an unbounded cell.
    """
    index = PointIndex.build(points).with_n_jobs(1)
    sorted_points = points[index.order] @ np.array([1, 1j])
    sorted_labels = labels[index.order].astype(np.int64)
    is_border = np.ones(len(points), bool)

    def mark_block(block: slice) -> None:
        nodes = np.arange(*block.indices(len(points)))
        lists = index.find_nearest(nodes, _NEIGHBOR_COUNT)
        is_interior = _mark_interior(sorted_points, sorted_labels, nodes, lists.start, lists.node)
        is_border[index.order[block]] = ~is_interior

    if len(points) > _NEIGHBOR_COUNT:
        map_threads(mark_block, make_slices(len(points), _BLOCK_POINTS), None)
    return is_border


@jit
def _mark_interior(
    points: np.ndarray, labels: np.ndarray, nodes: np.ndarray, start: np.ndarray, found: np.ndarray
) -> np.ndarray:
    """Mark the `nodes` whose neighbours, `found[start[i]:start[i + 1]]`, prove them interior.

    `points` is complex. After inversion about a point, its Delaunay neighbours are the vertices of
    the convex hull of the others, which gift wrapping visits in order. An edge is proved once the
    next point, and so every farther one, inverts to nearer the origin than the edge's line.
    """
    is_interior = np.zeros(len(nodes), np.bool_)
    inverted = np.empty(np.diff(start).max(), np.complex128)
    squares = np.empty(len(inverted))
    for row, node in enumerate(nodes):
        neighbors = found[start[row] : start[row + 1]]
        for entry, neighbor in enumerate(neighbors):
            offset = points[neighbor] - points[node]
            squares[entry] = 1 / (offset.real**2 + offset.imag**2)
            inverted[entry] = offset * squares[entry]
        vertex = 0  # the nearest neighbour
        for _ in neighbors:
            current = inverted[vertex]
            edge = 0j
            edge_square = 0.0  # the squared distance from the origin to the line through `edge`
            is_proved = False
            for entry in range(len(neighbors)):
                is_proved = squares[entry] < edge_square
                if is_proved:
                    break
                step = inverted[entry] - current
                area = (current.conjugate() * step).imag
                if area > 0 and (step.conjugate() * edge).imag >= 0:
                    edge = step
                    edge_square = area**2 / (step.real**2 + step.imag**2)
                    vertex = entry
            if not is_proved or labels[neighbors[vertex]] != labels[node]:
                break
            if vertex == 0:
                is_interior[row] = True
                break
    return is_interior

"""Barriers: lines on a map that separate a row from its neighbours on the other side."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sharpfit._core.jit import jit
from sharpfit._core.validation import require
from sharpfit.columns.coordinates import wrap_longitudes
from sharpfit.neighbors.index import PointIndex
from sharpfit.regression.sharp.preprocessing.rows import find_neighbors


@dataclass(frozen=True, eq=False)
class Barriers:
    #: Shape (n_segments, 4): x and y of the start, then of the end.
    segments: np.ndarray
    #: The table's columns of x and y.
    columns: tuple[int, ...]
    #: The central longitude, or None on a plane.
    center: float | None
    #: A row with a blocked neighbour seeks visible ones among this many more.
    extra_neighbor_count: int

    def __post_init__(self) -> None:
        require(self.segments.shape[1] == 4 and np.isfinite(self.segments).all(), "bad `segments`")
        require(len(self.columns) == 2 and min(self.columns) >= 0, "bad barrier `columns`")
        require(0 <= self.extra_neighbor_count <= 1024, "`extra_neighbor_count` is out of range")

    def get_locations(self, table: np.ndarray) -> np.ndarray:
        """Return the (n_rows, 2) positions of rows, in the coordinates of `segments`."""
        x, y = table[:, self.columns].T
        return np.column_stack([x if self.center is None else wrap_longitudes(x, self.center), y])

    def attach_nodes(self, table: np.ndarray, node: np.ndarray) -> Visibility:
        """Return the visibility of nodes, given the node of each row of `table`."""
        locations = np.empty((int(node.max()) + 1, 2))
        locations[node] = self.get_locations(table)
        return Visibility(self, locations)

    def mark_blocked(
        self, origins: np.ndarray, targets: np.ndarray, neighbors: np.ndarray
    ) -> np.ndarray:
        """Return whether a barrier separates `origins[i]` from `targets[neighbors[i, j]]`."""
        ends = targets[neighbors]
        if self.center is not None:
            ends[..., 0] = wrap_longitudes(ends[..., 0], origins[:, :1])
        is_blocked = np.zeros(neighbors.shape, bool)
        _mark_crossings(self.segments, self._boxes, np.ascontiguousarray(origins), ends, is_blocked)
        return is_blocked

    @cached_property
    def _boxes(self) -> np.ndarray:
        """The bounding boxes of a complete binary tree over `segments`, with its root at 1."""
        level = np.full((1 << max(len(self.segments) - 1, 0).bit_length(), 4), np.nan)
        level[: len(self.segments), :2] = np.minimum(self.segments[:, :2], self.segments[:, 2:])
        level[: len(self.segments), 2:] = np.maximum(self.segments[:, :2], self.segments[:, 2:])
        levels = [level]
        while len(level) > 1:
            low = np.fmin(level[::2, :2], level[1::2, :2])
            level = np.hstack([low, np.fmax(level[::2, 2:], level[1::2, 2:])])
            levels.append(level)
        # The padding's boxes are inverted, so they overlap nothing.
        boxes = np.vstack([level, *reversed(levels)])
        return np.where(np.isnan(boxes), [1e300, 1e300, -1e300, -1e300], boxes)


@dataclass(frozen=True, eq=False)
class Visibility:
    """Finds the nearest nodes that no barrier separates from a row."""

    barriers: Barriers
    #: Shape (n_nodes, 2); NaN for a node without coordinates, which is never blocked.
    locations: np.ndarray

    def __post_init__(self) -> None:
        require(self.locations.shape[1] == 2, "the nodes' `locations` must have two columns")

    def replace_blocked(
        self, index: PointIndex, queries: np.ndarray, table: np.ndarray, neighbors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `neighbors` with farther nodes for the blocked ones, and which remain blocked."""
        barriers = self.barriers
        origins = barriers.get_locations(table)
        is_blocked = barriers.mark_blocked(origins, self.locations, neighbors)
        if len(rows := np.flatnonzero(is_blocked.any(axis=1))):
            count = neighbors.shape[1]
            more = find_neighbors(index, queries[rows], count + barriers.extra_neighbor_count)
            is_more_blocked = barriers.mark_blocked(origins[rows], self.locations, more)
            order = np.argsort(is_more_blocked, axis=1, kind="stable")[:, :count]
            neighbors[rows] = np.take_along_axis(more, order, axis=1)
            is_blocked[rows] = np.take_along_axis(is_more_blocked, order, axis=1)
        return neighbors, is_blocked


@jit()
def _mark_crossings(
    segments: np.ndarray,
    boxes: np.ndarray,
    origins: np.ndarray,
    ends: np.ndarray,
    is_blocked: np.ndarray,
) -> None:
    """Set `is_blocked` (n, k) where the line from `origins` (n, 2) to `ends` (n, k, 2) crosses.

    `segments` is (m, 4), and `boxes` is (2 * n_leaves, 4). A point on a segment is on one side.
    """
    leaf_count = len(boxes) // 2
    stack = np.empty(64, np.int64)
    for row in range(len(origins)):
        x = west = east = origins[row, 0]
        y = south = north = origins[row, 1]
        for rank in range(ends.shape[1]):
            west = np.fmin(west, ends[row, rank, 0])
            east = np.fmax(east, ends[row, rank, 0])
            south = np.fmin(south, ends[row, rank, 1])
            north = np.fmax(north, ends[row, rank, 1])
        stack[0] = 1
        size = 0 if np.isnan(x + y) else 1
        while size:
            size -= 1
            node = stack[size]
            if boxes[node, 0] > east or boxes[node, 2] < west:
                continue
            if boxes[node, 1] > north or boxes[node, 3] < south:
                continue
            if node < leaf_count:
                stack[size] = 2 * node
                stack[size + 1] = 2 * node + 1
                size += 2
                continue
            x0, y0, x1, y1 = segments[node - leaf_count]
            is_left = (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0)
            for rank in range(ends.shape[1]):
                u, v = ends[row, rank]
                if ((x1 - x0) * (v - y0) > (y1 - y0) * (u - x0)) != is_left:
                    start_side = (u - x) * (y0 - y) - (v - y) * (x0 - x)
                    end_side = (u - x) * (y1 - y) - (v - y) * (x1 - x)
                    is_blocked[row, rank] |= start_side * end_side <= 0

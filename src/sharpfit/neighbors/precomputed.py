"""Neighbours from distances that the user supplies, as a dense or a sparse matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from sharpfit._core.jit import jit
from sharpfit._core.threads import make_slices
from sharpfit.neighbors.lists import TIE_RATIO, NeighborLists, compute_offsets, concatenate_lists

_ENTRIES_PER_STEP = 2**18

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]


class DistanceIndex:
    """Answers the queries of `PointIndex` from a matrix with a row for each possible query.

    `node_of_column` gives each column's node, or -1 to ignore it. `row_of_node` gives the row that
    stands for each node; without it, queries are row numbers. An entry that a sparse matrix does
    not store is infinitely far.
    """

    is_symmetric = is_search_cheap = False
    n_jobs = 1

    def __init__(
        self, matrix: Any, node_of_column: np.ndarray, row_of_node: np.ndarray | None = None
    ) -> None:
        self.matrix = matrix
        self.node_of_column = node_of_column
        self.row_of_node = row_of_node
        self.order = np.arange(node_of_column.max() + 1, dtype=np.uint32)

    def __len__(self) -> int:
        return len(self.order)

    def find_nearest(
        self, queries: np.ndarray, k: int, usable: np.ndarray | None = None, radius: float = np.inf
    ) -> NeighborLists:
        return concatenate_lists(
            [
                part.keep_nearest(k)
                for part in self._find_lists(queries, k, radius / TIE_RATIO, usable)
            ]
        )

    def find_within(
        self, queries: np.ndarray, radius: float, usable: np.ndarray | None = None
    ) -> NeighborLists:
        return concatenate_lists(self._find_lists(queries, 0, radius / TIE_RATIO, usable))

    def count_within(self, queries: np.ndarray, radius: float) -> np.ndarray:
        return self.find_within(queries, radius).counts

    def _find_lists(
        self, queries: np.ndarray, k: int, cutoff: float, usable: np.ndarray | None
    ) -> list[NeighborLists]:
        node_of = self.node_of_column
        if usable is not None:
            node_of = np.where(usable[node_of], node_of, -1)
        rows = queries if self.row_of_node is None else self.row_of_node[queries]
        own_node = np.full(len(rows), -1) if self.row_of_node is None else queries
        # Only the first column of each node counts, so duplicates cannot fill a list.
        columns = np.arange(len(node_of))
        first = np.full(len(self) + 1, len(node_of))
        np.minimum.at(first, node_of, columns)
        is_counted = (first[node_of] == columns) & (node_of >= 0)
        # One more, for the query itself.
        parts = _iterate_entries(self.matrix, rows, is_counted, k and k + 1, -1.0, cutoff)
        return [
            _build_sorted_lists(*entries, node_of, own_node[block], cutoff)
            for block, entries in parts
        ]


def _iterate_entries(
    matrix: Any, rows: np.ndarray, is_counted: np.ndarray, k: int, floor: float, cutoff: float
) -> Iterator[tuple[slice, Entries]]:
    """Yield blocks of `rows`, and their entries' rows within the block, columns and distances.

    A sparse matrix yields all that it stores. A dense one yields the entries in `is_counted`
    columns that are within `cutoff` and, if k > 0, no farther than the row's k-th above `floor`.
    """
    step = max(1, _ENTRIES_PER_STEP * matrix.shape[0] // max(matrix.size, 1))
    for block in make_slices(len(rows), step) or [slice(0)]:
        if sparse.issparse(matrix):
            stored = matrix[rows[block]].tocoo()
            yield block, (stored.row, stored.col, stored.data)
            continue
        dense = np.ascontiguousarray(matrix[rows[block]])
        found = np.empty(dense.size, np.int64)
        found = found[: _find_near_entries(dense, is_counted, floor, cutoff, np.empty(k), found)]
        yield block, (*np.divmod(found, len(is_counted)), dense.take(found))


@jit(_nrt=False)
def _find_near_entries(
    dense: np.ndarray,
    is_counted: np.ndarray,
    floor: float,
    cutoff: float,
    smallest: np.ndarray,
    found: np.ndarray,
) -> int:
    """Write flat indices into `dense` (n_rows, n_columns) to `found`, and return their count.

    `found` has shape (dense.size,) and `is_counted` (n_columns,). `smallest` (k,) is a work array.
    """
    count = 0
    n_columns = dense.shape[1]
    for row in range(len(dense)):
        bound = cutoff
        first = count
        for rank in range(len(smallest)):
            smallest[rank] = np.inf
        for column in range(n_columns):
            distance = dense[row, column]
            if distance > bound or not is_counted[column]:
                continue
            found[count] = column
            count += 1
            if len(smallest) and distance > floor:
                for rank in range(len(smallest)):
                    larger = max(smallest[rank], distance)
                    smallest[rank] = min(smallest[rank], distance)
                    distance = larger
                bound = min(cutoff, smallest[-1] * TIE_RATIO)
        candidates = count
        count = first
        for entry in range(first, candidates):
            column = found[entry]
            found[count] = row * n_columns + column
            count += dense[row, column] <= bound
    return count


def _build_sorted_lists(
    row: np.ndarray,
    column: np.ndarray,
    distance: np.ndarray,
    node_of: np.ndarray,
    own_node: np.ndarray,
    cutoff: float,
) -> NeighborLists:
    node = node_of[column]
    selected = np.flatnonzero((node >= 0) & (node != own_node[row]) & (distance <= cutoff))
    start = compute_offsets(np.bincount(row[selected], minlength=len(own_node)))
    lists = NeighborLists(start, node[selected].astype(np.uint32), distance[selected])
    _sort_each_list(lists)
    size = _drop_repeats(lists, np.full(len(node_of), -1))
    return NeighborLists(start, lists.node[:size], lists.distance[:size])


@jit(_nrt=False)
def _sort_each_list(lists: NeighborLists) -> None:
    """Sort in place by distance, then node. Shellsort is fast on short or sorted lists."""
    start, node, distance = lists
    for row in range(len(start) - 1):
        first = start[row]
        gap = start[row + 1] - start[row]
        while gap > 1:
            gap = max(1, gap * 3 // 8)
            for entry in range(first + gap, start[row + 1]):
                item = (distance[entry], node[entry])
                index = entry
                while index - gap >= first and (distance[index - gap], node[index - gap]) > item:
                    distance[index] = distance[index - gap]
                    node[index] = node[index - gap]
                    index -= gap
                distance[index], node[index] = item


@jit(_nrt=False)
def _drop_repeats(lists: NeighborLists, last_row: np.ndarray) -> int:
    """Keep each node's first entry in a list; return the total. `last_row` (n_nodes,) is -1."""
    first = size = 0
    for row in range(len(lists.start) - 1):
        for entry in range(first, lists.start[row + 1]):
            node = lists.node[size] = lists.node[entry]
            lists.distance[size] = lists.distance[entry]
            size += last_row[node] != row
            last_row[node] = row
        first = lists.start[row + 1]
        lists.start[row + 1] = size
    return size


def check_distances(matrix: Any) -> None:
    if (minimum := (matrix.data if sparse.issparse(matrix) else matrix).min(initial=0)) < 0:
        raise ValueError(f"Negative values in data: X has the precomputed distance {minimum:g}.")


def compute_row_keys(matrix: Any, y: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Return (n_rows, 4) sort keys: equal for rows at distance zero, and independent of row order.

    They are each group's minimum y, distance to its nearest other row, minimum y at that distance,
    and, to break any remaining tie, its number.
    """
    from scipy.sparse.csgraph import connected_components

    parts = _iterate_entries(matrix, np.arange(len(y)), is_counted, 1, 0.0, np.inf)
    shifted = [(row + block.start, *rest) for block, (row, *rest) in parts]
    row, column, distance = map(np.concatenate, zip(*shifted, strict=True))
    is_kept = is_counted[row] & is_counted[column]
    row = row[is_kept]
    column = column[is_kept]
    distance = distance[is_kept]
    is_zero = distance == 0
    links = sparse.coo_array(
        (np.ones(is_zero.sum()), (row[is_zero], column[is_zero])), matrix.shape
    )
    n_groups, group = connected_components(links, directed=False)
    min_y, nearest, nearest_y = np.full((3, n_groups), np.inf)
    np.minimum.at(min_y, group, y)
    np.minimum.at(nearest, group[row[~is_zero]], distance[~is_zero])
    closest = distance == nearest[group[row]]
    np.minimum.at(nearest_y, group[row[closest]], y[column[closest]])
    return np.column_stack([min_y, nearest, nearest_y, np.arange(n_groups)])[group]

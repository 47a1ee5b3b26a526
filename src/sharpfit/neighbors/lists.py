"""Neighbour lists in compressed sparse row form, and the operations on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sharpfit._core.jit import jit
from sharpfit._core.threads import make_slices, map_threads

#: Distances within this ratio count as tied, so that rounding and units never break a tie.
TIE_RATIO = 1 + 1e-9
#: The maximum number of neighbours that a list keeps after the k-th because they tie with it.
MAX_TIES = 32
_ROWS_PER_STEP = 2**15


class NeighborLists(NamedTuple):
    """Row r's neighbours are at `start[r]:start[r + 1]`; nearest first unless found by radius.

    `start` has shape (n_rows + 1,). `node` and `distance` have shape (n_entries,).
    """

    start: np.ndarray
    node: np.ndarray
    distance: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.start)

    @property
    def row(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.start) - 1), self.counts)

    def keep_nearest(self, k: int, usable: np.ndarray | None = None) -> NeighborLists:
        """Return each row's k nearest `usable` nodes, with their ties."""
        kept = NeighborLists(*map(np.empty_like, self))
        _keep_nearest(self, k, np.ones(0, bool) if usable is None else usable, kept)
        return NeighborLists(
            kept.start, kept.node[: kept.start[-1]], kept.distance[: kept.start[-1]]
        )

    def take_rows(self, row_indices: np.ndarray) -> NeighborLists:
        """Return the lists of the rows `row_indices`."""
        return gather_lists(
            self.start[row_indices], self.counts[row_indices], self.node, self.distance
        )

    def renumber_nodes(self, number: np.ndarray) -> NeighborLists:
        """Return the lists with each node v replaced by `number[v]`."""
        return self._replace(node=number.take(self.node))

    def replace_rows(self, row_indices: np.ndarray, replacement: NeighborLists) -> NeighborLists:
        """Return the lists with those of `row_indices` taken from `replacement`."""
        source = np.arange(len(self.start) - 1)
        source[row_indices] = len(source) + np.arange(len(row_indices))
        return concatenate_lists([self, replacement]).take_rows(source)

    def build_edges(self, symmetric: bool = False, n_jobs: int | None = 1) -> np.ndarray:
        """Return the (n_edges, 2) pairs in which either node lists the other. Row r is node r."""

        def build_block(rows: slice) -> np.ndarray:
            ends = np.empty((self.start[rows.stop] - self.start[rows.start], 2), np.uint32)
            return ends[
                : _list_edges(self.start, self.node, rows.start, rows.stop, symmetric, ends)
            ]

        parts = make_slices(len(self.start) - 1, _ROWS_PER_STEP)
        return np.concatenate(map_threads(build_block, parts, n_jobs))

    def compute_weighted_sums(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each row's sum of `values[node] * weights`, with `weights` (n_entries,)."""
        result = np.empty(len(self.start) - 1)
        _sum_lists(self.start, self.node, weights, values, result)
        return result


def compute_offsets(counts: np.ndarray) -> np.ndarray:
    start = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=start[1:])
    return start


def gather_lists(
    first: np.ndarray, counts: np.ndarray, node: np.ndarray, distance: np.ndarray
) -> NeighborLists:
    """Pack the ranges of `node` and `distance` that start at `first` and have `counts` entries."""
    start = compute_offsets(counts)
    packed = NeighborLists(start, np.empty(start[-1], np.uint32), np.empty(start[-1]))
    _copy_lists(first, node, distance, packed)
    return packed


def concatenate_lists(parts: Sequence[NeighborLists]) -> NeighborLists:
    if len(parts) == 1:
        return parts[0]
    return NeighborLists(
        compute_offsets(np.concatenate([part.counts for part in parts])),
        np.concatenate([part.node for part in parts]),
        np.concatenate([part.distance for part in parts]),
    )


@jit(_nrt=False)
def _copy_lists(
    first: np.ndarray, node: np.ndarray, distance: np.ndarray, out: NeighborLists
) -> None:
    """Copy the ranges of `node` and `distance` that start at `first` (n_rows,) into `out`."""
    for row in range(len(first)):
        source = np.uint64(first[row])
        for entry in range(np.uint64(out.start[row]), np.uint64(out.start[row + 1])):
            out.node[entry] = node[source]
            out.distance[entry] = distance[source]
            source += np.uint64(1)


@jit(_nrt=False)
def _keep_nearest(lists: NeighborLists, k: int, usable: np.ndarray, out: NeighborLists) -> None:
    """Fill `out`, shaped like `lists`. `usable` has shape (n_nodes,), or (0,) for all nodes."""
    out.start[0] = size = 0
    for row in range(len(lists.start) - 1):
        bound = np.inf
        count = 0
        for entry in range(np.uint64(lists.start[row]), np.uint64(lists.start[row + 1])):
            node = lists.node[entry]
            distance = lists.distance[entry]
            if count >= k and (distance > bound or count == k + MAX_TIES):
                break
            out.node[size + count] = node
            out.distance[size + count] = distance
            is_kept = len(usable) == 0 or usable[node]
            count += is_kept
            if is_kept & (count == k):
                bound = distance * TIE_RATIO
        size += count
        out.start[row + 1] = size


@jit(_nrt=False)
def _list_edges(
    start: np.ndarray, node: np.ndarray, first: int, stop: int, symmetric: bool, ends: np.ndarray
) -> int:
    """Write the edges of rows `first:stop` to `ends` (n_entries, 2), and return their count."""
    count = 0
    for row in range(first, stop):
        for entry in range(np.uint64(start[row]), np.uint64(start[row + 1])):
            other = node[entry]
            is_listed = symmetric and node[entry] < row
            if other < row and not symmetric:
                for back in range(np.uint64(start[other]), np.uint64(start[other + 1])):
                    is_listed |= node[back] == row
            ends[count, 0] = row
            ends[count, 1] = other
            count += not is_listed
    return count


@jit(_nrt=False)
def _sum_lists(
    start: np.ndarray, node: np.ndarray, weights: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (n_rows,) from `node` and `weights` (n_entries,) and `values` (n_nodes,)."""
    for row in range(len(out)):
        total = 0.0
        for entry in range(np.uint64(start[row]), np.uint64(start[row + 1])):
            total += weights[entry] * values[node[entry]]
        out[row] = total

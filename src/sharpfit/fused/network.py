"""The adjacency structure that the solver uses, built once for any number of solves."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from sharpfit._core.jit import jit
from sharpfit._core.simd import prefetch

# Unsigned indices avoid Numba's check for a negative index on every access.
INDEX = np.uint32
MAX_EDGES = 2**31 - 1

_ARC = np.dtype([("target", INDEX), ("edge", INDEX)], align=True)
_PATCH_SIZE = 4096
_EXPANDED = 2**32 - 1
_BLOCK_BITS = 16
BLOCK_SIZE = 1 << _BLOCK_BITS
_WINDOW_SHAPE = (16, 32)


class Network(NamedTuple):
    """A graph whose edges run from `tail` to `head`, both of shape (n_edges,), with tail < head.

    Node v's arcs, one for each incident edge, are `arcs[first_arc[v]:first_arc[v + 1]]`.
    """

    tail: np.ndarray
    head: np.ndarray
    #: Edges `block_start[b]:block_start[b + 1]` stay inside block b; the last range joins blocks.
    block_start: np.ndarray
    first_arc: np.ndarray
    #: A solver reorders each node's arcs, so a second solver takes a `copy`.
    arcs: np.ndarray

    def copy(self) -> Network:
        return self._replace(arcs=self.arcs.view(np.uint64).copy().view(_ARC))


def build_network(endpoints: np.ndarray, n_nodes: int) -> tuple[Network, np.ndarray]:
    """Build the network of `endpoints`, an `INDEX` array of shape (n_edges, 2).

    Also return the row of `endpoints` that each of the network's edges came from.
    """
    n_blocks = (n_nodes >> _BLOCK_BITS) + 1
    tail, head, source = columns = [np.empty(len(endpoints), INDEX) for _ in range(3)]
    cursor = np.zeros(2 * n_nodes + 1, INDEX)
    _sort_edges(endpoints, cursor, tail, head, source)
    block_ends = cursor[np.minimum(np.arange(1, n_blocks + 1) << _BLOCK_BITS, n_nodes) - 1]
    block_start = np.array([0, *block_ends, len(endpoints)], np.int64)
    # Transposing windows separates edges with a common node, which would stall a sweep.
    window = _WINDOW_SHAPE[0] * _WINDOW_SHAPE[1]
    for (start, stop), column in product(pairwise(block_start), columns):
        windows = column[start : stop - (stop - start) % window]
        windows[:] = windows.reshape(-1, *_WINDOW_SHAPE).swapaxes(1, 2).ravel()
    return Network(tail, head, block_start, *_build_arcs(tail, head, n_nodes)), source


def number_nodes_locally(endpoints: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return a new number for each node, such that neighbours tend to be close in memory."""
    number = np.full(n_nodes, n_nodes, INDEX)
    first_arc, arcs = _build_arcs(
        endpoints[:, 0].astype(INDEX), endpoints[:, 1].astype(INDEX), n_nodes
    )
    _number_by_patches(first_arc, arcs, number, np.empty(n_nodes + 1, INDEX))
    return number


def _build_arcs(tail: np.ndarray, head: np.ndarray, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    # NumPy allocates here and throughout, since it asks for huge pages and Numba does not.
    cursor = np.zeros(n_nodes + 2, INDEX)
    arcs = np.empty(2 * len(tail), _ARC)
    _fill_arcs(tail, head, cursor, arcs)
    return cursor[:-1], arcs


@jit(_nrt=False)
def _fill_arcs(tail: np.ndarray, head: np.ndarray, cursor: np.ndarray, arcs: np.ndarray) -> None:
    """Fill `arcs` (2 * n_edges,) and `cursor` (n_nodes + 2,) from `tail`, `head` (n_edges,)."""
    # Offset by two, so that filling turns each node's cursor into the next node's start.
    for edge in range(len(tail)):
        cursor[tail[edge] + 2] += 1
        cursor[head[edge] + 2] += 1
    for node in range(len(cursor) - 1):
        cursor[node + 1] += cursor[node]
    for edge in range(len(tail)):
        low = tail[edge]
        high = head[edge]
        forward = arcs[cursor[low + 1]]
        backward = arcs[cursor[high + 1]]
        forward.target = high
        forward.edge = edge
        backward.target = low
        backward.edge = edge
        cursor[low + 1] += 1
        cursor[high + 1] += 1


@jit(_nrt=False)
def _sort_edges(
    endpoints: np.ndarray,
    cursor: np.ndarray,
    tail: np.ndarray,
    head: np.ndarray,
    source: np.ndarray,
) -> None:
    """Counting-sort `endpoints` (n_edges, 2) into `tail`, `head` and `source` (n_edges,).

    The key is the tail, with the edges between blocks last. `cursor` (2 * n_nodes + 1,) starts at
    zero and receives each key's end offset.
    """
    n_nodes = len(cursor) // 2
    for is_second_pass in range(2):
        for row in range(len(endpoints)):
            low = min(endpoints[row, 0], endpoints[row, 1])
            high = max(endpoints[row, 0], endpoints[row, 1])
            key = low + (n_nodes if low >> _BLOCK_BITS != high >> _BLOCK_BITS else 0)
            if is_second_pass:
                edge = cursor[key]
                cursor[key] = edge + 1
                tail[edge] = low
                head[edge] = high
                source[edge] = row
            else:
                cursor[key + 1] += 1
        if not is_second_pass:
            for key in range(2 * n_nodes):
                cursor[key + 1] += cursor[key]


@jit(_nrt=False)
def _number_by_patches(
    first_arc: np.ndarray, arcs: np.ndarray, number: np.ndarray, order: np.ndarray
) -> None:
    """Fill `number` (n_nodes,) by breadth-first patches, each from the earlier frontier.

    `number` starts at n_nodes. `order` (n_nodes + 1,) is the queue, in which `_EXPANDED` replaces
    each node that a patch has expanded.
    """
    unnumbered = len(number)
    numbered = expanded = 0
    for root in range(len(number)):
        if number[root] != unnumbered:
            continue
        number[root] = numbered
        order[numbered] = root
        numbered += 1
        while expanded < numbered:
            node = order[expanded]
            position = numbered
            expanded += 1
            patch_end = numbered + _PATCH_SIZE
            while node != _EXPANDED:
                for arc in range(first_arc[node], first_arc[node + 1]):
                    target = order[np.uint64(numbered)] = arcs[arc].target
                    is_new = number[target] == unnumbered
                    number[target] = min(number[target], numbered)
                    numbered += is_new
                if position == numbered or numbered >= patch_end:
                    break
                node = order[np.uint64(position)]
                order[np.uint64(position)] = _EXPANDED
                if position + 8 < numbered:
                    prefetch(first_arc, order[np.uint64(position + 8)])
                    prefetch(arcs, first_arc[order[np.uint64(position + 4)]])
                position += 1


@jit(_nrt=False)
def scatter_flow(
    endpoints: np.ndarray, source: np.ndarray, flow: np.ndarray, out: np.ndarray
) -> None:
    """Write each edge's `flow` to its `source` row of `out`, signed as that row of `endpoints`.

    `endpoints` has shape (n_edges, 2), and the others (n_edges,).
    """
    for row in range(len(endpoints)):
        out[row] = np.int64(endpoints[row, 1]) - np.int64(endpoints[row, 0])
    for edge in range(len(source)):
        out[source[edge]] = flow[edge] * np.copysign(1.0, out[source[edge]])

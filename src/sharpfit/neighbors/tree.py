"""A k-d tree whose leaves store `WIDTH` points column by column, for SIMD access."""

from typing import Any, NamedTuple

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit._core.simd import WIDTH, make_aligned_zeros
from sharpfit._core.threads import ThreadPool, get_thread_count

MANHATTAN = 1
EUCLIDEAN = 2
CHEBYSHEV = 0

MAX_DEPTH = 64
_LEAVES_PER_STEP = 1024


class Tree(NamedTuple):
    """Node `i` over leaves `a:b` has children `i + 1` and `i + 2 * (m - a)`, m = (a + b) // 2."""

    #: Shape (n_points,). The point at each index i, which is lane `i % WIDTH` of leaf `i // WIDTH`.
    order: np.ndarray
    #: Shape (n_leaves, n_columns, WIDTH). The last leaf is padded with NaN, which never matches.
    leaves: np.ndarray
    #: Bounding boxes, of shape (2 * n_leaves - 1, n_columns).
    low: np.ndarray
    high: np.ndarray
    split_column: np.ndarray
    #: For each column, its period or infinity. Periodic values lie in [0, period).
    period: np.ndarray
    norm: int
    #: Whether the norm is Euclidean and no column is periodic.
    is_plain_euclidean: bool


def build_tree(points: np.ndarray, period: np.ndarray, norm: int, n_jobs: int | None) -> Tree:
    """Build the tree of `points` (n_points, n_columns), with `period` of shape (n_columns,)."""
    n_points, n_columns = points.shape
    n_leaves = -(-n_points // WIDTH)
    columns = np.empty((n_columns, n_points))
    columns[:] = points.T
    low, high = np.empty((2, 2 * n_leaves - 1, n_columns))
    tree = Tree(
        order=np.arange(n_points, dtype=np.uint32),
        leaves=make_aligned_zeros((n_leaves, n_columns, WIDTH), np.float64),
        low=low,
        high=high,
        split_column=np.zeros(2 * n_leaves - 1, np.int64),
        period=np.array(period, float),
        norm=norm,
        is_plain_euclidean=norm == EUCLIDEAN and bool(np.isinf(period).all()),
    )
    tree.leaves[-1] = np.nan
    keys = np.empty(n_points)
    permutation = np.empty(n_points, np.uint32)

    def split_node(node: np.ndarray) -> np.ndarray:
        stack = np.empty((MAX_DEPTH, 3), np.int64)
        stack[0] = node
        return stack[: _split_nodes(tree, stack, columns, keys, permutation)]

    thread_count = min(get_thread_count(n_jobs), n_leaves // _LEAVES_PER_STEP + 1)
    with ThreadPool(thread_count) as pool:
        pool.run_task_queue(
            split_node, [np.array([0, 0, n_leaves])], lambda node: node[2] - node[1]
        )
    return tree


@jit(_nrt=False, fastmath=True)
def _split_nodes(
    tree: Tree, stack: np.ndarray, columns: np.ndarray, keys: np.ndarray, permutation: np.ndarray
) -> int:
    """Compute the bounding box of the node on `stack`, and split it on its widest column.

    A small node is split down to its leaves. A large node's children stay on `stack`
    (MAX_DEPTH, 3), and the result is their count. `columns` (n_columns, n_points) is permuted in
    place. `keys` and `permutation` (n_points,) are work arrays.
    """
    order = tree.order
    low = tree.low
    high = tree.high
    depth = 1
    while depth:
        depth -= 1
        node = stack[depth, 0]
        first = stack[depth, 1]
        last = stack[depth, 2]
        start = np.uint64(first * WIDTH)
        stop = np.uint64(min(last * WIDTH, len(order)))
        widest = 0
        for column in range(len(columns)):
            minimum = maximum = columns[column, start]
            for index in range(start, stop):
                minimum = min(minimum, columns[column, index])
                maximum = max(maximum, columns[column, index])
            low[node, column] = minimum
            high[node, column] = maximum
            if maximum - minimum > high[node, widest] - low[node, widest]:
                widest = column
        tree.split_column[node] = widest
        if last - first == 1:
            for column in range(len(columns)):
                for index in range(start, stop):
                    tree.leaves[first, column, index - start] = columns[column, index]
            continue
        middle = (first + last) // 2
        for index in range(start, stop):
            keys[index] = columns[widest, index]
            permutation[index] = index
        _partition_keys(keys, permutation, first * WIDTH, np.int64(stop), middle * WIDTH)
        for column in range(len(columns)):
            for index in range(start, stop):
                keys[index] = columns[column, permutation[index]]
            for index in range(start, stop):
                columns[column, index] = keys[index]
        for index in range(start, stop):
            permutation[index] = order[permutation[index]]
        for index in range(start, stop):
            order[index] = permutation[index]
        stack[depth, 0] = node + 2 * (middle - first)
        stack[depth, 1] = middle
        stack[depth + 1, 0] = node + 1
        stack[depth + 1, 1] = first
        stack[depth + 1, 2] = middle
        depth += 2
        if last - first > _LEAVES_PER_STEP:
            break
    return depth


@jit_internal(_nrt=False)
def _partition_keys(
    keys: np.ndarray, permutation: np.ndarray, start: int, stop: int, boundary: int
) -> None:
    """Branch-free quickselect: no key in `start:boundary` exceeds a key in `boundary:stop`.

    `keys` and `permutation`, both of shape (n_points,), are permuted together.
    """
    random_state = 1
    while start < boundary < stop:
        random_state = random_state * 48271 % 2147483647
        a = keys[start + random_state % (stop - start)]
        b = keys[boundary]
        c = keys[(start + stop) // 2]
        pivot = max(min(a, b), min(max(a, b), c))
        # If the pivot is the minimum, a second pass gathers its ties, to guarantee progress.
        for with_ties in range(2):
            limit = np.nextafter(pivot, np.inf) if with_ties else pivot
            end = np.uint64(start)
            for index in range(np.uint64(start), np.uint64(stop)):
                key = keys[index]
                source = permutation[index]
                keys[index] = keys[end]
                permutation[index] = permutation[end]
                keys[end] = key
                permutation[end] = source
                end += np.uint64(key < limit)
            if end > np.uint64(start):
                break
        middle: Any = np.int64(end)
        if middle <= boundary:
            start = middle
        else:
            stop = start if with_ties else middle

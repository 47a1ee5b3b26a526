"""Traverses the tree with a packet of `WIDTH` queries at a time.

Nearby queries share each box test and each leaf load. In many dimensions, where few boxes can be
pruned, the same traversal is a cache-blocked brute force. Euclidean distances are squared.

`queries` has shape (n_queries, n_columns) and `packet` (n_columns, WIDTH). The arrays `bound` and
`found` have shape (WIDTH,). `active`, `candidates` and `hits` are bit masks of lanes.
"""

from typing import Any, NamedTuple

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit._core.simd import (
    ALL_LANES,
    WIDTH,
    absolute,
    broadcast,
    compare_less_equal,
    count_bits,
    find_lowest_bit,
    load,
    maximum,
    minimum,
    store,
)
from sharpfit.neighbors.prefilter import Float32Prefilter
from sharpfit.neighbors.tree import EUCLIDEAN, MANHATTAN, Tree

_jit_inline = jit_internal(_nrt=False, forceinline=True)


class SearchState(NamedTuple):
    """One call's queries and results. Query q may fill `start[q]:start[q + 1]` of the results."""

    queries: np.ndarray
    #: Shape (n_queries,): the leaf to visit first, and the query's own lane bit if it is a node.
    home_leaf: np.ndarray
    own_bit: np.ndarray
    #: Shape (n_leaves,): a bit for each lane that may be returned.
    usable: np.ndarray
    #: Within `cutoff`, keep the k nearest and those within `tie_ratio` of the k-th; if 0, all.
    k: int
    tie_ratio: float
    cutoff: float
    start: np.ndarray
    n_found: np.ndarray
    node_index: np.ndarray
    distance: np.ndarray


@_jit_inline
def _accumulate_difference(total: Any, difference: Any, norm: int) -> Any:
    if norm == EUCLIDEAN:
        return total + difference * difference
    return (
        total + absolute(difference) if norm == MANHATTAN else maximum(total, absolute(difference))
    )


@_jit_inline
def _compute_leaf_distances(tree: Tree, leaf: int, queries: np.ndarray, query: int) -> Any:
    total = broadcast(0.0)
    n_columns = queries.shape[1]
    position = leaf * n_columns * WIDTH
    if tree.is_plain_euclidean:
        for column in range(n_columns):
            difference = load(tree.leaves, position + column * WIDTH) - broadcast(
                queries[query, column]
            )
            total = total + difference * difference
        return total
    for column in range(n_columns):
        difference = absolute(
            load(tree.leaves, position + column * WIDTH) - broadcast(queries[query, column])
        )
        total = _accumulate_difference(
            total, minimum(difference, broadcast(tree.period[column]) - difference), tree.norm
        )
    return total


@_jit_inline
def _compute_box_distances(tree: Tree, node: int, packet: np.ndarray) -> Any:
    total = broadcast(0.0)
    for column in range(len(packet)):
        below = broadcast(tree.low[node, column]) - load(packet, column * WIDTH)
        above = load(packet, column * WIDTH) - broadcast(tree.high[node, column])
        difference = maximum(maximum(below, above), broadcast(0.0))
        if tree.period[column] < np.inf:
            difference = minimum(difference, broadcast(tree.period[column]) + minimum(below, above))
        total = _accumulate_difference(total, difference, tree.norm)
    return total


@_jit_inline
def _may_be_within(
    prefilter: Float32Prefilter, products: Any, query: int, bound: float
) -> np.int64:
    limit = np.float32(bound * prefilter.inverse_square_scale - prefilter.query_terms[query])
    return np.int64(compare_less_equal(broadcast(limit), products) != ALL_LANES)


@_jit_inline
def _apply_prefilter(
    prefilter: Float32Prefilter, leaf: int, base: int, active: int, bound: np.ndarray
) -> int:
    """Return the `active` queries that the single-precision bound cannot exclude for `leaf`."""
    factors = prefilter.factors
    n_rows = prefilter.factors.shape[1]
    passed: Any = 0
    # Four queries share each load of the leaf.
    for group in range(WIDTH // 4):
        lane = 4 * group
        if not (active >> lane) & 15:
            continue
        query = base + lane
        a = b = c = d = broadcast(np.float32(0))
        for row in range(n_rows):
            points = load(prefilter.leaves, (leaf * n_rows + row) * WIDTH)
            a = a + points * broadcast(factors[np.uint64(query), row])
            b = b + points * broadcast(factors[np.uint64(query + 1), row])
            c = c + points * broadcast(factors[np.uint64(query + 2), row])
            d = d + points * broadcast(factors[np.uint64(query + 3), row])
        passed |= _may_be_within(prefilter, a, query, bound[lane]) << lane
        passed |= _may_be_within(prefilter, b, query + 1, bound[lane + 1]) << (lane + 1)
        passed |= _may_be_within(prefilter, c, query + 2, bound[lane + 2]) << (lane + 2)
        passed |= _may_be_within(prefilter, d, query + 3, bound[lane + 3]) << (lane + 3)
    return active & passed


@_jit_inline
def _initialize_results(
    search: SearchState, query: int, leaf: int, candidates: int, distances: Any, found: np.ndarray
) -> float:
    """Fill a query's results from its home leaf by a counting sort, and return its bound."""
    bound = np.inf
    for lane in range(WIDTH):
        if search.k == 1:  # A minimum needs no ranks.
            rank = (candidates >> lane) & 1
        else:
            rank = count_bits(compare_less_equal(distances, broadcast(found[lane])) & candidates)
        bound = min(bound, found[lane] if rank >= search.k else np.inf)
    bound = min(bound * search.tie_ratio, search.cutoff)
    hits = left = compare_less_equal(distances, broadcast(bound)) & candidates
    search.n_found[query] = count_bits(hits)
    while left:
        lane = find_lowest_bit(left)
        left &= left - 1
        no_farther = compare_less_equal(distances, broadcast(found[lane])) & hits
        later_ties = compare_less_equal(broadcast(found[lane]), distances) & left
        slot = np.uint64(search.start[query] + count_bits(no_farther & ~later_ties) - 1)
        search.node_index[slot] = leaf * WIDTH + lane
        search.distance[slot] = found[lane]
    return bound


@_jit_inline
def _insert_results(
    search: SearchState, query: int, leaf: int, hits: int, found: np.ndarray, bound: float
) -> float:
    """Insert a leaf's `hits` into a query's results, and return its new bound."""
    start = search.start[query]
    count = search.n_found[query]
    k = search.k
    capacity = search.start[query + 1] - start
    node_index = search.node_index
    distance = search.distance
    while hits:
        lane = find_lowest_bit(hits)
        hits &= hits - 1
        candidate = found[lane]
        slot = np.uint64(start + count)
        if candidate > bound:
            continue
        if k == 0:
            if count < capacity:
                node_index[slot] = leaf * WIDTH + lane
                distance[slot] = candidate
            count += 1
            continue
        # Ties are ordered by node index, whatever the traversal order. The last slot is overflow.
        while slot > np.uint64(start):
            before = slot - np.uint64(1)
            if distance[before] <= candidate and (
                distance[before] < candidate or node_index[before] < leaf * WIDTH + lane
            ):
                break
            node_index[slot] = node_index[before]
            distance[slot] = distance[before]
            slot = before
        node_index[slot] = leaf * WIDTH + lane
        distance[slot] = candidate
        count = min(count + 1, capacity - 1)
        if count >= k:
            bound = min(bound, distance[np.uint64(start + k - 1)] * search.tie_ratio)
            while distance[np.uint64(start + count - 1)] > bound:
                count -= 1
    search.n_found[query] = count
    return bound


@jit(_nrt=False)
def find_home_leaves(tree: Tree, queries: np.ndarray, home_leaf: np.ndarray) -> None:
    """Fill `home_leaf` (n_queries,) with the leaf whose cell contains each query."""
    for query in range(len(queries)):
        node = 0
        first = 0
        last = len(tree.leaves)
        while last - first > 1:
            middle = (first + last) // 2
            column = tree.split_column[node]
            if queries[query, column] <= tree.high[node + 1, column]:
                node = node + 1
                last = middle
            else:
                node = node + 2 * (middle - first)
                first = middle
        home_leaf[query] = first


@jit(_nrt=False)
def search_tree(
    tree: Tree,
    prefilter: Float32Prefilter,
    search: SearchState,
    scratch: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Answer all queries. `scratch` is (n_columns + 2, WIDTH), and `stack` is (MAX_DEPTH, 3)."""
    queries = search.queries
    n_columns = search.queries.shape[1]
    packet = scratch[:n_columns]
    bound = scratch[n_columns]
    found = scratch[n_columns + 1]
    for base in range(0, len(queries), WIDTH):
        size = min(WIDTH, len(queries) - base)
        for lane in range(WIDTH):
            bound[lane] = search.cutoff if lane < size else -1.0
            for column in range(n_columns):
                packet[column, lane] = queries[base + min(lane, size - 1), column]
        middle_query = base + size // 2
        # The first pass visits each query's home leaf, for a tight initial bound.
        is_home_pass = True
        first = 0
        last = 0
        node = 0
        depth = 1
        stack[0, 0] = 0
        stack[0, 1] = 0
        stack[0, 2] = len(tree.leaves)
        active = (1 << size) - 1
        while True:
            while active:
                lane = find_lowest_bit(active)
                active &= active - 1
                query = np.uint64(base + lane)
                leaf = search.home_leaf[query] if is_home_pass else first
                if not is_home_pass and leaf == search.home_leaf[query]:
                    continue
                distances = _compute_leaf_distances(tree, leaf, queries, query)
                store(found, 0, distances)
                candidates = search.usable[leaf] & ~(search.own_bit[query] if is_home_pass else 0)
                if is_home_pass and search.k:
                    bound[lane] = _initialize_results(
                        search, query, leaf, candidates, distances, found
                    )
                    continue
                hits = compare_less_equal(distances, broadcast(bound[lane])) & candidates
                if hits:
                    bound[lane] = _insert_results(search, query, leaf, hits, found, bound[lane])
            if depth == 0:
                break
            is_home_pass = False
            depth = depth - 1
            node = stack[depth, 0]
            first = stack[depth, 1]
            last = stack[depth, 2]
            active = compare_less_equal(_compute_box_distances(tree, node, packet), load(bound, 0))
            if active and last - first > 1:
                middle = (first + last) // 2
                column = tree.split_column[node]
                # The nearer child goes on top of the stack.
                left_is_near = queries[middle_query, column] <= tree.high[node + 1, column]
                left = depth + left_is_near
                right = depth + 1 - left_is_near
                stack[left, 0] = node + 1
                stack[left, 1] = first
                stack[left, 2] = middle
                stack[right, 0] = node + 2 * (middle - first)
                stack[right, 1] = middle
                stack[right, 2] = last
                active = 0
                depth = depth + 2
            elif active and len(prefilter.leaves):
                active = _apply_prefilter(prefilter, first, base, active, bound)

"""Exact neighbour queries among points with coordinates."""

import copy

import numpy as np

from sharpfit._core.simd import WIDTH, make_aligned_zeros
from sharpfit._core.threads import make_slices, map_threads
from sharpfit.neighbors.lists import (
    MAX_TIES,
    TIE_RATIO,
    NeighborLists,
    compute_offsets,
    concatenate_lists,
    gather_lists,
)
from sharpfit.neighbors.prefilter import build_prefilter
from sharpfit.neighbors.search import SearchState, find_home_leaves, search_tree
from sharpfit.neighbors.tree import EUCLIDEAN, MAX_DEPTH, Tree, build_tree

_QUERIES_PER_STEP = 8192
_PRODUCTS_PER_STEP = 4e9
_MAX_CHEAP_COLUMNS = 4


class PointIndex:
    """Finds neighbours among points. Its nodes are the points in tree order, `points[order]`.

    Queries are an (n, d) array of points, or a vector of nodes, which are not their own neighbours.
    `usable` masks the nodes that may be returned.
    """

    is_symmetric = True

    def __init__(self, tree: Tree, n_jobs: int | None) -> None:
        self.tree = tree
        self.order = tree.order
        self.n_jobs = n_jobs
        self._prefilter = build_prefilter(tree)
        self._all_usable = _pack_bits(np.ones(len(self), bool))
        self._power = 2 if tree.norm == EUCLIDEAN else 1

    @classmethod
    def build(
        cls,
        points: np.ndarray,
        period: np.ndarray | None = None,
        norm: int = EUCLIDEAN,
        n_jobs: int | None = None,
    ) -> PointIndex:
        period = np.full(points.shape[1], np.inf) if period is None else period
        return cls(build_tree(points, period, norm, n_jobs), n_jobs)

    def __len__(self) -> int:
        return len(self.order)

    def with_n_jobs(self, n_jobs: int | None) -> PointIndex:
        index = copy.copy(self)
        index.n_jobs = n_jobs
        return index

    def get_points(self, nodes: np.ndarray) -> np.ndarray:
        return self.tree.leaves[nodes // WIDTH, :, nodes % WIDTH]

    def find_nearest(
        self, queries: np.ndarray, k: int, usable: np.ndarray | None = None, radius: float = np.inf
    ) -> NeighborLists:
        """Return each query's k nearest nodes within `radius` and their ties, nearest first."""
        return self._run_queries(queries, min(k, len(self)), radius, usable)

    def find_within(
        self, queries: np.ndarray, radius: float, usable: np.ndarray | None = None
    ) -> NeighborLists:
        """Return the nodes strictly closer than `radius` to each query, unsorted."""
        return self._run_queries(queries, 0, radius, usable)

    def count_within(self, queries: np.ndarray, radius: float) -> np.ndarray:
        search = self._prepare_search(
            queries, self._find_home_leaves(queries), 0, radius, self._all_usable
        )
        return self._run_search(search, np.zeros(len(queries), np.int64)).n_found

    def argsort_by_leaf(self, queries: np.ndarray) -> np.ndarray:
        """Return an order in which consecutive queries are close, which speeds up a search."""
        return np.argsort(self._find_home_leaves(queries))

    @property
    def is_search_cheap(self) -> bool:
        """Whether a new search costs about as little as trimming the lists of an old one."""
        return len(self.tree.period) <= _MAX_CHEAP_COLUMNS

    def _find_home_leaves(self, queries: np.ndarray) -> np.ndarray:
        if queries.ndim == 1:
            return queries.astype(np.int64) // WIDTH
        home = np.empty(len(queries), np.int64)
        find_home_leaves(self.tree, np.require(queries, float, ["C", "W"]), home)
        return home

    def _run_queries(
        self, queries: np.ndarray, k: int, radius: float, usable: np.ndarray | None
    ) -> NeighborLists:
        bits = self._all_usable if usable is None else _pack_bits(usable)
        home = self._find_home_leaves(queries)
        order = None
        if len(queries) > WIDTH and (home[1:] < home[:-1]).any():
            order = np.argsort(home)
            queries = queries[order]
            home = home[order]

        def query_block(block: slice) -> NeighborLists:
            search = self._prepare_search(queries[block], home[block], k, radius, bits)
            capacity = np.full(len(search.home_leaf), k + MAX_TIES + 1 if k else 0)
            found = self._run_search(search, capacity)
            if not k:
                found = self._run_search(search, found.n_found)
            lists = gather_lists(found.start[:-1], found.n_found, found.node_index, found.distance)
            if self._power == 2:
                np.sqrt(lists.distance, out=lists.distance)
            return lists

        # Bound the work of a step even where little can be pruned, to keep Ctrl-C responsive.
        visited = min(len(self), WIDTH * 2 ** len(self.tree.period))
        max_queries = _PRODUCTS_PER_STEP / (visited * len(self.tree.period))
        step = int(np.clip(max_queries // WIDTH * WIDTH, WIDTH, _QUERIES_PER_STEP))
        lists = concatenate_lists(
            map_threads(query_block, make_slices(len(queries), step) or [slice(0)], self.n_jobs)
        )
        if order is None:
            return lists
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(inverse_order))
        return lists.take_rows(inverse_order)

    def _prepare_search(
        self, queries: np.ndarray, home: np.ndarray, k: int, radius: float, bits: np.ndarray
    ) -> SearchState:
        are_nodes = queries.ndim == 1
        points = np.require(self.get_points(queries) if are_nodes else queries, float, ["C", "W"])
        own_bit = (
            1 << queries.astype(np.int64) % WIDTH if are_nodes else np.zeros(len(home), np.int64)
        )
        with np.errstate(over="ignore"):
            cutoff = float(np.float64(radius / TIE_RATIO) ** self._power)
        unset = np.empty(0)
        return SearchState(
            points, home, own_bit, bits, k, TIE_RATIO**self._power, cutoff, *[unset] * 4
        )

    def _run_search(self, search: SearchState, capacity: np.ndarray) -> SearchState:
        start = compute_offsets(capacity)
        search = search._replace(
            start=start,
            n_found=np.zeros(len(capacity), np.int64),
            node_index=np.empty(start[-1], np.uint32),
            distance=np.empty(start[-1]),
        )
        scratch = make_aligned_zeros((len(self.tree.period) + 2, WIDTH), np.float64)
        prefilter = self._prefilter.with_queries(search.queries)
        search_tree(self.tree, prefilter, search, scratch, np.empty((MAX_DEPTH, 3), np.int64))
        return search


def _pack_bits(usable: np.ndarray) -> np.ndarray:
    padded = np.zeros(-(-len(usable) // WIDTH) * WIDTH, bool)
    padded[: len(usable)] = usable
    return np.packbits(padded, bitorder="little").view("<u4").astype(np.int64)

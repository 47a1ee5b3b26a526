"""The two neighbourhood rules: the k nearest nodes, or all nodes within a radius."""

import numpy as np

from sharpfit._core.memory import check_memory
from sharpfit._core.threads import make_slices
from sharpfit.neighbors.index import PointIndex
from sharpfit.neighbors.lists import TIE_RATIO, NeighborLists
from sharpfit.neighbors.precomputed import DistanceIndex

type Index = PointIndex | DistanceIndex

# Peak memory of a fit, for each point, each of its neighbours and each of its columns.
_BYTES_PER_NODE = 200
_BYTES_PER_ENTRY = 32
_BYTES_PER_COLUMN = 24
_SAMPLE_SIZE = 1024
_ENTRIES_PER_BLOCK = 2**22
_CACHE_FACTOR = 1.5


class NearestRule:
    """Each point's k nearest nodes, and any that tie with the k-th."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._cached_lists: NeighborLists | None = None

    def get_candidate_sizes(self, order: np.ndarray, degrees: tuple[int, ...]) -> np.ndarray:
        """Return the sizes that give `degrees` neighbours. `order` lists the nodes canonically."""
        return np.unique(np.minimum(degrees, max(1, len(order) - 1)))

    def estimate_degree(self, k: float, order: np.ndarray) -> float:
        """Estimate the mean number of edges at a node."""
        return 1.2 * k

    def cache_neighbors(self, k: float) -> None:
        """If searches are expensive, run one that serves every fold and every size up to k."""
        if not self.index.is_search_cheap:
            self._cached_lists = self.find_node_neighbors(
                np.arange(len(self.index)), int(_CACHE_FACTOR * k) + 4
            )

    def find_node_neighbors(
        self, nodes: np.ndarray, k: float, usable: np.ndarray | None = None
    ) -> NeighborLists:
        k = min(int(k), len(self.index))
        check_graph_memory(len(nodes), k)
        if self._cached_lists is None:
            return self.index.find_nearest(nodes, k, usable)
        cached = self._cached_lists.take_rows(nodes)
        lists = cached.keep_nearest(k, usable)
        # A trimmed list is complete only if it ends before the cached list does.
        is_complete = lists.counts >= k
        ends = lists.start[1:][is_complete] - 1, cached.start[1:][is_complete] - 1
        is_complete[is_complete] = lists.distance[ends[0]] < cached.distance[ends[1]]
        incomplete_rows = np.flatnonzero(~is_complete)
        if not len(incomplete_rows):
            return lists
        return lists.replace_rows(
            incomplete_rows, self.index.find_nearest(nodes[incomplete_rows], k, usable)
        )

    def find_query_neighbors(
        self, queries: np.ndarray, k: float, usable: np.ndarray | None = None
    ) -> NeighborLists:
        if queries.ndim == 1 and self._cached_lists is not None:
            return self.find_node_neighbors(queries, k, usable)
        return self.index.find_nearest(queries, int(k), usable)

    def build_edges(self, lists: NeighborLists) -> np.ndarray:
        return lists.build_edges(n_jobs=self.index.n_jobs)

    def make_query_blocks(self, queries: np.ndarray, k: float) -> list[slice]:
        """Return ranges of queries whose lists take bounded memory."""
        return make_slices(len(queries), max(1, _ENTRIES_PER_BLOCK // (8 + int(k))))


class RadiusRule:
    """The nodes strictly within a radius. A prediction with none there uses the nearest."""

    def __init__(self, index: Index) -> None:
        self.index = index

    def find_node_neighbors(
        self, nodes: np.ndarray, radius: float, usable: np.ndarray | None = None
    ) -> NeighborLists:
        check_graph_memory(len(nodes), self.estimate_degree(radius, nodes))
        return self.index.find_within(nodes, radius, usable)

    def find_query_neighbors(
        self, queries: np.ndarray, radius: float, usable: np.ndarray | None = None
    ) -> NeighborLists:
        lists = self.index.find_within(queries, radius, usable)
        isolated_rows = np.flatnonzero(lists.counts == 0)
        if not len(isolated_rows):
            return lists
        return lists.replace_rows(
            isolated_rows, self.index.find_nearest(queries[isolated_rows], 1, usable)
        )

    def build_edges(self, lists: NeighborLists) -> np.ndarray:
        return lists.build_edges(self.index.is_symmetric, self.index.n_jobs)

    def make_query_blocks(self, queries: np.ndarray, radius: float) -> list[slice]:
        max_count = len(self.index)
        if len(queries) * max_count > _ENTRIES_PER_BLOCK:
            max_count = int(self.index.count_within(_sample_queries(queries), radius).max())
        return make_slices(len(queries), max(1, _ENTRIES_PER_BLOCK // (8 + max_count)))

    def get_candidate_sizes(self, order: np.ndarray, degrees: tuple[int, ...]) -> np.ndarray:
        sample = _sample_queries(order)
        distances = np.sort(self.index.find_nearest(sample, 4 * degrees[-1]).distance)
        if not len(distances):
            return np.ones(1)
        ranks = np.minimum(np.multiply(degrees, len(sample)), len(distances)) - 1
        # Slightly above an observed distance, since a neighbourhood excludes its boundary.
        radii = distances[ranks] * (1 + 1e-6)
        return radii[np.append(True, radii[1:] > radii[:-1] * TIE_RATIO)]

    def estimate_degree(self, radius: float, order: np.ndarray) -> float:
        return max(1.0, float(self.index.count_within(_sample_queries(order), radius).mean()))

    def has_no_edges(self, radius: float) -> bool:
        """Return whether every node is isolated. A sample of the nodes usually decides."""
        nodes = np.arange(len(self.index))
        parts = (_sample_queries(nodes), nodes)
        return not any(len(self.index.find_nearest(part, 1, radius=radius).node) for part in parts)

    def cache_neighbors(self, radius: float) -> None:
        """Cache nothing: a radius prunes the search well from the start."""


type Rule = NearestRule | RadiusRule


def check_graph_memory(n_points: int, degree: float, n_columns: int = 0) -> None:
    check_memory(
        n_points * (_BYTES_PER_NODE + degree * _BYTES_PER_ENTRY + n_columns * _BYTES_PER_COLUMN),
        f"A graph of {n_points:,} points with about {degree:,.0f} neighbours each",
        "Use fewer rows, or a smaller radius or n_neighbors.",
    )


def _sample_queries(queries: np.ndarray) -> np.ndarray:
    """Return at most `_SAMPLE_SIZE` evenly spaced queries."""
    return queries[:: len(queries) // _SAMPLE_SIZE + 1]

"""Approximate neighbours of the nodes themselves, from Faiss's HNSW graph."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from sharpfit._core.threads import get_thread_count, make_slices, map_threads
from sharpfit.neighbors.index import PointIndex
from sharpfit.neighbors.lists import NeighborLists, compute_offsets, concatenate_lists

_HNSW_M = 16
_EF_CONSTRUCTION = 40
_EF_SEARCH = 32
_ROWS_PER_STEP = 4096


class ApproximateIndex(PointIndex):
    """Finds candidates in single precision, and ranks them by their exact distances."""

    is_search_cheap = False

    def __init__(self, exact: Any) -> None:
        if not isinstance(exact, PointIndex) or not exact.tree.is_plain_euclidean:
            raise ValueError(
                'search="approximate" needs a Euclidean, cosine or haversine metric '
                "and periods=None."
            )
        try:
            import faiss
        except ImportError:
            message = 'search="approximate" needs Faiss: install sharpfit\'s "approximate" extra.'
            raise ImportError(message) from None
        super().__init__(exact.tree, exact.n_jobs)
        points = self.get_points(np.arange(len(self)))
        self._float32_points = (points - np.median(points, axis=0)).astype(np.float32)
        self._graph = faiss.IndexHNSWFlat(points.shape[1], _HNSW_M)
        self._graph.hnsw.efConstruction = _EF_CONSTRUCTION
        # HNSW assumes a random order. Its graph is the same on any number of threads.
        self._node = np.random.default_rng(0).permutation(len(self))
        # OpenMP's threads end with the thread that started them, and so cannot hang a later fork.
        with ThreadPoolExecutor(1) as builder:
            builder.submit(faiss.omp_set_num_threads, get_thread_count(self.n_jobs)).result()
            for rows in make_slices(len(self), _ROWS_PER_STEP):
                builder.submit(self._graph.add, self._float32_points[self._node[rows]]).result()

    def find_nearest(
        self, queries: np.ndarray, k: int, usable: np.ndarray | None = None, radius: float = np.inf
    ) -> NeighborLists:
        """Search approximately for a whole graph, and exactly for any restricted query."""
        if queries.ndim > 1 or usable is not None or radius < np.inf:
            return super().find_nearest(queries, k, usable, radius)
        parts = [queries[rows] for rows in make_slices(len(queries), _ROWS_PER_STEP)]
        return concatenate_lists(
            map_threads(lambda nodes: self._search_graph(nodes, k), parts, self.n_jobs)
        )

    def _search_graph(self, nodes: np.ndarray, k: int) -> NeighborLists:
        import faiss

        parameters = faiss.SearchParametersHNSW()
        parameters.efSearch = _EF_SEARCH + k
        with threadpool_limits(1, user_api="openmp"):
            found = self._graph.search(self._float32_points[nodes], k + 1, params=parameters)[1]
        candidates = self._node[found]
        distance = np.linalg.norm(
            self.get_points(candidates) - self.get_points(nodes)[:, None], axis=2
        )
        distance[(found < 0) | (candidates == nodes[:, None])] = np.inf
        order = np.argsort(distance, axis=1, kind="stable")[:, :k]
        candidates, distance = (np.take_along_axis(a, order, 1) for a in (candidates, distance))
        kept = np.isfinite(distance)
        return NeighborLists(
            compute_offsets(kept.sum(axis=1)), candidates[kept].astype(np.uint32), distance[kept]
        )

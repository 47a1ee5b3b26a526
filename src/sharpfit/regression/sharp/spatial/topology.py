"""The graph of the regions where areas or barriers, and not only distances, decide its edges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from sharpfit.fused.network import build_network
from sharpfit.regression.sharp.regions.graph import RegionGraph, _connect_components
from sharpfit.regression.sharp.spatial.barriers import Barriers, Visibility


@dataclass(frozen=True, eq=False)
class Topology:
    #: The table's columns of x and y.
    columns: tuple[int, ...]
    barriers: Barriers | None
    #: Shape (n_areas, 2): the distinct coordinates, which identify the areas.
    points: np.ndarray | None = None
    #: Shape (n_areas, n_areas), symmetric.
    adjacency: sparse.csr_array | None = None

    def build_graph(
        self, row_points: np.ndarray, neighbor_count: int, table: np.ndarray
    ) -> RegionGraph:
        """Return the graph of the rows of `table`, which are at `row_points` in the metric."""
        return _ConstrainedGraph(row_points, neighbor_count, table, self)

    def find_visibility(self, table: np.ndarray, node: np.ndarray) -> Visibility | None:
        """Return the visibility of nodes, given each row's node, or None without barriers."""
        return self.barriers.attach_nodes(table, node) if self.barriers else None

    def contract_areas(self, table: np.ndarray, node: np.ndarray) -> sparse.coo_array:
        """Return the upper triangle of the adjacency of the rows' nodes.

        An area without a row, as in a fold, joins the nearest area that has one, so that holding
        rows out does not cut the graph.
        """
        from scipy.spatial import KDTree

        assert self.points is not None
        assert self.adjacency is not None
        locations = table[:, self.columns]
        is_known = ~np.isnan(locations).any(axis=1)
        owner = np.full(len(self.points), -1)
        owner[KDTree(self.points).query(locations[is_known])[1]] = node[is_known]
        edges = self.adjacency.tocoo()
        tail, head = edges.coords
        if (owner < 0).any():
            lengths = np.linalg.norm(self.points[tail] - self.points[head], axis=1)
            graph = sparse.csr_array((lengths, (tail, head)), edges.shape)
            sources = np.flatnonzero(owner >= 0)
            nearest = dijkstra(graph, False, sources, return_predecessors=True, min_only=True)[2]
            owner = np.where(nearest >= 0, owner[np.maximum(nearest, 0)], -1)
        is_kept = (owner[tail] >= 0) & (owner[tail] < owner[head])
        pairs = (owner[tail[is_kept]], owner[head[is_kept]])
        shape = (int(node.max()) + 1,) * 2
        return sparse.csr_array((edges.data[is_kept], pairs), shape).tocoo()


class _ConstrainedGraph(RegionGraph):
    """Only barriers can leave it disconnected."""

    def __init__(
        self, row_points: np.ndarray, neighbor_count: int, table: np.ndarray, topology: Topology
    ) -> None:
        super().__init__(row_points, neighbor_count)
        edges = np.column_stack([self.network.tail, self.network.head])
        weight = self.edge_weight
        if topology.adjacency is not None:
            matrix = topology.contract_areas(table, self.node)
            pairs = np.column_stack(matrix.coords).astype(np.uint32)
            edges = _connect_components(pairs, self.points)
            weight = np.ones(len(edges))
            weight[: len(pairs)] = matrix.data / (matrix.data.mean() if len(pairs) else 1)
        if barriers := topology.barriers:
            locations = barriers.attach_nodes(table, self.node).locations
            is_kept = ~barriers.mark_blocked(locations[edges[:, 0]], locations, edges[:, 1:])[:, 0]
            edges = edges[is_kept]
            weight = weight[is_kept]
        self.network, source = build_network(edges, len(self.points))
        self.edge_weight = weight[source]
        self.degree = max(2 * len(edges) / len(self.points), 1.0)

    @cached_property
    def diffusion(self) -> sparse.csr_array:
        count = len(self.points)
        pairs = (self.network.tail, self.network.head)
        upper = sparse.csr_array((np.ones(len(pairs[0])), pairs), (count, count))
        matrix = upper + upper.T + sparse.eye_array(count)
        return sparse.csr_array(sparse.diags_array(1 / matrix.sum(axis=1)) @ matrix)

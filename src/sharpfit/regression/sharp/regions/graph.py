"""The connected neighbour graph on which regions are found."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sharpfit.fused.network import build_network
from sharpfit.neighbors.index import PointIndex
from sharpfit.neighbors.lists import NeighborLists
from sharpfit.regression.sample import invert_permutation
from sharpfit.regression.sharp.field.field import make_row_matrix
from sharpfit.regression.sharp.preprocessing.rows import merge_points

_MAX_SPACING_RATIO = 8.0
_DIFFUSION_NEIGHBORS = 8
_MIN_SITES = 10
_MAX_SITE_NODES = 100
# As a fraction of the typical distance between sites.
_MAX_SITE_RADIUS = 0.2


class RegionGraph:
    """The distinct points of some rows, joined to their nearest neighbours, or in a chain."""

    def __init__(self, row_points: np.ndarray, neighbor_count: int) -> None:
        points, node = merge_points(row_points)
        self._index = PointIndex.build(points, n_jobs=1)
        self.points = points[self._index.order]
        #: The node of each row.
        self.node = invert_permutation(self._index.order)[node]
        node_weight = np.ones(len(points))
        #: A label for each node, shared within a site: a small, tight cluster far from all others.
        self.site = np.arange(len(points))
        if points.shape[1] == 1 or len(points) < 3:
            order = np.argsort(self.points[:, 0]).astype(np.uint32)
            edges = np.column_stack([order[:-1], order[1:]])
        else:
            lists = self._index.find_nearest(np.arange(len(points)), neighbor_count)
            node_weight = np.sqrt(_weight_by_spacing(lists))
            edges = lists.build_edges()
            self.site = _label_sites(edges, self.points)
            edges = _connect_components(edges, self.points)
        self.network = build_network(edges, len(points))[0]
        self.edge_weight = node_weight[self.network.tail] * node_weight[self.network.head]
        #: The mean number of edges at a node.
        self.degree = max(2 * len(edges) / len(points), 1.0)

    @cached_property
    def diffusion(self) -> sparse.csr_array:
        """The matrix that replaces each node's value with the mean over it and its neighbours."""
        nodes = np.arange(len(self.points))
        count = min(_DIFFUSION_NEIGHBORS, len(nodes) - 1)
        lists = self._index.find_nearest(nodes, max(count, 1))
        columns = np.column_stack([nodes, lists.node[lists.start[:-1, None] + np.arange(count)]])
        return make_row_matrix(columns, np.full(columns.shape, 1 / (count + 1)), len(nodes))

    def split_components(self, label: np.ndarray) -> np.ndarray:
        """Give each connected part of each region its own label."""
        tail = self.network.tail
        head = self.network.head
        is_inside = label[tail] == label[head]
        return label_components(tail[is_inside], head[is_inside], len(label))


def label_components(tail: np.ndarray, head: np.ndarray, node_count: int) -> np.ndarray:
    """Return the connected component of each node, numbered from 0."""
    matrix = sparse.coo_array((np.ones(len(tail), bool), (tail, head)), (node_count, node_count))
    return connected_components(matrix, directed=False)[1]


def _weight_by_spacing(lists: NeighborLists) -> np.ndarray:
    """Weight the nodes, so that a border costs the same among sparse and dense rows.

    Fewer edges cross a border of unit length where rows are sparse. Unweighted, they would draw
    every border towards the sparser side. On a line the number does not fall.
    """
    counts = lists.counts
    if counts.min() < 2:
        return np.ones(len(counts))
    half = (counts + 1) // 2
    outer, inner = (lists.distance[lists.start[:-1] + rank - 1] for rank in (counts, half))
    dimension = np.log(counts / half).mean() / max(np.log(outer / inner).mean(), 1e-9)
    spacing = np.clip(outer / np.median(outer), 1 / _MAX_SPACING_RATIO, _MAX_SPACING_RATIO)
    return spacing ** np.clip(dimension - 1, 0, 1)


def _describe_components(
    component: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the components' sizes and centroids, and each node's distance from its centroid."""
    sizes = np.bincount(component)
    centroids = np.column_stack([np.bincount(component, axis) / sizes for axis in points.T])
    return sizes, centroids, np.linalg.norm(points - centroids[component], axis=1)


def _label_sites(edges: np.ndarray, points: np.ndarray) -> np.ndarray:
    component = label_components(edges[:, 0], edges[:, 1], len(points))
    sizes, centroids, offset = _describe_components(component, points)
    nodes = np.arange(len(points))
    if len(sizes) < _MIN_SITES:
        return nodes
    lists = PointIndex.build(centroids, n_jobs=1).find_nearest(np.arange(len(sizes)), 1)
    is_tight = np.bincount(component, offset) / sizes < _MAX_SITE_RADIUS * np.median(lists.distance)
    is_site = is_tight & (sizes <= _MAX_SITE_NODES)
    return np.where(is_site[component], len(points) + component, nodes)


def _connect_components(edges: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Join each component to those with the nearest centroids, until one is left."""
    while (component := label_components(edges[:, 0], edges[:, 1], len(points))).max():
        sizes, centroids, _ = _describe_components(component, points)
        index = PointIndex.build(centroids, n_jobs=1)
        lists = index.find_nearest(np.arange(len(sizes)), min(3, len(sizes) - 1))
        first, second = index.order[lists.build_edges()].T
        members = sparse.csr_array((np.ones(len(points)), (component, np.arange(len(points)))))
        # A bridge joins the facing sides, since a component may span several regions.
        tail = _find_nearest_members(members[first], points, centroids[second])
        head = _find_nearest_members(members[second], points, points[tail])
        edges = np.vstack([edges, np.column_stack([tail, head]).astype(np.uint32)])
    return edges


def _find_nearest_members(
    members: sparse.csr_array, points: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the node in each row of `members` that is nearest to that row of `targets`."""
    owner = np.repeat(np.arange(len(targets)), np.diff(members.indptr))
    distance = np.linalg.norm(points[members.indices] - targets[owner], axis=1)
    entries = np.flatnonzero(distance == np.minimum.reduceat(distance, members.indptr[:-1])[owner])
    return members.indices[entries[np.unique(owner[entries], return_index=True)[1]]]

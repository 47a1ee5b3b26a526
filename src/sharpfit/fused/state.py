"""The working memory of one solve."""

from typing import NamedTuple

import numpy as np

from sharpfit.fused.network import INDEX, Network

NONE = 2**32 - 1
#: The sides of a cut. Before any cut, a node's side is its region's root node.
ABOVE = NONE - 1
BELOW = NONE - 2
#: The rounding error of a sum, relative to the magnitude of its terms.
RELATIVE_ERROR = 4 * np.finfo(np.float64).eps

#: `next` and `previous` link siblings, or one label's active roots, in a circular list.
_LINK_FIELDS = ("parent", "parent_edge", "first_child", "next", "previous", "next_arc", "live_end")
_TREE_NODE = np.dtype([(name, INDEX) for name in _LINK_FIELDS], align=True)
#: The nodes of one label in one region.
_LAYER = np.dtype([("size", INDEX), ("first_root", INDEX)], align=True)


class State(NamedTuple):
    """The arrays that the compiled functions share. Positive flow runs from `tail` to `head`.

    `first_arc` has shape (n_nodes + 1,), `arcs` (2 * n_edges,), `flow` (n_edges,), and `capacity`
    (n_edges,) or (1,). Every other array has shape (n_nodes,).
    """

    first_arc: np.ndarray
    arcs: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    #: One value for each edge, or a single one for all, as `capacity_stride` (1 or 0) says.
    capacity: np.ndarray
    capacity_stride: np.uint32
    flow: np.ndarray
    excess: np.ndarray
    #: Each node's region, identified by its root node.
    region: np.ndarray
    #: At a region's root: its value, that value's rounding error bound, and its weight.
    level: np.ndarray
    tolerance: np.ndarray
    total_weight: np.ndarray
    #: Work arrays of the cuts; `cuts` describes their layout.
    nodes: np.ndarray
    queue: np.ndarray
    side: np.ndarray
    label: np.ndarray
    tree: np.ndarray
    layers: np.ndarray


class PartitionedGraph(NamedTuple):
    """The edges, and the arrays of `State` that describe the regions.

    Compiling and calling a function takes longer with each array that it receives.
    """

    tail: np.ndarray
    head: np.ndarray
    capacity: np.ndarray
    capacity_stride: np.uint32
    flow: np.ndarray
    region: np.ndarray
    level: np.ndarray
    tolerance: np.ndarray
    total_weight: np.ndarray

    @classmethod
    def from_state(cls, state: State, network: Network) -> PartitionedGraph:
        return cls(network.tail, network.head, *(getattr(state, it) for it in cls._fields[2:]))


def allocate_state(
    network: Network, y: np.ndarray, weight: np.ndarray, uniform_edges: bool
) -> State:
    """Allocate a state with zero flow and zero capacity."""
    n_nodes = len(y)
    n_edges = len(network.tail)
    values = {name: np.empty(n_nodes) for name in ("excess", "level", "tolerance", "total_weight")}
    indices = {
        name: np.empty(n_nodes, INDEX) for name in ("region", "nodes", "queue", "side", "label")
    }
    return State(
        first_arc=network.first_arc,
        arcs=network.arcs,
        y=y,
        weight=weight,
        capacity=np.zeros(1 if uniform_edges else n_edges),
        capacity_stride=INDEX(not uniform_edges),
        flow=np.zeros(n_edges),
        tree=np.empty(n_nodes, _TREE_NODE),
        layers=np.empty(n_nodes, _LAYER),
        **values,
        **indices,
    )

"""Initialises the partition from an approximate flow, found by coordinate descent."""

from functools import partial
from itertools import pairwise

import numpy as np

from sharpfit._core.jit import jit
from sharpfit._core.threads import ThreadPool
from sharpfit.fused import partition
from sharpfit.fused.network import BLOCK_SIZE, INDEX, Network
from sharpfit.fused.state import RELATIVE_ERROR, PartitionedGraph, State

_INITIAL_SWEEPS = 8
# If few edges saturate, the regions are too large for sweeps to find.
_SWEEPS_PER_SATURATION = 700
# The cuts' cost grows with the unrouted excess, measured in edge capacities per node.
_SWEEPS_PER_UNROUTED = 1500
_NEGLIGIBLE_UNROUTED = 0.012
# Above this edge density, a sweep costs more and the cuts find paths more easily.
_TYPICAL_EDGES_PER_NODE = 3
# Sweeps leave a boundary edge's flow oscillating just below its capacity.
_SATURATION_THRESHOLD = 0.85
_BLOCKS_IN_CACHE = 4
_SWEEPS_WHILE_CACHED = 4
# Bands save time on a large graph with wide regions, unless one plateau holds much of it.
_MIN_BANDED_NODES = 50_000
_MAX_BANDED_SATURATION = 0.15
_MAX_BAND_FRACTION = 1 / 3
#: Counts and relaxations. The last sweeps remove the oscillation that the first ones leave.
_BAND_SWEEPS = ((16, 1.8), (4, 1.0))
_BAND_WIDTH = 15  # in mean differences across an edge
_MAX_BANDS = 256
_SAMPLED_EDGES = 2000


def initialize_partition(
    state: State, network: Network, is_warm_start: bool, pool: ThreadPool
) -> np.ndarray | None:
    """Set the regions and their levels, sweeping while that is estimated to save time in the cuts.

    With `is_warm_start` there are no sweeps. Boundary edges may be slightly below saturation.
    If bands of similar values are a better start, return each node's band instead.
    """
    graph = PartitionedGraph.from_state(state, network)
    estimate = state.excess
    n_nodes = len(estimate)
    *block_ranges, cross_block_range = pairwise(network.block_start.tolist())
    repeats = _SWEEPS_WHILE_CACHED if len(block_ranges) > _BLOCKS_IN_CACHE else 1
    inverse_weight = 1 / (state.weight if np.ptp(state.weight) else state.weight[:1])
    sweep = partial(_run_sweeps, graph, estimate, inverse_weight)
    fraction = 1.0 if is_warm_start else _SATURATION_THRESHOLD

    def sweep_blocks(count: int, relaxation: float) -> None:
        for _ in range(0, count, repeats):
            pool.map(partial(sweep, relaxation, repeats), block_ranges)
            sweep(relaxation, 1, cross_block_range)

    def join(block: int) -> int:
        start, stop = (*block_ranges, cross_block_range)[block]
        nodes = (block * BLOCK_SIZE, min((block + 1) * BLOCK_SIZE, n_nodes))
        buffer = np.empty(stop - start, INDEX)
        return partition.join_unsaturated(graph, fraction, (start, stop), nodes, buffer)

    capacity = state.capacity.mean() if state.capacity.any() else np.inf
    edge_density = max(1, len(state.flow) / n_nodes / _TYPICAL_EDGES_PER_NODE)
    estimate[:] = 0
    if state.flow.any():
        _add_inflow(network.tail, network.head, state.flow, estimate)
    estimate /= state.weight
    estimate += state.y
    completed_sweeps = 0
    target_sweeps = 0 if is_warm_start else _INITIAL_SWEEPS
    may_use_bands = not is_warm_start and n_nodes >= _MIN_BANDED_NODES
    while True:
        sweep_blocks(target_sweeps - completed_sweeps, 2 - 8 / min(max(target_sweeps, 20), 160))
        joined = sum(pool.map(join, range(len(block_ranges)))) + join(len(block_ranges))
        saturated = 1 - joined / max(len(state.flow), 1)
        if may_use_bands and saturated < _MAX_BANDED_SATURATION:
            for count, relaxation in _BAND_SWEEPS:
                sweep_blocks(count, relaxation)
            if (band := _find_bands(graph, state.weight, estimate)) is not None:
                return band
        may_use_bands = False
        unrouted = partition.compute_region_levels(graph, state.weight, estimate)
        sweep_budget = min(
            _SWEEPS_PER_SATURATION * saturated,
            _SWEEPS_PER_UNROUTED * (unrouted / capacity / edge_density - _NEGLIGIBLE_UNROUTED),
        )
        if not 0 < target_sweeps < sweep_budget / edge_density:
            return None
        completed_sweeps = target_sweeps
        target_sweeps = 2 * target_sweeps


def _find_bands(
    graph: PartitionedGraph, weight: np.ndarray, estimate: np.ndarray
) -> np.ndarray | None:
    """Quantise `estimate` (n_nodes,) into bands many edges wide; None if they would not help."""
    edges = np.arange(0, len(graph.flow), len(graph.flow) // _SAMPLED_EDGES | 1)
    differences = np.abs(estimate[graph.tail[edges]] - estimate[graph.head[edges]])
    penalty = len(graph.flow) * np.mean(graph.capacity[edges * graph.capacity_stride] * differences)
    centered = estimate - np.average(estimate, weights=weight)
    # No multiple of `centered` then beats a constant, so most bands would have to be merged.
    if penalty >= np.sum(weight * centered**2):
        return None
    width = _BAND_WIDTH * differences.mean() + RELATIVE_ERROR
    position = np.clip(centered / width + _MAX_BANDS / 2, 0, _MAX_BANDS)
    # A plateau can straddle two bands, so test every interval of their width.
    sample = np.sort(position[graph.tail[edges]])
    counts = np.searchsorted(sample, sample + 1) - np.arange(len(sample))
    return position.astype(INDEX) if counts.max() < _MAX_BAND_FRACTION * len(sample) else None


@jit(_nrt=False)
def _add_inflow(tail: np.ndarray, head: np.ndarray, flow: np.ndarray, out: np.ndarray) -> None:
    """Add each node's net inflow to `out` (n_nodes,). The others have shape (n_edges,)."""
    for edge in range(len(tail)):
        out[tail[edge]] -= flow[edge]
        out[head[edge]] += flow[edge]


@jit(_nrt=False, fastmath={"contract", "nnan", "nsz"})
def _run_sweeps(
    graph: PartitionedGraph,
    estimate: np.ndarray,
    inverse_weight: np.ndarray,
    relaxation: float,
    repeats: int,
    edges: tuple[int, int],
) -> None:
    """Run over-relaxed coordinate descent on the flow of the index range `edges`.

    `estimate` (n_nodes,) holds the values that the flow implies. `inverse_weight` has shape
    (n_nodes,), or (1,) if all nodes have the same weight.
    """
    is_uniform = len(inverse_weight) == 1
    inverse_low = inverse_high = inverse_weight[0]
    step = relaxation / (inverse_low + inverse_high)
    for _ in range(repeats):
        for edge in range(np.uint64(edges[0]), np.uint64(edges[1])):
            low = graph.tail[edge]
            high = graph.head[edge]
            old_flow = graph.flow[edge]
            capacity = graph.capacity[edge * graph.capacity_stride]
            if not is_uniform:
                inverse_low = inverse_weight[low]
                inverse_high = inverse_weight[high]
                step = relaxation / (inverse_low + inverse_high)
            low_estimate = estimate[low]
            high_estimate = estimate[high]
            new_flow = min(
                max(old_flow + step * (low_estimate - high_estimate), -capacity), capacity
            )
            graph.flow[edge] = new_flow
            estimate[low] = low_estimate - (new_flow - old_flow) * inverse_low
            estimate[high] = high_estimate + (new_flow - old_flow) * inverse_high

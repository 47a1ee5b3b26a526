"""The exact solver: initialise a partition, solve each region by cuts, and merge violations."""

from itertools import pairwise

import numpy as np

from sharpfit._core.scaling import floor_to_power_of_two
from sharpfit._core.threads import ThreadPool, get_thread_count
from sharpfit.fused import certificate, cuts, partition
from sharpfit.fused.initialization import initialize_partition
from sharpfit.fused.network import INDEX, Network
from sharpfit.fused.state import ABOVE, PartitionedGraph, allocate_state

MAX_DUAL_GAP = 1e-10
_MAX_REFINEMENTS = 4
# A solve reuses the last flow, or also the last partition, within these ratios of penalties.
_MAX_FLOW_REUSE_RATIO = 8
_MAX_PARTITION_REUSE_RATIO = 2.1
_MAX_SATURATED_FRACTION = 0.35  # with more edges saturated, sweeps beat the last partition
_MAX_MERGE_ROUNDS = 24
_MERGE_PASSES = 3
_BATCH_NODES = 8192
_VISITS_PER_STEP = 8_000_000


def estimate_solver_bytes(n_nodes: float, n_edges: float) -> float:
    """Estimate the memory of a network and its solver."""
    return 160 * n_nodes + 72 * n_edges


class Solver:
    """Solves one problem at a sequence of penalties, each warm-started from the previous flow.

    The input is not validated. Increasing penalties are the fastest order.

    Parameters
    ----------
    network : Network
        The graph, without self-loops. The solver reorders its arcs.
    y, weight : ndarray of shape (n_nodes,)
        Finite values and positive weights.
    edge_weight : ndarray of shape (n_edges,), optional
        Non-negative weights, in the order of the network's edges.
    n_jobs : int or None, default=1
        The number of threads.
    """

    def __init__(
        self,
        network: Network,
        y: np.ndarray,
        weight: np.ndarray,
        edge_weight: np.ndarray | None = None,
        n_jobs: int | None = 1,
    ) -> None:
        self.network = network
        self._y_scale = compute_scale(y)
        self._gradient_scale = self._y_scale
        self._weight_scale = compute_scale(weight)
        weight = weight / self._weight_scale
        self.state = allocate_state(
            network, np.empty(len(y)), weight, uniform_edges=edge_weight is None
        )
        self._graph = PartitionedGraph.from_state(self.state, network)
        self.edge_weight = np.ones(1) if edge_weight is None else edge_weight
        self._thread_count = min(get_thread_count(n_jobs), len(y) // (2 * _BATCH_NODES) + 1)
        self._alpha = 0.0
        self.set_y(y)

    def set_y(self, y: np.ndarray) -> None:
        """Replace `y` with values of a similar magnitude, keeping the flow."""
        state = self.state
        np.divide(y, self._y_scale, out=state.y)
        # No edge of any solution needs to carry more.
        self._flow_limit = 2 * state.weight.sum() * np.ptp(state.y)

    @property
    def region(self) -> np.ndarray:
        """Each node's region in the last solution, identified by its root node."""
        return self.state.region

    def get_flow(self) -> np.ndarray:
        """Return the last solution's flow, from each edge's tail to its head."""
        return self.state.flow * (self._gradient_scale * self._weight_scale)

    def solve(self, alpha: float) -> np.ndarray:
        """Return the optimal value of each node at the penalty `alpha`."""
        state = self.state
        unsolved = np.ones(len(state.y), bool)
        with ThreadPool(self._thread_count) as pool:
            is_warm_start = self._set_penalty(float(alpha))
            band = initialize_partition(state, self.network, is_warm_start, pool)
            if band is not None:
                self._cut_bands(band, pool)
            boundary_edges = self._find_boundary_edges(pool)
            partition.saturate_boundary_edges(self._graph, np.concatenate(boundary_edges))
            self._merge_violating_regions(boundary_edges, unsolved, pool)
            return self._solve_partition(unsolved, pool)

    def solve_certified(self, alpha: float) -> tuple[np.ndarray, float]:
        """Return the solution and its duality gap, refined while that exceeds `MAX_DUAL_GAP`.

        With widely spread weights, large intermediate flows leave rounding errors in the final
        flow. Solving the regions again recomputes their excess, which removes those errors.
        """
        theta = self.solve(alpha)
        for _ in range(_MAX_REFINEMENTS):
            if (gap := self.compute_dual_gap()) <= MAX_DUAL_GAP:
                return theta, gap
            with ThreadPool(self._thread_count) as pool:
                theta = self._solve_partition(np.ones(len(theta), bool), pool)
        return theta, self.compute_dual_gap()

    def compute_dual_gap(self) -> float:
        """Return the relative duality gap of the last solution."""
        state = self.state
        theta = state.level.take(state.region, out=state.total_weight, mode="clip")
        edges = (self.network.tail, self.network.head, state.capacity, state.flow)
        return certificate.compute_duality_gap(state.y, state.weight, theta, *edges, state.excess)

    def _cut_bands(self, band: np.ndarray, pool: ThreadPool) -> None:
        """Cut each band once, and set the regions to the nodes between consecutive cuts.

        These cuts replace the first levels of the recursion, which are the slowest.
        """
        state = self.state
        partition.saturate_between_bands(self._graph, band)
        state.region[:] = band
        self._solve_regions(np.ones(len(band), bool), pool, cut_once=True)
        partition.saturate_between_bands(self._graph, band + (state.side == ABOVE))
        initialize_partition(state, self.network, True, pool)

    def _solve_partition(self, unsolved: np.ndarray, pool: ThreadPool) -> np.ndarray:
        """Solve the `unsolved` regions and merge violations, until there are none."""
        state = self.state
        for _ in range(_MAX_MERGE_ROUNDS):
            self._solve_regions(unsolved, pool)
            unsolved[:] = False
            boundary_edges = self._find_boundary_edges(pool)
            self._merge_violating_regions(boundary_edges, unsolved, pool)
            if not unsolved.any():
                break
        else:
            # Cuts from a single region need no merging, so this fallback is exact too.
            state.region[:] = 0
            unsolved[0] = True
            self._solve_regions(unsolved, pool)
            boundary_edges = self._find_boundary_edges(pool)
        edges = np.concatenate(boundary_edges)
        partition.merge_ties(self._graph, edges)
        return state.level.take(state.region) * self._y_scale

    def _set_penalty(self, alpha: float) -> bool:
        """Set the capacities, and return whether the last partition is a usable warm start."""
        state = self.state
        is_warm_start = False
        with np.errstate(over="ignore"):
            capacity = alpha * self.edge_weight / self._gradient_scale / self._weight_scale
        np.minimum(capacity, self._flow_limit, out=capacity)
        if self._alpha / _MAX_FLOW_REUSE_RATIO <= alpha <= self._alpha * _MAX_FLOW_REUSE_RATIO:
            saturated = partition.rescale_flow(self._graph, capacity)
            is_warm_start = (
                saturated < _MAX_SATURATED_FRACTION * len(state.flow)
                and alpha <= _MAX_PARTITION_REUSE_RATIO * self._alpha
            )
        else:
            state.flow[:] = 0
        state.capacity[:] = capacity
        self._alpha = alpha
        return is_warm_start

    def _find_boundary_edges(self, pool: ThreadPool) -> list[np.ndarray]:
        """Return the edges between regions, as one array for each block."""

        def find_in_block(edges: tuple[int, int]) -> np.ndarray:
            found = np.empty(edges[1] - edges[0], INDEX)
            return found[: partition.find_boundary_edges(self._graph, edges, found)]

        return pool.map(find_in_block, list(pairwise(self.network.block_start.tolist())))

    def _merge_violating_regions(
        self, boundary_edges: list[np.ndarray], unsolved: np.ndarray, pool: ThreadPool
    ) -> None:
        def find_in_block(edges: np.ndarray) -> np.ndarray:
            found = np.empty_like(edges)
            return found[: partition.find_violations(self._graph, edges, found)]

        for _ in range(_MERGE_PASSES):
            violations = np.concatenate(pool.map(find_in_block, boundary_edges))
            if not len(violations):
                return
            partition.merge_violating_regions(self._graph, violations, unsolved)

    def _process_tasks(self, stack: np.ndarray, n_tasks: int, budget: int) -> int:
        return cuts.process_tasks(self.state, stack, n_tasks, budget, None, None)

    def _solve_regions(
        self, unsolved: np.ndarray, pool: ThreadPool, cut_once: bool = False
    ) -> None:
        state = self.state
        n_nodes = len(unsolved)
        bounds = np.empty(n_nodes // _BATCH_NODES + 2, np.int64)
        bounds = bounds[: cuts.batch_regions(state, unsolved, _BATCH_NODES, bounds)]
        # Short steps keep Ctrl-C responsive, and distribute a large region's parts to threads.
        budget = _VISITS_PER_STEP if self._thread_count == 1 else min(_VISITS_PER_STEP, n_nodes)

        def process_batch(batch: np.ndarray) -> list[np.ndarray]:
            stack = np.empty(_get_task_sizes(batch).sum() // 2 + len(batch) + 1, cuts.TASK)
            stack[: len(batch)] = batch
            return _batch_tasks(stack[: self._process_tasks(stack, len(batch), budget)].copy())

        tasks = np.zeros(len(bounds) - 1, cuts.TASK)
        tasks["start"] = bounds[:-1]
        tasks["stop"] = bounds[1:]
        tasks["is_final"] = cut_once
        tasks["low"] = -np.inf
        tasks["high"] = np.inf
        pool.run_task_queue(
            process_batch, tasks[:, None], lambda batch: int(_get_task_sizes(batch[0]))
        )


def compute_scale(values: np.ndarray) -> float:
    """Return the power of two that scales the largest magnitude of `values` into [1, 2)."""
    return floor_to_power_of_two(max(values.max(), -values.min()))


def _get_task_sizes(tasks: np.ndarray) -> np.ndarray:
    return tasks["stop"] - tasks["start"]


def _batch_tasks(tasks: np.ndarray) -> list[np.ndarray]:
    """Sort `tasks` by decreasing size, and group the small ones into batches."""
    if len(tasks) <= 1:
        return [tasks] * len(tasks)
    tasks = tasks[np.argsort(-_get_task_sizes(tasks), kind="stable")]
    batch = (np.cumsum(_get_task_sizes(tasks)) - _get_task_sizes(tasks)) // _BATCH_NODES
    return np.split(tasks, np.flatnonzero(np.diff(batch)) + 1)

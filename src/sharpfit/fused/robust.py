"""The exact solver for the quantile and Huber losses."""

from dataclasses import replace

import numpy as np

from sharpfit._core.threads import ThreadPool
from sharpfit.fused import cuts
from sharpfit.fused.losses import Loss, Observations, find_node_optima
from sharpfit.fused.network import INDEX, Network
from sharpfit.fused.solver import Solver, compute_scale


class RobustSolver(Solver):
    """A `Solver` whose cuts take their supplies from the derivative of a robust loss.

    Parameters
    ----------
    network : Network
        The graph, without self-loops. The solver reorders its arcs.
    loss : Loss
        The quantile or Huber loss.
    node, y, weight : ndarray of shape (n_rows,)
        Each row's node, finite value and positive weight. Every node has at least one row.
    edge_weight : ndarray of shape (n_edges,), optional
        Non-negative weights, in the order of the network's edges.
    n_jobs : int or None, default=1
        The number of threads.
    """

    def __init__(
        self,
        network: Network,
        loss: Loss,
        node: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        edge_weight: np.ndarray | None = None,
        n_jobs: int | None = 1,
    ) -> None:
        totals = np.bincount(node, weight)
        super().__init__(network, np.zeros(len(totals)), totals, edge_weight, n_jobs)
        self._y_scale = compute_scale(y)
        self._gradient_scale = loss.get_gradient_scale(self._y_scale)
        order = np.argsort(node, kind="stable")
        y = y[order] / self._y_scale
        # No residual exceeds the scaled range of 4, so a larger threshold changes nothing.
        delta = min(max(float(loss.delta) / self._y_scale, np.finfo(float).tiny), 4.0)
        quantile = float(loss.quantile)
        shape = (0.0, quantile - 1, quantile) if loss.name == "quantile" else (delta, -delta, delta)
        first_row = np.append(0, np.cumsum(np.bincount(node))).astype(INDEX)
        weight = weight[order] / self._weight_scale
        self._rows = Observations(first_row, y, weight, *shape, y.min(), y.max())
        self._row_node = node[order]
        self._loss = replace(loss, delta=delta)
        self._flow_limit = 2 * weight.sum() * (shape[2] - shape[1])

    def solve(self, alpha: float) -> np.ndarray:
        """Return an optimal value of each node at the penalty `alpha`."""
        self._set_penalty(float(alpha))
        self.state.region[:] = 0
        with ThreadPool(self._thread_count) as pool:
            return self._solve_partition(np.ones(len(self.region), bool), pool)

    def compute_dual_gap(self) -> float:
        """Return the relative duality gap of the last solution."""
        state = self.state
        rows = self._rows
        (tail, head, *_) = self.network
        theta = state.level.take(state.region)
        outflow = np.zeros(len(theta))
        outflow += np.bincount(tail, state.flow, len(theta))
        outflow -= np.bincount(head, state.flow, len(theta))
        # Each node's term of the dual is attained at `optimum`, within the range of y.
        optimum = np.empty(len(theta))
        find_node_optima(rows, outflow, np.empty(len(rows.y), INDEX), optimum)
        losses, optimal_losses = (
            rows.weight * self._loss.compute_values(rows.y - level.take(self._row_node))
            for level in (theta, optimum)
        )
        node_gaps = np.bincount(self._row_node, losses - optimal_losses)
        node_gaps += outflow * (theta - optimum)
        difference = theta.take(tail) - theta.take(head)
        penalties = state.capacity * np.abs(difference)
        gap = np.abs(node_gaps).sum() + np.sum(penalties - state.flow * difference)
        objective = losses.sum() + penalties.sum()
        return float(gap / objective) if objective > 0 else 0.0

    def _process_tasks(self, stack: np.ndarray, n_tasks: int, budget: int) -> int:
        active = np.empty(len(self._rows.y), INDEX)
        return cuts.process_tasks(self.state, stack, n_tasks, budget, self._rows, active)

    def _solve_regions(
        self, unsolved: np.ndarray, pool: ThreadPool, cut_once: bool = False
    ) -> None:
        super()._solve_regions(unsolved, pool, cut_once)
        # The tolerance bounds the error of the supplies, which does not carry over to the levels.
        self.state.tolerance[:] = 0


def make_solver(
    network: Network,
    loss: Loss,
    node: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    edge_weight: np.ndarray | None = None,
    n_jobs: int | None = 1,
) -> Solver:
    """Return the solver for any `loss`. The arguments are those of `RobustSolver`."""
    if not loss.is_squared:
        return RobustSolver(network, loss, node, y, weight, edge_weight, n_jobs)
    n_nodes = len(network.first_arc) - 1
    if len(node) == n_nodes:
        means, totals = np.empty((2, n_nodes))
        means[node] = y
        totals[node] = weight
    else:
        totals = np.bincount(node, weight)
        means = np.bincount(node, weight / totals.take(node) * y)
    return Solver(network, means, totals, edge_weight, n_jobs)

"""`fused_lasso` and `fused_lasso_path`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sharpfit._core.memory import check_memory
from sharpfit._core.threads import get_thread_count
from sharpfit._core.validation import check_non_negative, check_sample_weight, check_vector
from sharpfit.fused.certificate import renumber_regions
from sharpfit.fused.chain import solve_chain
from sharpfit.fused.edges import check_edges, make_grid_edges
from sharpfit.fused.forest import find_forest, solve_forest
from sharpfit.fused.losses import Loss
from sharpfit.fused.network import build_network, number_nodes_locally, scatter_flow
from sharpfit.fused.robust import make_solver
from sharpfit.fused.solver import MAX_DUAL_GAP, estimate_solver_bytes

# A zero weight leaves a node's value undetermined. It is replaced with this fraction of the
# smallest positive weight, which changes the other values only by rounding.
_ZERO_WEIGHT_FRACTION = 2.0**-48
_MAX_WEIGHT_RATIO = 1e20
_MAX_DIRECT_MAGNITUDE = 1e50
_MAX_DIRECT_GAP = 1e-13


@dataclass(frozen=True, eq=False)
class FusedLassoResult:
    """A fused lasso solution and its optimality certificate.

    Attributes
    ----------
    theta : ndarray of shape (n_nodes,)
        The value of each node.
    labels : ndarray of int, of shape (n_nodes,)
        The connected fused region of each node, numbered in order of appearance.
    flow : ndarray of shape (n_edges,)
        The dual variable of each edge, from its first node to its second. Its magnitude is at most
        `alpha * edge_weight`, and a node's net outflow is `weight * (y - theta)`, or for
        another loss `weight` times a subgradient at that residual.
    dual_gap : float
        The primal objective minus the dual objective, relative to the primal.
    edges : ndarray of int, of shape (n_edges, 2)
        The edges that `flow` refers to.

    Examples
    --------
    >>> fused_lasso([0.0, 4.0], [[0, 1]], alpha=1).flow
    array([-1.])
    """

    theta: np.ndarray
    labels: np.ndarray
    flow: np.ndarray
    dual_gap: float
    _edges: np.ndarray | None = field(repr=False)

    @cached_property
    def edges(self) -> np.ndarray:
        """The edges that `flow` refers to. Those of a series are built on first use."""
        return make_grid_edges(self.theta.shape) if self._edges is None else self._edges


def fused_lasso(
    y: ArrayLike,
    edges: Any,
    alpha: float,
    *,
    sample_weight: ArrayLike | None = None,
    edge_weight: ArrayLike | None = None,
    loss: str = "squared_error",
    quantile: float = 0.5,
    delta: float = 1.0,
    n_jobs: int | None = None,
) -> FusedLassoResult:
    """Minimise  Σ w_i loss(y_i - θ_i) + alpha Σ c_ij abs(θ_i - θ_j)  exactly, on any graph.

    Parameters
    ----------
    y : array-like of shape (n_nodes,)
        The value observed at each node.
    edges : int array of shape (n_edges, 2), sparse matrix of shape (n_nodes, n_nodes), or None
        In an array, a repeated edge counts each time. In an adjacency matrix, a pair counts once,
        with the larger of its two entries as c. None joins each node to the next, as in a series.
    alpha : float
        The penalty, at least zero.
    sample_weight : array-like of shape (n_nodes,), optional
        The weights w. A node of weight zero takes its value from its neighbours.
    edge_weight : float or array-like of shape (n_edges,), optional
        The weights c, for an array of edges.
    loss : {"squared_error", "quantile", "huber"}, default="squared_error"
        The loss of a residual r: r² / 2, the pinball loss r (quantile - [r < 0]), or r² / 2 up to
        `delta` and linear beyond. The last two can have several minimisers; one is returned.
    quantile : float, default=0.5
        The quantile that `loss="quantile"` estimates, between 0 and 1.
    delta : float, default=1.0
        The threshold of `loss="huber"`, in the units of y.
    n_jobs : int, optional
        The number of threads; by default every free core. The result does not depend on it.

    Returns
    -------
    FusedLassoResult
        The solution, its regions and its duality gap.

    Raises
    ------
    ValueError
        If the input is invalid, or if positive weights span a ratio above 1e20 and rounding then
        leaves a duality gap above 1e-10.

    References
    ----------
    .. [1] Hochbaum (2008). The pseudoflow algorithm: a new algorithm for the maximum-flow problem.
       Operations Research 56(4). https://doi.org/10.1287/opre.1080.0524

    Examples
    --------
    >>> result = fused_lasso([0.0, 0.2, 5.0, 5.1], [[0, 1], [1, 2], [2, 3]], alpha=0.5)
    >>> result.theta
    array([0.35, 0.35, 4.8 , 4.8 ])
    >>> result.labels
    array([0, 0, 1, 1])
    """
    if not isinstance(alpha, Real) or not 0 <= float(alpha) < np.inf:
        raise ValueError(f"alpha must be a finite, non-negative number, not {alpha!r}.")
    checked_loss = Loss(loss, quantile, delta)
    return _solve_path(y, edges, [float(alpha)], sample_weight, edge_weight, checked_loss, n_jobs)[
        0
    ]


def fused_lasso_path(
    y: ArrayLike,
    edges: Any,
    alphas: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    edge_weight: ArrayLike | None = None,
    loss: str = "squared_error",
    quantile: float = 0.5,
    delta: float = 1.0,
    n_jobs: int | None = None,
) -> list[FusedLassoResult]:
    """Solve `fused_lasso` at several penalties, each warm-started from the next smaller one.

    Parameters
    ----------
    y : array-like of shape (n_nodes,)
        The value observed at each node.
    edges : int array of shape (n_edges, 2), sparse matrix of shape (n_nodes, n_nodes), or None
        In an array, a repeated edge counts each time. In an adjacency matrix, a pair counts once,
        with the larger of its two entries as c. None joins each node to the next, as in a series.
    alphas : array-like of shape (n_alphas,)
        The penalties, each at least zero, in any order.
    sample_weight : array-like of shape (n_nodes,), optional
        The weights w. A node of weight zero takes its value from its neighbours.
    edge_weight : float or array-like of shape (n_edges,), optional
        The weights c, for an array of edges.
    loss : {"squared_error", "quantile", "huber"}, default="squared_error"
        The loss of a residual r: r² / 2, the pinball loss r (quantile - [r < 0]), or r² / 2 up to
        `delta` and linear beyond. The last two can have several minimisers; one is returned.
    quantile : float, default=0.5
        The quantile that `loss="quantile"` estimates, between 0 and 1.
    delta : float, default=1.0
        The threshold of `loss="huber"`, in the units of y.
    n_jobs : int, optional
        The number of threads; by default every free core. The result does not depend on it.

    Returns
    -------
    list of FusedLassoResult
        One result for each penalty, in the order of `alphas`.

    Examples
    --------
    >>> [result.theta for result in fused_lasso_path([0.0, 4.0], [[0, 1]], alphas=[1, 10])]
    [array([1., 3.]), array([2., 2.])]
    """
    checked_loss = Loss(loss, quantile, delta)
    alphas = check_non_negative(alphas, "alphas")
    order = np.argsort(alphas, kind="stable")
    results = _solve_path(
        y, edges, alphas[order].tolist(), sample_weight, edge_weight, checked_loss, n_jobs
    )
    return [results[position] for position in np.argsort(order)]


def _solve_path(
    y: ArrayLike,
    edges: Any,
    alphas: list[float],
    sample_weight: ArrayLike | None,
    edge_weight: ArrayLike | None,
    loss: Loss,
    n_jobs: int | None,
) -> list[FusedLassoResult]:
    """Validate the graph and its data, and solve at the valid, increasing penalties `alphas`."""
    y = check_vector(y, "y")
    if not len(y):
        raise ValueError("y is empty; at least one node is required.")
    weight = np.ones(1) if sample_weight is None else check_sample_weight(sample_weight, len(y))
    pairs, edge_weight = check_edges(edges, edge_weight, len(y))
    n_edges = len(y) - 1 if pairs is None else len(pairs)
    check_memory(
        estimate_solver_bytes(len(y), n_edges) + len(alphas) * (16 * len(y) + 8 * n_edges),
        f"Solving on {len(y):,} nodes and {n_edges:,} edges",
        "Use a smaller graph or fewer penalties.",
    )
    if n_jobs is not None:
        get_thread_count(n_jobs)  # Validates n_jobs, which a direct solver does not use.
    solver_weight = weight
    if sample_weight is not None and not weight.all():
        y, solver_weight = _replace_zero_weights(y, weight, pairs)
    problem = (y, solver_weight, pairs, edge_weight)
    results: list[FusedLassoResult] = []
    if loss.is_squared and 0 < n_edges < len(y):
        results += _solve_directly(*problem, alphas)
    if len(results) < len(alphas):
        results += _solve_by_cuts(*problem, alphas[len(results) :], loss, n_jobs)
    if (gap := max((result.dual_gap for result in results), default=0)) > MAX_DUAL_GAP:
        _check_weight_range(weight, "sample_weight", gap)
        _check_weight_range(edge_weight, "edge_weight", gap)
    return results


def _check_weight_range(weight: np.ndarray | None, parameter: str, gap: float) -> None:
    positive = np.ones(1) if weight is None else weight[weight > 0]
    if positive.max(initial=0) / _MAX_WEIGHT_RATIO > positive.min(initial=np.inf):
        raise ValueError(
            f"{parameter} ranges from {positive.min():g} to {positive.max():g}, and rounding "
            f"leaves a duality gap of {gap:.1g}. A gap of {MAX_DUAL_GAP:g} needs positive weights "
            f"within a ratio of {_MAX_WEIGHT_RATIO:g}."
        )


def _solve_directly(
    y: np.ndarray,
    weight: np.ndarray,
    pairs: np.ndarray | None,
    edge_weight: np.ndarray | None,
    alphas: list[float],
) -> Iterator[FusedLassoResult]:
    """Yield the solutions on a chain or forest, until rounding leaves one uncertified."""
    y_min, y_max = _find_range(y)
    min_weight, max_weight = _find_range(weight)
    # The direct solvers do not rescale their input.
    magnitudes = (max(y_max, -y_min), min_weight, max_weight)
    if min(magnitudes) < 1 / _MAX_DIRECT_MAGNITUDE or max(magnitudes) > _MAX_DIRECT_MAGNITUDE:
        return
    if pairs is None:
        solve = solve_chain
    elif forest := find_forest(pairs, len(y)):
        solve = partial(solve_forest, forest, pairs)
    else:
        return
    flow_limit = 2 * len(y) * max_weight * (y_max - y_min)
    for alpha in alphas:
        if edge_weight is None:
            capacity = np.array([min(alpha, flow_limit)])
        else:
            with np.errstate(over="ignore"):
                capacity = np.minimum(alpha * edge_weight, flow_limit)
        theta, labels, flow, gap = solve(y, weight, capacity)
        if not gap <= _MAX_DIRECT_GAP:
            return
        yield FusedLassoResult(theta, labels, flow, gap, pairs)


def _find_range(values: np.ndarray) -> tuple[float, float]:
    """Return the least and greatest value. On short vectors, `min` and `max` are slower."""
    return values.item(values.argmin()), values.item(values.argmax())


def _solve_by_cuts(
    y: np.ndarray,
    weight: np.ndarray,
    pairs: np.ndarray | None,
    edge_weight: np.ndarray | None,
    alphas: list[float],
    loss: Loss,
    n_jobs: int | None,
) -> Iterator[FusedLassoResult]:
    pairs = make_grid_edges(y.shape) if pairs is None else pairs
    weight = np.broadcast_to(weight, len(y))
    is_edge = pairs[:, 0] != pairs[:, 1]
    rows = slice(None) if is_edge.all() else is_edge
    number = number_nodes_locally(pairs[rows], len(y))
    endpoints = number.take(pairs[rows].astype(np.intp, copy=False))
    network, source = build_network(endpoints, len(y))
    local_edge_weight = None if edge_weight is None else edge_weight[rows][source]
    solver = make_solver(network, loss, number, y, weight, local_edge_weight, n_jobs)
    for alpha in alphas:
        theta, gap = solver.solve_certified(alpha)
        flow = edge_flow = np.empty(len(endpoints))
        scatter_flow(endpoints, source, solver.get_flow(), edge_flow)
        if len(endpoints) < len(pairs):
            flow = np.zeros(len(pairs))
            flow[rows] = edge_flow
        labels = renumber_regions(solver.region.take(number))
        yield FusedLassoResult(theta.take(number), labels, flow, gap, pairs)


def _replace_zero_weights(
    y: np.ndarray, weight: np.ndarray, pairs: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    pairs = make_grid_edges(y.shape) if pairs is None else pairs
    has_edge = np.bincount(pairs.ravel().astype(np.intp), minlength=len(y)) > 0
    y = np.where((weight == 0) & has_edge, np.median(y[weight > 0]), y)
    return y, np.maximum(weight, _ZERO_WEIGHT_FRACTION * weight[weight > 0].min())

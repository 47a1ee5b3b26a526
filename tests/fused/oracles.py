"""Independent reference implementations for the fused lasso."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


def compute_objective(theta, y, edges, alpha, weight=1.0, edge_weight=1.0):
    jumps = np.abs(theta[edges[:, 0]] - theta[edges[:, 1]])
    return np.sum(weight * (y - theta) ** 2) / 2 + alpha * np.sum(edge_weight * jumps)


def solve_with_cvxpy(y, edges, alpha, weight=1.0, edge_weight=1.0):
    import cvxpy

    theta = cvxpy.Variable(len(y))
    loss = cvxpy.sum(cvxpy.multiply(weight, cvxpy.square(y - theta))) / 2
    jumps = cvxpy.abs(theta[edges[:, 0]] - theta[edges[:, 1]])
    penalty = alpha * cvxpy.sum(cvxpy.multiply(edge_weight, jumps))
    problem = cvxpy.Problem(cvxpy.Minimize(loss + penalty))
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    return theta.value


def assert_optimal(result, y, edges, alpha, weight=1.0, edge_weight=1.0):
    """Assert a feasible flow, a closed gap, and labels that are the components of equal value."""
    n = len(y)
    assert np.all(np.abs(result.flow) <= alpha * edge_weight)
    outflow = np.bincount(edges[:, 0], result.flow, n) - np.bincount(edges[:, 1], result.flow, n)
    dual = result.flow @ (y[edges[:, 0]] - y[edges[:, 1]]) - np.sum(outflow**2 / weight) / 2
    primal = compute_objective(result.theta, y, edges, alpha, weight, edge_weight)
    assert primal - dual <= 1e-10 * primal
    assert result.dual_gap <= 1e-10
    fused = edges[result.theta[edges[:, 0]] == result.theta[edges[:, 1]]]
    count, components = connected_components(
        sparse.coo_array((np.ones(len(fused)), fused.T), (n, n))
    )
    assert len(set(zip(components, result.labels, strict=True))) == count == result.labels.max() + 1


def make_robust_objective(node, y, weight, edges, capacity, loss, quantile=0.5, delta=1.0):
    """Return a CVXPY variable and the objective of the rows `y`, which belong to `node`."""
    import cvxpy

    theta = cvxpy.Variable(node.max() + 1)
    residual = y - theta[node]
    if loss == "quantile":
        losses = cvxpy.maximum(quantile * residual, (quantile - 1) * residual)
    else:
        losses = cvxpy.huber(residual, delta) / 2
    jumps = cvxpy.abs(theta[edges[:, 0]] - theta[edges[:, 1]])
    return theta, weight @ losses + cvxpy.sum(cvxpy.multiply(capacity, jumps))

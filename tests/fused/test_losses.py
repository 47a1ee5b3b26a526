import cvxpy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sharpfit import fused_lasso, fused_lasso_path
from sharpfit.fused.losses import Loss
from sharpfit.fused.network import INDEX, build_network
from sharpfit.fused.robust import RobustSolver
from tests.fused.oracles import make_robust_objective
from tests.fused.test_solver import make_grid, make_random_problem

LOSSES = [
    {"loss": "quantile"},
    {"loss": "quantile", "quantile": 0.9},
    {"loss": "huber", "delta": 0.3},
]


def compute_bounds(result, y, edges, alpha, weight, edge_weight, loss, quantile=0.5, delta=1.0):
    """Return the primal and dual objectives, after asserting that the flow is feasible."""
    assert np.all(np.abs(result.flow) <= alpha * edge_weight)
    outflow = np.bincount(edges[:, 0], result.flow, len(y))
    outflow = outflow - np.bincount(edges[:, 1], result.flow, len(y))
    low, high = (quantile - 1, quantile) if loss == "quantile" else (-delta, delta)
    supply = np.clip(outflow / weight, low, high)
    assert_allclose(supply * weight, outflow, atol=1e-12 * weight.sum())
    residual = y - result.theta
    if loss == "quantile":
        losses = np.maximum(low * residual, high * residual)
    else:
        size = np.abs(residual)
        losses = np.where(size < delta, size**2 / 2, delta * (size - delta / 2))
    jumps = np.abs(result.theta[edges[:, 0]] - result.theta[edges[:, 1]])
    dual = outflow @ y - (loss == "huber") * (weight @ supply**2) / 2
    return weight @ losses + alpha * np.sum(edge_weight * jumps), dual


@pytest.mark.parametrize("options", LOSSES)
@pytest.mark.parametrize("alpha", [0.05, 0.4])
@pytest.mark.parametrize("seed", range(2))
def test_objective_agrees_with_cvxpy(options, alpha, seed):
    y, edges, weight, edge_weight = make_random_problem(seed)
    result = fused_lasso(y, edges, alpha, sample_weight=weight, edge_weight=edge_weight, **options)
    theta, objective = make_robust_objective(
        np.arange(len(y)), y, weight, edges, alpha * edge_weight, **options
    )
    expected = cvxpy.Problem(cvxpy.Minimize(objective)).solve(solver="CLARABEL")
    theta.value = result.theta
    assert objective.value == pytest.approx(expected, rel=1e-6)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(1, 200),
    has_ties=st.booleans(),
    log_range=st.sampled_from([0, 1, 4]),
    alphas=st.lists(st.sampled_from([0, 1e-6, 0.1, 0.25, 1 / 3, 0.5, 1, 9, 1e12]), max_size=4),
    options=st.sampled_from(LOSSES),
)
def test_random_graphs_are_certified(seed, n, has_ties, log_range, alphas, options):
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=n) / 10 if has_ties else rng.standard_cauchy(n)
    starts = rng.integers(n, size=rng.integers(4 * n))
    edges = np.column_stack([starts, (starts + rng.integers(9, size=len(starts))) % n])
    weight = 10.0 ** rng.uniform(-log_range, log_range, n)
    edge_weight = 10.0 ** rng.uniform(-log_range, log_range, len(edges))
    results = fused_lasso_path(
        y, edges, alphas, sample_weight=weight, edge_weight=edge_weight, **options
    )
    for alpha, result in zip(alphas, results, strict=True):
        primal, dual = compute_bounds(result, y, edges, alpha, weight, edge_weight, **options)
        assert primal == pytest.approx(dual, rel=1e-9, abs=1e-13 * weight.sum())
        assert result.dual_gap <= 1e-10
        is_fused = np.equal(*result.theta[edges.T])
        assert_array_equal(np.equal(*result.labels[edges.T]), is_fused)


@pytest.mark.parametrize("options", LOSSES)
def test_size_of_an_outlier_has_no_effect(options):
    y = np.random.default_rng(0).normal(size=400)
    moderate, extreme = (
        fused_lasso(np.r_[outlier, y[1:]], make_grid(400), 0.531, **options)
        for outlier in (100, 1e30)
    )
    assert_allclose(extreme.theta, moderate.theta, atol=1e-12)
    assert extreme.dual_gap <= 1e-10


def test_large_penalty_gives_the_sample_quantile():
    y = np.random.default_rng(0).normal(size=225)
    result = fused_lasso(y, make_grid(225), 1e6, loss="quantile", quantile=0.3)
    assert_array_equal(result.theta, np.quantile(y, 0.3, method="inverted_cdf"))


def test_large_huber_threshold_gives_the_squared_error():
    y = np.random.default_rng(0).normal(size=400)
    result = fused_lasso(y, make_grid(400), 0.5, loss="huber", delta=1e300)
    assert_allclose(result.theta, fused_lasso(y, make_grid(400), 0.5).theta, atol=1e-12)


def test_solution_is_independent_of_thread_count():
    n = 200**2
    y = np.sin(np.arange(n) / 3000) + np.random.default_rng(0).standard_cauchy(n)
    serial, threaded = (
        fused_lasso(y, make_grid(n), 0.3, loss="quantile", n_jobs=n_jobs) for n_jobs in (1, 3)
    )
    assert serial.dual_gap <= 1e-10
    assert_array_equal(serial.theta, threaded.theta)


def test_gap_detects_a_suboptimal_solution():
    y = np.random.default_rng(0).normal(size=100)
    network = build_network(make_grid(100).astype(INDEX), 100)[0]
    solver = RobustSolver(network, Loss("quantile"), np.arange(100), y, np.ones(100))
    solver.solve(0.2)
    solver.state.level[:] += 0.2
    assert solver.compute_dual_gap() > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "l1"}, "loss must be one of .* got 'l1'"),
        ({"loss": "quantile", "quantile": 1}, "quantile must be above 0 and below 1; got 1"),
        ({"loss": "huber", "delta": 0}, "delta must be a positive number; got 0"),
        ({"quantile": 0.9}, 'quantile=0.9 needs loss="quantile"'),
    ],
)
def test_invalid_loss_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        fused_lasso([0, 1], [[0, 1]], 1, **options)

import dataclasses
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sharpfit import fused_lasso, fused_lasso_path
from sharpfit.fused import initialization, solver
from tests.fused.oracles import assert_optimal, compute_objective, solve_with_cvxpy


def make_chain(n):
    return np.column_stack([np.arange(n - 1), np.arange(1, n)])


def make_star(n):
    return np.column_stack([np.zeros(n - 1, int), np.arange(1, n)])


def make_grid(n):
    index = np.arange(n).reshape(int(n**0.5), -1)
    pairs = [(index[1:], index[:-1]), (index[:, 1:], index[:, :-1])]
    return np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])


def make_random_problem(seed, n=40):
    rng = np.random.default_rng(seed)
    edges = rng.integers(n, size=(rng.integers(1, 3 * n), 2))
    return rng.normal(size=n), edges, rng.uniform(0.2, 3, n), rng.uniform(0, 2, len(edges))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("alpha", [0.05, 0.6])
def test_agrees_with_cvxpy(seed, alpha):
    y, edges, weight, edge_weight = make_random_problem(seed)
    result = fused_lasso(y, edges, alpha, sample_weight=weight, edge_weight=edge_weight)
    expected = solve_with_cvxpy(y, edges, alpha, weight, edge_weight)
    assert_allclose(result.theta, expected, atol=1e-5)


@settings(max_examples=400)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(1, 200),
    has_ties=st.booleans(),
    log_range=st.sampled_from([0, 1, 4]),
    alphas=st.lists(st.sampled_from([0, 1e-6, 0.1, 0.25, 1 / 3, 0.5, 1, 2, 9, 1e12]), max_size=4),
)
def test_random_graphs_are_solved_along_any_path(seed, n, has_ties, log_range, alphas):
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=n) / 10 if has_ties else rng.normal(size=n)
    starts = rng.integers(n, size=rng.integers(4 * n))
    edges = np.column_stack(
        [starts, (starts + rng.integers(rng.integers(2, 30), size=len(starts))) % n]
    )
    weight = 10.0 ** rng.uniform(-log_range, log_range, n)
    edge_weight = 10.0 ** rng.uniform(-log_range, log_range, len(edges))
    results = fused_lasso_path(y, edges, alphas, sample_weight=weight, edge_weight=edge_weight)
    for alpha, result in zip(alphas, results, strict=True):
        assert_optimal(result, y, edges, alpha, weight, edge_weight)
        cold_result = fused_lasso(y, edges, alpha, sample_weight=weight, edge_weight=edge_weight)
        assert_allclose(result.theta, cold_result.theta, atol=1e-7)
        if not log_range:
            assert_array_equal(result.labels, cold_result.labels)


@pytest.mark.parametrize("make_edges", [make_chain, make_star, make_grid])
@pytest.mark.parametrize("alpha", [0.3, 5])
def test_large_graph_solution_is_independent_of_thread_count(make_edges, alpha):
    n = 400**2
    y = np.sin(np.arange(n) / 9000) + np.random.default_rng(0).normal(size=n)
    serial, threaded = (fused_lasso(y, make_edges(n), alpha, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert_optimal(serial, y, make_edges(n), alpha)
    assert_array_equal(serial.theta, threaded.theta)
    assert_array_equal(serial.flow, threaded.flow)


def test_multi_block_solution_is_independent_of_thread_count():
    n = 600**2
    y = np.sin(np.arange(n) / 9000) + np.random.default_rng(0).normal(size=n)
    serial, threaded = (fused_lasso(y, make_grid(n), 0.6, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert_optimal(serial, y, make_grid(n), 0.6)
    assert_array_equal(serial.flow, threaded.flow)


@pytest.mark.parametrize(("name", "value"), [("_MAX_MERGE_ROUNDS", 0), ("_VISITS_PER_STEP", 1)])
def test_fallback_and_resumed_cuts_are_exact(monkeypatch, name, value):
    monkeypatch.setattr(solver, name, value)
    y = np.random.default_rng(0).normal(size=400)
    assert_optimal(fused_lasso(y, make_grid(400), 0.7), y, make_grid(400), 0.7)


@pytest.mark.parametrize("seed", range(12))
def test_arbitrary_bands_give_the_exact_solution(monkeypatch, seed):
    _, edges, weight, edge_weight = make_random_problem(seed, 200)
    rng = np.random.default_rng(seed)
    y = rng.normal(size=200)
    bands = [rng.integers(6, size=200, dtype=np.uint32)]
    monkeypatch.setattr(initialization, "_MIN_BANDED_NODES", 0)
    monkeypatch.setattr(initialization, "_MAX_BANDED_SATURATION", 2)
    monkeypatch.setattr(initialization, "_find_bands", lambda *_: bands.pop())
    edges = np.vstack([edges, make_grid(196)])
    edge_weight = np.resize(edge_weight, len(edges))
    result = fused_lasso(y, edges, 0.3, sample_weight=weight, edge_weight=edge_weight)
    assert not bands
    assert_optimal(result, y, edges, 0.3, weight, edge_weight)


@pytest.mark.parametrize("slope", [0, 1])
def test_large_ramp_has_flat_ends_of_known_width(slope):
    y = slope * np.arange(240).repeat(240)
    # Each column is a chain, whose first 4 rows fuse at (0 + 1 + 2 + 3 + alpha) / 4.
    theta = fused_lasso(y, make_grid(240**2), 8).theta
    assert_allclose(theta, np.clip(y, slope * 3.5, slope * 235.5), atol=1e-10)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (255, 7), (1, 1e9)])
def test_solution_is_affine_equivariant(scale, offset):
    y = np.random.default_rng(1).integers(64, size=900) / 16
    reference = fused_lasso(y, make_grid(900), 0.7)
    transformed = fused_lasso(y * scale + offset, make_grid(900), 0.7 * scale)
    assert_allclose(
        (transformed.theta - offset) / scale, reference.theta, atol=1e-12 + offset * 1e-15
    )
    assert_array_equal(transformed.labels, reference.labels)
    assert transformed.dual_gap <= 1e-10


def test_outlier_does_not_reduce_precision_of_other_nodes():
    y = np.random.default_rng(2).normal(size=900)
    moderate, extreme = (
        fused_lasso(np.r_[outlier, y[1:]], make_grid(900), 2.0) for outlier in (100, 1e30)
    )
    assert_allclose(extreme.theta[1:], moderate.theta[1:], atol=1e-12)


def test_isolated_nodes_keep_their_value():
    assert fused_lasso([1, 2, 50], [[0, 1]], 9).theta.tolist() == [1.5, 1.5, 50]
    assert fused_lasso([1, 2, 50], [], 9).theta.tolist() == [1, 2, 50]
    assert fused_lasso([1, 2], [[1, 1]], 9).flow.tolist() == [0]


def test_disconnected_equal_values_are_different_regions():
    result = fused_lasso([0, 0, 0, 5, 5, 5, 0, 0, 0], make_chain(9), 0.3)
    assert result.labels.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert_allclose(result.theta[::3], [0.1, 4.8, 0.1])
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.theta = None


def test_weights_set_the_fused_mean():
    assert_allclose(fused_lasso([0, 1], [[0, 1]], 99, sample_weight=[1, 9]).theta, 0.9)


@pytest.mark.parametrize("seed", range(5))
def test_zero_weight_nodes_are_interpolated(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=100)
    weight = rng.integers(2, size=100)
    edges = make_grid(100)
    result = fused_lasso(np.where(weight, y, 1e9), edges, 0.3, sample_weight=weight)
    best = compute_objective(solve_with_cvxpy(y, edges, 0.3, weight), y, edges, 0.3, weight)
    assert compute_objective(result.theta, y, edges, 0.3, weight) <= best * (1 + 1e-10)
    assert result.dual_gap <= 1e-10


def test_adjacency_matrix_counts_each_pair_once():
    y = np.random.default_rng(3).normal(size=100)
    edges = make_grid(100)
    edge_weight = np.random.default_rng(4).uniform(size=len(edges))
    expected = fused_lasso(y, edges, 0.5, edge_weight=edge_weight).theta
    upper = sparse.coo_array((edge_weight, edges.T), (100, 100))
    for matrix in (upper, upper.T, upper + upper.T, sparse.csr_matrix(upper)):
        result = fused_lasso(y, matrix, 0.5)
        assert_allclose(result.theta, expected, atol=1e-13)
        weights = (upper + upper.T).toarray()[tuple(result.edges.T)]
        assert_optimal(result, y, result.edges, 0.5, edge_weight=weights)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": [1, np.nan]}, "y contains NaN at position 1"),
        ({"y": [np.inf, 1]}, "y contains infinity"),
        ({"y": [[1, 2]]}, "one-dimensional"),
        ({"y": []}, "empty"),
        ({"y": ["a", "b"]}, "real numbers"),
        ({"edges": [[0, 2]]}, r"edges\[0\] is \[0, 2\]"),
        ({"edges": [[-1, 0]]}, "indices run from 0 to 1"),
        ({"edges": [[0.5, 1]]}, "integer"),
        ({"edges": [0, 1]}, "shape"),
        ({"edges": sparse.eye(3)}, "shape"),
        ({"edges": -sparse.eye(2)}, "negative"),
        ({"edges": sparse.eye(2), "edge_weight": [1]}, "must be None"),
        ({"alpha": -1}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
        ({"sample_weight": [1, -1]}, "sample_weight is negative"),
        ({"sample_weight": [0, 0]}, "zero for every row"),
        ({"sample_weight": [1]}, "1 values where 2"),
        ({"edge_weight": [-1]}, "edge_weight is negative"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_invalid_input_error_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        fused_lasso(**{"y": [1, 2], "edges": [[0, 1]], "alpha": 1, **change})


def make_wide_weight_problem(seed, node_exponent, edge_exponent):
    rng = np.random.default_rng(seed)
    n = rng.choice([3, 10, 50, 400])
    y = rng.normal(size=n) if seed % 3 else rng.integers(4, size=n) / 10
    edges = rng.integers(n, size=(2 * n, 2)) if seed % 2 else make_chain(n)
    exponents = rng.uniform(-1, 1, n + len(edges))
    exponents = exponents if seed % 5 else np.sign(exponents)
    weight = 10.0 ** (node_exponent * exponents[:n])
    return y, edges, weight, 10.0 ** (edge_exponent * exponents[n:])


def compute_exact_gap(result, y, edges, alpha, weight, edge_weight):
    """Compute the relative duality gap in rational arithmetic."""
    y, theta, flow, weight, capacity = (
        np.array([Fraction(value) for value in array])
        for array in (y, result.theta, result.flow, weight, alpha * edge_weight)
    )
    assert np.all(np.abs(flow) <= capacity)
    outflow = 0 * y
    np.add.at(outflow, edges[:, 0], flow)
    np.subtract.at(outflow, edges[:, 1], flow)
    # The optimum lies within the range of y, so the dual may minimise over that box.
    minimizer = np.clip(y - outflow / weight, y.min(), y.max())
    dual = np.sum(weight * (y - minimizer) ** 2 / 2 + outflow * minimizer)
    primal = compute_objective(theta, y, edges, 1, weight, capacity)
    return (primal - dual) / (primal or 1)


@pytest.mark.parametrize("edge_exponent", [0, 10])
def test_weights_from_1e_minus_10_to_1e10_reach_the_promised_gap(edge_exponent):
    alphas = [1e-9, 1e-4, 0.1, 0.2, 1e3, 1e9]
    for seed in range(140):
        y, edges, weight, edge_weight = make_wide_weight_problem(seed, 10, edge_exponent)
        results = fused_lasso_path(y, edges, alphas, sample_weight=weight, edge_weight=edge_weight)
        for alpha, result in zip(alphas, results, strict=True):
            assert result.dual_gap <= 1e-10
            if len(y) <= 10:
                assert compute_exact_gap(result, y, edges, alpha, weight, edge_weight) <= 1e-10


def test_weights_beyond_the_stated_range_are_solved_or_refused(monkeypatch):
    # Refinement closes nearly every gap, so disable it to reach the refusal.
    monkeypatch.setattr(solver, "_MAX_REFINEMENTS", 0)
    gaps = []
    messages = []
    for seed in range(200):
        y, edges, weight, edge_weight = make_wide_weight_problem(seed, 100, 100)
        try:
            result = fused_lasso(y, edges, 1, sample_weight=weight, edge_weight=edge_weight)
            gaps.append(result.dual_gap)
        except ValueError as error:
            messages.append(str(error))
    assert max(gaps) <= 1e-10
    assert messages
    assert all("within a ratio of 1e+20" in message for message in messages)

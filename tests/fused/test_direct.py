import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sharpfit import fused_lasso
from sharpfit.fused import api
from tests.fused.oracles import assert_optimal
from tests.fused.test_solver import make_chain

SHAPES = ["chain", "shuffled_chain", "tree", "forest"]


def make_edges(shape, n, rng):
    if shape == "chain":
        return make_chain(n)
    child = np.arange(1, n)
    parent = child - 1 if shape == "shuffled_chain" else rng.integers(child)
    edges = rng.permuted(rng.permutation(n)[np.column_stack([child, parent])], axis=1)
    return edges[rng.random(n - 1) < 0.8] if shape == "forest" else edges


def solve_by_cuts(y, edges, alpha, **weights):
    """A self-loop changes no solution, but the graph is no longer a forest."""
    if "edge_weight" in weights:
        weights["edge_weight"] = np.r_[weights["edge_weight"], 1]
    return fused_lasso(y, np.vstack([edges, [0, 0]]), alpha, **weights)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(2, 300),
    shape=st.sampled_from(["chain", *SHAPES]),
    signal=st.sampled_from(["noise", "ties", "walk", "smooth", "outliers"]),
    log_range=st.sampled_from([0, 0, 1, 4]),
    alpha=st.sampled_from([0, 1e-6, 0.1, 0.25, 1 / 3, 1, 9, 100, 1e12]),
)
def test_direct_solution_equals_that_of_the_cuts(seed, n, shape, signal, log_range, alpha):
    rng = np.random.default_rng(seed)
    y = {
        "noise": rng.normal(size=n),
        "ties": rng.integers(4, size=n) / 10,
        "walk": rng.normal(size=n).cumsum(),
        "smooth": np.sin(np.arange(n) / 40),
        "outliers": np.sin(np.arange(n) / 40) + 1e30 * (rng.random(n) < 0.01),
    }[signal]
    edges = make_edges(shape, n, rng)
    weight = 10.0 ** rng.uniform(-log_range, log_range, n)
    edge_weight = 10.0 ** rng.uniform(-log_range, log_range, len(edges))
    edge_weight *= rng.random(len(edges)) > 0.02 * log_range
    weights = {"sample_weight": weight, "edge_weight": edge_weight}
    result = fused_lasso(y, edges, alpha, **weights)
    expected = solve_by_cuts(y, edges, alpha, **weights)
    assert_allclose(result.theta, expected.theta, rtol=1e-10, atol=1e-8)
    if signal != "outliers":
        assert_optimal(result, y, edges, alpha, weight, edge_weight)
    if not log_range:
        assert_array_equal(result.labels, expected.labels)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("alpha", [0.3, 100])
def test_forest_needs_no_cuts(monkeypatch, shape, noise, alpha):
    monkeypatch.delattr(api, "_solve_by_cuts")
    rng = np.random.default_rng(0)
    y = np.sin(np.arange(20_000) / 900) + rng.normal(0, noise, 20_000)
    edges = make_edges(shape, len(y), rng)
    assert_optimal(fused_lasso(y, edges, alpha), y, edges, alpha)


@pytest.mark.parametrize("seed", range(12))
def test_monotone_runs_need_no_cuts(monkeypatch, seed):
    monkeypatch.delattr(api, "_solve_by_cuts")
    rng = np.random.default_rng(seed)
    n = 3000
    slope = rng.choice([-1, 1], n // 300).repeat(300)
    y = np.cumsum(slope * rng.integers(3, size=n)) / 64
    weight = rng.uniform(0.5, 2, n) if seed % 2 else 1.0
    edge_weight = rng.choice([0.1, 1, 3], 12).repeat(250)[1:] if seed % 3 else 1.0
    weights = {"sample_weight": weight, "edge_weight": edge_weight} if seed % 6 else {}
    for alpha in (0.01, 3, 100):
        result = fused_lasso(y, None, alpha, **weights)
        assert_optimal(result, y, make_chain(n), alpha, weight, edge_weight)


@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
@pytest.mark.parametrize("n", [1, 2, 50])
def test_no_edges_argument_means_a_series(loss, n):
    y = np.random.default_rng(0).normal(size=n)
    result = fused_lasso(y, None, 0.7, loss=loss)
    assert_array_equal(result.edges, make_chain(n))
    assert_array_equal(result.theta, fused_lasso(y, make_chain(n), 0.7, loss=loss).theta)


@pytest.mark.parametrize("shape", SHAPES)
def test_zero_weights_give_the_solution_of_the_cuts(shape):
    rng = np.random.default_rng(0)
    y = np.sin(np.arange(500) / 40) + rng.normal(0, 0.01, 500)
    weight = 1.0 * (rng.random(500) < 0.8)
    edges = make_edges(shape, 500, rng)
    for alpha in (0.01, 3):
        result = fused_lasso(y, edges, alpha, sample_weight=weight)
        expected = solve_by_cuts(y, edges, alpha, sample_weight=weight)
        assert_allclose(result.theta[weight > 0], expected.theta[weight > 0], atol=1e-9)

"""The active-set solver, against CVXPY and a Gram matrix from quadrature."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from sharpfit.density.fixed.solver import solve_path
from sharpfit.density.model.gram import make_dictionary
from sharpfit.density.model.kernels import KERNELS

ORACLES = {"gaussian": stats.norm, "cauchy": stats.cauchy, "box": stats.uniform(-1, 2)}


def make_unit_dictionary(kernel, centers, low=-np.inf, high=np.inf):
    ends = (np.full(centers.shape[1], float(end)) for end in (low, high))
    return make_dictionary(KERNELS[kernel].code, centers, np.ones_like(centers), *ends)


def integrate_gram(kernel, centers, low, high):
    gram = 1.0
    for column in centers.T:

        def multiply_kernels(x, column=column):
            heights = ORACLES[kernel].pdf(x - column)
            return np.outer(heights, heights)

        breaks = np.clip(np.r_[column - 1, column + 1], low, high) if kernel == "box" else None
        gram = (
            gram * integrate.quad_vec(multiply_kernels, low, high, points=breaks, epsabs=1e-13)[0]
        )
    return gram


def densify_weights(solution, count):
    weights = np.zeros(count)
    weights[solution.support] = solution.weights
    return weights


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("low", "high"), [(-np.inf, np.inf), (0, 6)])
@pytest.mark.parametrize("dimension", [1, 2])
def test_matches_cvxpy(kernel, low, high, dimension):
    rng = np.random.default_rng(dimension)
    centers = rng.uniform(0, 6, (14, dimension))
    rows = rng.beta(2, 5, (30, dimension)) * 6
    if kernel == "box":
        low = max(low, -2)
        high = min(high, 8)
    h = ORACLES[kernel].pdf(rows[:, None] - centers).prod(axis=2).mean(axis=0)
    gram = integrate_gram(kernel, centers, low, high)
    bounds = [0.5, 1.5, 6.0]
    path = solve_path(make_unit_dictionary(kernel, centers, low, high), h, bounds)
    for bound, solution in zip(bounds, path, strict=True):
        a = cp.Variable(len(h))
        objective = cp.quad_form(a, cp.psd_wrap(gram)) - 2 * h @ a
        minimum = cp.Problem(cp.Minimize(objective), [cp.norm1(a) <= bound]).solve("CLARABEL")
        weights = densify_weights(solution, len(h))
        assert weights @ gram @ weights - 2 * h @ weights == pytest.approx(minimum, abs=1e-7)
        assert solution.squared_norm == pytest.approx(weights @ gram @ weights, abs=1e-9)
        assert np.abs(weights).sum() <= bound * (1 + 1e-9)


@settings(max_examples=40)
@given(
    st.integers(0, 10**6), st.integers(1, 300), st.integers(1, 4), st.floats(0.2, 60), st.booleans()
)
def test_duality_gap_recomputed(seed, count, dimension, bound, tied):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(count, dimension)) * rng.uniform(0.3, 8)
    centers = np.round(centers) if tied else centers
    offsets = centers[:, None] - centers
    h = stats.norm.pdf(offsets + rng.normal(size=centers.shape)).prod(axis=2).mean(axis=1)
    (solution,) = solve_path(make_unit_dictionary("gaussian", centers), h, [bound])
    weights = densify_weights(solution, count)
    residual = h - stats.norm.pdf(offsets, scale=np.sqrt(2)).prod(axis=2) @ weights
    gap = 2 * (bound * np.abs(residual).max() - weights @ residual)
    assert gap < 1e-9
    assert solution.dual_gap == pytest.approx(gap, abs=1e-11)
    assert np.abs(weights).sum() <= bound * (1 + 1e-9)

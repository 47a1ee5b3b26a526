"""Sums of kernels, against SciPy's distributions and brute force."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sharpfit.density.model.mixture import KernelSum
from sharpfit.density.model.squeeze import Squeeze
from sharpfit.density.multivariate.linalg import prepare_components

KERNELS = {"gaussian": stats.norm, "cauchy": stats.cauchy, "box": stats.uniform(-1, 2)}


def make_full_covariance_mixture(rng, count, dimension, low=-np.inf, high=np.inf):
    roots = rng.normal(size=(count, dimension, dimension + 2)) * 0.4
    factors = np.linalg.cholesky(roots @ roots.transpose(0, 2, 1))
    box = np.full(dimension, float(low)), np.full(dimension, float(high))
    centers = rng.normal(size=(count, dimension))
    weights = rng.uniform(size=count)
    return KernelSum("gaussian", centers, factors, weights, *box)


@settings(max_examples=30)
@given(
    st.integers(0, 10**6), st.sampled_from(list(KERNELS)), st.integers(1, 5), st.integers(1, 300)
)
def test_values_match_brute_force(seed, kernel, dimension, count):
    rng = np.random.default_rng(seed)
    centers = 3 * rng.normal(size=(count, dimension))
    points = 3 * rng.normal(size=(700, dimension))
    widths = rng.lognormal(size=centers.shape)
    weights = rng.normal(size=count)
    infinity = np.full(dimension, np.inf)
    mixture = KernelSum(kernel, centers, widths, weights, -infinity, infinity)
    heights = (KERNELS[kernel].pdf((points[:, None] - centers) / widths) / widths).prod(axis=2)
    np.testing.assert_allclose(
        mixture.evaluate(points, 2), heights @ weights, rtol=1e-9, atol=1e-13
    )


@pytest.mark.parametrize("dimension", [2, 7, 30])
def test_full_covariance_values_match_scipy(dimension):
    rng = np.random.default_rng(0)
    mixture = make_full_covariance_mixture(rng, 5, dimension)
    points = mixture.draw(300, rng)
    parts = zip(mixture.weights, mixture.centers, mixture.widths, strict=True)
    expected = sum(w * stats.multivariate_normal(c, f @ f.T).pdf(points) for w, c, f in parts)
    np.testing.assert_allclose(mixture.evaluate(points), expected, rtol=1e-8)


@pytest.mark.parametrize(("low", "high"), [(-np.inf, np.inf), (-0.5, np.inf), (-1, 1.5)])
def test_truncated_mass_and_norm_match_quadrature(low, high):
    mixture = make_full_covariance_mixture(np.random.default_rng(3), 6, 2, low, high)
    cuts = np.linspace(max(low, -8), min(high, 8), 601)
    midpoints = (cuts[1:] + cuts[:-1]) / 2
    area = (cuts[1] - cuts[0]) ** 2
    heights = mixture.evaluate(np.stack(np.meshgrid(midpoints, midpoints), axis=2).reshape(-1, 2))
    assert mixture.masses.sum() == pytest.approx(heights.sum() * area, rel=5e-4)
    assert mixture.compute_squared_norm() == pytest.approx(
        np.square(heights).sum() * area, rel=2e-3
    )


def test_a_value_does_not_depend_on_the_other_points():
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(500, 1))
    infinity = np.full(1, np.inf)
    mixture = KernelSum("gaussian", centers, 0.02 + 0 * centers, np.ones(500), -infinity, infinity)
    points = 2 * rng.normal(size=(3000, 1))
    alone = [mixture.evaluate(point[None])[0] for point in points[:200]]
    np.testing.assert_allclose(mixture.evaluate(points)[:200], alone, rtol=1e-13)


@pytest.mark.parametrize(
    "changes",
    [
        {"kernel": "round"},
        {"kernel": "box"},
        {"weights": np.ones(4)},
        {"weights": np.ones(3, int)},
        {"centers": np.full((3, 2), np.inf)},
        {"widths": np.zeros((3, 2, 2))},
        {"widths": np.ones((3, 3))},
        {"low": np.array([np.nan, 0])},
        {"high": np.full(2, -np.inf)},
    ],
)
def test_invalid_fields_raise(changes):
    with pytest.raises(ValueError, match="must"):
        replace(make_full_covariance_mixture(np.random.default_rng(0), 3, 2), **changes)


@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_expectation_propagation_mass_matches_scipy(dimension):
    mixture = make_full_covariance_mixture(np.random.default_rng(1), 8, dimension)
    bounds = np.array([[-0.5], [2.0]])
    means = np.clip(mixture.centers, -0.7, 2)
    covariances = mixture.widths @ mixture.widths.mT
    bounds = np.tile(bounds, dimension)
    truncated, untruncated = (
        prepare_components(np.ones(8), means, covariances, w)[2] for w in (bounds, bounds * np.inf)
    )
    gaussians = map(stats.multivariate_normal, means, covariances, strict=True)
    expected = [gaussian.cdf(bounds[1], lower_limit=bounds[0]) for gaussian in gaussians]
    np.testing.assert_allclose(
        np.exp(untruncated - truncated), expected, rtol=0.04 if dimension > 1 else 1e-9
    )


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 80), st.sampled_from([-np.inf, -1.0]))
def test_squeeze_agrees_with_exact_rejection(seed, count, low):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(count, 1))
    widths = rng.lognormal(-1, 2, (count, 1))
    weights = np.r_[1, rng.normal(size=count - 1)]
    box = np.array([[low], [np.inf]])
    centers[0] = 0
    signed = KernelSum("gaussian", centers, widths, weights, *box)
    envelope = signed.take(weights > 0)
    x = envelope.draw(5000, rng)
    uniform = rng.random(5000)
    accepted, undecided = Squeeze(signed, envelope).test_draws(x[:, 0], uniform)
    expected = uniform * envelope.evaluate(x) < signed.evaluate(x)
    np.testing.assert_array_equal(np.delete(accepted, undecided), np.delete(expected, undecided))

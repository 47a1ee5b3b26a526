"""The components that SharpDensity fits on one column, against SciPy and finite differences."""

import numpy as np
import pytest
from scipy import integrate, signal, stats

from sharpfit.density.model.curve import select_peaks
from sharpfit.density.univariate.approximation import approximate_with_gaussians
from sharpfit.density.univariate.families import (
    LAPLACE,
    LOGISTIC,
    NORMAL,
    PLATEAU,
    SKEWED,
    TRIANGULAR,
    Histogram,
    compute_bin_probabilities,
    compute_jacobians,
)

SHAPES = {NORMAL: 0.0, SKEWED: 0.6, PLATEAU: -1.5, TRIANGULAR: -0.4, LAPLACE: 0.3, LOGISTIC: -0.3}


def make_uniform_histogram(low, high, period=0.0):
    return Histogram(np.linspace(low, high, 201), np.ones(200), np.full(200, 0.01), period, 50.0)


def compute_standard_cdf(family, u):
    shape = SHAPES[family]
    if family in (SKEWED, LOGISTIC):
        base = stats.norm if family == SKEWED else stats.logistic(0, np.sqrt(3) / np.pi)
        return base.cdf(4 * (np.maximum(1 + shape * u, 0) ** 0.25 - 1) / shape)
    if family == PLATEAU:
        half = np.sqrt(3 * (1 - np.exp(2 * shape)))
        boxed = integrate.quad_vec(lambda t: stats.norm.cdf(u, t, np.exp(shape)), -half, half)
        return boxed[0] / (2 * half)
    if family == LAPLACE:
        scale = np.sqrt((1 - shape**2) / 2)
        kappa = np.sqrt((1 - shape) / (1 + shape))
        return stats.laplace_asymmetric(kappa, scale=scale).cdf(u)
    triangle = stats.triang((1 + shape) / 2, -np.sqrt(6), 2 * np.sqrt(6))
    return (triangle if family == TRIANGULAR else stats.norm).cdf(u)


@pytest.mark.parametrize("family", SHAPES)
@pytest.mark.parametrize(
    "histogram",
    [
        make_uniform_histogram(-9, 30),
        make_uniform_histogram(0, 2),
        make_uniform_histogram(0, 8, 8.0),
    ],
)
def test_probabilities_jacobians_and_approximation(family, histogram):
    component = np.array([[1000.0, 0.33, 0.8, SHAPES[family]]])
    shifts = np.arange(-3, 4)[:, None] * histogram.period
    probabilities = np.diff(
        compute_standard_cdf(family, (histogram.edges + shifts - 0.33) / 0.8)
    ).sum(axis=0)
    jacobians = compute_jacobians(histogram, family, component)[:, 0]
    expected = 1000 * jacobians[0]
    np.testing.assert_allclose(
        jacobians[0],
        probabilities / probabilities.sum(),
        atol=1e-8 if family != LOGISTIC else 1e-7,
    )

    for part, unit in ((1, 0.8), (2, 0.8), (3, 1.0)):
        step = 1e-5 * unit * np.eye(4)[part]
        difference = compute_bin_probabilities(
            histogram, family, component + step
        ) - compute_bin_probabilities(histogram, family, component - step)
        np.testing.assert_allclose(jacobians[part], difference[0] / 2e-5, atol=2e-5)

    gaussians = approximate_with_gaussians(histogram, [(family, component)])
    approximation = gaussians[:, 0] @ compute_bin_probabilities(
        histogram, NORMAL, np.c_[gaussians, 0 * gaussians[:, 0]]
    )
    np.testing.assert_allclose(approximation, expected, atol=0.01 * expected.max())
    assert len(gaussians) <= (130 if family in (TRIANGULAR, LAPLACE) else 60)


@pytest.mark.parametrize("seed", range(5))
def test_peaks_match_scipy(seed):
    heights = np.pad(np.random.default_rng(seed).integers(4, size=60).astype(float), 1)
    np.testing.assert_equal(select_peaks(np.arange(62), heights), signal.find_peaks(heights)[0])

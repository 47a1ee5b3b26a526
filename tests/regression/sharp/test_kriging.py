"""Kriging, its gradient and the whitener, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist

from sharpfit.regression.sharp.field.kriging import (
    Covariance,
    LossTerms,
    differentiate_loss,
    solve_kriging,
)
from sharpfit.regression.sharp.field.whitening import NeighborOrder

COVARIANCE = Covariance(0.3, 0.6, 0.4, 0.5, 2.0, 0.7, 0.1)


def compute_covariance_matrix(points):
    distance = cdist(points, points)
    return (
        0.6 / (1 + 2 * distance) + 0.4 / (1 + 0.49 * distance**2) + 0.5 / (1 + 0.1 * distance) ** 4
    )


@pytest.fixture
def nodes():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(45, 3))
    neighbors = np.argsort(cdist(points, points))[:, 1:7].astype(np.uint32)
    return points, rng.uniform(0.5, 2, 45), rng.normal(size=45), neighbors


def test_weights_and_variance_solve_the_kriging_equations(nodes):
    points, weight, _, neighbors = nodes
    matrix = compute_covariance_matrix(points)
    weights, variance = solve_kriging(points, weight, points, neighbors, COVARIANCE)
    for query, indices in enumerate(neighbors):
        system = matrix[np.ix_(indices, indices)] + np.diag(0.3 / weight[indices])
        expected = np.linalg.solve(system, matrix[indices, query])
        assert_allclose(weights[query], expected, atol=1e-7)
        assert variance[query] == pytest.approx(1.5 - expected @ matrix[indices, query])


def test_gradients_match_finite_differences(nodes):
    points, weight, values, neighbors = nodes
    neighborhoods = np.column_stack([neighbors, np.arange(45, dtype=np.uint32)])
    terms = LossTerms(weight, weight[::-1].copy(), 0.8)

    def evaluate(flat):
        covariance = Covariance(*np.exp(flat[:7]).tolist())
        errors, variances, *gradients = differentiate_loss(
            flat[7:].reshape(points.shape), weight, values, neighborhoods, covariance, terms
        )
        likelihood = errors**2 / (0.8 * variances) + np.log(variances)
        return weight @ errors**2 + weight[::-1] @ likelihood, *gradients

    flat = np.r_[np.log(COVARIANCE), points.ravel()]
    _, points_gradient, covariance_gradient = evaluate(flat)
    expected = approx_fprime(flat, lambda moved: evaluate(moved)[0])
    assert_allclose(np.r_[covariance_gradient, points_gradient.ravel()], expected, atol=1e-3)


def test_whitener_is_exact_when_every_predecessor_is_a_neighbor():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(15, 2))[rng.integers(15, size=40)]
    weight = rng.uniform(0.5, 2, 40)
    precision = np.linalg.inv(compute_covariance_matrix(points) + np.diag(0.3 / weight))
    whitener = NeighborOrder(points).build_whitener(COVARIANCE, weight)
    assert_allclose(whitener.apply_precision(np.eye(40)), precision, atol=1e-6)
    assert_allclose(whitener.compute_gram(sparse.eye_array(40, format="csr")), precision, atol=1e-6)

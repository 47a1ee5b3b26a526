import cvxpy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import sharpfit
from sharpfit import KNNFusedLasso, RadiusFusedLasso
from tests.fused.oracles import make_robust_objective


def make_cauchy_sample(n=1000):
    rng = np.random.default_rng(0)
    X = rng.random((n, 2))
    truth = 2.0 * (X[:, 0] > X[:, 1])
    return X, truth + 0.5 * rng.standard_cauchy(n), truth


@pytest.mark.parametrize(
    "options", [{"loss": "quantile", "quantile": 0.7}, {"loss": "huber", "delta": 0.4}]
)
def test_rows_at_one_location_keep_their_own_losses(options):
    rng = np.random.default_rng(0)
    points = rng.random((30, 2))
    node = np.r_[np.arange(30), rng.integers(30, size=60)]
    y = rng.standard_t(2, 90)
    weight = rng.uniform(0.5, 2, 90)
    model = RadiusFusedLasso(0.3, 0.15, "euclidean", **options).fit(points[node], y, weight)
    edges = np.argwhere(np.triu(cdist(points, points) < 0.3, 1))
    theta, objective = make_robust_objective(node, y, weight, edges, 0.15, **options)
    expected = cvxpy.Problem(cvxpy.Minimize(objective)).solve(solver="CLARABEL")
    theta.value = model.fitted_values_[:30]
    assert objective.value == pytest.approx(expected, rel=1e-6)
    assert model.dual_gap_ <= 1e-10


@pytest.mark.parametrize("estimator", [KNNFusedLasso, RadiusFusedLasso])
@pytest.mark.parametrize("loss", ["quantile", "huber"])
def test_tuned_fit_resists_outliers_and_follows_the_units(estimator, loss, tmp_path):
    X, y, truth = make_cauchy_sample()
    y[0] = 1e12
    model = estimator(loss=loss).fit(X, y)
    assert np.mean((model.fitted_values_ - truth) ** 2) < 0.15
    assert model.cv_mse_ is None
    assert model.cv_loss_ < 10
    scaled = estimator(loss=loss).fit(X[::-1], 1024 * y[::-1])
    assert_allclose(scaled.predict(X), 1024 * model.predict(X))
    sharpfit.save(model, tmp_path / "model.npz")
    loaded = sharpfit.load(tmp_path / "model.npz")
    assert (loaded.loss, loaded.delta_) == (loss, model.delta_)
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_predicted_quantile_covers_new_rows(quantile):
    rng = np.random.default_rng(1)
    X = rng.random((6000, 2))
    y = rng.normal(3 * (X[:, 0] > 0.5), 1 + X[:, 1])
    model = KNNFusedLasso(loss="quantile", quantile=quantile).fit(X[:2000], y[:2000])
    assert np.mean(y[2000:] < model.predict(X[2000:])) == pytest.approx(quantile, abs=0.035)


@pytest.mark.parametrize("loss", ["quantile", "huber"])
@pytest.mark.parametrize("n", [1, 2, 20])
def test_constant_target_is_reproduced(loss, n):
    model = KNNFusedLasso(loss=loss).fit(np.arange(n)[:, None], np.full(n, 3.0))
    assert_array_equal(model.fitted_values_, 3.0)


def test_sure_rejects_a_robust_loss():
    with pytest.raises(ValueError, match='criterion="sure" needs loss="squared_error"'):
        KNNFusedLasso(loss="huber", criterion="sure").fit(*make_cauchy_sample(20)[:2])

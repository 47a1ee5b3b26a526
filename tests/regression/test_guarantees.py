"""What every regressor promises, whatever it tunes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from sharpfit import KNNFusedLasso, RadiusFusedLasso, SharpRegressor

REGRESSORS = [KNNFusedLasso, RadiusFusedLasso, SharpRegressor]


@pytest.fixture(params=REGRESSORS)
def make(request):
    return request.param


def rounded_data(n=400):
    """Full of ties and duplicates."""
    rng = np.random.default_rng(0)
    X = rng.integers(25, size=(n + 50, 2)) / 10
    y = np.round(2 * (X[:, 0] > 1) + X[:, 1] + rng.normal(size=n + 50) / 2, 2)
    return X[:n], y[:n], np.vstack([X[n:], X[n:] + 0.05])


@parametrize_with_checks([*(make() for make in REGRESSORS), KNNFusedLasso(3, 0.1, "precomputed")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_row_order_and_threads_change_nothing(make):
    X, y, new = rounded_data(3000)
    X[::2] += np.random.default_rng(1).random((1500, 2))
    shuffle = np.random.default_rng(2).permutation(len(y))
    one, other = make(n_jobs=1).fit(X, y), make(n_jobs=3).fit(X[shuffle], y[shuffle])
    assert_array_equal(one.mse_path_, other.mse_path_)
    assert_array_equal(one.fitted_values_[shuffle], other.fitted_values_)
    assert_array_equal(one.labels_[shuffle], other.labels_)
    assert_array_equal(one.predict(new), other.predict(new))


def test_integer_weights_are_repeated_or_removed_rows(make):
    X, y, new = rounded_data()
    counts = np.random.default_rng(1).integers(4, size=len(y))
    weighted = make().fit(X, y, sample_weight=counts)
    repeated = make().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict(new), repeated.predict(new), atol=1e-7)
    assert_allclose(weighted.fitted_values_.repeat(counts), repeated.fitted_values_, atol=1e-7)
    left_out = counts == 0
    assert_allclose(weighted.fitted_values_[left_out], repeated.predict(X[left_out]), atol=1e-7)
    assert_array_equal(weighted.labels_.repeat(counts), repeated.labels_)


def test_the_default_fit_follows_the_units(make):
    X, y, new = rounded_data()
    plain, moved = make().fit(X, y), make().fit(X * [1000, 1] + [0, 50], 255 * y + 7)
    assert_allclose(
        moved.predict(new * [1000, 1] + [0, 50]), 255 * plain.predict(new) + 7, atol=1e-4
    )
    assert moved.alpha_ == pytest.approx(255 * plain.alpha_)
    assert_array_equal(moved.labels_, plain.labels_)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_tiny_tables_fit(make, n):
    y = np.arange(n) + 1.0
    predictions = make().fit(y[:, None], y).predict([[0], [2], [9]])
    assert np.all((predictions > 0.99) & (predictions < n + 0.01))


def test_a_constant_target_is_one_value(make):
    X, y, new = rounded_data(60)
    assert_allclose(make().fit(X, 0 * y + 3).predict(new), 3)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_units_change_nothing(make, scale):
    X, y, new = rounded_data(80)
    moved = make().fit(X * scale, y * scale).predict(new * scale)
    assert_allclose(moved / scale, make().fit(X, y).predict(new), atol=1e-6)


@pytest.mark.parametrize("make", [KNNFusedLasso, SharpRegressor])
@pytest.mark.parametrize("n_trials", [1, 4])
def test_outcomes_seen_many_times_at_few_places_give_each_its_mean(make, n_trials):
    rng = np.random.default_rng(0)
    code, chance = rng.integers(30, size=6000), rng.uniform(0.1, 0.9, 30)
    y = rng.binomial(n_trials, chance[code]) / n_trials
    places = np.arange(30)[:, None]
    predicted = make().fit(code[:, None], y).predict(places)
    assert_allclose(predicted, np.bincount(code, y) / np.bincount(code), atol=0.04)
    rows, counts = np.unique(np.column_stack([code, y]), axis=0, return_counts=True)
    assert_allclose(make().fit(rows[:, :1], rows[:, 1], counts).predict(places), predicted)


@pytest.mark.parametrize("make", [KNNFusedLasso, SharpRegressor])
def test_a_small_tariff_is_learned_exactly(make):
    code, tariff = np.arange(160)[:, None] % 8, np.array([1, 3, 5, 0, 9, 2, 7, 4])
    assert_allclose(make().fit(code, tariff[code[:, 0]]).predict(code[:8]), tariff, atol=0.1)


@pytest.mark.parametrize("make", [KNNFusedLasso, SharpRegressor])
def test_survey_weights_do_not_leak_between_folds(make):
    rng = np.random.default_rng(0)
    X, y, weight = rng.random((400, 2)), rng.integers(2, size=400), rng.integers(500, 2000, 400)
    assert make().fit(X, y, weight).cv_mse_ > 0.23

"""Inputs on which a regressor can be confidently wrong."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score

from sharpfit import ExtrapolationWarning, SharpRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sharpfit.ExtrapolationWarning")


def compute_rmse(predicted, expected):
    return np.mean((predicted - expected) ** 2) ** 0.5


def test_poisson_fit_of_prices_is_as_accurate_as_a_fit_of_their_logarithms(real_data):
    houses = real_data("king_county_houses").sample(8000, random_state=1)
    X = houses[["latitude", "longitude", "sqft_living"]]
    price = houses["price"].to_numpy()
    roles = {"coordinates": ("latitude", "longitude"), "covariates": "sqft_living"}
    errors = [
        compute_rmse(
            np.log(model.fit(X[:6000], price[:6000]).predict(X[6000:])), np.log(price[6000:])
        )
        for model in (
            SharpRegressor(family="poisson", **roles),
            SharpRegressor(link="log", **roles),
        )
    ]
    assert errors[0] < 1.05 * errors[1] < 0.25


def test_rare_flag_with_a_large_effect_is_fitted():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random((1000, 2)), np.arange(1000) < 5])
    truth = np.sin(9 * X[:, 0] * X[:, 1]) + 1000 * X[:, 2]
    model = SharpRegressor().fit(X, truth + rng.normal(0, 0.1, 1000))
    new = np.column_stack([rng.random((200, 2)), np.arange(200) < 5])
    assert_allclose(model.predict(new[:5]), 1000, atol=2)
    assert compute_rmse(model.predict(new[5:]), np.sin(9 * new[5:, 0] * new[5:, 1])) < 0.1
    assert model.feature_importances_[2] > 0.99
    assert len(model.outliers_) == 0


def test_gross_error_is_named_and_does_not_harm_the_huber_loss():
    rng = np.random.default_rng(0)
    X = rng.random((600, 1))
    truth = 10 + 5.0 * (X[:, 0] > 0.5)
    y = truth + rng.normal(0, 0.5, 600)
    y[17] *= 100
    assert SharpRegressor().fit(X, y).outliers_.tolist() == [17]
    assert compute_rmse(SharpRegressor(loss="huber").fit(X, y).predict(X), truth) < 0.25


def test_huber_loss_resists_many_gross_errors():
    rng = np.random.default_rng(0)
    X = rng.random((500, 2))
    truth = 3 * X[:, 0] + np.sin(6 * X[:, 1])
    y = truth + rng.normal(0, 0.2, 500) + 50 * (rng.random(500) < 0.08)
    assert compute_rmse(SharpRegressor(loss="huber").fit(X, y).predict(X), truth) < 0.15


@pytest.mark.parametrize(("shift", "measurement_std"), [(0.0, 0.1), (1e-7, 0.0)])
def test_repeated_noise_is_not_reported_as_signal(shift, measurement_std):
    rng = np.random.default_rng(0)
    X = rng.random((200, 2)).repeat(3, axis=0) + shift * rng.normal(size=(600, 2))
    y = rng.normal(size=200).repeat(3) + measurement_std * rng.normal(size=600)
    model = SharpRegressor().fit(X, y)
    assert abs(1 - model.cv_mse_ / y.var()) < 0.1
    assert model.n_regions_ == 1


def test_error_at_new_sites_is_reported():
    rng = np.random.default_rng(0)
    site = np.arange(40).repeat(15)
    X = rng.random((40, 2))[site] + rng.normal(0, 0.003, (600, 2))
    y = rng.normal(size=40)[site] + rng.normal(0, 0.2, 600)
    model = SharpRegressor().fit(X, y)
    assert model.cv_mse_ > 0.8 * y.var()
    assert compute_rmse(model.fitted_values_, y) < 0.4
    assert model.n_regions_ == 1


def test_villages_are_not_regions(real_data):
    children = real_data("gambia_malaria")
    model = SharpRegressor(family="binomial", projected_coordinates=("x", "y"))
    model.fit(children[["x", "y"]], children["pos"])
    assert model.n_regions_ < 15
    assert model.block_cv_mse_ > model.cv_mse_


def test_permuted_cases_give_one_region_and_a_flat_risk(real_data):
    people = real_data("chorley_cancer")
    for seed in range(4):
        labels = np.random.default_rng(seed).permutation(people["larynx"])
        model = SharpRegressor(family="binomial").fit(people[["x", "y"]], labels)
        assert model.n_regions_ == 1
        assert model.fitted_values_.max() < 3 * labels.mean()


def test_requested_regions_of_a_plain_map_are_compact(real_data):
    people = real_data("chorley_cancer")
    model = SharpRegressor(family="binomial", n_regions=6).fit(people[["x", "y"]], people["larynx"])
    regions = model.regions_
    extents = np.array([regions[f"{it}_max"] - regions[f"{it}_min"] for it in "xy"])
    assert (extents.max(axis=0) < 5 * extents.min(axis=0)).all()


@pytest.mark.parametrize("settings", [{}, {"projected_coordinates": ("x", "y")}])
def test_rows_far_from_the_samples_are_counted(real_data, settings):
    soil = real_data("meuse")
    X = soil[["x", "y"]]
    model = SharpRegressor(**settings).fit(X, soil["zinc"])
    assert model.n_regions_ < 10
    assert not model.is_outside(X).any()
    for far in (X + 100_000, X / 1000):
        with pytest.warns(ExtrapolationWarning, match="155 of 155 rows"):
            mean, std = model.predict(far, return_std=True)
        assert_allclose(mean, soil["zinc"].mean(), rtol=0.25)
        assert np.median(std) > 1.3 * np.median(model.predict(X, return_std=True)[1])


def test_target_that_is_never_negative_gets_no_negative_prediction():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 3))
    sales = np.maximum(20 * X[:, 0] + 10 * X[:, 1] - 18 + rng.normal(size=1500), 0)
    model = SharpRegressor(trend="linear", covariates=[0, 1]).fit(X[:500], sales[:500])
    predicted = model.predict(X)
    assert predicted.min() == 0
    assert_allclose(model.predict_trend(X) + model.predict_jumps(X), predicted, atol=1e-9)
    assert_allclose(model.explain(X).sum(axis=1), predicted, atol=1e-9)


def test_collinear_time_columns_do_not_cancel(real_data):
    hours = real_data("bike_hourly")[:3000]
    X = hours[["instant", "dteday", "hr", "workingday", "temp", "hum"]]
    model = SharpRegressor(trend="additive").fit(X, hours["cnt"])
    assert X.columns[np.argmax(model.feature_importances_)] == "hr"
    assert model.trend_terms(X).std(axis=0).max() < hours["cnt"].std()


@pytest.mark.parametrize("design", ["lognormal", "difference"])
def test_linear_relation_is_fitted_as_well_as_by_least_squares(design):
    rng = np.random.default_rng(0)
    if design == "lognormal":
        X = rng.lognormal(0, 2, (3000, 2))
        truth = X @ [2, 3]
    else:
        start = rng.uniform(0, 1000, 3000)
        X = np.column_stack([start, start + rng.exponential(1, 3000)])
        truth = X @ [-3, 3]
    y = truth[:1000] + rng.normal(0, 0.1, 1000)
    errors = [
        compute_rmse(model.fit(X[:1000], y).predict(X[1000:]), truth[1000:])
        for model in (SharpRegressor(), LinearRegression())
    ]
    assert errors[0] < errors[1] + 0.02


def test_rates_five_orders_of_magnitude_apart():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 2))
    rate = np.where(X[:, 0] > 0.5, 500_000, 5)
    model = SharpRegressor(family="poisson").fit(X, rng.poisson(rate))
    assert_allclose(model.predict([[0.2, 0.5], [0.8, 0.5]]), [5, 500_000], rtol=0.1)


def test_every_level_gets_a_shrunken_effect_and_the_reported_error_is_honest():
    rng = np.random.default_rng(0)
    effect = rng.normal(size=600)
    X = pd.DataFrame({"level": rng.integers(600, size=12_000), "x": rng.random(12_000)})
    y = effect[X["level"]] + X["x"] + rng.normal(0, 0.5, 12_000)
    model = SharpRegressor(categorical="level").fit(X[:3000], y[:3000])
    actual = r2_score(y[3000:], model.predict(X[3000:]))
    assert actual > 0.73
    assert 1 - model.cv_mse_ / y.var() == pytest.approx(actual, abs=0.04)
    seen = np.unique(X["level"][:3000])
    terms = model.explain(pd.DataFrame({"level": seen, "x": 0.5}))["level"]
    assert terms.nunique() == len(seen)
    assert np.corrcoef(terms, effect[seen])[0, 1] > 0.95


def test_score_uses_the_exposure():
    rng = np.random.default_rng(0)
    X = rng.random((600, 1))
    exposure = rng.lognormal(3, 1, 600)
    counts = rng.poisson(exposure * (1 + X[:, 0]))
    model = SharpRegressor(family="poisson").fit(X, counts, exposure=exposure)
    assert model.score(X, counts, exposure=exposure) > 0.97
    with pytest.raises(ValueError, match="fitted with exposure"):
        model.score(X, counts)
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(model, X, counts, cv=2, params={"exposure": exposure}).min() > 0.95


def test_log_link_predicts_the_mean_in_the_units_of_the_target():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 2))
    mean = 100 * np.exp(2 * X[:, 0] - X[:, 1] + 0.5**2 / 2)
    y = 100 * np.exp(2 * X[:, 0] - X[:, 1] + rng.normal(0, 0.5, 2000))
    model = SharpRegressor(link="log").fit(X, y)
    assert np.median(model.predict(X) / mean) == pytest.approx(1, abs=0.03)
    assert_allclose(np.exp(model.explain(X).sum(axis=1)), model.predict(X))


def test_named_column_is_extrapolated_linearly():
    rng = np.random.default_rng(0)
    days = np.arange(1400)
    X = pd.DataFrame({"date": np.datetime64("2020-01-01") + days, "z": rng.random(1400)})
    truth = 0.02 * days + 3 * np.sin(2 * np.pi * days / 365.25) + 2 * (X["z"] > 0.5)
    y = truth[:1100] + rng.normal(0, 0.5, 1100)
    model = SharpRegressor(extrapolate="date").fit(X[:1100], y)
    assert compute_rmse(model.predict(X[1100:]), truth[1100:]) < 0.5
    assert not model.is_outside(X).any()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("sign", [1, -1])
def test_prediction_is_monotonic_in_a_constrained_column(family, sign):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"area": rng.lognormal(size=800), "a": rng.random(800), "b": rng.random(800)})
    mean = np.exp(sign * np.tanh(X["area"]) * 3 * (X["a"] > 0.5) + 0.4 * np.sin(3 * X["area"]) + 2)
    model = SharpRegressor(family=family, monotonic={"area": sign}).fit(X, rng.poisson(mean))
    grid = np.geomspace(0.001, 1000, 200)
    rows = X[:20].loc[np.arange(20).repeat(200)].assign(area=np.tile(grid, 20))
    assert (sign * np.diff(model.predict(rows).reshape(20, 200))).min() >= -1e-6
    assert r2_score(mean, model.predict(X)) > 0.6

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import GroupKFold

from sharpfit import SharpRegressor
from sharpfit.datasets import make_scenario

DEGREES = ("latitude", "longitude")


def compute_error(model, X, truth):
    return np.mean((model.predict(X) - truth) ** 2)


def make_houses(n, seed=0):
    """Houses whose price is linear in their area, and 40 higher in the north."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"latitude": rng.uniform(47, 48, n), "longitude": rng.uniform(-123, -122, n)})
    X["area"] = rng.uniform(50, 200, n) + 40 * (X.latitude > 47.5)
    X["kind"] = rng.choice(["flat", "house"], n)
    truth = 2 * X.area + 15 * (X.kind == "house") + 40 * (X.latitude > 47.5)
    return X, (truth + rng.normal(0, 10, n)).to_numpy(), truth.to_numpy()


def town_model(**settings):
    return SharpRegressor(coordinates=DEGREES, covariates=["area", "kind"], **settings)


def test_finds_an_oblique_jump_and_drops_irrelevant_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 7))
    truth = 2.0 * (X[:, 0] - X[:, 1] + X[:, 2] > 0)
    y = truth + rng.normal(0, 0.4, 4000)
    model = SharpRegressor().fit(X[:2500], y[:2500])
    forest = RandomForestRegressor(30, min_samples_leaf=5, random_state=0).fit(X[:2500], y[:2500])
    assert compute_error(model, X[2500:], truth[2500:]) < 0.3 * compute_error(
        forest, X[2500:], truth[2500:]
    )
    assert model.feature_importances_[:3].min() > 0.25
    assert model.feature_scales_[3:].max() < 0.05


def test_a_large_table_keeps_its_oblique_direction():
    X, y, truth = make_scenario(3, 40_000, 5, random_state=1)
    model = SharpRegressor().fit(X, y)
    # The border is square to the diagonal, so every column counts the same.
    assert model.feature_scales_.min() > 0.93
    assert compute_error(model, X[:5000], truth[:5000]) < 0.02
    assert model.dual_gap_ <= 1e-10


def test_the_error_estimate_does_not_leak():
    """With many columns and few rows, a metric learned on all of them would fit the noise."""
    rng = np.random.default_rng(0)
    sets = [(rng.normal(size=(80, 15)), rng.normal(size=80)) for _ in range(5)]
    assert np.mean([SharpRegressor().fit(X, y).cv_mse_ / y.var() for X, y in sets]) > 0.95


def test_one_outlier_harms_only_its_neighbourhood():
    X, y, truth = make_scenario(3, 1000, random_state=0)
    y[0] = 1e5
    model = SharpRegressor().fit(X, y)
    assert np.median(np.abs(model.predict(X) - truth)) < 0.1
    assert model.outliers_.tolist() == [0]


def test_trend_and_jumps_separate():
    X, y, _ = make_houses(1500)
    model, new = town_model().fit(X, y), make_houses(200, seed=1)[0]
    assert_allclose(model.predict(new), model.predict_trend(new) + model.predict_jumps(new))
    assert_allclose(model.fitted_values_, model.fitted_trend_ + model.fitted_jumps_)
    assert np.ptp(model.predict_trend(new) - model.trend_terms(new).sum(axis=1)) < 1e-9
    assert np.polyfit(new.area, model.trend_terms(new)[:, 2], 1)[0] == pytest.approx(2, abs=0.03)
    step = (
        model.fitted_jumps_[X.latitude > 47.5].mean()
        - model.fitted_jumps_[X.latitude < 47.5].mean()
    )
    assert step == pytest.approx(40, abs=3)
    assert np.mean((model.cv_predictions_ - y) ** 2) == pytest.approx(model.cv_mse_)
    assert_array_equal(model.predict_jumps(new.assign(area=1e4)), model.predict_jumps(new))


def test_n_regions_gives_a_table_of_regions():
    X, y, _ = make_houses(1200)
    model = town_model(n_regions=2).fit(X, y)
    table = model.regions_.sort_values("latitude_center")
    assert model.n_regions_ == len(table) <= 3
    assert_array_equal(model.regions_["size"], np.bincount(model.labels_))
    assert table["latitude_max"].iloc[0] == pytest.approx(47.5, abs=0.05)
    assert np.ptp(table["value"]) == pytest.approx(40, abs=4)
    assert 40 <= town_model(n_regions=50).fit(X, y).n_regions_ <= 60


def messy_table(n, seed):
    rng = np.random.default_rng(seed)
    day, hour, size = rng.integers(700, size=n), rng.uniform(0, 24, n), rng.lognormal(0, 2, n)
    colour, is_new, zone = (
        rng.choice(["red", "blue", None], n),
        rng.random(n) < 0.5,
        rng.integers(5, size=n),
    )
    is_missing = rng.random(n) < 0.1
    truth = np.where(is_missing, 3, np.log(size) / 2) + 2 * (colour == "red") * is_new
    truth += 2 * (day % 7 == 3) + np.cos(hour * np.pi / 12) + np.array([0, 2, -1, 3, 0])[zone]
    columns = {
        "date": [datetime.date(2020, 1, 1) + datetime.timedelta(int(days)) for days in day],
        "hour": hour,
        "size": np.where(is_missing, np.nan, size),
        "colour": colour.tolist(),
        "is_new": is_new,
        "zone": zone,
    }
    return columns, truth + rng.normal(0, 0.2, n), truth


def test_real_tables_fit_alike_from_any_frame():
    (columns, y, _), (new, _, truth) = messy_table(1200, 0), messy_table(300, 1)
    model = SharpRegressor(periods={"hour": 24}, categorical="zone").fit(pd.DataFrame(columns), y)
    assert model.feature_kinds_ == ["date", "number", "number", "category", "number", "category"]
    assert compute_error(model, pd.DataFrame(new), truth) < 0.03
    expected = model.predict(pd.DataFrame(new))
    assert_array_equal(model.predict(pl.DataFrame(new)), expected)
    respelt = pd.DataFrame(new).convert_dtypes().astype({"zone": str, "colour": "category"})
    respelt["date"] = pd.to_datetime(respelt["date"]).dt.tz_localize("Europe/Paris")
    assert_allclose(model.predict(respelt.assign(hour=respelt.hour + 24)), expected, atol=1e-5)
    unseen = pd.DataFrame(new).assign(colour="green", zone=9, hour=np.nan, date=None)
    assert np.isfinite(model.predict(unseen)).all()
    assert model.regions_["date_min"].min() == pd.Timestamp(min(columns["date"]))


def test_a_label_may_end_in_a_null():
    towns = pd.DataFrame({"town": ["Lyon", "Lyon\0", "Nice"] * 20}, dtype=object)
    predicted = SharpRegressor().fit(towns, [1, 1, 5] * 20).predict(towns[:3])
    assert_allclose(predicted, [1, 1, 5], atol=0.5)


def test_rates_follow_the_exposure():
    rng = np.random.default_rng(0)
    X, exposure = rng.random((3000, 2)), rng.uniform(0.2, 5, 3000)
    rate = np.where(X[:, 0] + X[:, 1] > 1, 3.0, 0.1)
    counts = rng.poisson(rate * exposure)
    model = SharpRegressor(family="poisson").fit(X[:2000], counts[:2000], exposure=exposure[:2000])
    predicted = model.predict(X[2000:])
    assert predicted.min() > 0
    assert mean_poisson_deviance(rate[2000:], predicted) < 0.05
    assert_allclose(model.predict(X[2000:], exposure[2000:]), predicted * exposure[2000:])
    assert model.fitted_values_.sum() == pytest.approx(counts[:2000].sum(), rel=0.01)
    low, high = model.predict_interval(X[2000:], 0.9, exposure[2000:]).T
    assert low.min() >= 0
    assert np.mean((low <= counts[2000:]) & (counts[2000:] <= high)) > 0.87
    hourly = SharpRegressor(family="poisson").fit(
        X[:2000], counts[:2000], exposure=64 * exposure[:2000]
    )
    assert_allclose(64 * hourly.predict(X[2000:]), predicted)


def test_probabilities_stay_in_range():
    rng = np.random.default_rng(0)
    X = rng.random((5000, 3))
    chance = expit(4 * (X[:, 0] > 0.5) * (X[:, 1] > 0.3) + 3 * X[:, 2] - 3)
    y = rng.random(5000) < chance
    model = SharpRegressor(family="binomial", covariates=[2]).fit(X[:3000], y[:3000])
    predicted = model.predict(X[3000:])
    assert 0 < predicted.min() < predicted.max() < 1
    assert log_loss(y[3000:], predicted) < log_loss(y[3000:], chance[3000:]) + 0.03


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_target_of_zeros_is_predicted(family):
    X = np.random.default_rng(0).random((50, 2))
    assert SharpRegressor(family=family).fit(X, np.zeros(50)).predict(X).max() < 1e-6


def test_groups_stay_whole():
    """Each site has its own level, which says nothing about the next site."""
    rng = np.random.default_rng(0)
    site = np.arange(30).repeat(12)
    X = rng.normal(rng.random((30, 4))[site], 1e-3)
    y = rng.normal(size=30)[site]
    assert SharpRegressor().fit(X, y).cv_mse_ < 0.1
    for cv in (5, GroupKFold(3)):
        assert SharpRegressor(cv=cv).fit(X, y, groups=site).cv_mse_ > 0.7 * y.var()


@pytest.mark.parametrize(
    ("settings", "change", "cause"),
    [
        ({"family": "gamma"}, {}, "family must be one of"),
        ({"family": "poisson"}, {"y": [1, -1]}, "y is -1 in row 1"),
        ({"family": "binomial"}, {"y": [0, 2]}, "from 0 to 1"),
        ({"family": "poisson"}, {"exposure": [0, 1]}, "Row 0 has a positive count but no exposure"),
        ({}, {"exposure": [1, 1]}, "only to"),
        ({}, {"y": [1, np.nan]}, "y contains NaN"),
        ({}, {"X": [[0, 1], [np.inf, 2]]}, "Column 0 contains infinity in row 1"),
        ({}, {"sample_weight": [1, -1]}, "negative"),
        ({}, {"groups": [1, 1]}, "two groups"),
        ({"coordinates": [0]}, {}, "two columns"),
        ({"coordinates": [0, 1]}, {"X": [[95, 0], [0, 0]]}, "latitude in row 0 is 95"),
        ({"coordinates": [0, 1]}, {"X": [["a", 0], ["b", 0]]}, "must hold numbers"),
        ({"coordinates": [0, 1], "covariates": [1]}, {}, "both"),
        ({"covariates": "age"}, {}, "names the column 'age'"),
        ({"covariates": [0], "trend": "none"}, {}, "cannot be"),
        ({"n_regions": 0}, {}, "positive integer"),
    ],
)
def test_bad_input_names_its_cause(settings, change, cause):
    with pytest.raises(ValueError, match=cause):
        SharpRegressor(**settings).fit(**{"X": [[1, 2], [3, 4]], "y": [1, 2], **change})

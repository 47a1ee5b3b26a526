"""Typed columns, failed refits and lazy predictions in KNNFusedLasso and RadiusFusedLasso."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.model_selection import GroupKFold

from sharpfit import KNNFusedLasso, RadiusFusedLasso, load, save
from sharpfit.datasets import make_scenario

DATES = pd.Series(pd.date_range("2024-03-01", periods=120, freq="7h"))
TARGET = (np.arange(120) >= 70) + np.random.default_rng(0).normal(0, 0.1, 120)


@pytest.fixture(params=[KNNFusedLasso, RadiusFusedLasso])
def estimator_class(request):
    return request.param


def test_dates_are_equivalent_in_every_representation(estimator_class):
    model = estimator_class().fit(pd.DataFrame({"day": DATES.astype("M8[us]")}), TARGET)
    for X in (
        pd.DataFrame({"day": DATES.astype("M8[ns]")}),
        pd.DataFrame({"day": DATES.astype(str)}),
        pl.DataFrame({"day": DATES.astype("M8[ms]").to_numpy()}),
    ):
        assert_allclose(model.predict(X), model.fitted_values_)
        assert_allclose(estimator_class().fit(X, TARGET).fitted_values_, model.fitted_values_)


def test_equal_instants_in_another_zone_give_equal_predictions(estimator_class, tmp_path):
    dates = DATES.dt.tz_localize("UTC")
    model = estimator_class().fit(pd.DataFrame({"day": dates.dt.tz_convert("Asia/Tokyo")}), TARGET)
    save(model, tmp_path / "model.npz")
    X = pd.DataFrame({"day": dates.dt.tz_convert("America/New_York")})
    assert_array_equal(load(tmp_path / "model.npz").predict(X), model.fitted_values_)


def test_durations_and_their_radius_are_in_days():
    model = RadiusFusedLasso(0.3, 0.5, "euclidean")
    expected = model.fit(np.arange(120)[:, None] * 7 / 24, TARGET).fitted_values_
    assert_allclose(model.fit((DATES - DATES[0]).to_frame("age"), TARGET).fitted_values_, expected)


def test_regions_report_dates_as_dates():
    regions = KNNFusedLasso(2, 2).fit(DATES.to_frame("day"), np.arange(120) >= 70).regions_
    assert regions["day_min"].tolist() == [DATES[0], DATES[70]]
    assert regions["day_max"].tolist() == [DATES[69], DATES[119]]


@pytest.mark.parametrize("metric", ["auto", "precomputed"])
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_masked_entries_are_missing(estimator_class, metric, name):
    X, y, _ = make_scenario(1, 30, random_state=0)
    X = cdist(X, X) if metric == "precomputed" else X
    arguments = {"X": X, "y": y, "sample_weight": np.ones(30)}
    arguments[name] = np.ma.array(arguments[name], copy=True)
    arguments[name][3] = np.ma.masked
    with pytest.raises(ValueError, match="NaN"):
        estimator_class(metric=metric).fit(**arguments)


@pytest.mark.parametrize("cv", [2, GroupKFold(2)])
@pytest.mark.parametrize(
    "groups",
    [
        ["a", "b", None, "a"],
        [1, 2, np.nan, 1],
        pd.array([1, 2, None, 1], "Int64"),
        pl.Series(["a", "b", None, "a"]),
        np.ma.masked_equal([1, 2, 0, 1], 0),
    ],
)
def test_missing_group_is_rejected(cv, groups):
    with pytest.raises(ValueError, match="groups has a missing value in row 2"):
        KNNFusedLasso(cv=cv).fit(np.eye(4), np.arange(4), groups=groups)


def test_integer_column_names_take_precedence_over_positions():
    X = pd.DataFrame({1: [0, 20], 2: [0, 0]})
    model = KNNFusedLasso(1, 0, periods={1: 24}).fit(X, [1, 2])
    assert model.predict(pd.DataFrame({1: [23], 2: [0]})) == 1


def test_failed_refit_leaves_the_estimator_unchanged(estimator_class):
    X = DATES.to_frame("day")
    model = estimator_class().fit(X, TARGET)
    state = vars(model).copy()
    with pytest.raises(ValueError, match="at least two groups"):
        model.fit(pd.DataFrame({"a": TARGET, "b": -TARGET}), TARGET, groups=np.zeros(120))
    assert vars(model).keys() == state.keys()
    assert all(getattr(model, name) is value for name, value in state.items())


def test_lazy_prediction_uses_the_model_at_the_call(estimator_class):
    X, y, _ = make_scenario(1, 100, random_state=0)
    model = estimator_class().fit(X, y)
    expected = model.predict(X)
    lazy = model.predict(da.from_array(X, chunks=40))
    model.fit(X, y + 100)
    assert_array_equal(lazy.compute(), expected)

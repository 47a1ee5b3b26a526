"""Estimators give equal results for every representation of the same columns."""

from datetime import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone

import sharpfit
from sharpfit import GroupedModel, KNNFusedLasso, SharpDensity, SharpRegressor

SHARP = SharpRegressor(n_neighbors=5, alpha=1.0, cv=2)
ESTIMATORS = {
    "knn": KNNFusedLasso(5, 1.0),
    "sharp": SHARP,
    "grouped": GroupedModel(SHARP, "group"),
    "density": SharpDensity(),
}
ROW_COUNT = 120
INSTANTS = pd.Series(pd.date_range("2024-03-28", periods=ROW_COUNT, freq="61min", unit="us"))
HOURS = INSTANTS.dt.hour
Y = 5.0 * (HOURS >= 12).to_numpy() + np.random.default_rng(0).normal(0, 0.1, ROW_COUNT)


@pytest.fixture(params=ESTIMATORS)
def model(request):
    return clone(ESTIMATORS[request.param])


@pytest.fixture(params=["sharp", "grouped"])
def label_model(request):
    """An estimator that accepts labels and missing values."""
    return clone(ESTIMATORS[request.param])


def make_frame(model, values):
    frame = pd.DataFrame({"a": values})
    return frame.assign(group=np.arange(len(frame)) % 2) if hasattr(model, "by") else frame


def evaluate(model, X):
    return model.predict(X) if hasattr(model, "predict") else model.pdf(X)


def assert_equivalent(model, values, *alternatives):
    expected = evaluate(model.fit(make_frame(model, values), Y), make_frame(model, values))
    assert np.ptp(expected) > 0
    for alternative in alternatives:
        X = make_frame(model, alternative)
        assert_allclose(evaluate(model, X), expected, rtol=1e-9)
        assert_allclose(evaluate(model, pl.from_pandas(X)), expected, rtol=1e-9)


def test_same_instants_in_another_time_zone(model, tmp_path):
    local = INSTANTS.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    tokyo = local.dt.tz_convert("Asia/Tokyo")
    assert_equivalent(model, local, tokyo, tokyo.astype(str), local.dt.tz_localize(None))
    sharpfit.save(model, tmp_path / "model.npz")
    actual = evaluate(sharpfit.load(tmp_path / "model.npz"), make_frame(model, tokyo))
    assert_array_equal(actual, evaluate(model, make_frame(model, local)))


def test_dates_in_another_unit_or_as_text(model):
    assert_equivalent(model, INSTANTS.astype(str), INSTANTS, INSTANTS.dt.as_unit("ns"))


def test_durations_are_days(model):
    durations = INSTANTS - INSTANTS[0]
    assert_equivalent(model, durations, durations.dt.as_unit("s"), durations / pd.Timedelta(days=1))


def test_times_of_day(model):
    assert_equivalent(model, [time(hour) for hour in HOURS], HOURS / 24)


def test_pandas_periods_are_dates(model):
    assert_equivalent(model, INSTANTS.dt.to_period("min"), INSTANTS)


def test_categorical_dates_in_another_unit(label_model):
    days = INSTANTS.dt.floor("12h")
    assert_equivalent(label_model, days.astype("category"), days.dt.as_unit("ns"))


def test_large_integer_labels_beside_a_null():
    labels = pd.array([None, *(2**60 + (HOURS[1:] >= 12)).tolist()], "Int64")
    X = pd.DataFrame({"a": labels})
    model = clone(SHARP).set_params(categorical="a").fit(X, Y)
    assert_allclose(model.predict(pl.from_pandas(X))[1:], Y[1:], atol=0.5)
    grouped = GroupedModel(SHARP, "a").fit(X.assign(x=HOURS)[1:], Y[1:])
    assert list(grouped.models_) == [str(2**60), str(2**60 + 1)]


def test_label_spellings_match(label_model):
    codes = HOURS // 8
    labels = np.array([" Lyon", "true", "Zu\u0308rich"])[codes]
    assert_equivalent(label_model, labels, np.array(["LYON", "True", "Zürich"])[codes])


def test_missing_group_label_is_a_value_error():
    with pytest.raises(ValueError, match="groups has a missing value in row 0"):
        clone(SHARP).fit(HOURS.to_frame(), Y, groups=[None, *"abc" * 39, "a", "b"])


def test_masked_entries_are_missing():
    X = np.ma.masked_less(HOURS.to_numpy(float)[:, None], 3)
    expected = clone(SHARP).fit(X.filled(np.nan), Y).fitted_values_
    assert_array_equal(clone(SHARP).fit(X, Y).fitted_values_, expected)
    with pytest.raises(ValueError, match="y contains NaN at position 0"):
        clone(SHARP).fit(X, np.ma.array(Y, mask=X.mask[:, 0]))


def test_integer_names_follow_one_rule():
    X = pd.DataFrame({1: HOURS // 12, 2: HOURS % 3, 3: HOURS})
    model = clone(SHARP).set_params(categorical=[1]).fit(X, Y)
    assert model.feature_kinds_ == ["category", "number", "number"]
    grouped = GroupedModel(clone(SHARP).set_params(categorical=[2]), 1).fit(X, Y)
    assert list(grouped.models_) == ["0", "1"]
    assert grouped.models_["0"].feature_kinds_ == ["category", "number"]


def test_failed_refit_leaves_the_estimator_unchanged(model):
    X = make_frame(model, HOURS)
    state = vars(model.fit(X, Y)).copy()
    with pytest.raises(ValueError, match="infinity"):
        model.fit(X.assign(b=np.inf), Y)
    assert vars(model).keys() == state.keys()
    assert all(vars(model)[name] is value for name, value in state.items())


def test_lazy_prediction_uses_the_model_at_the_call(model):
    X = make_frame(model, HOURS)
    expected = evaluate(model.fit(X, Y), X)
    lazy = evaluate(model, dd.from_pandas(X, npartitions=2))
    model.fit(X.assign(a=HOURS / 2), -Y)
    assert_array_equal(lazy.compute(scheduler="sync"), expected)


def test_save_after_set_fit_request(model, tmp_path):
    X = make_frame(model, HOURS)
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).fit(X, Y)
    sharpfit.save(model, tmp_path / "model.npz")
    assert_array_equal(evaluate(sharpfit.load(tmp_path / "model.npz"), X), evaluate(model, X))

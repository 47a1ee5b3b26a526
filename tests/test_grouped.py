import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.utils import get_tags

import sharpfit
from sharpfit import GroupedModel, KNNFusedLasso, SharpDensity, SharpRegressor

FIXED = KNNFusedLasso(n_neighbors=4, alpha=0.5)


@pytest.fixture
def shops():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"shop": random.choice([1, 2, 10], 240, p=[0.5, 0.3, 0.2])})
    X["x"] = random.normal(X["shop"], 1)
    return X, (X["shop"] * (X["x"] > X["shop"]) + random.normal(0, 0.1, 240)).to_numpy()


@pytest.mark.parametrize(
    ("n_jobs", "limits"),
    [(1, {}), (2, {}), (2, {"_MIN_PROCESS_GROUPS": 3}), (None, {"_MAX_PROCESS_ROWS": 1})],
)
def test_each_group_is_fitted_as_if_alone(monkeypatch, shops, n_jobs, limits):
    for name, value in limits.items():
        monkeypatch.setattr(f"sharpfit.grouped.{name}", value)
    X, y = shops
    weights = 1 + np.arange(len(y)) % 3
    model = GroupedModel(FIXED, "shop", n_jobs=n_jobs).fit(X, y, sample_weight=weights)
    predicted = model.predict(X)
    for shop, rows in X.groupby("shop").indices.items():
        alone = KNNFusedLasso(4, 0.5).fit(X[["x"]].iloc[rows], y[rows], weights[rows])
        assert_array_equal(model.fitted_values_[rows], alone.fitted_values_)
        assert_array_equal(predicted[rows], alone.predict(X[["x"]].iloc[rows]))
        assert model.group_sizes_[str(shop)] == len(rows)
    assert sorted(set(model.labels_)) == list(model.regions_.index) == list(range(model.n_regions_))


def test_every_kind_of_table_gives_the_same_result(shops):
    X, y = shops
    model = GroupedModel(FIXED, "shop").fit(X, y)
    expected = model.predict(X)
    for same in (X.astype({"shop": str}), X.astype(float), pl.from_pandas(X), X[["x", "shop"]]):
        assert_array_equal(model.predict(same), expected)
    lazy = model.predict(dd.from_pandas(X, npartitions=3))
    assert_array_equal(lazy.compute(scheduler="sync"), expected)
    by_position = GroupedModel(FIXED, 0).fit(X.to_numpy(), y)
    assert_array_equal(by_position.predict(X.to_numpy()), expected)


def test_methods_are_available_if_the_estimator_has_them(shops):
    X, y = shops
    assert not hasattr(GroupedModel(FIXED, "shop"), "pdf")
    assert not hasattr(GroupedModel(SharpDensity(), "shop"), "predict")
    model = GroupedModel(SharpRegressor(cv=3), "shop").fit(X, y)
    assert is_regressor(model)
    lower, upper = model.predict_interval(X, 0.9).T
    assert np.mean((lower <= y) & (y <= upper)) > 0.85


def test_grid_search_tunes_the_inner_estimator(shops):
    search = GridSearchCV(GroupedModel(FIXED, "shop"), {"estimator__alpha": [0.1, 1e4]}, cv=2)
    assert search.fit(*shops).best_params_ == {"estimator__alpha": 0.1}


def test_samples_keep_group_proportions_and_values(shops):
    X, _ = shops
    draws = GroupedModel(SharpDensity(), "shop").fit(X).sample(3000, random_state=0)
    assert list(draws.columns) == ["shop", "x"]
    for shop, rows in draws.groupby("shop"):
        assert len(rows) / 3000 == pytest.approx(np.mean(X["shop"] == int(shop)), abs=0.03)
        assert rows["x"].median() == pytest.approx(int(shop), abs=0.5)


def test_errors_name_the_group_or_the_column(shops):
    X, y = shops
    model = GroupedModel(FIXED, "shop")
    with pytest.raises(ValueError, match="Group '10'"):
        model.fit(X, np.where(X["shop"] == 10, np.nan, y))
    with pytest.raises(ValueError, match="by='shop' has a missing value in row 3"):
        model.fit(X.assign(shop=X["shop"].mask(X.index == 3)), y)
    with pytest.raises(ValueError, match="but X has 240 rows"):
        model.fit(X, y[1:])
    with pytest.raises(ValueError, match="by names the column 'store'"):
        GroupedModel(FIXED, "store").fit(X, y)
    with pytest.raises(ValueError, match="no model, such as '7'"):
        model.fit(X, y).predict(X.assign(shop=7))


class MeanModel(BaseEstimator):
    """Returns each kind of result, as a closed form of x and the mean of y."""

    n_regions_ = 2

    def fit(self, X, y):
        self.mean_ = np.mean(y)
        return self

    def predict(self, X, return_std=False, exposure=1.0):
        mean = self.mean_ * exposure * np.ones(len(X))
        return (mean, np.ravel(X)) if return_std else mean

    def predict_quantiles(self, X, quantiles):
        return np.outer(X, quantiles) + self.mean_

    def predict_region(self, X):
        return (np.ravel(X) > 2).astype(int)

    def explain(self, X):
        return pd.DataFrame({"intercept": self.mean_, "x": np.ravel(X)})

    def sf(self, X):
        return np.ravel(X) - self.mean_


@pytest.mark.parametrize("container", ["pandas", "dask_frame", "dask_array"])
def test_results_of_every_layout_keep_the_row_order(shops, container):
    X, y = shops
    X.index = X.index * 2
    mean = pd.Series(y, X.index).groupby(X["shop"]).transform("mean").to_numpy()
    x = X["x"].to_numpy()
    model = GroupedModel(MeanModel(), "shop").fit(X, y)
    rows = X if container == "pandas" else dd.from_pandas(X, npartitions=3)
    exposure = rows["x"]
    if container == "dask_array":
        rows = rows.to_dask_array(lengths=True)
        exposure = rows[:, 1]
    assert_allclose(model.predict(rows, exposure=exposure), mean * x)
    assert_allclose([np.asarray(part) for part in model.predict(rows, True)], [mean, x])
    # As many quantiles as rows must not be mistaken for a per-row argument.
    quantiles = np.linspace(0, 1, len(X))
    assert_allclose(model.predict_quantiles(rows, quantiles).mean(axis=1), x / 2 + mean)
    assert_allclose(model.sf(rows), x - mean)
    regions = np.asarray(model.predict_region(rows))
    assert_array_equal(regions, X["shop"].map({1: 0, 10: 2, 2: 4}) + (x > 2), strict=True)
    parts = model.explain(rows)
    assert_allclose(parts, np.column_stack([mean, x]))
    if container != "dask_array":
        assert list(parts.columns) == ["intercept", "x"]
        assert_array_equal(parts.index, X.index)


def test_explain_fills_the_parts_that_a_group_lacks_with_zero(shops):
    X, y = shops
    model = GroupedModel(MeanModel(), "shop").fit(X, y)
    model.models_["10"].explain = lambda X: pd.DataFrame({"jumps": np.ravel(X)})
    for rows in (X, dd.from_pandas(X, npartitions=60)):
        parts = model.explain(rows)
        assert_array_equal(parts["jumps"], X["x"].where(X["shop"] == 10, 0))
        assert_array_equal(parts["x"], X["x"].mask(X["shop"] == 10, 0))


def test_weights_apply_to_scores_and_samples(shops):
    X, y = shops
    weights = np.where(X["shop"] == 10, 9.0, 1.0)
    model = GroupedModel(FIXED, "shop").fit(X, y, weights)
    expected = r2_score(y, model.predict(X), sample_weight=weights)
    assert model.score(X, y, sample_weight=weights) == expected
    density = GroupedModel(SharpDensity(), "shop").fit(X, sample_weight=weights)
    assert_allclose(density.score(X, sample_weight=weights), weights @ density.score_samples(X))
    fraction = np.mean(density.sample(3000, random_state=0)["shop"] == "10")
    assert fraction == pytest.approx(np.average(X["shop"] == 10, weights=weights), abs=0.03)


def test_group_of_zero_weight_gets_no_model(shops, tmp_path):
    X, y = shops
    is_used = (X["shop"] != 2).to_numpy()
    sharpfit.save(GroupedModel(FIXED, "shop").fit(X, y, 1.0 * is_used), tmp_path / "model.npz")
    model = sharpfit.load(tmp_path / "model.npz")
    expected = GroupedModel(FIXED, "shop").fit(X[is_used], y[is_used], sample_weight=1.0)
    assert list(model.models_) == ["1", "10"]
    assert_array_equal(model.fitted_values_[is_used], expected.fitted_values_)
    assert np.isnan(model.fitted_values_[~is_used]).all()
    assert set(model.labels_[~is_used]) == {-1}


@pytest.mark.parametrize("requester", ["inner", "outer"])
@pytest.mark.parametrize("alias", ["sample_weight", "row_weight"])
def test_metadata_is_routed(shops, requester, alias):
    X, y = shops
    weights = 1.0 + np.arange(len(y)) % 3
    train, test = next(KFold(2).split(X))
    direct = GroupedModel(FIXED, "shop").fit(X.iloc[train], y[train], weights[train])
    with config_context(enable_metadata_routing=True):
        model = GroupedModel(clone(FIXED), "shop")
        consumer = model.estimator if requester == "inner" else model
        request = alias == "sample_weight" or alias
        consumer.set_fit_request(sample_weight=request).set_score_request(sample_weight=request)
        scores = cross_validate(model, X, y, cv=[(train, test)], params={alias: weights})
    assert scores["test_score"][0] == direct.score(X.iloc[test], y[test], weights[test])


def test_missing_features_reach_an_estimator_that_accepts_them(shops):
    X, y = shops
    X.loc[::7, "x"] = np.nan
    model = GroupedModel(SharpRegressor(alpha=1.0, n_neighbors=4, cv=2), "shop").fit(X, y)
    assert get_tags(model).input_tags.allow_nan
    assert not get_tags(GroupedModel(FIXED, "shop")).input_tags.allow_nan
    assert_array_equal(model.predict(np.ma.masked_invalid(X.to_numpy())), model.predict(X))


def test_joined_model_equals_one_fit(shops):
    X, y = shops
    pieces = [
        (GroupedModel(FIXED, "shop").fit(X.iloc[rows], y[rows]), rows)
        for rows in X.groupby("shop").indices.values()
    ]
    expected = GroupedModel(FIXED, "shop").fit(X, y)
    assert_array_equal(GroupedModel.joined(pieces).labels_, expected.labels_)
    for invalid, message in (
        ([], "at least one"),
        (pieces * 2, "got '1' twice"),
        (pieces[:1], "must cover 0 to"),
    ):
        with pytest.raises(ValueError, match=message):
            GroupedModel.joined(invalid)

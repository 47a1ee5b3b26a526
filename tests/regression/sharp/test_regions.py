"""The regions: their recovery, their guarantees and their standard errors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from sharpfit import SharpRegressor
from sharpfit.regression.sharp.regions.graph import RegionGraph
from sharpfit.regression.sharp.regions.partition import Partitioner


@pytest.mark.parametrize("n_regions", [None, 4])
def test_quadrants_are_recovered(n_regions):
    rng = np.random.default_rng(0)
    X = rng.random((1300, 2))
    quadrant = (X[:, 0] > 0.5) + 2 * (X[:, 1] > 0.5)
    model = SharpRegressor(n_regions=n_regions).fit(
        X[:800], quadrant[:800] + rng.normal(0, 0.2, 800)
    )
    assert model.n_regions_ == 4
    assert adjusted_rand_score(quadrant[:800], model.labels_) > 0.97
    assert adjusted_rand_score(quadrant[800:], model.predict_region(X[800:])) > 0.88
    assert_allclose(np.sort(model.regions_["value"]), [0, 1, 2, 3], atol=0.06)


@pytest.mark.parametrize("n_regions", [None, 4])
@pytest.mark.parametrize("seed", range(2))
def test_regions_of_one_column_are_change_points(n_regions, seed):
    y = np.repeat([0.0, 2, 1, 3], 250) + np.random.default_rng(seed).normal(0, 0.5, 1000)
    model = SharpRegressor(n_regions=n_regions).fit(np.arange(1000.0)[:, None], y)
    assert_allclose(np.flatnonzero(np.diff(model.labels_)), [249, 499, 749], atol=6)


def test_voronoi_zones_are_recovered():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 2))
    zone = cdist(X, rng.random((8, 2))).argmin(axis=1)
    y = 1.2 * rng.permutation(8)[zone] + rng.normal(size=4000)
    model = SharpRegressor(projected_coordinates=(0, 1), n_regions=8).fit(X, y)
    assert adjusted_rand_score(zone, model.labels_) > 0.9


def test_noise_and_smooth_surfaces_have_one_region():
    rng = np.random.default_rng(0)
    for amplitude in (0, 0, 0, 0, 1, 1):
        X = rng.random((600, 2))
        y = amplitude * np.sin(6 * X[:, 0] * X[:, 1]) + rng.normal(0, 0.3, 600)
        assert SharpRegressor(projected_coordinates=(0, 1)).fit(X, y).n_regions_ == 1


def test_fitted_attributes_equal_the_predictions_at_the_training_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((500, 4)), columns=["x", "y", "field", "b"])
    y = 3 * (X["x"] > X["y"]) + 6 * X["field"] * X["b"] + rng.normal(0, 0.2, 500)
    roles = {"projected_coordinates": ("x", "y"), "covariates": ["field", "b"]}
    model = SharpRegressor(n_regions=7, min_region_size=30, **roles).fit(X, y)
    assert_allclose(model.fitted_values_, model.predict(X))
    assert_array_equal(model.labels_, model.predict_region(X))
    assert len(model.regions_) == 7
    assert model.regions_["size"].min() >= 30
    parts = model.explain(X)
    assert parts.columns.is_unique
    assert parts["interactions"].std() > 0.2
    assert_allclose(parts.sum(axis=1), model.predict(X))
    assert_allclose(parts["intercept"] + model.trend_terms(X).sum(axis=1), model.predict_trend(X))
    assert_array_equal(model.predict_trend(X.assign(x=0.3)), model.predict_trend(X))


def test_unattainable_region_count_is_an_error():
    X = np.arange(4.0).repeat(10)[:, None]
    with pytest.raises(ValueError, match="n_regions=6"):
        SharpRegressor(n_regions=6).fit(X, np.arange(40.0))


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 9), st.integers(1, 8))
def test_partition_is_connected_and_has_the_requested_count(seed, dimension, count, min_size):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(300, dimension)) + 50 * rng.integers(3, size=(300, 1))
    graph = RegionGraph(points, 5)
    ones = np.ones(300)
    partitioner = Partitioner(graph, rng.normal(size=300), ones, ones, min_size)
    (label,) = partitioner.merge(partitioner.fuse(0.0), [count])
    label = partitioner.refine(label, 0.3)
    assert label.max() + 1 == count == graph.split_components(label).max() + 1
    assert np.bincount(label).min() >= min_size


def test_standard_errors_cover_although_the_same_rows_chose_the_regions():
    """The benchmark suite `regression_regions` repeats this with many more fits."""
    region_scores = []
    coefficient_scores = []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        X = rng.random((400, 4))
        jumps = 0.7 * (X[:, 0] > 0.5)
        X[:, 2] += jumps
        y = jumps + X[:, 2:] @ [2, -1] + rng.normal(size=400)
        roles = {"projected_coordinates": (0, 1), "covariates": [2, 3]}
        model = SharpRegressor(trend="linear", n_regions=5, cv=3, **roles).fit(X, y)
        means = np.bincount(model.labels_, jumps) / np.bincount(model.labels_)
        expected = means + X[:, 2:].mean(axis=0) @ [2, -1]
        region_scores += list(
            (model.regions_["value"] - expected) / model.regions_["standard_error"]
        )
        for name, slope in (("x2", 2), ("x3", -1)):
            coefficient_scores.append(
                (model.coef_[name] - slope) / model.coef_standard_errors_[name]
            )
    for scores in (region_scores, coefficient_scores):
        assert np.mean(np.abs(scores) < 1.96) > 0.85
        assert np.std(scores) > 0.2


def test_standard_errors_of_a_linear_trend_equal_those_of_least_squares():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2)) @ [[1, 5], [0, 10]]
    y = X @ [1, 2] + rng.normal(0, 3, 3000)
    model = SharpRegressor(trend="linear", covariates=[0, 1]).fit(X, y)
    centered = X - X.mean(axis=0)
    expected = 3 * np.sqrt(np.diag(np.linalg.inv(centered.T @ centered)))
    assert_allclose(list(model.coef_.values()), np.linalg.lstsq(centered, y)[0], rtol=1e-6)
    assert_allclose(list(model.coef_standard_errors_.values()), expected, rtol=0.08)
    assert_allclose(
        model.trend_terms(X, return_std=True)[1], np.abs(centered) * expected, 0.08, 1e-6
    )


def make_step_case(name, rng):
    """Return X, each row's true zone, the noiseless target and the estimator's parameters."""
    X = rng.random((600, 2))
    planar = {"projected_coordinates": (0, 1)}
    is_above = X.sum(axis=1) > 1
    is_late = X[:, 0] > 0.6
    match name:
        case "flat":
            return X, is_above, 10 * is_above, planar
        case "few rows":
            return X[:80], is_late[:80], 10 * is_late[:80], planar
        case "slope on a line":
            return X[:, :1], is_late, 8 * is_late + 10 * X[:, 0], {}
        case "waves":
            return X, is_late, 10 * is_late + 2 * np.sin(10 * X[:, 1]), planar
        case "wrong coordinates":
            X[:3] = -300
            return X, is_above, 6 * is_above, planar


@pytest.mark.parametrize(
    "name", ["flat", "few rows", "slope on a line", "waves", "wrong coordinates"]
)
def test_one_step_gives_two_regions(name):
    rng = np.random.default_rng(0)
    X, zone, truth, parameters = make_step_case(name, rng)
    model = SharpRegressor(**parameters).fit(X, rng.normal(truth))
    assert model.n_regions_ == 2
    assert adjusted_rand_score(zone, model.labels_) > 0.95


def test_daily_random_walk_has_no_regions():
    dates = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=600)})
    model = SharpRegressor().fit(dates, np.random.default_rng(3).normal(size=600).cumsum())
    assert model.n_regions_ == 1
    # A step of variance 1 on each side leaves an interpolation error of a half.
    assert model.cv_mse_ < 0.8


def test_a_tight_size_floor_still_gives_the_requested_count():
    rng = np.random.default_rng(0)
    model = SharpRegressor(n_regions=10, min_region_size=25, cv=2)
    sizes = model.fit(rng.random((300, 2)), rng.normal(size=300)).regions_["size"]
    assert len(sizes) == 10
    assert sizes.min() >= 25


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(0, 4))
def test_levels_beside_a_basis_equal_ridge_regression(seed, width):
    rng = np.random.default_rng(seed)
    means, weight = rng.lognormal(size=(2, 60))
    basis = rng.normal(size=(60, width))
    label = np.arange(60) % 3
    graph = RegionGraph(rng.random((60, 2)), 5)
    partitioner = Partitioner(graph, means, weight, weight, 1, basis=basis)
    design = np.column_stack([np.eye(3)[label], basis])
    penalty = np.diag(np.repeat([0, partitioner.noise_variance], [3, width]))
    expected = np.linalg.solve(design.T * weight @ design + penalty, design.T * weight @ means)
    levels, smooth = partitioner.fit_levels(label)
    assert_allclose(levels, expected[:3])
    assert_allclose(smooth, basis @ expected[3:], atol=1e-10)


def test_components_are_joined_at_their_facing_ends():
    x = np.r_[np.linspace(0, 1, 30), np.linspace(2, 9, 200)]
    graph = RegionGraph(np.column_stack([x, 0 * x]), 5)
    ends = np.sort(graph.points[[graph.network.tail, graph.network.head], 0], axis=0)
    assert_array_equal(ends[:, (ends[0] < 1.5) & (ends[1] > 1.5)], [[1], [2]])

"""The field's clusters, the trees and the region map, against direct computations."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from sharpfit import SharpRegressor
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.field.field import Field
from sharpfit.regression.sharp.metric.metric import Metric
from sharpfit.regression.sharp.selection import stacking
from sharpfit.regression.sharp.trend.boosting import Booster


@pytest.mark.parametrize("seed", range(2))
def test_a_noisy_smooth_map_has_one_region_and_an_error_near_the_true_process(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((2500, 2))
    frequencies = rng.normal(size=(2, 300)) / 0.25
    truth = np.cos(X @ frequencies + rng.uniform(0, 2 * np.pi, 300)).sum(axis=1) / 150**0.5
    y = rng.normal(truth[:2000], 2)
    model = SharpRegressor(projected_coordinates=(0, 1)).fit(X[:2000], y)
    oracle = GaussianProcessRegressor(RBF(0.25), alpha=4, optimizer=None).fit(X[:2000], y)
    error, oracle_error = (
        np.mean((it.predict(X[2000:]) - truth[2000:]) ** 2) for it in (model, oracle)
    )
    assert model.n_regions_ == 1
    # The mean of the 32 nearest rows has the variance 0.125.
    assert error < min(2 * oracle_error, 0.1)


def test_known_sites_keep_their_own_effects():
    rng = np.random.default_rng(0)
    sites = rng.random((300, 2))
    effects = rng.normal(size=300)
    model = SharpRegressor(projected_coordinates=(0, 1))
    model.fit(sites.repeat(6, axis=0), rng.normal(effects.repeat(6), 1.5))
    # The best shrinkage of the sites' means leaves 0.27, and a constant 1.
    assert np.mean((model.predict(sites) - effects) ** 2) < 0.4


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(1, 3), st.integers(2, 30))
def test_clusters_keep_the_weighted_totals(count, dimension, cluster_size):
    rng = np.random.default_rng(count)
    points = rng.random((count, dimension))
    values = rng.normal(size=count)
    weight = rng.lognormal(size=count)
    metric = Metric((), np.zeros((0, dimension)))
    field = Field(metric, np.ones(7), points, values, weight, 32, 32, 1.0)
    merged, cluster = field.merge_nodes(cluster_size, 1)
    assert len(merged.values) <= -(-count // cluster_size)
    for index, value in enumerate(merged.values):
        members = cluster == index
        assert_allclose(merged.weight[index], weight[members].sum())
        assert_allclose(value, np.average(values[members], weights=weight[members]))
        assert_allclose(merged.points[index], np.average(points[members], 0, weight[members]))


def test_each_stored_leaf_is_the_shrunken_mean_of_the_rows_that_reach_it():
    rng = np.random.default_rng(0)
    X = rng.random((900, 3))
    y = rng.normal(np.sin(9 * X[:, 0] * X[:, 1]) + (X[:, 2] > 0.7), 0.3)
    X[X[:, 2] > 0.9, 2] = np.nan
    with patch.object(stacking, "Booster", wraps=Booster) as constructor:
        SharpRegressor(cv=2).fit(X, y)
    arguments = constructor.call_args.args
    booster = Booster(*arguments)
    rows, offset = arguments[1:3]
    for count in range(1, 15):
        previous = booster.train_values.copy()
        booster.grow_trees(count)
        ensemble = booster.get_ensemble(count)
        steps = ensemble.predict(rows.table) - previous + ensemble.values[ensemble.roots[-1]]
        values, leaf = np.unique(steps.round(9), return_inverse=True)
        sums = np.bincount(leaf, rows.y - offset - previous)
        expected = CONFIG.learning_rate * sums / (np.bincount(leaf) + CONFIG.l2_regularization)
        assert_allclose(values, expected, atol=1e-5)


def test_shortcuts_of_prediction_equal_the_full_computation():
    rng = np.random.default_rng(0)
    X = rng.random((500, 2))
    model = SharpRegressor(projected_coordinates=(0, 1), n_regions=2)
    model.fit(X, rng.normal(X.sum(axis=1) > 1, 0.1))
    queries = rng.uniform(-0.5, 1.5, (9000, 2))
    regions = model.model_.regions
    neighbors, weights = regions.find_interpolation(queries)
    assert_allclose(regions.predict(queries, 2), (weights * regions.values[neighbors]).sum(axis=1))
    nearest = cdist(regions.metric.embed(queries), regions.points).argmin(axis=1)
    assert_array_equal(model.predict_region(queries), regions.labels[nearest])
    is_outside = model.is_outside(queries)
    assert 0 < is_outside.mean() < 1
    assert_array_equal(is_outside, model.predict_distribution(queries).is_outside)


def test_a_wide_table_keeps_its_relevant_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, CONFIG.max_metric_columns + 12))
    truth = 2 * X[:, -1] + np.abs(X[:, -1]) - X[:, 3]
    model = SharpRegressor(cv=2).fit(X[:200], rng.normal(truth[:200], 0.3))
    assert model.score(X[200:], truth[200:]) > 0.85
    assert_array_equal(np.argsort(-model.feature_importances_)[:2], [X.shape[1] - 1, 3])

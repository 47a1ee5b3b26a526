import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import haversine_distances
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.neighbors import kneighbors_graph

from sharpfit import KNNFusedLasso, RadiusFusedLasso
from sharpfit.datasets import make_scenario
from tests.fused.oracles import solve_with_cvxpy

DISTANCES = {
    "euclidean": cdist,
    "manhattan": lambda a, b: cdist(a, b, "cityblock"),
    "chebyshev": lambda a, b: cdist(a, b, "chebyshev"),
    "cosine": lambda a, b: cdist(a, b, "cosine"),
    "haversine": lambda a, b: 6371.0088 * haversine_distances(np.radians(a), np.radians(b)),
}


def make_column(*values):
    return np.array(values, float)[:, None]


@pytest.fixture(params=DISTANCES)
def problem(request):
    rng = np.random.default_rng(0)
    X, X_new = np.split(rng.uniform(-1, 1, (110, 2)) * [80, 179], [70])
    distance = DISTANCES[request.param]
    train_distances = distance(X, X) + np.diag(np.full(70, np.inf))
    return (
        request.param,
        X,
        (X[:, 0] > 0) + rng.normal(size=70),
        X_new,
        train_distances,
        distance(X_new, X),
    )


def test_knn_matches_the_published_definition(problem):
    metric, X, y, X_new, train_distances, test_distances = problem
    is_near = train_distances <= np.sort(train_distances)[:, [3]]
    theta = solve_with_cvxpy(y, np.argwhere(np.triu(is_near | is_near.T)), 0.2)
    model = KNNFusedLasso(4, 0.2, metric).fit(X, y)
    assert_allclose(model.fitted_values_, theta, atol=1e-5)
    assert_allclose(
        model.predict(X_new), theta[np.argsort(test_distances)[:, :4]].mean(axis=1), atol=1e-5
    )
    assert_array_equal(model.predict(X), model.fitted_values_)
    assert model.dual_gap_ <= 1e-10


def test_radius_matches_the_published_definition(problem):
    metric, X, y, X_new, train_distances, test_distances = problem
    radius = np.quantile(test_distances, 0.04)
    theta = solve_with_cvxpy(y, np.argwhere(np.triu(train_distances < radius)), 0.2)
    model = RadiusFusedLasso(radius, 0.2, metric).fit(X, y)
    is_near = (test_distances < radius) | (
        test_distances == test_distances.min(axis=1, keepdims=True)
    )
    assert_allclose(model.fitted_values_, theta, atol=1e-5)
    assert_allclose(model.predict(X_new), is_near @ theta / is_near.sum(axis=1), atol=1e-5)
    assert model.radius_ == radius


@pytest.mark.parametrize("estimator_class", [KNNFusedLasso, RadiusFusedLasso])
def test_precomputed_distances_match_coordinates(estimator_class):
    X, y, _ = make_scenario(1, 150, random_state=0)
    X[100:120] = X[:20]
    X_new = X[120:] + 0.01
    folds = KFold(3)
    size = [3, 5] if estimator_class is KNNFusedLasso else [0.1, 0.2]
    reference = estimator_class(size, [0.1, 1], "euclidean", cv=folds).fit(X, y)
    dense = estimator_class(size, [0.1, 1], "precomputed", cv=folds).fit(cdist(X, X), y)
    sparse_distances = kneighbors_graph(X, 60, mode="distance")
    for model in (
        dense,
        estimator_class(size, [0.1, 1], "precomputed", cv=folds).fit(sparse_distances, y),
    ):
        assert_allclose(model.mse_path_, reference.mse_path_)
        assert_allclose(model.fitted_values_, reference.fitted_values_)
        assert_allclose(model.predict(cdist(X_new, X)), reference.predict(X_new))


def test_precomputed_ties_and_folds_ignore_row_order():
    rng = np.random.default_rng(0)
    X = rng.integers(9, size=(120, 2))
    y = rng.normal(size=120)
    order = rng.permutation(120)
    original = KNNFusedLasso(metric="precomputed").fit(cdist(X, X), y)
    shuffled = KNNFusedLasso(metric="precomputed").fit(cdist(X[order], X[order]), y[order])
    assert_array_equal(original.mse_path_, shuffled.mse_path_)
    assert_array_equal(original.fitted_values_[order], shuffled.fitted_values_)


@pytest.mark.parametrize("d", [2, 7])
def test_mse_path_matches_refitting_each_fold(d):
    X, y, _ = make_scenario(3, 300, d, random_state=0)
    X[250:] = X[:50]
    groups = (X[:, 0] * 6).astype(int)
    folds = GroupKFold(3)
    for cv, labels in ((folds, groups), (KFold(3), None)):
        model = KNNFusedLasso(5, [0.1, 0.5], "euclidean", cv=cv).fit(X, y, groups=labels)
        for alpha, errors in zip(model.alphas_, model.mse_path_, strict=True):
            fixed = KNNFusedLasso(5, alpha, "euclidean")
            scores = cross_val_score(
                fixed, X, y, groups=labels, cv=cv, scoring="neg_mean_squared_error"
            )
            assert_allclose(errors, -scores)


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_sure_denoises_nearly_as_well_as_the_best_penalty(number):
    X, y, truth = make_scenario(number, 4000, random_state=1)
    model = KNNFusedLasso(5, criterion="sure").fit(X, y)
    fits = (KNNFusedLasso(5, alpha).fit(X, y) for alpha in np.geomspace(0.1, 4, 14))
    best = min(np.mean((fit.fitted_values_ - truth) ** 2) for fit in fits)
    assert np.mean((model.fitted_values_ - truth) ** 2) < 1.35 * best
    assert model.noise_level_ == pytest.approx(np.std(y - truth), rel=0.1)


def test_regions_frame_wraps_periodic_columns():
    frame = pd.DataFrame({"hour": [23, 0.5, 1, 11, 12, 13, 14]})
    y = [1, 1, 1, 5, 5, 5, 5]
    for X in (frame, pl.DataFrame(frame.to_dict("list"))):
        table = KNNFusedLasso(2, 0.1, periods={"hour": 24}).fit(X, y).regions_
        assert table["size"].tolist() == [4, 3]
        assert_allclose(
            table[["value", "hour_min", "hour_max"]], [[5, 11, 14], [1, -1, 1]], atol=1e-9
        )
        assert_allclose(table["hour_center"], [12.5, 1 / 6], atol=0.01)


def test_identical_points_make_one_node():
    model = KNNFusedLasso(2, 0.1).fit(np.ones((8, 2)), np.arange(8))
    assert_array_equal(model.fitted_values_, 3.5)


def test_duplicates_do_not_fill_neighbor_lists():
    X = make_column(*[0] * 6, *[1] * 6)
    assert KNNFusedLasso(5, 1e9).fit(X, np.arange(12)).n_regions_ == 1


def test_ties_are_independent_of_row_order():
    for rows in (slice(None), slice(None, None, -1)):
        model = KNNFusedLasso(1, 0).fit(make_column(0, 2)[rows], [0, 10][rows])
        assert model.predict([[1]]) == 5


def test_connected_components_keep_their_own_means():
    model = KNNFusedLasso(2, 1e9).fit(make_column(0, 1, 2, 100, 101, 102), [0, 1, 2, 6, 7, 8])
    assert_allclose(model.fitted_values_, [1, 1, 1, 7, 7, 7])


@pytest.mark.parametrize("longitudes", [(179.9, -170, -179.95), (179.9, 190, 180.05)])
def test_neighbours_cross_the_date_line(longitudes):
    X = np.column_stack([np.zeros(3), longitudes])
    assert KNNFusedLasso(1, 0, "haversine").fit(X[:2], [1, 2]).predict(X[2:]) == 1


@pytest.mark.parametrize("metric", ["auto", "euclidean"])
def test_neighbors_are_translation_invariant(metric):
    X = make_column(0, 1, 2, 3, 10)
    y = [3, 1, 4, 1, 5]
    centered, shifted = (KNNFusedLasso(1, 0.3, metric).fit(X + offset, y) for offset in (0, 1.7e9))
    assert_array_equal(centered.fitted_values_, shifted.fitted_values_)


def test_weights_set_the_fused_mean():
    assert_allclose(KNNFusedLasso(1, 99).fit(make_column(0, 1), [0, 1], [1, 9]).fitted_values_, 0.9)


def test_periodic_columns_wrap():
    assert KNNFusedLasso(1, 0, periods={0: 24}).fit(make_column(0, 20), [1, 2]).predict([[23]]) == 1


def test_disconnected_equal_values_are_different_regions():
    model = KNNFusedLasso(1, 0.1).fit(make_column(*range(9)), [0, 0, 0, 5, 5, 5, 0, 0, 0])
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_radius_too_large_for_memory_is_refused():
    X = np.random.default_rng(0).random((300_000, 2))
    with pytest.raises(ValueError, match="GB of memory"):
        RadiusFusedLasso(99, 1).fit(X, X[:, 0])


@pytest.mark.parametrize(
    ("settings", "X", "cause"),
    [
        ({}, [[0, 1], [np.nan, 2]], "NaN"),
        ({}, [[0, 1], [np.inf, 2]], "infinity"),
        ({"metric": "haversine"}, [[91, 0], [0, 0]], "latitude in row 0 is 91"),
        ({"metric": "haversine"}, [[1], [2]], "two columns"),
        ({"metric": "cosine"}, [[1, 1], [0, 0]], "Row 1 is all zeros"),
        ({"metric": "cosine", "standardize": True}, None, "do not apply"),
        ({"metric": "precomputed"}, [[0], [1]], "square"),
        ({"metric": "precomputed"}, [[0, -1], [-1, 0]], "Negative"),
        ({"metric": "taxi"}, None, "metric must be one of"),
        ({"n_neighbors": 0}, None, "at least 1"),
        ({"n_neighbors": 2.5}, None, "must hold integers"),
        ({"alpha": -1}, None, "alpha is negative"),
        ({"alpha": []}, None, "empty"),
        ({"periods": {"hour": 24}}, None, "names the column 'hour'"),
        ({"periods": {0: 0}}, None, "periods must be positive"),
        ({"cv": 1}, None, "at least 2"),
    ],
)
def test_invalid_input_error_names_its_cause(settings, X, cause):
    with pytest.raises(ValueError, match=cause):
        KNNFusedLasso(**settings).fit(X or [[1, 2], [3, 4]], [1, 2])


def test_approximate_search_is_close_and_repeatable():
    X, y, _ = make_scenario(3, 1500, 16, random_state=0)
    exact = KNNFusedLasso(5, [0.1, 0.3]).fit(X, y)
    approximate = KNNFusedLasso(5, [0.1, 0.3], search="approximate", n_jobs=2).fit(X, y)
    assert np.mean((approximate.fitted_values_ - exact.fitted_values_) ** 2) < 1e-3
    assert_allclose(approximate.mse_path_, exact.mse_path_, rtol=0.03)
    reversed_fit = KNNFusedLasso(5, [0.1, 0.3], search="approximate", n_jobs=1).fit(
        X[::-1], y[::-1]
    )
    assert_array_equal(reversed_fit.fitted_values_[::-1], approximate.fitted_values_)
    with pytest.raises(ValueError, match="needs a Euclidean"):
        KNNFusedLasso(metric="manhattan", search="approximate").fit(X, y)


@pytest.mark.parametrize("metric", ["auto", "euclidean", "haversine", "cosine", "precomputed"])
def test_radius_without_edges_error_names_the_smallest_usable_radius(metric):
    X, y, _ = make_scenario(1, 2000, random_state=0)
    X = kneighbors_graph(X, 3, mode="distance") if metric == "precomputed" else X
    with pytest.raises(ValueError, match="radius=1e-20 builds no edges") as error:
        RadiusFusedLasso(1e-20, 99, metric).fit(X, y)
    minimum, median = re.search(
        r"edge is ([^ ,]+)[ ,].*and ([^ ]+) gives", str(error.value)
    ).groups()
    assert RadiusFusedLasso(float(minimum), 99, metric).fit(X, y).n_regions_ < 2000
    labels = RadiusFusedLasso(float(median), 99, metric).fit(X, y).labels_
    assert np.mean(np.bincount(labels)[labels] > 1) == pytest.approx(0.51, abs=0.01)
    with pytest.raises(ValueError, match="builds no edges"):
        RadiusFusedLasso(0.98 * float(minimum), 99, metric).fit(X, y)


def test_radius_candidates_without_edges_are_skipped():
    X = make_column(*range(40))
    assert RadiusFusedLasso([0.5, 1.5], 1, "euclidean").fit(X, X[:, 0] > 20).radius_ == 1.5


@pytest.mark.parametrize("estimator_class", [KNNFusedLasso, RadiusFusedLasso])
@pytest.mark.parametrize(
    ("copy_count", "x_change", "y_change"),
    [(3, 0, 0), (3, 1e-7, 0), (3, 0, 1e-7), (3, 1e-7, 1e-7), (10, 1e-7, 1e-7)],
)
@pytest.mark.parametrize("is_binary", [False, True])
def test_copied_rows_do_not_leak_between_folds(
    estimator_class, copy_count, x_change, y_change, is_binary
):
    rng = np.random.default_rng(0)
    X = rng.random((200, 2)).repeat(copy_count, axis=0)
    y = (rng.integers(2, size=200) if is_binary else rng.normal(size=200)).repeat(copy_count)
    X = X + x_change * rng.normal(size=X.shape)
    y = y + y_change * rng.normal(size=len(y))
    model = estimator_class().fit(X, y)
    assert -0.2 < 1 - model.cv_mse_ / y.var() < 0.1
    assert_array_equal(estimator_class().fit(X[::-1], y[::-1]).mse_path_, model.mse_path_)


def test_copied_rows_do_not_leak_with_precomputed_distances():
    rng = np.random.default_rng(0)
    X = rng.random((200, 2)).repeat(3, axis=0) + 1e-7 * rng.normal(size=(600, 2))
    y = rng.normal(size=200).repeat(3)
    assert KNNFusedLasso(metric="precomputed").fit(cdist(X, X), y).cv_mse_ > 0.9 * y.var()


@pytest.mark.parametrize("is_binary", [False, True])
def test_separate_observations_at_near_identical_locations_are_learned(is_binary):
    rng = np.random.default_rng(0)
    site = np.arange(30).repeat(50)
    truth = rng.choice([0.1, 0.9], 30)[site]
    y = rng.binomial(1, truth) if is_binary else rng.normal(truth, 0.3)
    model = KNNFusedLasso().fit((site + 1e-7 * rng.normal(size=1500))[:, None], y)
    assert np.mean((model.fitted_values_ - truth) ** 2) < 0.1 * truth.var()


def test_penalty_search_warns_at_its_limit():
    X, y, _ = make_scenario(1, 300, random_state=0)
    with pytest.warns(ConvergenceWarning, match="stopped at its limit") as record:
        KNNFusedLasso(5, noise_level=3e-4).fit(X, y)
    assert record[0].filename == __file__

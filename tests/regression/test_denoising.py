import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import sharpfit
from sharpfit import GraphFusedLasso, fused_lasso_path
from sharpfit.fused.edges import make_grid_edges
from tests.fused.test_solver import make_grid

SERIES = np.repeat([0.0, 2, -1, 1, 3], 400)
IMAGE = np.kron([[0.0, 1, 3], [2, 0, 1], [1, 3, 0]], np.ones((16, 16)))


def add_noise(truth):
    return truth + np.random.default_rng(0).normal(0, 0.7, truth.shape)


@pytest.mark.parametrize("truth", [SERIES, IMAGE], ids=["series", "image"])
@pytest.mark.parametrize("criterion", ["sure", "cv"])
def test_tuned_error_is_near_that_of_the_best_penalty(truth, criterion):
    y = add_noise(truth)
    model = GraphFusedLasso(criterion=criterion).fit(y)
    path = fused_lasso_path(y.ravel(), make_grid_edges(y.shape), np.geomspace(0.1, 50, 30))
    best_error = min(np.mean((result.theta - truth.ravel()) ** 2) for result in path)
    assert np.mean((model.fitted_values_ - truth) ** 2) < 1.5 * best_error
    assert model.noise_level_ == pytest.approx(0.7, rel=0.1)
    assert model.dual_gap_ <= 1e-10
    assert model.labels_.shape == truth.shape


@pytest.mark.parametrize("truth", [SERIES, IMAGE], ids=["series", "image"])
@pytest.mark.parametrize("loss", ["quantile", "huber"])
def test_robust_loss_removes_cauchy_noise(truth, loss):
    y = truth + 0.3 * np.random.default_rng(0).standard_cauchy(truth.shape)
    assert np.mean((GraphFusedLasso(loss=loss).fit_transform(y) - truth) ** 2) < 0.08


def test_array_edge_list_and_matrix_give_one_result():
    y = add_noise(IMAGE)
    edges = make_grid(y.size)
    matrix = sparse.coo_array((np.ones(len(edges)), edges.T), (y.size, y.size))
    expected = GraphFusedLasso().fit_transform(y).ravel()
    for graph in (edges, matrix):
        assert_allclose(GraphFusedLasso().fit_transform(y.ravel(), graph), expected, atol=1e-9)


@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
def test_missing_values_are_filled_from_their_neighbours(loss):
    y = add_noise(SERIES)
    is_missing = np.arange(len(y)) % 7 == 0
    estimator = GraphFusedLasso(loss=loss)
    fitted = estimator.fit_transform(pd.Series(y, dtype="Float64").mask(is_missing))
    assert np.mean((fitted - SERIES)[is_missing] ** 2) < 0.08
    assert_array_equal(estimator.fit_transform(np.ma.array(y, mask=is_missing)), fitted)
    assert_array_equal(estimator.fit_transform(y, sample_weight=~is_missing), fitted)


@pytest.mark.parametrize("scale", [1e-200, 255, 1e200])
def test_fit_follows_the_units(scale):
    y = add_noise(SERIES)
    expected = GraphFusedLasso().fit_transform(y)
    assert_allclose(GraphFusedLasso().fit_transform(scale * y) / scale, expected, atol=1e-9)


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "huber"])
@pytest.mark.parametrize("y", [[4.0], [4, 4], np.full((2, 3, 2), 4, np.uint8)])
def test_constant_signal_is_reproduced(loss, y):
    assert_array_equal(GraphFusedLasso(loss=loss).fit_transform(y), y)


def test_saved_model_keeps_parameters_and_results(tmp_path):
    model = clone(GraphFusedLasso([0.3, 1], loss="huber")).fit(add_noise(IMAGE))
    sharpfit.save(model, tmp_path / "model.npz")
    np.testing.assert_equal(vars(sharpfit.load(tmp_path / "model.npz")), vars(model))


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        ([], {}, "at least one value"),
        ([np.nan, np.nan], {}, "no value that is present"),
        ([1, np.inf], {}, "infinity at position 1"),
        (["a", "b"], {}, "must hold real numbers"),
        ([[1, 2]], {"sample_weight": [1, 2]}, r"sample_weight has shape \(2,\)"),
        ([1, 2], {"edges": [[0, 2]]}, "node indices run from 0 to 1"),
    ],
)
def test_invalid_input_is_rejected(y, arguments, message):
    with pytest.raises(ValueError, match=message):
        GraphFusedLasso().fit(y, **arguments)

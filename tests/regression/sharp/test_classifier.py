import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.estimator_checks import check_estimator

import sharpfit
from sharpfit import ExtrapolationWarning, SharpClassifier

CLASSES = np.array(["clay", "rock", "sand"])


def make_soils(row_count, seed):
    """Return X, labels, and the true probabilities, which jump at east = 0.5."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((row_count, 2)), columns=["east", "depth"])
    scores = np.column_stack([3.0 * (X["east"] > 0.5), 5 * X["depth"] - 2, np.ones(row_count)])
    probabilities = softmax(scores, axis=1)
    return X, CLASSES[rng.multinomial(1, probabilities).argmax(axis=1)], probabilities


@pytest.fixture(scope="module")
def model():
    return SharpClassifier().fit(*make_soils(900, 0)[:2])


def test_scikit_learn_checks():
    check_estimator(SharpClassifier(trend="linear", n_regions=1, cv=2), on_skip=None)


def test_log_loss_is_near_that_of_the_true_probabilities(model):
    X, y, expected = make_soils(4000, 1)
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict(X), CLASSES[probabilities.argmax(axis=1)])
    loss = -get_scorer("neg_log_loss")(model, X, y)
    assert loss < log_loss(y, expected) + 0.04
    assert model.cv_loss_ == pytest.approx(loss, abs=0.07)


def test_validation_figures_describe_the_held_out_probabilities(model):
    y = make_soils(900, 0)[1]
    assert model.cv_loss_ == pytest.approx(log_loss(y, model.cv_probabilities_))
    predicted = CLASSES[model.cv_probabilities_.argmax(axis=1)]
    assert model.cv_accuracy_ == pytest.approx(np.mean(predicted == y))


@pytest.mark.parametrize("dtype", [str, object, "category", bool, int])
def test_saved_model_keeps_its_labels_and_probabilities(dtype, tmp_path):
    X, y, _ = make_soils(120, 2)
    y = pd.Series(y == "rock" if dtype in (bool, int) else y).astype(dtype)
    cv = StratifiedKFold(2, shuffle=True, random_state=0)
    model = SharpClassifier(trend="linear", n_regions=1, cv=cv).fit(X, y)
    sharpfit.save(model, tmp_path / "model.npz")
    loaded = sharpfit.load(tmp_path / "model.npz")
    assert loaded.classes_.tolist() == sorted(set(y))
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_probability_is_monotonic():
    X, y, _ = make_soils(300, 3)
    model = SharpClassifier(monotonic={"depth": 1}).fit(X, y == "rock")
    grid = pd.DataFrame({"east": 0.3, "depth": np.linspace(0, 1, 200)})
    probability = model.predict_proba(grid)[:, 1]
    assert np.diff(probability).min() >= -1e-12
    assert np.ptp(probability) > 0.4


def test_rows_outside_the_data_give_one_warning(model):
    X = pd.DataFrame({"east": [0.5, 40.0], "depth": 0.5})
    with pytest.warns(ExtrapolationWarning, match="1 of 2 rows") as warnings:
        model.predict_proba(X)
    assert len(warnings) == 1
    assert model.is_outside(X).tolist() == [False, True]


def test_dask_predictions_equal_the_eager_ones(model):
    X = make_soils(50, 4)[0]
    lazy = pytest.importorskip("dask.dataframe").from_pandas(X, 3)
    np.testing.assert_allclose(model.predict_proba(lazy).compute(), model.predict_proba(X))
    assert model.predict(lazy).compute().tolist() == model.predict(X).tolist()


def test_group_that_lacks_a_class_gives_it_probability_zero():
    X, y, _ = make_soils(150, 5)
    X["farm"] = np.where((y != "clay") & (X.index % 2 == 0), "north", "south")
    estimator = SharpClassifier(trend="linear", n_regions=1, cv=2)
    model = sharpfit.GroupedModel(estimator, "farm").fit(X, y)
    probabilities = model.predict_proba(X)
    north = X[X["farm"] == "north"].drop(columns="farm")
    expected = np.pad(model.models_["north"].predict_proba(north), [(0, 0), (1, 0)])
    np.testing.assert_allclose(probabilities[north.index], expected)
    assert model.score(X, y) == np.mean(CLASSES[probabilities.argmax(axis=1)] == y)
    assert get_scorer("neg_log_loss")(model, X, y) == pytest.approx(-log_loss(y, probabilities))
    lazy = pytest.importorskip("dask.dataframe").from_pandas(X, 2)
    np.testing.assert_allclose(model.predict_proba(lazy).compute(), probabilities)
    assert model.predict(lazy).compute().tolist() == model.predict(X).tolist()


@pytest.mark.parametrize(
    ("y", "parameters", "message"),
    [
        (["a", None] * 150, {}, "missing label, in row 1"),
        (np.arange(300) // 2, {}, "150 classes; the limit is 100"),
        (np.arange(300) % 3, {"monotonic": {0: 1}}, "two classes; got 3"),
    ],
)
def test_error_message_names_the_cause(y, parameters, message):
    with pytest.raises(ValueError, match=message):
        SharpClassifier(**parameters).fit(np.arange(300.0)[:, None], y)

"""What all four estimators promise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from sharpfit import FixedBandwidthKDE, SharpDensity, StandardKDE, VariableKDE
from sharpfit.datasets import make_density

ESTIMATORS = [SharpDensity(), FixedBandwidthKDE(), StandardKDE(), VariableKDE()]
KERNEL_VARIANTS = [
    *ESTIMATORS,
    FixedBandwidthKDE(tuning="rule"),
    FixedBandwidthKDE(kernel="cauchy", tuning="rule"),
    FixedBandwidthKDE(kernel="box", tuning="rule"),
]
BIMODAL = make_density("bimodal").sample(400, 0)


@pytest.fixture(params=ESTIMATORS, ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture(params=KERNEL_VARIANTS, ids=repr)
def any_kernel(request):
    return clone(request.param)


def make_quadrature(low=-np.inf, high=np.inf, count=200_000):
    """Midpoints and lengths of cells that cover an interval, finest around zero."""
    cuts = np.tan(np.linspace(np.arctan(low), np.arctan(high), count + 1) * (1 - 1e-12))
    return (cuts[1:] + cuts[:-1]) / 2, np.diff(cuts)


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("bounds", [(None, None), (-0.4, None), (-0.5, 2.0)])
def test_one_column_is_a_distribution(any_kernel, bounds):
    model = any_kernel.set_params(bounds=[bounds]).fit(BIMODAL)
    x, lengths = make_quadrature(bounds[0] or -1e7, bounds[1] or 1e7)
    heights = model.pdf(x)
    assert heights.min() > 0
    assert heights @ lengths == pytest.approx(1, abs=3e-4)
    np.testing.assert_allclose(model.cdf(x[::999]), np.cumsum(heights * lengths)[::999], atol=3e-4)
    probabilities = np.r_[1e-5, np.linspace(0.01, 0.99, 50), 0.95, 1 - 1e-5]
    np.testing.assert_allclose(model.cdf(model.ppf(probabilities)), probabilities, atol=1e-9)
    assert stats.kstest(model.sample(5000, random_state=1)[:, 0], model.cdf).pvalue > 1e-3
    signed = model.signed_pdf(x)
    loss = signed**2 @ lengths - 2 * model.signed_pdf(BIMODAL).mean()
    assert model.l2_loss(BIMODAL) == pytest.approx(loss, abs=5e-4)


@pytest.mark.parametrize("low", [None, 0])
def test_two_columns_are_a_distribution(any_kernel, low):
    X = np.random.default_rng(0).gamma(2, 0.5, size=(300, 2)) @ [[1, 0.5], [0, 1]]
    model = any_kernel.set_params(bounds=[(low, None), None]).fit(X)
    x, dx = make_quadrature(-300 if low is None else 0, 300, 500)
    y, dy = make_quadrature(-300, 300, 500)
    grid = np.stack(np.meshgrid(x, y), axis=2).reshape(-1, 2)
    areas = np.outer(dy, dx).ravel()
    masses = model.pdf(grid) * areas
    assert masses.sum() == pytest.approx(1, abs=0.01)
    draws = model.sample(20_000, random_state=0)
    assert np.isfinite(model.score_samples(draws)).all()
    below = masses[(grid < 1.2).all(axis=1)].sum()
    assert np.mean((draws < 1.2).all(axis=1)) == pytest.approx(below, abs=0.015)
    loss = model.signed_pdf(grid) ** 2 @ areas - 2 * model.signed_pdf(X).mean()
    assert model.l2_loss(X) == pytest.approx(loss, abs=0.005)


@pytest.mark.parametrize("columns", [1, 3])
def test_row_order_and_threads_change_nothing(model, columns):
    X = np.round(np.random.default_rng(0).normal(size=(150, columns)), 1)
    first = clone(model).set_params(n_jobs=1).fit(X).score_samples(X)
    np.testing.assert_allclose(clone(model).fit(X[::-1]).score_samples(X), first, rtol=1e-9)
    np.testing.assert_array_equal(model.set_params(n_jobs=2).fit(X).score_samples(X), first)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).score_samples(X), first)
    np.testing.assert_array_equal(model.sample(5, 1), model.sample(5, 1))


def test_scores(model):
    scores = model.fit(BIMODAL).score_samples(BIMODAL)
    np.testing.assert_allclose(np.exp(scores), model.pdf(BIMODAL))
    assert model.score(BIMODAL) == pytest.approx(scores.sum())
    assert model.score(BIMODAL[:2], sample_weight=[3, 0]) == pytest.approx(3 * scores[0])


def test_components_sum_to_signed_pdf(model):
    model.fit(BIMODAL)
    heights = stats.norm.pdf(BIMODAL, model.centers_[:, 0], model.widths_[:, 0])
    np.testing.assert_allclose(heights @ model.weights_, model.signed_pdf(BIMODAL), atol=1e-10)


def test_modes_are_the_peaks(model):
    modes = model.fit(make_density("separated_bimodal").sample(2000, 1)).modes_
    highest = np.sort(modes[np.argsort(model.pdf(modes))[-2:]])
    np.testing.assert_allclose(highest, [-1.5, 1.5], atol=0.25)
    assert (model.pdf(modes) >= np.maximum(model.pdf(modes - 1e-3), model.pdf(modes + 1e-3))).all()


def test_fractional_weights_reweight_the_rows(model):
    x = np.random.default_rng(0).normal(size=(3000, 1))
    weights = np.exp(0.5 * x[:, 0])
    median = model.fit(x, sample_weight=weights).ppf(0.5)
    assert median == pytest.approx(0.5, abs=0.08)
    assert model.fit(x, sample_weight=weights / weights.sum()).ppf(0.5) == pytest.approx(
        median, abs=1e-12
    )


def test_grid_search():
    search = GridSearchCV(StandardKDE(), {"bandwidth": [0.001, 0.05, 2.0]}).fit(BIMODAL)
    assert search.best_params_ == {"bandwidth": 0.05}
    search = GridSearchCV(SharpDensity(), {"bounds": [None, [(-1, 3)]]}, cv=2).fit(BIMODAL)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_frames_series_and_vectors(model):
    series = pd.Series(BIMODAL[:, 0], name="size")
    expected = clone(model).fit(BIMODAL).pdf([[0.1]])[0]
    model.set_params(bounds={"size": (None, None)}).fit(series)
    for query in (0.1, [0.1], np.array([[0.1]]), pd.Series([0.1]), pd.DataFrame({"size": [0.1]})):
        assert model.pdf(query) == pytest.approx([expected])
    assert isinstance(model.cdf(0.1), float)
    assert model.pdf(np.empty((0, 1))).shape == model.ppf([]).shape == (0,)


FRAME = pd.DataFrame({"a": [1.0, 2, 4, 8], "b": [3.0, 1, 2, 7]})


@pytest.mark.parametrize(
    ("parameters", "X", "weights", "message"),
    [
        ({}, FRAME.assign(b=[1, np.nan, 2, 3]), None, "'b' contains NaN"),
        ({}, FRAME.assign(a=[1, np.inf, 2, 3]), None, "'a' contains infinity"),
        ({}, FRAME.assign(b=list("wxyz")), None, "'b' must hold numbers"),
        ({}, FRAME * 1e200, None, "rescale"),
        ({}, FRAME[:1], None, "at least 2 rows"),
        ({}, np.eye(101), None, "at most 100"),
        ({}, FRAME, [1, -1, 1, 1], "negative"),
        ({}, FRAME, [1, 1], "2 values"),
        ({"bounds": [(0, 5), None]}, FRAME, None, "'a' holds 8, which is outside"),
        ({"bounds": [(9, 0), None]}, FRAME, None, "low must be below high"),
        ({"bounds": [(0, 9)]}, FRAME, None, "each of the 2 columns"),
        ({"bounds": [0, 9]}, FRAME, None, r"give \(low, high\)"),
        ({"bounds": {"c": (0, 9)}}, FRAME, None, "column 'c'"),
        ({"n_jobs": 0}, FRAME, None, "n_jobs"),
    ],
)
def test_invalid_input_raises(model, parameters, X, weights, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(**parameters).fit(X, sample_weight=weights)
    with pytest.raises(NotFittedError):
        model.pdf(FRAME)


def test_invalid_queries_raise():
    univariate = StandardKDE().fit(BIMODAL)
    bivariate = StandardKDE().fit(FRAME)
    for call, message in [
        (lambda: univariate.ppf(95), "between 0 and 1"),
        (lambda: univariate.cdf([np.nan]), "NaN"),
        (lambda: univariate.pdf([np.nan]), "NaN"),
        (lambda: univariate.sample(-1), "n_samples"),
        (lambda: univariate.sample(10**13), "GB of memory"),
        (lambda: univariate.l2_loss(np.empty((0, 1))), "at least one row"),
        (lambda: bivariate.cdf(1), "one column"),
        (lambda: bivariate.pdf(FRAME[["b", "a"]]), "order"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not hasattr(bivariate, "modes_")

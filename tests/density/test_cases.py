"""Faults that users report against other density estimators, each with its right answer."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sharpfit import FixedBandwidthKDE, SharpDensity, StandardKDE, VariableKDE

ESTIMATORS = [SharpDensity, FixedBandwidthKDE, StandardKDE, VariableKDE]
pytestmark = pytest.mark.filterwarnings("error")


def make_column(*values):
    return np.ravel(values).astype(float)[:, None]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("factor", "offset"), [(1000, 0), (1e-9, 0), (1, 1.7e9)])
def test_fit_is_affine_equivariant(estimator, factor, offset):
    x = make_column(1, 2, 4, 8, 9)
    small = estimator().fit(x)
    large = estimator().fit(x * factor + offset)
    np.testing.assert_allclose(large.pdf(x * factor + offset) * factor, small.pdf(x), rtol=2e-3)
    if estimator is not SharpDensity:
        assert large.bandwidth_ == pytest.approx(factor * small.bandwidth_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_columns_on_different_scales(estimator, real_data):
    X = real_data("faithful").to_numpy()
    minutes = estimator().fit(X)
    rescaled = estimator().fit(X * [64, 1 / 1024])
    np.testing.assert_allclose(rescaled.pdf(X * [64, 1 / 1024]) / 16, minutes.pdf(X), rtol=1e-3)
    assert minutes.pdf([[4.4, 80]]) > 5 * minutes.pdf([[3, 68]])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_constant_and_collinear_columns(estimator):
    x = np.random.default_rng(0).normal(size=200)
    with pytest.raises(ValueError, match="'level' is constant"):
        estimator().fit(pd.DataFrame({"x": x, "level": 0.1}))
    on_line, off_line = estimator().fit(np.c_[x, 2 * x]).score_samples([[0.3, 0.6], [0.3, -2]])
    assert np.isfinite(off_line)
    assert on_line > off_line + 2


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_ties_do_not_collapse_to_spikes(estimator):
    heights = (
        estimator().fit(make_column(np.repeat([1, 2, 3, 4, 5], 10))).pdf(np.linspace(1.5, 4.5, 61))
    )
    np.testing.assert_allclose(heights, 0.19, atol=0.05)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_stamps_do_not_collapse_to_spikes(estimator, real_data):
    assert 2 <= len(estimator().fit(real_data("hidalgo_stamps")).modes_) <= 13


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_no_boundary_bias(estimator):
    model = estimator(bounds=[(0, None)]).fit(
        make_column(np.random.default_rng(0).exponential(size=3000))
    )
    assert model.pdf([-1e-9]) == 0
    assert model.score_samples([-1]) == -np.inf
    assert model.cdf(0) == 0
    assert model.cdf(np.inf) == pytest.approx(1)
    assert model.pdf([0]) == pytest.approx(1, abs=0.17)
    assert model.sample(2000, 0).min() >= 0


def test_a_sharp_peak_and_a_long_tail(real_data):
    losses = real_data("danish_fire_claims")
    model = SharpDensity().fit(losses)
    points = np.array([1.2, 2, 10, 50])
    np.testing.assert_allclose(
        1 - model.cdf(points), (losses.to_numpy() > points).mean(0), rtol=0.3
    )
    assert model.pdf([1.1]) > 0.6
    assert model.cdf(0.95) < 1e-3


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_outliers_do_not_bias_the_bulk(estimator):
    draws = np.r_[np.random.default_rng(0).normal(size=95), 10, 100, 1e3, 1e4, 1e5]
    model = estimator().fit(make_column(draws))
    x = np.linspace(-3, 3, 61)
    assert np.abs(model.pdf(x) - 0.95 * stats.norm.pdf(x)).max() < 0.13
    assert model.pdf(np.geomspace(1, 1e6, 1000)).min() > 0


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("columns", [1, 2])
def test_a_huge_placeholder_value_is_only_an_outlier(estimator, columns):
    X = np.random.default_rng(0).normal(size=(300, columns))
    X[0, 0] = 1e38
    assert estimator().fit(X).pdf(0 * X[:1]) == pytest.approx(0.399**columns, rel=0.25)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_many_bounded_columns(estimator):
    X, new = np.random.default_rng(0).random((2, 200, 8))
    model = estimator(bounds=[(0, 1)] * 8).fit(X)
    assert model.score(new) / 200 > -1
    assert np.isfinite(model.score_samples(model.sample(100, 0))).all()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("columns", [1, 4])
def test_far_points_have_a_finite_score(estimator, columns):
    model = estimator().fit(np.random.default_rng(0).uniform(size=(100, columns)))
    scores = model.score_samples(np.outer([0.5, 50, -1e9, 1e300], np.ones(columns)))
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("tuning", ["cv", "rule"])
def test_weights_equal_repeated_rows(estimator, tuning):
    settings = {} if estimator is SharpDensity else {"tuning": tuning}
    weighted = estimator(**settings).fit(make_column(0, 1, 5, 99), sample_weight=[3, 1, 1, 0])
    repeated = estimator(**settings).fit(make_column(0, 0, 0, 1, 5))
    x = np.linspace(-2, 7, 19)
    np.testing.assert_allclose(weighted.pdf(x), repeated.pdf(x), rtol=1e-9)
    np.testing.assert_allclose(weighted.widths_, repeated.widths_, rtol=1e-9)


def test_hours_wrap_around_midnight():
    model = SharpDensity(periods={0: 24}).fit(make_column(23, 23.5, 0.5, 1))
    (mode,) = model.modes_
    assert min(mode, 24 - mode) < 0.5
    assert model.pdf([12]) < 0.03 * model.pdf([0])
    np.testing.assert_allclose(model.pdf([-1, 47, 23.9999999]), model.pdf([23, 23, 0]), rtol=1e-5)
    assert model.pdf(np.arange(0, 24, 0.01)).mean() * 24 == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("shape", [(400, 4), (50_000, 1)])
def test_no_full_grid_and_no_square_matrix(estimator, shape):
    X = np.random.default_rng(0).normal(size=shape)
    estimator().fit(X[:50])
    tracemalloc.start()
    scores = estimator().fit(X).score_samples(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert scores.mean() > stats.norm.logpdf(X).sum(axis=1).mean() - 0.5


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("shape", [(2, 1), (3, 1), (2, 3), (4, 30)])
def test_very_few_rows(estimator, shape):
    X = np.random.default_rng(0).normal(size=shape)
    model = estimator().fit(X)
    assert np.isfinite(model.score_samples(np.vstack([X, model.sample(20, 0)]))).all()

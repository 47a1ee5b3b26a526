"""SharpDensity on ties, counts, point masses and heavy tails."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from sharpfit import FixedBandwidthKDE, SharpDensity, load, save
from sharpfit.datasets import make_density
from sharpfit.density.univariate import band
from tests.density import recorded

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_column(x, **parameters):
    return SharpDensity(**parameters).fit(np.reshape(x, (-1, 1)))


@settings(max_examples=80)
@given(st.integers(0, 10**6), st.sampled_from([5, 30, 200, 2000]), st.booleans())
def test_cdf_stays_in_the_kolmogorov_band(seed, count, is_bounded):
    x = recorded.make_random_column(np.random.default_rng(seed), count)
    model = fit_column(x, bounds=(x.min(), None) if is_bounded else None)
    assert recorded.compute_band_ratio(model, x) <= 1
    levels = np.array([0.01, 0.3, 0.5, 0.9])
    quantiles = model.ppf(levels)
    assert (model.cdf(quantiles) > levels - 1e-7).all()
    assert_allclose(model.sf(quantiles), 1 - model.cdf(quantiles), atol=1e-9)
    assert_allclose(np.mean(model.sample(3000, 0) <= quantiles, 0), model.cdf(quantiles), atol=0.04)


def test_cdf_that_no_correction_brings_into_the_band_warns(monkeypatch):
    # No continuous cdf lies within a band that is narrower than the steps of the empirical cdf.
    monkeypatch.setattr(band, "UNIVARIATE", replace(band.UNIVARIATE, kolmogorov_quantile=-0.02))
    with pytest.warns(ConvergenceWarning, match="outside the Kolmogorov band"):
        fit_column(np.random.default_rng(0).normal(size=100))


@pytest.mark.parametrize("name", ["abalone", "diabetes_pima", "faithful", "meuse"])
def test_real_columns_stay_in_the_kolmogorov_band(name, real_data):
    for _, column in real_data(name).select_dtypes("number").items():
        x = column.dropna().to_numpy(float)
        assert recorded.compute_band_ratio(fit_column(x), x) <= 1


def test_peaks_on_round_numbers_are_not_heaps(rng):
    x = recorded.make_nine_peaks(rng)
    model = fit_column(x)
    assert_allclose(model.modes_, recorded.PEAKS, atol=0.015)
    assert recorded.compute_band_ratio(model, x) <= 1


def test_repeated_waiting_days_are_not_negative(rng):
    model = fit_column(recorded.make_waiting_days(rng))
    assert model.cdf(-1e-9) == model.ppf(0.05) == model.sample(50_000, 0).min() == 0
    assert list(model.modes_) == [0]


@pytest.mark.parametrize(
    "law", [stats.poisson(0.3), stats.binom(4, 0.7, loc=1), stats.poisson(22.5)]
)
def test_counts_give_integers(law):
    x = law.rvs(3000, random_state=0)
    model = fit_column(x)
    values = np.unique(x)
    assert list(model.modes_) == [values[np.argmax(law.pmf(values))]]
    assert np.isin(model.ppf(np.linspace(0.01, 0.99, 50)), values).all()
    draws = model.sample(5000, 0)
    assert (draws == np.round(draws)).all()
    assert np.isin(draws, values).mean() > (0.995 if len(values) > 12 else 1 - 1e-9)
    assert_allclose(model.cdf(values + 0.7), law.cdf(values), atol=0.02)
    assert (model.mean(), model.std()) == pytest.approx((x.mean(), x.std()), rel=0.02)


def test_list_prices_are_point_masses():
    prices = [0.99, 4.99, 9.99, 19.99, 99, 299]
    model = fit_column(np.repeat(prices, 100))
    found = [(point.value, point.mass) for point in model.point_masses_]
    assert_allclose(found, np.c_[prices, np.full(6, 1 / 6)])
    assert list(model.ppf([0, 0.01, 0.4, 1])) == [0.99, 0.99, 9.99, 299]
    assert set(model.sample(5000, 0)[:, 0]) == set(model.modes_) == set(prices)


@pytest.mark.parametrize("count", [14, 45])
def test_irregular_list_is_discrete(rng, count):
    values = np.sort(rng.choice(1000, count, replace=False)) / 10
    x = rng.choice(values, 1500, p=rng.dirichlet(np.full(count, 0.7)))
    model = fit_column(x)
    assert [point.value for point in model.point_masses_] == np.unique(x).tolist()
    assert_allclose(model.cdf(values), stats.ecdf(x).cdf.evaluate(values), atol=1e-3)


def test_rounded_normal_is_not_a_list(rng):
    model = fit_column(np.round(rng.normal(size=5000) * 2.5) / 2.5)
    assert model.point_masses_ == ()
    x = np.linspace(-2, 2, 41)
    assert_allclose(model.pdf(x), stats.norm.pdf(x), atol=0.015)


def test_point_mass_at_an_undeclared_edge_keeps_its_whole_cell(rng):
    model = fit_column(rng.gamma(2, size=1000).round(4) * (rng.random(1000) < 0.7))
    (point,) = model.point_masses_
    heights = model.pdf([-point.radius / 2, point.radius / 2])
    assert_allclose(heights * 2 * point.radius, point.mass, rtol=0.02)
    assert model.cdf(-point.radius / 2) < 1e-3


@pytest.mark.parametrize("decimals", [2, 12])
def test_more_peaks_than_components(rng, decimals):
    x = np.round(rng.integers(60, size=4000) + rng.normal(0, 0.07, 4000), decimals)
    model = fit_column(x)
    peaks = np.arange(1, 59)
    assert np.median(model.pdf(peaks)) > 10 * np.median(model.pdf(peaks + 0.5))


def test_power_tail_does_not_replace_a_shoulder():
    law = make_density("outlier")
    x = np.linspace(-0.5, 0.5, 201)
    errors = [fit_column(law.sample(1000, seed)).pdf(x) - law.pdf(x) for seed in range(10)]
    assert np.mean(np.square(errors)) < 0.006


def test_weekdays_wrap_around(rng):
    x = rng.choice(7, 2000, p=[0.3, 0.15, 0.1, 0.05, 0.05, 0.15, 0.2])
    model = fit_column(x, periods=7)
    assert list(model.modes_) == [0]
    assert_allclose(model.cdf(np.arange(7)), np.cumsum(np.bincount(x)) / 2000, atol=1e-3)
    assert set(model.sample(2000, 0)[:, 0]) == set(range(7))


def test_modes_are_selected_by_mass(rng):
    model = fit_column(np.r_[rng.normal(0, 0.04, 1000), rng.normal(50, 5, 1000)])
    assert_allclose(model.modes_, [0, 50], atol=1)


@pytest.mark.parametrize("seed", range(5))
def test_metropolis_chain_has_one_mode(seed):
    x = recorded.make_metropolis_chain(np.random.default_rng(seed))
    model = fit_column(x)
    assert len(model.modes_) == 1
    assert recorded.compute_band_ratio(model, x) <= 1


def test_fixed_bandwidth_keeps_a_long_tail(rng):
    x = rng.lognormal(0, 3, (2000, 1))
    model = FixedBandwidthKDE().fit(x)
    assert model.ppf(0.95) == pytest.approx(np.quantile(x, 0.95), rel=0.15)
    assert stats.kstest(model.sample(3000, 0)[:, 0], model.cdf).pvalue > 1e-3


def test_fixed_bandwidth_tail_adds_no_spike_to_the_peak():
    X = stats.cauchy.rvs(size=(1000, 1), random_state=0)
    x = np.linspace(-3, 3, 5001)
    assert np.abs(FixedBandwidthKDE().fit(X).pdf(x) - stats.cauchy.pdf(x)).max() < 0.07


@pytest.mark.parametrize("bounds", [(0, None), None])
def test_pole_at_zero(rng, bounds):
    x = rng.gamma(0.1, size=3000)
    assert np.mean(x < fit_column(x, bounds=bounds).ppf(0.01)) == pytest.approx(0.01, abs=0.005)


@pytest.mark.parametrize("sign", [1, -1])
def test_extreme_pareto_quantiles(sign):
    law = stats.pareto(1.4)
    levels = np.array([1e-3, 1e-4])
    models = [fit_column(sign * law.rvs(2000, random_state=seed)) for seed in range(41)]
    quantiles = [sign * model.ppf(1 - levels if sign > 0 else levels) for model in models]
    assert (np.abs(np.median(quantiles, axis=0) / law.isf(levels) - 1) < [0.1, 0.2]).all()


def test_tails_and_point_masses_survive_saving(rng, tmp_path):
    model = fit_column(rng.pareto(1.5, 2000) * (rng.random(2000) < 0.7))
    assert model.std() == np.inf
    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    x = np.array([0, 1, 1e4])
    for method in ("pdf", "sf", "confidence_band"):
        assert_allclose(getattr(loaded, method)(x), getattr(model, method)(x), rtol=1e-9)


def test_integer_weights_equal_repeated_rows_on_the_unit_square(rng):
    X = rng.random((300, 2))
    weights = rng.integers(1, 5, 300)
    repeated = SharpDensity().fit(np.repeat(X, weights, axis=0))
    assert_allclose(SharpDensity().fit(X, sample_weight=weights).pdf(X), repeated.pdf(X), rtol=1e-9)


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_parquet_column_as_dask_weights(rng, columns, tmp_path):
    frame = pd.DataFrame(rng.random((900, 6)), columns=list("abcdef"))
    frame["weight"] = rng.integers(4, size=900)
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    frame = lazy.compute()
    model = SharpDensity().fit(lazy[columns], sample_weight=lazy["weight"])
    expected = SharpDensity().fit(frame[columns], sample_weight=frame["weight"])
    assert_allclose(model.pdf(frame[columns]), expected.pdf(frame[columns]), rtol=1e-9)


def test_masked_entries_are_missing(rng):
    with pytest.raises(ValueError, match="Column 0 contains NaN"):
        SharpDensity().fit(np.ma.masked_greater(rng.normal(size=(50, 1)), 1))
    with pytest.raises(ValueError, match="x contains NaN"):
        fit_column(rng.normal(size=50)).cdf(np.ma.masked_greater([0.0, 2.0], 1))


def test_dates_are_accepted_by_every_query(rng):
    days = pd.Timestamp("2024-06-01") + pd.to_timedelta(rng.exponential(30, 500), "D")
    model = SharpDensity(bounds=("2024-06-01", None)).fit(pd.Series(days.as_unit("us"), name="day"))
    assert model.cdf(pd.Timestamp("2024-06-01")) == 0
    assert model.cdf(days.as_unit("ns")).mean() == pytest.approx(0.5, abs=0.02)
    assert model.pdf(days[0]) == model.pdf(pd.DataFrame({"day": days[:1]}))

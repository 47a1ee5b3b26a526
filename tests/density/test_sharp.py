"""SharpDensity on known densities, and on data as they are really recorded."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import find_peaks

from sharpfit import SharpDensity, StandardKDE
from sharpfit.datasets import make_density

pytestmark = pytest.mark.filterwarnings("error")


def fit(x, sample_weight=None, **settings):
    return SharpDensity(**settings).fit(np.reshape(x, (len(x), -1)), sample_weight=sample_weight)


def count_peaks(model, low, high):
    heights = model.pdf(np.linspace(low, high, 3000))
    return len(find_peaks(np.r_[0, heights, 0], prominence=0.05 * heights.max())[0])


def compute_ise(model, truth, x):
    return np.trapezoid((model.pdf(x) - truth.pdf(x)) ** 2, x)


@pytest.mark.parametrize(
    "name", ["kurtotic", "smooth_comb", "lognormal", "exponential", "steps", "tent"]
)
def test_beats_a_cross_validated_kde(name):
    truth = make_density(name)
    x = np.linspace(-4, 10, 8000)
    X = truth.sample(20_000, 0)
    assert compute_ise(fit(X), truth, x) < 0.6 * compute_ise(StandardKDE().fit(X), truth, x)


def test_a_long_tail_does_not_put_a_cusp_on_a_round_peak():
    x = np.linspace(-0.3, 0.3, 61)
    model = fit(stats.cauchy.rvs(size=100_000, random_state=0))
    np.testing.assert_allclose(model.pdf(x), stats.cauchy.pdf(x), rtol=0.02)


def test_keeps_a_cusp_sharp():
    model = fit(stats.laplace.rvs(size=20_000, random_state=0))
    assert model.pdf([0]) == pytest.approx(0.5, rel=0.04)


def test_few_false_peaks_and_few_components():
    shapes = [stats.gamma(3), stats.norm(), stats.t(4), stats.weibull_min(2), stats.lognorm(0.5)]
    fits = [(s, fit(s.rvs(1000, random_state=seed))) for s in shapes for seed in range(10)]
    assert np.mean([count_peaks(model, *s.ppf([1e-4, 1 - 1e-4])) > 1 for s, model in fits]) <= 0.1
    assert np.median([len(model.weights_) for _, model in fits]) <= 60


def test_finds_hard_edges():
    model = fit(np.random.default_rng(0).uniform(3, 5, 2000))
    np.testing.assert_allclose(model.pdf([3.02, 4, 4.98]), 0.5, atol=0.06)
    assert 0 < model.pdf([2.97, 5.03]).max() < 1e-3


@pytest.mark.parametrize("count", [500, 5000, 300_000])
@pytest.mark.parametrize("recording", ["rounded", "heaped", "heaped whole numbers"])
def test_recovers_density_from_rounding_and_heaping(count, recording):
    rng = np.random.default_rng(0)
    truth = stats.gamma(6, scale=6)
    x = truth.rvs(count, random_state=rng)
    uniform = rng.random(count)
    if recording == "rounded":
        x = np.round(x / 4) * 4
    else:
        x = np.where(
            uniform < 0.3, np.round(x / 5) * 5, np.where(uniform < 0.45, np.round(x, -1), x)
        )
    model = fit(np.round(x) if recording.endswith("numbers") else x)
    assert count_peaks(model, 0, 120) == 1
    assert model.point_masses_ == ()
    assert compute_ise(model, truth, np.linspace(0, 120, 2000)) < 2e-5 + 0.1 / count


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("steps", "probabilities"),
    [([1e-9, 20], [0.4, 0.6]), ([1, 10], [0.03, 0.97]), ([1, 5, 10], [0.1, 0.4, 0.5])],
)
def test_heavy_heaping_in_few_rows_gives_no_spikes(steps, probabilities, seed):
    rng = np.random.default_rng(seed)
    truth = stats.gamma(6, scale=6)
    x = truth.rvs(200, random_state=rng)
    step = rng.choice(steps, 200, p=probabilities)
    model = fit(np.round(x / step) * step)
    assert model.point_masses_ == ()
    assert model.pdf(np.linspace(0, 120, 6001)).max() < 1.4 * truth.pdf(30)


def test_default_depths_are_point_masses_and_heaps_are_not_modes(real_data):
    model = fit(real_data("earthquakes_global")["depth"].to_numpy())
    assert {10, 33} <= {point_mass.value for point_mass in model.point_masses_}
    assert len(model.modes_) <= 6
    assert np.abs(model.modes_[:, None] - [5, 15, 20, 25, 30, 40, 45, 50]).min() > 0.5
    assert model.std() == pytest.approx(123, rel=0.03)
    assert model.modes_[[0, -1]] == pytest.approx([13, 590], rel=0.2)


def test_equally_spaced_point_masses_are_not_heaps():
    x = np.r_[np.random.default_rng(0).uniform(0, 100, 700), np.repeat([0, 50, 100], 100)]
    assert [point_mass.value for point_mass in fit(x).point_masses_] == [0, 50, 100]


def test_reports_point_masses():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(4000) < 0.3, 0, np.minimum(rng.gamma(3, size=4000), 6))
    model = fit(x)
    found = [
        (point_mass.column, point_mass.value, point_mass.mass) for point_mass in model.point_masses_
    ]
    np.testing.assert_allclose(found, [(0, 0, np.mean(x == 0)), (0, 6, np.mean(x == 6))])
    np.testing.assert_allclose(model.cdf([-1e-9, 0, 6]), [0, np.mean(x == 0), 1], atol=2e-3)
    assert model.ppf(0.2) == 0
    assert np.mean(model.sample(20_000, 0) == 0) == pytest.approx(np.mean(x == 0), abs=0.012)
    assert model.pdf([2]) == pytest.approx(0.7 * stats.gamma(3).pdf(2), rel=0.1)
    assert model.pdf(np.linspace(-1, 7, 200_001)).mean() * 8 == pytest.approx(1, abs=5e-3)
    np.testing.assert_allclose(model.modes_, [2], atol=0.3)


def test_reports_a_point_mass_in_one_of_several_columns():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=1500), rng.lognormal(size=1500) * (rng.random(1500) < 0.6)]
    model = fit(X)
    (point_mass,) = model.point_masses_
    assert (point_mass.column, point_mass.value, point_mass.mass) == (
        1,
        0,
        pytest.approx(np.mean(X[:, 1] == 0)),
    )
    assert np.mean(model.sample(5000, 0)[:, 1] == 0) == pytest.approx(point_mass.mass, abs=0.02)


def test_a_point_mass_at_the_start_of_a_period():
    model = fit(np.r_[np.zeros(300), np.random.default_rng(0).uniform(0, 360, 700)], periods=[360])
    np.testing.assert_allclose(model.cdf([0, 180, 360]), [0.3, 0.65, 1], atol=0.04)
    assert model.ppf(0.25) == 0
    assert model.cdf(model.ppf(0.8)) == pytest.approx(0.8)
    assert np.mean(model.sample(5000, 0) == 0) == pytest.approx(0.3, abs=0.025)


def test_samples_have_the_variance_of_the_data():
    x = np.random.default_rng(0).normal(size=100)
    assert fit(x).sample(200_000, 0).std() == pytest.approx(x.std(), rel=0.12)


def test_plain_rounding_is_no_point_mass(real_data):
    for name in ("iris", "faithful", "hidalgo_stamps"):
        assert SharpDensity().fit(real_data(name).select_dtypes("number")).point_masses_ == ()


@pytest.mark.parametrize("rounded", [False, True])
def test_large_whole_weights_are_not_mistaken_for_more_rows(rounded):
    rng = np.random.default_rng(0)
    x = rng.normal(45, 12, 3000)
    model = fit(np.round(x) if rounded else x, sample_weight=rng.integers(500, 3000, 3000))
    assert compute_ise(model, stats.norm(45, 12), np.linspace(0, 90, 500)) < 6e-5


def test_a_table_of_counts():
    values = np.arange(-12.0, 13)
    counts = np.round(1e6 * np.diff(stats.norm(0, 3).cdf(np.arange(-12.5, 13))))
    x = np.linspace(-8, 8, 200)
    np.testing.assert_allclose(fit(values, counts).pdf(x), stats.norm(0, 3).pdf(x), atol=1e-3)


@pytest.mark.parametrize("columns", [3, 12, 30])
@pytest.mark.parametrize("count", [60, 1000])
def test_correlated_columns_match_a_gaussian(columns, count):
    rng = np.random.default_rng(columns)
    root = rng.normal(size=(columns, columns)) * np.geomspace(1, 0.01, columns)[:, None]
    X, new = (rng.normal(size=(size, columns)) @ root for size in (count, 2000))
    gaussian = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T)).logpdf(new).mean()
    assert fit(X).score(new) / 2000 > max(gaussian, StandardKDE().fit(X).score(new) / 2000) - 0.05


def test_follows_a_curve_in_the_plane():
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    X = np.c_[x, np.sin(2 * x) + rng.normal(0, 0.1, 6000)]
    best = stats.norm.entropy() + stats.norm(0, 0.1).entropy()
    assert fit(X[:2000]).score(X[2000:]) / 4000 > -best - 0.08


def test_bounds_on_several_columns():
    rng = np.random.default_rng(0)
    X, new = rng.exponential(size=(2, 1500, 4))
    model = fit(X, bounds=[(0, None)] * 4)
    assert model.score(new) / 1500 > -new.sum(axis=1).mean() - 0.12
    np.testing.assert_allclose(model.sample(20_000, 0).mean(axis=0), X.mean(axis=0), atol=0.08)


@pytest.mark.parametrize(("truth", "high"), [(stats.uniform(), 1), (stats.halfnorm(), None)])
def test_no_boundary_bias_in_many_columns(truth, high):
    X, new = truth.rvs((2, 3000, 9), random_state=0)
    model = fit(X, bounds=[(0, high)] * 9)

    def compute_ratios(points):
        return np.exp(model.score_samples(points) - truth.logpdf(points).sum(axis=1))

    assert compute_ratios(new).mean() == pytest.approx(1, abs=0.02)
    on_bounds = new * (np.arange(3000)[:, None] % 9 != np.arange(9))
    assert compute_ratios(on_bounds).mean() == pytest.approx(1, abs=0.1)
    assert model.sample(5000, 0).mean() == pytest.approx(truth.mean(), rel=0.05)


def test_a_periodic_column_beside_another():
    rng = np.random.default_rng(0)
    angle = rng.vonmises(np.pi, 2, 3000)
    frame = pd.DataFrame({"angle": np.degrees(angle), "speed": rng.normal(np.cos(angle), 0.3)})
    model = SharpDensity(periods={"angle": 360}).fit(frame[:1500])
    new = frame[1500:]
    truth = stats.vonmises(2, np.pi).logpdf(angle) + stats.norm(np.cos(angle), 0.3).logpdf(
        frame.speed
    )
    assert model.score(new) / 1500 > truth[1500:].mean() + np.log(np.pi / 180) - 0.04
    np.testing.assert_allclose(model.pdf(new.assign(angle=new.angle + 720)), model.pdf(new))
    grid = np.stack(np.meshgrid(np.arange(0.5, 360), np.arange(-4, 4, 0.02)), axis=2).reshape(-1, 2)
    assert model.pdf(grid).sum() * 0.02 == pytest.approx(1, abs=1e-3)
    assert np.abs(model.sample(1000, 0)[:, 0]).max() <= 180


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"periods": {0: -1}}, "positive number"),
        ({"periods": {7: 24}}, "column 7"),
        ({"periods": {0: 24}, "bounds": {0: (0, 12)}}, "span one period"),
        ({"periods": [1] * 5}, "At most 4"),
    ],
)
def test_invalid_periods_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(np.random.default_rng(0).random((20, 5)), **settings)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([3, 8, 40, 300]), st.integers(1, 3))
def test_random_tables_give_a_distribution(seed, count, columns):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(rng.choice([0.7, 3, 50], columns), (count, columns))
    X = np.where(rng.random(columns) < 0.3, np.abs(X), X)
    X = np.where(rng.random(X.shape) < rng.choice([0, 0.5, 1], columns), np.round(X), X)
    X *= rng.random(X.shape) > rng.choice([0, 0, 0.5, 0.95], columns)
    X[0] = 1
    X[1] = 2
    bounds = [(x.min(), x.max()) if rng.random() < 0.3 else None for x in X.T]
    weights = rng.lognormal(size=count) if rng.random() < 0.3 else None
    model = fit(X, weights, bounds=bounds)
    draws = model.sample(2000, 0)
    assert np.isfinite(model.score_samples(np.vstack([X, draws]))).all()
    assert model.marginal(0).cdf(np.inf) == pytest.approx(1)
    # Few rows fix a distribution only to about 1 / sqrt(count), and one tie can hold its median.
    medians = np.median(draws, axis=0)
    margins = 0.01 * X.std(axis=0)
    ranks = [
        np.average(side, 0, weights) for side in (medians - margins > X, medians + margins < X)
    ]
    assert np.max(ranks) < 0.6 + 1.2 / np.sqrt(count)

import pickle
from functools import cache

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, logit

import sharpfit
from sharpfit import GroupedModel, SharpRegressor
from sharpfit.datasets import make_scenario
from sharpfit.regression.sharp.distribution.counts import BetaBinomialRows, NegativeBinomialRows

LEVELS = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
PLANAR = {"projected_coordinates": (0, 1)}
# Each target's generator from the columns a and b, and the estimator's parameters.
TARGETS = {
    "noisy": (lambda rng, a, b: rng.normal(3 * a, 0.2 + b), {}),
    "positive": (lambda rng, a, b: rng.gamma(2, 0.2 + a), {}),
    "logarithmic": (lambda rng, a, b: rng.lognormal(3 * a, 0.5), {"link": "log"}),
    "zeros": (lambda rng, a, b: rng.binomial(1, 0.2 + 0.7 * a) * rng.gamma(4, 1 + 0 * a), {}),
    "ratings": (lambda rng, a, b: np.clip(np.rint(rng.normal(1 + 4 * a)), 1, 5), {}),
    "two_peaks": (lambda rng, a, b: rng.normal(10 * rng.binomial(1, 0.1 + 0.8 * a)), {}),
    "counts": (lambda rng, a, b: rng.poisson(rng.gamma(2, 1 + 5 * a)), {"family": "poisson"}),
    "regular_counts": (lambda rng, a, b: rng.binomial(20, 0.7 + 0.2 * a), {"family": "poisson"}),
    "binary": (lambda rng, a, b: rng.binomial(1, a), {"family": "binomial"}),
}


@cache
def fit_target(name):
    """Return the model of `TARGETS[name]`, and new rows with their targets."""
    generate, parameters = TARGETS[name]
    rng = np.random.default_rng(0)
    X = rng.random((5000, 2))
    y = generate(rng, *X.T)
    model = SharpRegressor(trend="additive", **parameters).fit(X[:2000], y[:2000])
    return model, X[2000:], y[2000:]


def compute_coverage(bounds, y):
    return np.mean((bounds[:, 0] <= y) & (y <= bounds[:, 1]))


@pytest.mark.parametrize("name", TARGETS)
def test_new_targets_have_uniform_levels(name):
    model, X, y = fit_target(name)
    distribution = model.predict_distribution(X)
    uniform = np.random.default_rng(1).random(len(y))
    levels = distribution.cdf(y - 1e-3) * uniform + distribution.cdf(y) * (1 - uniform)
    # The two-sample critical value for 2,000 and 3,000 rows is 0.056 at the 0.1% level.
    assert stats.kstest(levels, "uniform").statistic < 0.056
    assert compute_coverage(model.predict_interval(X), y) > 0.88
    assert np.isfinite(distribution.logpdf(y)).all()


@pytest.mark.parametrize("name", TARGETS)
def test_functions_agree_with_each_other_and_with_draws(name):
    model, X, _ = fit_target(name)
    distribution = model.predict_distribution(X[:4])
    quantiles = distribution.ppf(LEVELS[:, None])
    assert_array_equal(model.predict_quantiles(X[:4], LEVELS), quantiles.T)
    assert (np.diff(quantiles, axis=0) >= 0).all()
    assert (distribution.cdf(quantiles) > LEVELS[:, None] - 1e-9).all()
    assert (distribution.cdf(quantiles - 1e-4) < LEVELS[:, None]).all()
    assert_allclose(distribution.cdf(quantiles) + distribution.sf(quantiles), 1)
    assert_array_equal(distribution.cdf([[-np.inf], [np.inf], [np.nan]])[:, 0], [0, 1, np.nan])
    assert_array_equal(distribution.pdf([[-np.inf], [np.inf]]), 0)
    draws = distribution.sample(20_000, random_state=0)
    assert_allclose(draws.std(axis=0), distribution.std(), rtol=0.08)
    assert (np.abs(draws.mean(axis=0) - distribution.mean()) < 0.03 * distribution.std()).all()
    mean, std = model.predict(X[:4], return_std=True)
    assert_array_equal([mean, std], [model.predict(X[:4]), distribution.std()])


@pytest.mark.parametrize("name", ["noisy", "positive", "logarithmic", "two_peaks"])
def test_pdf_is_the_derivative_of_cdf(name):
    model, X, _ = fit_target(name)
    distribution = model.predict_distribution(X[:20])
    x = distribution.ppf(np.array([0.0003, 0.02, 0.41, 0.9999])[:, None])
    step = 1e-7 * np.abs(x)
    slopes = (distribution.cdf(x + step) - distribution.cdf(x - step)) / (2 * step)
    assert_allclose(distribution.pdf(x), slopes, rtol=1e-3)


@pytest.mark.parametrize("name", ["ratings", "counts", "regular_counts", "binary"])
def test_discrete_targets_stay_discrete(name):
    model, X, _ = fit_target(name)
    distribution = model.predict_distribution(X[:20])
    values = np.arange(400.0)[:, None]
    assert_allclose(distribution.pdf(values).cumsum(axis=0), distribution.cdf(values), atol=1e-7)
    assert not distribution.pdf(1.5).any()
    assert not (distribution.sample(10, random_state=0) % 1).any()


def test_scale_follows_a_column_that_only_affects_the_noise():
    model, X, y = fit_target("noisy")
    ratios = model.predict_distribution(X).std() / (0.2 + X[:, 1])
    assert np.mean(np.abs(np.log(ratios))) < 0.1
    is_noisy = X[:, 1] > 0.8
    assert 0.86 < compute_coverage(model.predict_interval(X[is_noisy]), y[is_noisy]) < 0.94


def test_only_observed_zeros_are_a_point_mass():
    model, X, _ = fit_target("zeros")
    distribution = model.predict_distribution(X)
    errors = distribution.pdf(0) - (0.8 - 0.7 * X[:, 0])
    assert abs(errors.mean()) < 0.03
    assert errors.std() < 0.09
    assert distribution.ppf(0).min() == 0
    model, X, _ = fit_target("positive")
    assert not model.predict_distribution(X).cdf(0).any()
    assert model.predict_interval(X, 0.99).min() >= 0


def test_two_peaks_stay_apart():
    distribution = fit_target("two_peaks")[0].predict_distribution([[0.3, 0.5], [0.7, 0.5]])
    assert_allclose(distribution.sf(5), [0.34, 0.66], atol=0.07)
    # A normal distribution with these moments has 0.3 between the peaks.
    assert (distribution.cdf(7) - distribution.cdf(3) < 0.12).all()


def test_count_dispersion_is_learned():
    for name, expected in (("counts", (7 + 7**2 / 2) ** 0.5), ("regular_counts", 3.2**0.5)):
        std = fit_target(name)[0].predict_distribution([[0.5, 0.5]]).std()
        assert_allclose(std, expected, rtol=0.1)


@pytest.mark.parametrize("is_binomial", [False, True])
def test_counts_match_scipy(is_binomial):
    rng = np.random.default_rng(0)
    rows = np.arange(200)
    size = rng.lognormal(2, 2, 200)
    if is_binomial:
        trials = rng.integers(1, 400, 200)
        p = rng.random(200)
        actual = BetaBinomialRows(p, 1 / size, trials.astype(float))
        expected = stats.betabinom(trials, size * p, size * (1 - p))
    else:
        mean = rng.lognormal(2, 4, 200)
        actual = NegativeBinomialRows(mean, 1 / size)
        expected = stats.nbinom(size, size / (size + mean))
    levels = rng.random(200)
    counts = expected.ppf(levels)
    x = actual.compute_quantiles(rows, logit(levels))
    assert_allclose(x * actual.divisor, counts)
    assert_allclose(expit(actual.compute_logits(rows, x)), expected.cdf(counts), rtol=1e-6)
    assert_allclose(actual.compute_log_pdf(rows, x), expected.logpmf(counts), atol=1e-5)
    assert_allclose(actual.compute_moments(rows)[1] * actual.divisor, expected.std())


@pytest.mark.parametrize("link_std", [0, 0.4])
def test_shares_follow_their_trials(link_std):
    rng = np.random.default_rng(0)
    X = rng.random((4000, 1))
    trials = np.ceil(rng.lognormal(4, 1.5, 4000))
    y = rng.binomial(trials.astype(int), expit(rng.normal(2 * X[:, 0] - 1, link_std))) / trials
    model = SharpRegressor(family="binomial").fit(X[:1000], y[:1000], trials[:1000])
    assert 0.87 < compute_coverage(model.predict_interval(X[1000:]), y[1000:]) < 0.94
    for rows in (np.flatnonzero(trials < 50), np.flatnonzero(trials > 500)):
        bounds = model.predict_interval(X[rows], trials=trials[rows])
        assert 0.85 < compute_coverage(bounds, y[rows]) < 0.97


@pytest.mark.parametrize("exposure_std", [0, 1])
def test_counts_above_a_million(exposure_std):
    rng = np.random.default_rng(0)
    X = rng.random((4000, 1))
    exposure = rng.lognormal(0, exposure_std, 4000)
    y = rng.poisson(exposure * 2e6 * np.exp(X[:, 0]))
    model = SharpRegressor(family="poisson").fit(X[:1000], y[:1000], exposure=exposure[:1000])
    bounds = model.predict_interval(X[1000:], exposure=exposure[1000:])
    assert 0.87 < compute_coverage(bounds, y[1000:]) < 0.93
    assert_array_equal(model.predict_interval(X[:1], exposure=0), [[0, 0]])


def test_mean_bounds_cover_a_prevalence():
    coverages = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.random((900, 2))
        prevalence = expit(np.sin(6 * X[:, 0]) * np.cos(5 * X[:, 1]))
        y = rng.binomial(20, prevalence[:400]) / 20
        model = SharpRegressor(family="binomial", **PLANAR).fit(X[:400], y, np.full(400, 20))
        bounds = model.predict_interval(X[400:], kind="mean")
        coverages.append(compute_coverage(bounds, prevalence[400:]))
        assert np.diff(bounds).mean() < 0.6 * np.diff(model.predict_interval(X[400:])).mean()
    assert 0.85 < np.mean(coverages) < 0.995


@pytest.mark.parametrize(
    ("parameters", "groups", "min_coverage"),
    [(PLANAR, None, 0.84), ({}, None, 0.84), ({}, np.arange(600) // 15, 0.85)],
)
def test_intervals_cover_at_new_sites(parameters, groups, min_coverage):
    coverages = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(rng.random((240, 2)).repeat(15, axis=0), 0.002)
        y = rng.normal(rng.normal(size=240).repeat(15), 0.2)
        model = SharpRegressor(**parameters).fit(X[:600], y[:600], groups=groups)
        coverages.append(compute_coverage(model.predict_interval(X[600:]), y[600:]))
    assert np.mean(coverages) > min_coverage


def test_repeated_noise_is_covered_at_new_points():
    coverages = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(rng.random((200, 2)).repeat(3, axis=0), 1e-7 * (seed % 2))
        model = SharpRegressor().fit(X, rng.normal(size=200).repeat(3))
        bounds = model.predict_interval(rng.random((500, 2)))
        coverages.append(np.diff(stats.norm.cdf(bounds)).mean())
    assert 0.87 < np.mean(coverages) < 0.94


def test_malaria_prevalence_is_covered_in_new_villages(real_data):
    villages = real_data("gambia_malaria").groupby(["x", "y"])["pos"].agg(["mean", "size"])
    X = np.array(villages.index.tolist())
    y, trials = villages.to_numpy().T
    bounds = np.empty((len(y), 2))
    for is_new in np.arange(len(y)) % 5 == np.arange(5)[:, None]:
        model = SharpRegressor(family="binomial", **PLANAR)
        model.fit(X[~is_new], y[~is_new], trials[~is_new])
        bounds[is_new] = model.predict_interval(X[is_new], trials=trials[is_new])
    assert compute_coverage(bounds, y) > 0.84


def test_intervals_widen_far_from_the_samples(real_data):
    table = real_data("meuse")
    X = table[["x", "y"]].to_numpy()
    model = SharpRegressor(**PLANAR).fit(X, table["zinc"])
    near, far = (model.predict_interval(X + shift) for shift in (0, 1e5))
    assert np.diff(far).min() > 1.5 * np.median(np.diff(near))
    assert min(near.min(), far.min()) >= 0


def test_intervals_cover_where_noise_is_low_and_where_it_is_high():
    coverages = np.array([0.5, 0.9, 0.99])
    results = []
    for seed in range(3):
        X, _, truth = make_scenario(1, 12_000, random_state=seed)
        y = 10 * truth + (1 + 3 * truth) * np.random.default_rng(seed + 1).exponential(size=12_000)
        distribution = SharpRegressor().fit(X[:2000], y[:2000]).predict_distribution(X[2000:])
        low, high = np.transpose([distribution.interval(it) for it in coverages], (2, 0, 1))
        covered = (low <= y[2000:]) & (y[2000:] <= high)
        results.append([covered.mean(axis=1), covered[:, truth[2000:] > 0].mean(axis=1)])
    overall, noisy = np.mean(results, axis=0)
    slack = 3 * (coverages * (1 - coverages) / 2000) ** 0.5
    # The final fit sees more rows than the folds' did, so it may cover a little more.
    assert ((coverages - slack < overall) & (overall < coverages + 2 * slack)).all()
    assert (noisy > coverages - 3 * slack).all()


def test_too_few_rows_give_an_unbounded_interval():
    X = np.arange(8.0)[:, None]
    assert np.isinf(SharpRegressor().fit(X, X[:, 0] - 1).predict_interval(X, 0.95)).all()


def test_row_order_threads_units_and_weights_change_no_quantile():
    rng = np.random.default_rng(0)
    X = rng.random((900, 2))
    y = rng.normal(np.sin(6 * X[:, 0] * X[:, 1]), 0.1 + X[:, 1])
    counts = rng.integers(3, size=900)
    model = SharpRegressor(n_jobs=1, **PLANAR).fit(X, y, counts)
    expected = model.predict_quantiles(X[:50] + 0.1, LEVELS)
    rows = rng.permutation(np.arange(900).repeat(counts))
    model = SharpRegressor(n_jobs=3, **PLANAR).fit(X[rows], y[rows])
    assert_allclose(model.predict_quantiles(X[:50] + 0.1, LEVELS), expected, atol=1e-7)
    model = SharpRegressor(**PLANAR).fit(1000 * X, 1e200 * (y - 7), counts)
    moved = model.predict_quantiles(1000 * (X[:50] + 0.1), LEVELS)
    assert_allclose(moved / 1e200 + 7, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["noisy", "zeros", "counts"])
def test_saved_and_lazy_results_are_the_same(name, tmp_path):
    model, X, y = fit_target(name)
    expected = model.predict_distribution(X)
    sharpfit.save(model, tmp_path / "model.npz")
    model = sharpfit.load(tmp_path / "model.npz")
    rows = da.from_array(X, chunks=(1100, 2))
    lazy = model.predict_distribution(rows)
    assert_allclose(lazy.cdf(da.from_array(y)).compute(), expected.cdf(y))
    assert_allclose(lazy.std().compute(), expected.std())
    assert_allclose(lazy.interval(0.8).compute(), expected.interval(0.8))
    assert_allclose(
        model.predict_quantiles(rows, LEVELS).compute().T, expected.ppf(LEVELS[:, None])
    )


def test_each_group_gives_its_own_distribution():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(2, size=300), rng.random(300)])
    model = GroupedModel(SharpRegressor(), by=0).fit(X, rng.normal(0, 1 + 9 * X[:, 0]))
    distribution = model.predict_distribution(X)
    for name, part in model.models_.items():
        rows = X[:, 0] == float(name)
        assert_allclose(distribution[rows].sf(1), part.predict_distribution(X[rows, 1:]).sf(1))
        bounds = model.predict_interval(X, 0.8, kind="mean")[rows]
        assert_allclose(bounds, part.predict_interval(X[rows, 1:], 0.8, kind="mean"))
    assert_array_equal(distribution.interval(), model.predict_interval(X))
    assert_allclose(model.predict_distribution(da.from_array(X)).sf(1), distribution.sf(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, X: model.predict_quantiles(X, [10, 90]), "from 0 to 1; got 10"),
        (lambda model, X: model.predict_quantiles(X, []), "must list probabilities"),
        (lambda model, X: model.predict_interval(X, kind="median"), "kind"),
        (lambda model, X: model.predict_interval(X, trials=3), "only to family='binomial'"),
        (lambda model, X: model.predict_distribution(X).cdf([1, 2]), r"shape \(k, 1\)"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    model, X, _ = fit_target("noisy")
    with pytest.raises(ValueError, match=message):
        call(model, X[:5])


def test_mean_bounds_cover_a_field_that_is_too_weak_to_detect():
    rng = np.random.default_rng(1)
    X = rng.random((600, 2))
    truth = 0.4 * np.sin(6 * X[:, 0]) * np.cos(5 * X[:, 1])
    model = SharpRegressor(**PLANAR).fit(X, rng.normal(truth))
    assert compute_coverage(model.predict_interval(X, kind="mean"), truth) > 0.6


def test_huber_loss_on_mostly_zero_targets_has_a_bounded_distribution():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(800, 2))
    y = rng.binomial(1, expit(X[:, 0] - 3)) * rng.lognormal(size=800)
    model = SharpRegressor(loss="huber", cv=3).fit(X, y)
    assert model.predict_distribution(X).mean().mean() < 5 * y.mean()


def test_refit_and_pickle_give_the_distribution_of_the_last_fit():
    rng = np.random.default_rng(0)
    X = rng.random((60, 1))
    y = rng.normal(size=60)
    model = SharpRegressor().fit(X, y)
    expected = 10 * model.predict_interval(X)
    copy = pickle.loads(pickle.dumps(model.fit(X, 10 * y)))
    assert_allclose(copy.predict_interval(X), expected, rtol=1e-5)
    assert_allclose(model.predict_interval(X), expected, rtol=1e-5)

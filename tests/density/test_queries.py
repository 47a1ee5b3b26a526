"""Moments, bands, marginals, conditionals, maps and relative risk, against independent oracles."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.base import clone

import sharpfit
from sharpfit import FixedBandwidthKDE, GroupedModel, RelativeRisk, SharpDensity, StandardKDE
from sharpfit.datasets import make_density

pytestmark = pytest.mark.filterwarnings("error")
ESTIMATORS = [SharpDensity(), StandardKDE(tuning="rule"), FixedBandwidthKDE(tuning="rule")]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("law", [stats.gamma(2), stats.t(4), stats.gamma(0.4)])
def test_moments_match_the_integrated_quantiles(estimator, law):
    model = clone(estimator).fit(law.rvs((2000, 1), random_state=0))
    logits = np.linspace(-25, 25, 4001)
    levels = stats.logistic.cdf(logits)
    quantiles = model.ppf(levels)

    def integrate_above(values, start=0):
        return integrate.simpson((values * stats.logistic.pdf(logits))[start:], x=logits[start:])

    assert model.mean() == pytest.approx(integrate_above(quantiles), abs=1e-3)
    assert model.std() ** 2 == pytest.approx(integrate_above((quantiles - model.mean()) ** 2), 0.01)
    for start in (1600, 2000, 2400):
        expected = integrate_above(quantiles, start) / (1 - levels[start])
        assert model.expected_shortfall(levels[start]) == pytest.approx(
            expected, abs=2e-3, rel=2e-3
        )


def test_moments_of_cauchy_kernels_do_not_exist(rng):
    model = FixedBandwidthKDE(kernel="cauchy", tuning="rule").fit(rng.normal(size=(100, 1)))
    assert np.isnan(model.mean())
    assert model.std() == model.expected_shortfall(0.9) == np.inf


@pytest.mark.parametrize("name", ["gamma", "bimodal", "lognormal", "steps", "claw"])
def test_confidence_band_has_its_coverage(name):
    law = make_density(name)
    x = np.quantile(law.sample(10_000, 99), np.linspace(0.02, 0.98, 25))
    models = [SharpDensity().fit(law.sample(500, seed)) for seed in range(25)]
    for coverage in (0.8, 0.95):
        lower, upper = np.transpose([model.confidence_band(x, coverage) for model in models])
        truth = law.pdf(x)[:, None]
        assert coverage - 0.03 < np.mean((lower <= truth) & (truth <= upper)) < coverage + 0.13
        assert np.median((upper - lower) / truth) < 0.8


def test_contour_levels_match_the_normal_distribution(rng):
    model = SharpDensity().fit(rng.normal(size=(5000, 2)))
    assert_allclose(model.contour_levels([0.5, 0.9]), np.array([0.5, 0.1]) / 2 / np.pi, rtol=0.06)
    assert isinstance(model.contour_levels(0.5), float)


@pytest.mark.parametrize("estimator", ESTIMATORS[:2], ids=repr)
@pytest.mark.parametrize("bounds", [None, {"a": (0, None)}])
def test_marginal_and_conditional_match_quadrature(estimator, bounds, rng):
    a = rng.exponential(size=800)
    frame = pd.DataFrame({"a": a, "b": a + rng.normal(0, 0.2, 800)})
    model = clone(estimator).set_params(bounds=bounds).fit(frame)
    grid = np.linspace(-3, 12, 6001)
    b = np.linspace(-0.3, 3, 12)
    joint = model.pdf(np.stack(np.meshgrid(grid, b), axis=2).reshape(-1, 2)).reshape(len(b), -1)
    assert_allclose(model.marginal("b").pdf(b), np.trapezoid(joint, grid), atol=0.01)
    conditional = model.conditional({"b": b[4]})
    assert list(conditional.feature_names_in_) == ["a"]
    assert_allclose(conditional.pdf(grid), joint[4] / np.trapezoid(joint[4], grid), 2e-3, 1e-6)
    assert_allclose(model.mean(), frame.mean(), atol=0.05)


def test_projections_keep_order_periods_and_point_masses(rng, tmp_path):
    hour = rng.normal(0, 3, 3000)
    spend = rng.gamma(3, size=3000) * (rng.random(3000) < np.where(hour > 0, 0.8, 0.3))
    frame = pd.DataFrame({"hour": hour % 24, "spend": spend, "items": rng.poisson(1, 3000)})
    model = SharpDensity(periods={"hour": 24}).fit(frame)
    assert model.marginal("spend").cdf(0) == pytest.approx(np.mean(spend == 0), abs=0.02)
    assert_allclose(model.marginal(2).cdf([0, 1]), stats.poisson(1).cdf([0, 1]), atol=0.03)
    for value, expected in ((3, 0.2), (-3, 0.7), (21, 0.7)):
        (point,) = model.conditional({"hour": value}).marginal("spend").point_masses_
        assert (point.column, point.value) == (0, 0)
        assert point.mass == pytest.approx(expected, abs=0.08)
    swapped = model.marginal(["spend", "hour"])
    sharpfit.save(swapped, tmp_path / "model.npz")
    expected = model.marginal(["hour", "spend"]).pdf(frame[["hour", "spend"]])
    rows = frame[["spend", "hour"]]
    assert_allclose(sharpfit.load(tmp_path / "model.npz").pdf(rows), expected, rtol=1e-6)
    assert clone(swapped).fit(rows[:100]).density_.periods.tolist() == [0, 24]


def test_invalid_queries_name_the_parameter(rng):
    model = SharpDensity(bounds={0: (0, 1)}).fit(rng.random((100, 2)))
    for call, message in [
        (lambda: model.marginal([0, 0]), "each once"),
        (lambda: model.marginal("z"), "columns names the column 'z'"),
        (lambda: model.conditional({0: 0.5, 1: 0.5}), "but not all"),
        (lambda: model.conditional({0: 2}), "within its bounds"),
        (lambda: model.conditional({1: 1e6}), "no mass near"),
        (lambda: model.conditional({0: 0.5}).confidence_band(0.5), "training counts"),
        (lambda: model.marginal(0).confidence_band(0.5, 90), "coverage must lie"),
        (lambda: model.marginal(0).expected_shortfall(1), "q must lie"),
        (lambda: model.contour_levels([50]), "probabilities must lie"),
        (lambda: model.sf(0), "Call marginal"),
        (lambda: SharpDensity(coordinates=(0, 1)).fit(200 * rng.random((9, 2))), "atitude"),
        (lambda: RelativeRisk().fit(rng.random((9, 2)), np.arange(9)), "y must hold both"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("longitude", [20, 180])
def test_map_density_is_per_square_kilometre(rng, longitude):
    def convert_to_degrees(kilometres):
        latitudes, offsets = (np.degrees(kilometres / 6371) * [1, 2] + [60, longitude]).T
        return pd.DataFrame({"lon": (offsets + 180) % 360 - 180, "lat": latitudes})

    model = SharpDensity(coordinates=("lat", "lon"))
    model.fit(convert_to_degrees(rng.normal(0, 10, (4000, 2))))
    points = np.array([[0, 0], [0, 10], [0, -10], [10, 0]])
    expected = stats.norm(0, 10).pdf(points).prod(axis=1)
    assert_allclose(model.pdf(convert_to_degrees(points)), expected, rtol=0.07)
    assert model.contour_levels(0.5) == pytest.approx(expected[0] / 2, rel=0.07)
    assert np.abs(model.sample(1000, 0)[:, 0]).max() <= 180


def test_map_density_of_a_town_stays_near_it(rng):
    X = rng.normal([52, 5], 0.1, (200, 2))
    model = SharpDensity(coordinates=(0, 1)).fit(X)
    assert_allclose(model.std(), X.std(axis=0), rtol=0.15)
    assert np.abs(model.sample(5000, 0) - [52, 5]).max() < 5


def test_cdf_rejects_a_frame_of_another_column(rng):
    model = StandardKDE(1.0).fit(pd.DataFrame({"price": rng.normal(size=20)}))
    with pytest.raises(ValueError, match="feature names"):
        model.cdf(pd.DataFrame({"area": [1.0]}))


def test_cdf_and_ppf_by_group(rng):
    frame = pd.DataFrame({"shop": ["a", "b"] * 1000, "x": rng.normal([0, 5], 1, (1000, 2)).ravel()})
    model = GroupedModel(SharpDensity(), "shop").fit(frame)
    quantiles = model.ppf([0.5, 0.9])
    assert_allclose(quantiles.loc[["a", "b"], [0.5, 0.9]], [[0, 1.28], [5, 6.28]], atol=0.12)
    assert_allclose(model.cdf(quantiles[0.9].rename("x").reset_index()), 0.9)


def test_relative_risk_recovers_a_cluster(rng, tmp_path):
    X = rng.normal(size=(6000, 2))
    odds = 0.1 * np.exp(1.5 * np.exp(-((X - [0.5, 0]) ** 2).sum(axis=1)))
    y = rng.random(6000) < odds / (1 + odds)
    sharpfit.save(RelativeRisk().fit(X, y), tmp_path / "model.npz")
    model = sharpfit.load(tmp_path / "model.npz")
    assert model.p_value_ == 0.001
    errors = np.log(model.predict(X) * y.mean() / (1 - y.mean()) / odds)
    assert np.sqrt(np.mean(errors**2)) < 0.16


def test_relative_risk_is_flat_for_permuted_labels(rng, real_data):
    frame = real_data("chorley_cancer")
    X = frame[["x", "y"]]
    risks = [RelativeRisk().fit(X, rng.permutation(frame["larynx"])).predict(X) for _ in range(20)]
    assert sum((risk == 1).all() for risk in risks) >= 19
    assert np.max(risks) < 3

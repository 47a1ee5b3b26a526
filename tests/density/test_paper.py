"""The paper's three estimators, against their definitions written out with full matrices."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from sharpfit import FixedBandwidthKDE, StandardKDE, VariableKDE
from sharpfit.datasets import make_density


def evaluate_gaussians(first, second, width):
    return stats.norm.pdf(first[:, None] - second, scale=width).prod(axis=2)


@pytest.mark.parametrize("columns", [1, 2])
def test_fixed_bandwidth_solves_the_papers_program(columns):
    X = np.random.default_rng(0).standard_t(4, size=(80, columns))
    model = FixedBandwidthKDE(bandwidth=0.6, l1_bound=2.5, jitter=0).fit(X)
    heights = evaluate_gaussians(X, X, 0.6)
    gram = evaluate_gaussians(X, X, 0.6 * np.sqrt(2))
    h = (heights.sum(axis=0) - np.diag(heights)) / 79
    a = cp.Variable(80)
    objective = cp.Minimize(cp.quad_form(a, cp.psd_wrap(gram)) - 2 * h @ a)
    minimum = cp.Problem(objective, [cp.norm1(a) <= 2.5]).solve("CLARABEL")
    weights = np.bincount(cdist(model.centers_, X).argmin(axis=1), model.weights_, 80)
    assert weights @ gram @ weights - 2 * h @ weights == pytest.approx(minimum, abs=1e-7)
    np.testing.assert_allclose(model.signed_pdf(X), heights @ weights, atol=1e-12)
    assert model.weights_.min() < 0
    assert model.dual_gap_ < 1e-9
    assert model.n_centers_ == 80


@pytest.mark.parametrize(("columns", "power"), [(1, 1 / 3), (4, 1 / 3), (6, 1 / 2 - 2 / 6)])
def test_rules_of_thumb(columns, power):
    X = np.random.default_rng(0).normal(size=(300, columns)) * np.arange(1, columns + 1)
    model = FixedBandwidthKDE(tuning="rule").fit(X)
    deviations = X.std(axis=0, ddof=1)
    fifth = np.sort(cdist(X / deviations, X / deviations), axis=1)[:, 5]
    factor = stats.gaussian_kde(X.T, "silverman").factor
    np.testing.assert_allclose(model.bandwidth_, factor * deviations)
    np.testing.assert_allclose(model.jitter_, np.median(fifth) * deviations)
    assert model.l1_bound_ == pytest.approx((300 / np.log(300)) ** power)


def test_error_keeps_falling_at_a_fixed_bandwidth():
    truth = make_density("bimodal")
    x = np.linspace(-2, 3, 2000)

    def compute_errors(model):
        fits = (model.fit(truth.sample(n, 0)) for n in (300, 3000, 30_000, 300_000))
        return np.array([np.mean((fit.signed_pdf(x) - truth.pdf(x)) ** 2) for fit in fits])

    signed = compute_errors(FixedBandwidthKDE(0.15, tuning="rule"))
    standard = compute_errors(StandardKDE(0.15))
    assert (np.diff(signed) < 0).all()
    assert signed[-1] < min(signed[0], standard[-1]) / 20
    assert standard[-1] > standard[0] / 1.5


def test_box_kernel_uses_the_papers_grid():
    truth = make_density("tent")
    x = np.linspace(0.001, 0.999, 500)
    model = FixedBandwidthKDE(0.25, 4, kernel="box", bounds=[(0, 1)]).fit(truth.sample(10_000, 0))
    # Ten boxes to a box's width, of which 29 meet the unit interval.
    assert model.n_centers_ == 29
    np.testing.assert_allclose(model.centers_ / 0.05, np.round(model.centers_ / 0.05), atol=1e-9)
    assert np.sqrt(np.mean((model.pdf(x) - truth.pdf(x)) ** 2)) < 0.09


def test_many_rows_use_fewer_centres():
    model = FixedBandwidthKDE(tuning="rule", max_centers=300)
    model.fit(make_density("gaussian").sample(20_000, 0))
    assert model.n_centers_ == 300
    assert model.pdf([0]) == pytest.approx(0.399, abs=0.04)


@pytest.mark.parametrize("estimator", [FixedBandwidthKDE, StandardKDE, VariableKDE])
def test_tuning_beats_the_rule_on_a_sharp_peak(estimator):
    truth = make_density("kurtotic")
    X = truth.sample(1000, 0)
    new = truth.sample(20_000, 1)
    assert estimator().fit(X).l2_loss(new) < estimator(tuning="rule").fit(X).l2_loss(new) - 0.003
    assert estimator([0.001, 0.08, 5]).fit(X).bandwidth_ == 0.08


@pytest.mark.parametrize(
    ("shape", "tolerance"), [((500, 1), 1e-9), ((500, 3), 1e-9), ((9000, 1), 1e-4)]
)
def test_standard_and_variable_match_their_definitions(shape, tolerance):
    X = np.random.default_rng(0).normal(size=shape)
    points = X[:40] * 0.9
    expected = evaluate_gaussians(points, X, 0.4).mean(axis=1)
    np.testing.assert_allclose(StandardKDE(0.4).fit(X).pdf(points), expected, rtol=tolerance)
    pilot = np.concatenate(
        [evaluate_gaussians(part, X, 0.4).mean(axis=1) for part in np.split(X, 20)]
    )
    widths = 0.4 * np.sqrt(stats.gmean(pilot) / pilot)[:, None]
    expected = evaluate_gaussians(points, X, widths).mean(axis=1)
    np.testing.assert_allclose(VariableKDE(0.4).fit(X).pdf(points), expected, rtol=10 * tolerance)


@pytest.mark.parametrize("columns", [1, 2])
def test_standard_tuning_is_least_squares_cross_validation(columns):
    X = np.random.default_rng(1).laplace(size=(400, columns))
    widths = np.geomspace(0.1, 1, 9)

    def compute_loss(width):
        heights = evaluate_gaussians(X, X, width)
        others = (heights.sum() - np.trace(heights)) / (400 * 399)
        return evaluate_gaussians(X, X, width * np.sqrt(2)).mean() - 2 * others

    np.testing.assert_allclose(StandardKDE(widths).fit(X).bandwidth_, min(widths, key=compute_loss))


def test_fitted_bandwidth_round_trips():
    X = np.random.default_rng(0).normal(size=(200, 2)) * [1, 1000]
    tuned = StandardKDE().fit(X)
    np.testing.assert_array_equal(StandardKDE([tuned.bandwidth_]).fit(X).pdf(X), tuned.pdf(X))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bandwidth": 0}, "bandwidth must be"),
        ({"bandwidth": "scott"}, "bandwidth must be"),
        ({"bandwidth": []}, "bandwidth must be"),
        ({"bandwidth": 1e-9}, "too narrow"),
        ({"l1_bound": np.inf}, "l1_bound must be"),
        ({"jitter": -1}, "jitter must be"),
        ({"kernel": "tophat"}, "kernel must be one of"),
        ({"tuning": "fast"}, "tuning must be"),
        ({"max_centers": 0}, "max_centers must be"),
        ({"kernel": "box", "bandwidth": 0.001}, "grid needs"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    with pytest.raises(ValueError, match=message):
        FixedBandwidthKDE(**parameters).fit(np.random.default_rng(0).normal(size=(30, 2)))

"""The additive trend on wide, collinear and clustered tables, and at unseen values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from sharpfit import SharpRegressor
from sharpfit.regression.sharp.families import Poisson
from sharpfit.regression.sharp.trend.evidence import RidgeProblem


def compute_coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([4, 40]))
def test_fixed_penalties_give_the_ridge_solution(seed, row_count):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(row_count, 20))
    y = rng.normal(size=row_count)
    penalties = rng.lognormal(0, 3, 20)
    gram = design.T @ design
    problem = RidgeProblem(gram, np.arange(20), np.zeros(20, bool), row_count, row_count)
    solution = problem.maximize_evidence(y @ design, y @ y, penalties, 1, 0)
    inverse = np.linalg.inv(gram + np.diag(penalties))
    assert_allclose(solution.coefficients, inverse @ (y @ design), atol=1e-7)
    assert_allclose(solution.residual_degrees, row_count - np.trace(inverse @ gram), atol=1e-7)


@pytest.mark.parametrize(("shape", "slope_count"), [((80, 150), 3), ((200, 50), 50)])
def test_wide_table_is_fitted_whether_few_or_all_columns_matter(shape, slope_count):
    rng = np.random.default_rng(0)
    row_count, column_count = shape
    X = rng.normal(size=(row_count + 500, column_count))
    truth = X[:, :slope_count].sum(axis=1) * (6 / slope_count) ** 0.5
    y = rng.normal(truth)
    model = SharpRegressor(cv=4).fit(X[:row_count], y[:row_count])
    relevant = X[:, :slope_count]
    oracle = relevant @ np.linalg.lstsq(relevant[:row_count], y[:row_count])[0]
    error, oracle_error = np.mean(([model.predict(X), oracle] - truth)[:, row_count:] ** 2, axis=1)
    assert error < oracle_error + 0.4
    assert compute_coverage(model, X[row_count:], y[row_count:]) > 0.8


def test_cancelling_slopes_hold_beyond_the_training_range():
    rng = np.random.default_rng(0)
    revenue = rng.normal(100, 20, 300)
    X = np.column_stack([revenue, rng.normal(revenue), rng.normal(size=300)])
    model = SharpRegressor().fit(X, rng.normal(X[:, 0] - X[:, 1] + np.sin(2 * X[:, 2]), 0.1))
    edge = revenue.max()
    assert_allclose(model.predict([[edge + 8, edge + 5, 0]]), 3, atol=0.3)


@pytest.mark.parametrize("column", ["level", "x"])
def test_intervals_cover_at_a_new_level_and_a_new_missing_value(column):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=1500), "level": rng.integers(40, size=1500)})
    X.loc[600:, "level"] += 40 * (column == "level") * np.arange(1, 901)
    y = rng.normal(3 * X["x"] + rng.normal(0, 4, 40_000)[X["level"]])
    X.loc[600:, "x"] *= np.nan if column == "x" else 1
    model = SharpRegressor(categorical=["level"]).fit(X[:600], y[:600])
    assert 0.8 < compute_coverage(model, X[600:], y[600:]) < 0.98


def test_extrapolated_random_walk_is_covered():
    coverages = []
    for seed in (5, 8, 9):
        rng = np.random.default_rng(seed)
        y = rng.normal(size=600).cumsum()
        time = np.arange(660.0)[:, None]
        model = SharpRegressor(extrapolate=[0]).fit(time[:600], y)
        futures = y[-1] + rng.normal(size=(200, 60)).cumsum(axis=1)
        coverages.append(compute_coverage(model, time[600:], futures))
    assert np.mean(coverages) > 0.8


def test_standard_error_of_a_cluster_level_slope_follows_the_clusters():
    rng = np.random.default_rng(0)
    groups = np.arange(800) // 20
    x, effect = rng.normal(size=(2, 40))
    y = rng.normal((x + 3 * effect)[groups])
    model = SharpRegressor(trend="linear", covariates=[0]).fit(x[groups, None], y, groups=groups)
    expected = 3 / np.sqrt(40 * x.var())
    assert 0.6 < next(iter(model.coef_standard_errors_.values())) / expected < 1.6


def test_unconverged_intercept_warns():
    ones = np.ones(3)
    with pytest.warns(ConvergenceWarning, match="100 Newton steps"):
        Poisson().fit_offsets(ones, ones, -200 * ones, np.zeros(3, np.int64))

"""Predictive distributions beside a tuned quantile forest and LightGBM's quantile loss.

Each task has one split, with at most 5,000 training rows and 3,000 test rows. No constant was
chosen on these tasks. CRPS is twice the mean pinball loss at the levels 0.05, 0.15, ..., 0.95. A
method's noisiest fifth is the rows with its widest intervals. Heaton's and BCEF's published splits,
which did inform the design, use all rows and 200 levels. Times are CPU seconds on one thread;
the timed forest has its default settings, which store only one row in each leaf.
"""

import time

import numpy as np

from benchmarks.measure import Table, geometric_mean
from benchmarks.peers.distributions import (
    compute_crps,
    fit_default_forest,
    fit_quantile_boosting,
    fit_quantile_forest,
)
from benchmarks.regression_tasks import load_task
from benchmarks.tables_data import as_numbers
from sharpfit import SharpRegressor

TASKS = [
    "cpu_act",
    "elevators",
    "insurance",
    "protein",
    "qsar_fish",
    "chem97",
    "sic97_rainfall",
    "sic2004_gamma",
    "argo_temperature",
    "us_turnout_1980",
    "miami_housing",
    "berlin_airbnb",
]
PEERS = ("quantile-forest", "lightgbm")
PEER_FITS = {"forest": fit_quantile_forest, "LightGBM": fit_quantile_boosting}
MAX_TEST_ROWS = 3000


def make_levels(count):
    return (np.arange(count) + 0.5) / count


def measure_cpu_time(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def fit_model(task):
    """Return the model, and the fraction that the distribution adds to the time of its fit."""
    seconds, model = measure_cpu_time(SharpRegressor(n_jobs=1, **task.settings).fit, *task[:2])
    return model, measure_cpu_time(getattr, model, "uncertainty_")[0] / seconds


def predict_peer(peer, name, max_rows):
    task = load_task(name, max_rows=max_rows)
    train, test = as_numbers(task.X, task.X_test[:MAX_TEST_ROWS])
    return PEER_FITS[peer](train, task.y, make_levels(10))(test)


def measure_coverage(bounds, y):
    """Return the coverage in all rows, and in the fifth with the widest `bounds`."""
    is_covered = (bounds[:, 0] <= y) & (y <= bounds[:, -1])
    width = bounds[:, -1] - bounds[:, 0]
    return float(is_covered.mean()), float(is_covered[width >= np.quantile(width, 0.8)].mean())


def compare_accuracy(names, max_rows):
    header = ["Task", "CRPS", "÷ forest's", "÷ LightGBM's", "Coverage", "In the noisiest fifth"]
    header += ["Forest's coverage", "LightGBM's coverage", "Added fit time"]
    table = Table("Held-out tasks, with 90% intervals", header)
    levels = make_levels(10)
    for name in names:
        task = load_task(name, max_rows=max_rows)
        y = task.y_test[:MAX_TEST_ROWS]
        model, added_time = fit_model(task)
        distribution = model.predict_distribution(task.X_test[:MAX_TEST_ROWS])
        crps = compute_crps(distribution.ppf(levels[:, None]).T, y, levels)
        peers = [predict_peer(peer, name, max_rows) for peer in PEER_FITS]
        ratios = [crps / compute_crps(quantiles, y, levels) for quantiles in peers]
        coverages = [measure_coverage(quantiles, y)[0] for quantiles in peers]
        own = measure_coverage(distribution.interval(0.9), y)
        table.add(name, crps, *ratios, *own, *coverages, added_time)
    means = [geometric_mean(table.column(name)) for name in header[2:4]]
    means += [float(np.mean(table.column(name))) for name in header[4:]]
    table.add("Mean (geometric for ratios)", None, *means)
    return table


def score_published_splits():
    table = Table("Published splits, with 95% intervals", ["Task", "CRPS", "Score", "Coverage"])
    levels = make_levels(200)
    for name in ("heaton_satellite", "bcef_canopy"):
        task = load_task(name)
        y = task.y_test
        distribution = fit_model(task)[0].predict_distribution(task.X_test)
        bounds = distribution.interval(0.95)
        misses = np.abs(y - np.clip(y, *bounds.T))
        score = float(np.mean(np.diff(bounds)[:, 0] + 2 / 0.05 * misses))
        crps = compute_crps(distribution.ppf(levels[:, None]).T, y, levels)
        table.add(name, crps, score, measure_coverage(bounds, y)[0])
    return table


def compare_speed(names, row_count):
    table = Table(f"Seconds for 20 quantiles of {row_count:,} rows", ["Task", "sharpfit", "Forest"])
    levels = make_levels(20)
    for name in names:
        task = load_task(name, max_rows=5000)
        X = task.X_test.sample(row_count, replace=True, random_state=0)
        train, test = as_numbers(task.X, X)
        model = fit_model(task)[0]
        model.predict_quantiles(X[:10], levels)
        own = measure_cpu_time(model.predict_quantiles, X, levels)[0]
        table.add(name, own, measure_cpu_time(fit_default_forest(train, task.y, levels), test)[0])
    return table


def run(quick):
    if (task := load_task("qsar_fish")) is None:
        return
    fit_model(task)  # Compiles and imports.
    yield compare_accuracy(TASKS[2:5] if quick else TASKS, 1000 if quick else 5000)
    if not quick:
        yield score_published_splits()
    yield compare_speed(["argo_temperature", "protein"], 5000 if quick else 100_000)

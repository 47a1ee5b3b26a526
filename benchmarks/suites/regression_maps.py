"""Accuracy away from the samples, beside GPBoost's Gaussian process.

GPBoost has an exponential covariance, Vecchia's approximation with its default neighbours, and the
other columns as a linear mean. Both run on one thread. "Plain" passes the coordinates as ordinary
features. The block tasks are the held-out half: a quarter of 40 k-means clusters is held out,
twice, and training stops at 4,000 rows. The two published splits, and the blocks of `quakes` and
`argo_temperature`, were seen while the field was designed. The cost of `n_regions` is on the block
tasks' random splits.
"""

import time

import numpy as np

from benchmarks.measure import Table, geometric_mean
from benchmarks.peers.spatial import predict_gpboost
from benchmarks.regression_tasks import (
    HELD_OUT,
    compile_regressor,
    compute_mse,
    fit_sharp,
    load_task,
)

PEERS = ("gpboost",)
PLAIN = {"coordinates": None, "projected_coordinates": None}
NORMAL_QUANTILES = {0.9: 1.645, 0.95: 1.96}


def score_sharp(task, coverage, **settings):
    """Return the test MSE, the coverage of the intervals, and the seconds."""
    start = time.perf_counter()
    model, predicted = fit_sharp(task, **settings)
    seconds = time.perf_counter() - start
    low, high = model.predict_interval(task.X_test, coverage).T
    return (
        compute_mse(task, predicted),
        np.mean((low <= task.y_test) & (task.y_test <= high)),
        seconds,
    )


def score_gpboost(task, coverage):
    start = time.perf_counter()
    mean, std = predict_gpboost(task)
    is_covered = np.abs(mean - task.y_test) <= NORMAL_QUANTILES[coverage] * std
    return compute_mse(task, mean), is_covered.mean(), time.perf_counter() - start


def compare_published_splits(max_rows):
    table = Table("Published splits", ["Task", "Method", "RMSE", "95% coverage", "Seconds"])
    for name in ("heaton_satellite", "bcef_canopy"):
        task = load_task(name, 0, max_rows)
        for method, (mse, coverage, seconds) in {
            "sharpfit": score_sharp(task, 0.95),
            "sharpfit, plain": score_sharp(task, 0.95, **PLAIN),
            "GPBoost": score_gpboost(task, 0.95),
        }.items():
            table.add(name, method, mse**0.5, coverage, seconds)
    return table


def compare_blocks(max_rows):
    ratios = ["MSE over GPBoost's", "The same, plain"]
    coverages = ["90% coverage", "Coverage, plain", "GPBoost's coverage"]
    table = Table("Held-out blocks", ["Task", *ratios, *coverages])
    for name in HELD_OUT["maps"]:
        tasks = [load_task(name, seed, max_rows, "blocks") for seed in range(2)]
        scores = [
            [score_sharp(it, 0.9), score_sharp(it, 0.9, **PLAIN), score_gpboost(it, 0.9)]
            for it in tasks
        ]
        errors, coverage, _ = np.mean(scores, axis=0).T
        table.add(name, *(errors[:2] / errors[2]), *coverage)
    means = [geometric_mean(table.column(it)) for it in ratios]
    table.add("Mean", *means, *(np.mean(table.column(it)) for it in coverages))
    return table


def compare_region_counts(max_rows):
    columns = ["10 regions", "50 regions"]
    table = Table(
        "Test MSE with `n_regions`, over the default's", ["Task", *columns, "Default regions"]
    )
    for name in HELD_OUT["maps"]:
        task = load_task(name, 0, max_rows, "random")
        model, predicted = fit_sharp(task)
        errors = [compute_mse(task, fit_sharp(task, n_regions=it)[1]) for it in (10, 50)]
        table.add(name, *(it / compute_mse(task, predicted) for it in errors), model.n_regions_)
    table.add("Geometric mean", *(geometric_mean(table.column(it)) for it in columns), None)
    return table


def run(quick):
    if load_task("meuse") is not None:
        compile_regressor()
        yield compare_blocks(300 if quick else 4000)
        yield compare_region_counts(300 if quick else 4000)
        yield compare_published_splits(2000 if quick else None)

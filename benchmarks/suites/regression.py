"""Test MSE and time beside default CatBoost, LightGBM and scikit-learn's random forest.

The tasks were split once. No design or constant was chosen on the errors shown here. The further
tables are every fourth of a later list of 68 from R packages, set aside unseen. Each task uses its
published split, or else holds out a random quarter: once, or five times under 2,000 training rows.
Training stops at 20,000 rows. Every method is told the categorical columns, and
`SharpRegressor` the coordinates. Times are of a fit plus the test predictions, on one thread, and
ours include all tuning. Each figure is a ratio to CatBoost's, so lower is better. `elevators`,
`insurance`, `diabetes` and `simdat` are simulated or textbook tables.
"""

import time

import numpy as np

from benchmarks.measure import Table, geometric_mean
from benchmarks.peers.regressors import predict_catboost, predict_forest, predict_lightgbm
from benchmarks.regression_tasks import (
    FURTHER_TABLES,
    HELD_OUT,
    compile_regressor,
    compute_mse,
    fit_sharp,
    load_task,
)

PEERS = ("catboost", "lightgbm")
METHODS = {
    "CatBoost": predict_catboost,
    "sharpfit": lambda task: fit_sharp(task)[1],
    "LightGBM": predict_lightgbm,
    "Forest": predict_forest,
}


def measure_task(task):
    """Return each method's test MSE and seconds."""
    results = []
    for method in METHODS.values():
        start = time.perf_counter()
        results.append((compute_mse(task, method(task)), time.perf_counter() - start))
    return results


def run(quick):
    compile_regressor()
    ratios = [f"{name} {measure}" for measure in ("MSE", "time") for name in list(METHODS)[1:]]
    for kind, names in (HELD_OUT | {"further tables": FURTHER_TABLES}).items():
        table = Table(kind.capitalize(), ["Task", "Rows", *ratios, "CatBoost, s"])
        max_rows = 500 if quick else 20_000
        for name in names:
            if (task := load_task(name, 0, max_rows)) is None:
                return
            seeds = range(1 if quick or len(task.y) >= 2000 else 5)
            results = np.mean([measure_task(load_task(name, it, max_rows)) for it in seeds], axis=0)
            table.add(name, len(task.y), *(results[1:] / results[0]).T.ravel(), results[0, 1])
        table.add(
            "Geometric mean", None, *(geometric_mean(table.column(it)) for it in ratios), None
        )
        yield table

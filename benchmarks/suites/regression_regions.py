"""The regions on simulated data, and what each part of the model contributes.

Zones are 12 Voronoi cells of the unit square, with levels in random order and 4,000 rows. Ward is
scikit-learn's agglomerative clustering of the target on the 10-nearest-neighbour graph. Standard
errors are checked on 400 rows with a step across the map, and two covariates, one of which steps
with it. The ablation refits without a part; "trend only" makes every column a covariate. The
scenarios are the regression paper's, with 8,000 rows and the error against the noiseless truth.
These designs were seen during development, with other seeds.
"""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from benchmarks.measure import Table
from benchmarks.peers.regressors import predict_catboost
from benchmarks.regression_tasks import Task, compute_mse, fit_sharp, load_task
from sharpfit import SharpRegressor
from sharpfit.datasets import make_scenario

PEERS = ("catboost",)
FIRST_SEED = 1000
MAP = {"projected_coordinates": (0, 1), "n_jobs": 1}
SCENARIOS = [(1, 2), (2, 2), (3, 2), (3, 10), (3, 25), (4, 2), (4, 10), (4, 25)]


def make_scenario_task(number, dimension, row_count):
    X, y, truth = make_scenario(number, 2 * row_count, dimension, random_state=FIRST_SEED)
    X = pd.DataFrame(X).add_prefix("x")
    return Task(X[:row_count], y[:row_count], X[row_count:], truth[row_count:], {"categorical": []})


def compare_zones(seed_count):
    table = Table(
        "Adjusted Rand index", ["Step / noise", "`n_regions=12`", "Default", "Ward, 12 clusters"]
    )
    for step in (0.4, 1.2, 5.0):
        scores = []
        for seed in range(FIRST_SEED, FIRST_SEED + seed_count):
            rng = np.random.default_rng(seed)
            X = rng.random((4000, 2))
            zone = cdist(X, rng.random((12, 2))).argmin(axis=1)
            y = step * rng.permutation(12)[zone] + rng.normal(size=len(X))
            labels = [SharpRegressor(n_regions=it, **MAP).fit(X, y).labels_ for it in (12, None)]
            ward = AgglomerativeClustering(12, connectivity=kneighbors_graph(X, 10))
            scores.append(
                [adjusted_rand_score(zone, it) for it in (*labels, ward.fit_predict(y[:, None]))]
            )
        table.add(step, *np.mean(scores, axis=0))
    return table


def count_regions_in_noise(seed_count):
    table = Table("Pure noise, 300 rows", ["Target", "Fits", "Fraction with one region"])
    for family in ("gaussian", "binomial"):
        counts = []
        for seed in range(FIRST_SEED, FIRST_SEED + seed_count):
            rng = np.random.default_rng(seed)
            y = rng.normal(size=300)
            model = SharpRegressor(family=family, **MAP)
            counts.append(
                model.fit(rng.random((300, 2)), y if family == "gaussian" else y > 1).n_regions_
            )
        table.add(family, seed_count, np.mean(np.equal(counts, 1)))
    return table


def measure_coverage(seed_count):
    table = Table(
        "Coverage of 1.96 standard errors",
        ["Step / noise", "`n_regions`", "Regions", "Confounded slope", "Other slope"],
    )
    for step, count in ((0.0, 5), (0.7, 5), (2.0, 5), (4.0, None)):
        regions = []
        slopes = []
        for seed in range(FIRST_SEED, FIRST_SEED + seed_count):
            rng = np.random.default_rng(seed)
            X = rng.random((400, 4))
            is_east = X[:, 0] > 0.5
            X[:, 2] += 0.7 * is_east
            y = step * is_east + X[:, 2:] @ [2, -1] + rng.normal(size=400)
            model = SharpRegressor(trend="linear", covariates=[2, 3], n_regions=count, **MAP).fit(
                X, y
            )
            expected = np.bincount(model.labels_, step * is_east) / np.bincount(model.labels_)
            errors = model.regions_["value"] - expected - X[:, 2:].mean(axis=0) @ [2, -1]
            regions += list(errors / model.regions_["standard_error"])
            errors = np.subtract(list(model.coef_.values()), [2, -1])
            slopes.append(errors / list(model.coef_standard_errors_.values()))
        covered = [np.mean(np.abs(it) < 1.96) for it in (regions, *np.transpose(slopes))]
        table.add(step, count or "default", *covered)
    return table


def ablate_parts(row_count):
    table = Table(
        "Test MSE without a part, over the whole model's",
        ["Task", "No interactions", "No regions", "No trend", "Trend only"],
    )
    tasks = {
        name: load_task(name, 0, row_count)
        for name in ("cpu_act", "insurance", "miami_housing", "us_turnout_1980")
    }
    tasks |= {f"Scenario {it}": make_scenario_task(it, 2, row_count) for it in (1, 4)}
    for name, task in tasks.items():
        if task is not None:
            trend_only = {"covariates": list(task.X), "coordinates": None}
            variants = [{}, {"trend": "additive"}, {"n_regions": 1}, {"trend": "none"}, trend_only]
            errors = np.array([compute_mse(task, fit_sharp(task, **it)[1]) for it in variants])
            table.add(name, *(errors[1:] / errors[0]))
    return table


def compare_scenarios(row_count):
    table = Table(
        "The paper's scenarios", ["Scenario", "Columns", "MSE", "Over CatBoost's", "Regions"]
    )
    for number, dimension in SCENARIOS:
        task = make_scenario_task(number, dimension, row_count)
        model, predicted = fit_sharp(task)
        error = compute_mse(task, predicted)
        table.add(
            number,
            dimension,
            error,
            error / compute_mse(task, predict_catboost(task)),
            model.n_regions_,
        )
    return table


def run(quick):
    yield compare_zones(1 if quick else 4)
    yield count_regions_in_noise(3 if quick else 60)
    yield measure_coverage(2 if quick else 40)
    yield ablate_parts(300 if quick else 4000)
    yield compare_scenarios(300 if quick else 8000)

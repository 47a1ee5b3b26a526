"""Each regression interface beside the peer that a user would pick, on one thread."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.neighbors import (
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsRegressor,
    kneighbors_graph,
)
from threadpoolctl import threadpool_limits

from benchmarks.measure import Table, best_time, real_data
from benchmarks.tables_data import MAPS, TABLES, as_numbers
from sharpfit import KNNFusedLasso, RadiusFusedLasso, SharpRegressor
from sharpfit.datasets import make_scenario

HEADER = ["Ours, ms", "Peer, ms", "Times faster"]


def compare_times(table, label, ours, peer):
    ours()
    times = [best_time(function, budget=0.5, repeats=30)[0] * 1e3 for function in (ours, peer)]
    table.add(*label, *times, times[1] / times[0])


def make_forest_problems(quick):
    yield "Friedman, 10 columns", *make_friedman1(500, noise=1, random_state=0), {}
    if quick:
        return
    yield "Friedman, 10 columns", *make_friedman1(20_000, noise=1, random_state=0), {}
    yield "Scenario 1", *make_scenario(1, 20_000, random_state=0)[:2], {}
    tasks = {name: TABLES[name] for name in ("Bike", "California")}
    for name, task in (tasks | {"King County": MAPS["King County"]}).items():
        if (rows := real_data(task.file)) is not None:
            rows = rows.sample(min(20_000, len(rows)), random_state=0)
            yield name, task.columns(rows), rows[task.target].to_numpy(float), task.settings


def measure_against_forest(quick):
    table = Table("`SharpRegressor` and a default random forest", ["Data", "n", "Call", *HEADER])
    for name, X, y, settings in make_forest_problems(quick):
        numbers = X if isinstance(X, np.ndarray) else as_numbers(X, X[:0])[0]
        ours, forest = SharpRegressor(n_jobs=1, **settings), RandomForestRegressor(random_state=0)
        compare_times(
            table, (name, len(y), "fit"), partial(ours.fit, X, y), partial(forest.fit, numbers, y)
        )
        for call, rows in (("predict", slice(None)), ("predict one row", slice(1))):
            calls = partial(ours.predict, X[rows]), partial(forest.predict, numbers[rows])
            compare_times(table, (name, len(y), call), *calls)
    return table


def make_sales(n):
    """A table of numbers, categories and gaps, and a mean that is positive."""
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.gamma(4, size=(n, 4)), columns=list("abcd"))
    X["hour"], X["shop"] = rng.uniform(0, 24, n), pd.Categorical(rng.integers(8, size=n))
    mean = (1 + (X.a > X.b) + (X.shop == 3)) * np.exp(np.cos(X.hour / 3.82) / 2) * X.c**0.3
    X.loc[rng.random(n) < 0.1, "d"] = np.nan
    return X, mean.to_numpy(), rng


def measure_other_calls(sizes):
    table = Table("Other calls", ["Call", "Peer", "n", *HEADER])
    for n in sizes:
        for label, peer, *calls in make_calls(*make_sales(n)):
            compare_times(table, (label, peer, n), *calls)
    return table


def make_calls(X, mean, rng):
    """Each call's name, its peer's name, and the two calls."""
    y, weight, counts = rng.normal(mean), rng.uniform(1, 3, len(X)), rng.poisson(mean)
    numbers, forest = pd.get_dummies(X).to_numpy(float), RandomForestRegressor(random_state=0)
    sharp = SharpRegressor(periods={"hour": 24}, n_jobs=1)
    fit = partial(sharp.fit, X, y, weight)
    yield "`fit`, weights and periods", "Forest", fit, partial(forest.fit, numbers, y, weight)
    if len(X) <= 1000:
        cross_validation = partial(
            cross_validate, forest, numbers, y, params={"sample_weight": weight}
        )
        yield "`fit`, weights and periods", "Forest, five folds", fit, cross_validation
    for family, target, peer in (
        ("poisson", counts, RandomForestRegressor(criterion="poisson")),
        ("binomial", counts > 2, RandomForestClassifier(max_features=None)),
    ):
        ours = partial(SharpRegressor(family=family, n_jobs=1).fit, X, target)
        yield f"`fit`, {family}", "Forest", ours, partial(peer.fit, numbers, target)
    yield (
        "`predict_interval`",
        "Quantiles of the forest's trees",
        partial(sharp.predict_interval, X),
        lambda: np.quantile([tree.predict(numbers) for tree in forest], [0.05, 0.95], axis=0),
    )
    yield (
        "`trend_terms`",
        "Forest's `predict`",
        partial(sharp.trend_terms, X),
        partial(forest.predict, numbers),
    )
    yield (
        "`regions_`",
        "pandas' `groupby`",
        lambda: sharp.regions_,
        lambda: X.drop(columns="shop").groupby(sharp.labels_).agg(["mean", "min", "max"]),
    )
    grid = {"n_neighbors": [5, 10, 20, 40, 80], "weights": ["uniform", "distance"]}
    search = partial(GridSearchCV(KNeighborsRegressor(), grid).fit, numbers[:, :3], y)
    for model in (KNNFusedLasso(), KNNFusedLasso(criterion="sure"), RadiusFusedLasso()):
        label = f"`{model}.fit`"
        yield (
            label,
            "K-NN grid search",
            partial(model.set_params(n_jobs=1).fit, numbers[:, :3], y),
            search,
        )


def measure_against_neighbors(sizes):
    title = "Fixed settings: fit, then predict as many rows, and scikit-learn's neighbour averages"
    table, rng = Table(title, ["Case", "n", *HEADER]), np.random.default_rng(0)
    for n in sizes:
        (X, new), weight = rng.standard_t(5, (2, n, 3)), rng.uniform(1, 3, n)
        y = np.sign(X[:, 0]) + rng.normal(size=n)

        def add_case(name, ours, peer, X=X, new=new, peer_unit=1, y=y, n=n, **extra):
            peer_rows, peer_queries = X * peer_unit, new * peer_unit
            compare_times(
                table,
                (name, n),
                lambda: ours.set_params(n_jobs=1).fit(X, y, **extra).predict(new),
                lambda: peer.fit(peer_rows, y).predict(peer_queries),
            )

        for metric in ("euclidean", "manhattan", "chebyshev", "cosine"):
            add_case(metric, KNNFusedLasso(5, 0.3, metric), KNeighborsRegressor(metric=metric))
        degrees = [np.clip(10 * rows[:, :2], -90, 90) for rows in (X, new)]
        add_case(
            "haversine",
            KNNFusedLasso(5, 0.3, "haversine"),
            KNeighborsRegressor(metric="haversine"),
            *degrees,
            np.pi / 180,
        )
        add_case("weights", KNNFusedLasso(5, 0.3), KNeighborsRegressor(), sample_weight=weight)
        radius = 5 / n ** (1 / 3)
        add_case(
            "radius",
            RadiusFusedLasso(radius, 0.1, "euclidean"),
            RadiusNeighborsRegressor(radius),
            new=X + 1e-3,
        )
        if n <= 3000:
            distances = pairwise_distances(X), pairwise_distances(new, X)
            add_case(
                "precomputed",
                KNNFusedLasso(5, 0.3, "precomputed"),
                KNeighborsRegressor(metric="precomputed"),
                *distances,
            )
        graphs = (
            kneighbors_graph(X, 6, mode="distance", include_self=True),
            NearestNeighbors().fit(X).kneighbors_graph(new, mode="distance"),
        )
        add_case(
            "precomputed, sparse",
            KNNFusedLasso(5, 0.3, "precomputed"),
            KNeighborsRegressor(metric="precomputed"),
            *graphs,
        )
        fitted = KNNFusedLasso(5, 0.3).fit(X, y), KNeighborsRegressor().fit(X, y)
        compare_times(
            table,
            ("predict one row only", n),
            *(partial(model.predict, new[:1]) for model in fitted),
        )
    return table


def measure_first_run():
    table = Table("`sharpfit example`", ["First ever run, s", "Later runs, s"])
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "sharpfit", "example"]
        environment = os.environ | {"NUMBA_CACHE_DIR": directory}
        call = partial(
            subprocess.run, command, cwd=directory, env=environment, capture_output=True, check=True
        )
        table.add(*(best_time(call, repeats=1)[0] for _ in range(2)))
    return table


def run(quick):
    with threadpool_limits(1):
        yield measure_against_forest(quick)
        yield measure_other_calls((500,) if quick else (500, 20_000))
        yield measure_against_neighbors((2000,) if quick else (2000, 30_000))
    yield measure_first_run()

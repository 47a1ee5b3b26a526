"""The experiments of the K-NN fused lasso paper, with `SharpRegressor` added.

As in the paper, a method's optimised error is the least, over its tuning parameter, of the mean
error at the training points against the truth. `SharpRegressor` tunes itself, without the truth.
Times are process times on one thread.
"""

import time
import warnings

import numpy as np
from matplotlib.figure import Figure
from pymars import Earth
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import minmax_scale
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks.measure import RESULTS, Table, real_data
from benchmarks.tables_data import TABLES
from sharpfit import KNNFusedLasso, RadiusFusedLasso, SharpRegressor
from sharpfit.datasets import make_mixed_dimensions, make_scenario, scenario_truth
from sharpfit.neighbors.index import PointIndex

PEERS = ("mars-earth",)
ALPHAS = 2.0 ** np.arange(-4, 2.1, 0.5)
#: The maintained MARS package is pure Python, and too slow past this.
MAX_MARS_VALUES = 1000
#: The paper's 50,000 edges on 8,000 rows.
EDGES_PER_ROW = 6.25
SAMPLES = {500: 20, 2000: 10, 8000: 5}
COUNTS = (2, 5, 10, 20, 40, 80, 160)


def make_methods(radius):
    """Each method's estimators, one for each value of its tuning parameter."""
    return {
        "K-NN-FL": [KNNFusedLasso(5, alpha, "euclidean", n_jobs=1) for alpha in ALPHAS],
        "Radius FL": [
            RadiusFusedLasso(radius, alpha, "euclidean", n_jobs=1) for alpha in ALPHAS / 2
        ],
        "CART": [
            DecisionTreeRegressor(max_leaf_nodes=2**depth, random_state=0) for depth in range(2, 11)
        ],
        "MARS": [Earth(max_degree=2, penalty=penalty) for penalty in (1.0, 3.0)],
        "Forest": [
            RandomForestRegressor(100, min_samples_leaf=leaf, max_features=1 / 3, random_state=0)
            for leaf in (3, 8, 20, 50)
        ],
        "K-NN": [KNeighborsRegressor(count) for count in COUNTS],
        "SharpRegressor": [SharpRegressor(n_jobs=1)],
    }


def find_best_model(models, samples):
    """The best model, its mean error, and the mean seconds of one fit and prediction."""
    start = time.process_time()
    errors = [
        np.mean([np.mean((model.fit(X, y).predict(X) - truth) ** 2) for X, y, truth in samples])
        for model in models
    ]
    seconds = (time.process_time() - start) / len(models) / len(samples)
    return models[np.argmin(errors)], min(errors), seconds


def compute_paper_radius(X):
    """The paper's: (log n / n)^(1/2) in the plane, and otherwise one that gives its edge count."""
    if X.shape[1] == 2:
        return (np.log(len(X)) / len(X)) ** 0.5
    distances = PointIndex.build(X).find_nearest(np.arange(len(X)), 200).distance
    return np.sort(distances)[round(2 * EDGES_PER_ROW * len(X))]


def run_scenarios(quick):
    names = [*make_methods(1)]
    errors, times = (
        Table(title, ["Scenario", "n", "d", *names])
        for title in ("Optimised MSE", "Seconds to fit and predict at one setting")
    )
    sizes, dimensions = ((500,), (5,)) if quick else ((500, 2000, 8000), (2, 5, 10, 25))
    shapes = [(number, n, 2) for number in (1, 2) for n in sizes]
    for number, n, d in shapes + [(number, sizes[-1], d) for number in (3, 4) for d in dimensions]:
        repeats = 1 if quick else 2 if number > 2 else SAMPLES[n]
        samples = [make_scenario(number, n, d, seed) for seed in range(repeats)]
        results = [
            find_best_model(models, samples)
            if name != "MARS" or n * d <= MAX_MARS_VALUES
            else [None] * 3
            for name, models in make_methods(compute_paper_radius(samples[0][0])).items()
        ]
        errors.add(number, n, d, *(error for _, error, _ in results))
        times.add(number, n, d, *(seconds for _, _, seconds in results))
    return errors, times


def run_first_example(quick):
    """Figures 1 and 2, drawn into the results directory."""
    samples = [
        make_scenario(2, 5000, 2, seed, noise_variance=0.5) for seed in range(1 if quick else 3)
    ]
    (X, y, _) = samples[0]
    side = np.linspace(0.35, 0.65, 100)
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    table = Table("Figures 1 and 2", ["Method", "Optimised MSE"])
    images = {"Truth": scenario_truth(2, grid)}
    for name in ("K-NN-FL", "CART", "K-NN", "SharpRegressor"):
        model, error, _ = find_best_model(make_methods(1)[name], samples)
        table.add(name, error)
        images[name] = model.fit(X, y).predict(grid)
    figure = Figure(figsize=(9, 6), layout="constrained")
    first, *others = figure.subplots(2, 3).flat
    first.hist2d(*X.T, bins=40, cmap="Greys", norm="log")
    first.set(title="The rows", aspect=1)
    for axes, (name, values) in zip(others, images.items(), strict=True):
        axes.imshow(
            values.reshape(100, 100), extent=side[[0, -1, 0, -1]], origin="lower", vmin=0, vmax=1
        )
        axes.set_title(name)
    figure.savefig(RESULTS / "paper-regression.png", dpi=70)
    return table


def measure_convergence(quick):
    sizes, seeds = ((1000, 4000), 1) if quick else ((1000, 4000, 16_000, 64_000), 4)
    header = ["Data", "Method", *(f"n = {n:,}" for n in sizes), "Slope", "Theory"]
    table = Table("Convergence of the optimised MSE", header)

    def add(name, method, make, theory, radius=lambda n: 1):
        errors = [
            find_best_model(
                make_methods(radius(n))[method], [make(n, seed) for seed in range(seeds)]
            )[1]
            for n in sizes
        ]
        table.add(name, method, *errors, np.polyfit(np.log(sizes), np.log(errors), 1)[0], theory)

    for d in (2, 3, 5):
        add(
            f"Scenario 3, d = {d}",
            "K-NN-FL",
            lambda n, seed, d=d: make_scenario(3, n, d, seed),
            -1 / d,
        )
    add("Scenario 3, d = 5", "SharpRegressor", lambda n, seed: make_scenario(3, n, 5, seed), None)
    add("Square and cube", "SharpRegressor", make_mixed_dimensions, None)
    add("Square and cube", "K-NN-FL", make_mixed_dimensions, -0.5)
    add(
        "Square and cube",
        "Radius FL",
        make_mixed_dimensions,
        -0.25,
        lambda n: (np.log(n) / n) ** 0.5,
    )
    return table


def run_daily_counts(rows, quick):
    """The flu study's protocol: columns scaled to [0, 1], 75% to train on, five-fold tuning."""
    task = TABLES["Chicago"]
    folds = KFold(5, shuffle=True, random_state=0)
    rows = rows.dropna(subset=task.features)
    X = minmax_scale(task.columns(rows))
    y = rows["resp"].to_numpy(float)
    radius = (0.75 * len(y)) ** (-1 / X.shape[1])
    models = {
        **{f"K-NN-FL, K = {k}": KNNFusedLasso(k, metric="euclidean") for k in (7, 5)},
        "Radius FL": RadiusFusedLasso(radius, metric="euclidean"),
        "CART": GridSearchCV(DecisionTreeRegressor(), {"max_leaf_nodes": [4, 8, 16, 32]}, cv=folds),
        "Forest": GridSearchCV(
            RandomForestRegressor(100, max_features=1 / 3, random_state=0),
            {"min_samples_leaf": [10, 30]},
            cv=folds,
        ),
        "Neural network": MLPRegressor(hidden_layer_sizes=(10,), solver="lbfgs", random_state=0),
        "SharpRegressor": SharpRegressor(),
    }
    splits = [
        train_test_split(X, y, test_size=0.25, random_state=seed)
        for seed in range(1 if quick else 5)
    ]
    errors = {
        name: np.mean(
            [
                np.mean((model.fit(X, y).predict(X_test) - truth) ** 2)
                for X, X_test, y, truth in splits
            ]
        )
        for name, model in models.items()
    }
    table = Table("Chicago's daily respiratory deaths", ["Method", "Test MSE over that of K = 7"])
    for name, error in errors.items():
        table.add(name, error / errors["K-NN-FL, K = 7"])
    return table


def run(quick):
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        yield run_first_example(quick)
        yield from run_scenarios(quick)
        yield measure_convergence(quick)
        if (rows := real_data("chicago_nmmaps")) is not None:
            yield run_daily_counts(rows, quick)

"""The regressors' time and peak memory from 10^4 to 10^7 rows of scenario 1.

The first table is `KNNFusedLasso` with K = 5, graph included, beside SciPy's tree and cut pursuit
on one thread. In the second, each fit runs once in a new process, and peak memory is beyond the
input. A fixed fit is one of the paper's estimators with the settings that the tuning chose; their
tuning is measured up to 10^6 rows. In the third, recall is the fraction of the true neighbours that
are found, and the error is against the truth at the training points.
"""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import Table, best_time
from benchmarks.peers.cuts import build_scipy_edges, run_cut_pursuit
from sharpfit import KNNFusedLasso, RadiusFusedLasso, SharpRegressor
from sharpfit.datasets import make_scenario
from sharpfit.neighbors.approximate import ApproximateIndex
from sharpfit.neighbors.index import PointIndex

#: Each makes an estimator for n rows.
FACTORIES = {
    "KNNFusedLasso(5, 0.5)": lambda n: KNNFusedLasso(5, 0.5),
    "KNNFusedLasso(5, 2)": lambda n: KNNFusedLasso(5, 2),
    "RadiusFusedLasso(1.5 / √n, 0.5)": lambda n: RadiusFusedLasso(1.5 / n**0.5, 0.5, "euclidean"),
    "KNNFusedLasso()": lambda n: KNNFusedLasso(),
    "RadiusFusedLasso()": lambda n: RadiusFusedLasso(),
    "SharpRegressor()": lambda n: SharpRegressor(),
}


def profile_fit(name, n):
    """Return the seconds, the peak bytes beyond the data, and the fitted model."""
    factory = FACTORIES[name]
    factory(200).fit(*make_scenario(1, 200, random_state=0)[:2])
    X, y, _ = make_scenario(1, n, random_state=0)
    before = psutil.Process().memory_info().rss
    start = time.perf_counter()
    model = factory(n).fit(X, y)
    seconds = time.perf_counter() - start
    # getrusage would report the parent's peak, if that was higher.
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return seconds, peak - before, model


def measure_fit(name, n):
    seconds, peak, model = profile_fit(name, n)
    fixed_fit_ratio = None
    if name.endswith("Lasso()"):
        fixed_model = (
            RadiusFusedLasso(model.radius_, model.alpha_)
            if isinstance(model, RadiusFusedLasso)
            else KNNFusedLasso(model.n_neighbors_, model.alpha_)
        )
        fixed_fit_ratio = (
            seconds
            / best_time(partial(fixed_model.fit, *make_scenario(1, n, random_state=0)[:2]))[0]
        )
    return seconds, seconds / n * 1e6, round(peak / n) if n >= 10**6 else None, fixed_fit_ratio


def measure_growth(quick):
    header = ["Estimator", "n", "Seconds", "µs a row", "Peak bytes a row", "Time in fixed fits"]
    table = Table("Scenario 1, on every core", header)
    # A process for each fit, since a process's peak memory never falls.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, n in product(FACTORIES, (10**4, 10**5, 10**6, 10**7)[: 2 if quick else None]):
            if n <= 10**6 or not name.endswith("Lasso()"):
                table.add(f"`{name}`", n, *pool.submit(measure_fit, name, n).result())
    return table


def compare_with_peers(n, n_samples):
    """Average over samples, since a few large cuts give each time a high variance."""
    header = ["alpha", "SciPy and cut pursuit, s", "One thread, s", "Two threads, s"]
    table = Table(
        f"Graph and solve on {n:,} points", [*header, "Times faster", "Gain from threads"]
    )
    samples = [make_scenario(1, n, random_state=seed)[:2] for seed in range(n_samples)]
    KNNFusedLasso(5, 1).fit(*make_scenario(1, 100, random_state=0)[:2])

    def time_methods(X, y, alpha):
        yield best_time(lambda: run_cut_pursuit(y, build_scipy_edges(X, 5), alpha))[0]
        for n_jobs in (1, 2):
            model = KNNFusedLasso(5, alpha, "euclidean", n_jobs=n_jobs)
            yield best_time(partial(model.fit, X, y), budget=10, repeats=3)[0]

    for alpha in (0.5, 2):
        peer, serial, threaded = np.mean(
            [list(time_methods(*sample, alpha)) for sample in samples], axis=0
        )
        table.add(alpha, peer, serial, threaded, peer / threaded, serial / threaded)
    return table


def measure_approximate_search(sizes):
    header = ["n", "Exact, s", "Approximate, s", "Recall", "Exact error", "Approximate error"]
    table = Table("Approximate search, scenario 3 with d = 25", header)
    for n in sizes:
        X, y, truth = make_scenario(3, n, 25, random_state=0)
        models = (KNNFusedLasso(5, 0.3, search=search) for search in ("exact", "approximate"))
        times, fits = zip(*(best_time(partial(model.fit, X, y)) for model in models), strict=True)
        index = PointIndex.build(X)
        nodes = np.arange(0, n, n // 2000)
        expected, found = (
            finder.find_nearest(nodes, 5) for finder in (index, ApproximateIndex(index))
        )
        recall = np.isin(expected.row * n + expected.node, found.row * n + found.node).mean()
        table.add(n, *times, recall, *(np.mean((fit.fitted_values_ - truth) ** 2) for fit in fits))
    return table


def run(quick):
    yield compare_with_peers(10**5, 1) if quick else compare_with_peers(10**6, 1)
    yield measure_growth(quick)
    yield measure_approximate_search((10**4,) if quick else (10**5, 3 * 10**5))

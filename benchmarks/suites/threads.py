"""How fits and predictions gain from threads, up to the machine's number of cores.

The regressors fit scenario 1 unless a table is named, and the densities fit gamma variables.
"""

import os
from functools import partial

import numpy as np
from sklearn.datasets import make_friedman1

from benchmarks.measure import Table, best_time
from sharpfit import KNNFusedLasso, SharpDensity, SharpRegressor, StandardKDE
from sharpfit.datasets import make_scenario


def fit_model(model, data, n_jobs):
    return model.set_params(n_jobs=n_jobs).fit(*data)


def call_method(model, method, rows, n_jobs):
    return getattr(model.set_params(n_jobs=n_jobs), method)(rows)


def list_jobs(n):
    """Yield each job's name, row count, and a function of `n_jobs` that runs it."""
    planar_data, wide_data = (
        make_scenario(number, size, d, random_state=0)[:2]
        for number, size, d in ((1, n, 2), (3, n // 20, 25))
    )
    for alpha in (0.5, 2):
        yield (
            f"`KNNFusedLasso(5, {alpha})`",
            n,
            partial(fit_model, KNNFusedLasso(5, alpha), planar_data),
        )
    yield (
        "`KNNFusedLasso(5, 0.3)`, 25 columns",
        n // 20,
        partial(fit_model, KNNFusedLasso(5, 0.3), wide_data),
    )
    paper = KNNFusedLasso()
    sharp = SharpRegressor()
    for name, model in (("KNNFusedLasso", paper), ("SharpRegressor", sharp)):
        yield (
            f"`{name}()`",
            n // 20,
            partial(fit_model, model, [part[: n // 20] for part in planar_data]),
        )
        yield f"`{name}.predict`", n, partial(call_method, model, "predict", planar_data[0])
    table = make_friedman1(n // 20, noise=1, random_state=0)
    yield "`SharpRegressor()`, Friedman's table", n // 20, partial(fit_model, sharp, table)
    rows = np.random.default_rng(0).gamma(3, size=(n, 3)).cumsum(axis=1)
    for density, size in ((SharpDensity(), n), (StandardKDE(), n // 50)):
        name = type(density).__name__
        yield f"`{name}()`, 3 columns", size, partial(fit_model, density, [rows[:size]])
        yield f"`{name}.pdf`", size, partial(call_method, density, "pdf", rows[:size])


def run(quick):
    counts = [count for count in (2, 4, 8, 16) if count <= os.cpu_count()]
    table = Table(
        "Times faster than one thread",
        ["Job", "Rows", "One thread, s", *(f"{count} threads" for count in counts)],
    )
    for _, _, job in list_jobs(5000):
        job(1)
    for name, n, job in list_jobs(10**5 if quick else 10**6):
        serial_seconds, *threaded_seconds = (
            best_time(partial(job, count), 3, 3)[0] for count in (1, *counts)
        )
        table.add(
            name, n, serial_seconds, *(serial_seconds / seconds for seconds in threaded_seconds)
        )
    yield table

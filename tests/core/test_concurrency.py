"""Fits are safe in threads, forks, joblib workers and under a memory limit."""

import os
import re
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

from sharpfit import KNNFusedLasso, SharpRegressor
from sharpfit._core import memory
from sharpfit._core.threads import ThreadPool, get_thread_count, map_threads
from sharpfit.datasets import make_scenario


def run_script(text, **environment):
    command = [sys.executable, "-c", textwrap.dedent(text)]
    process = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=300
    )
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.parametrize("estimator_class", [KNNFusedLasso, SharpRegressor])
def test_concurrent_callers_get_equal_results(estimator_class):
    X, y, _ = make_scenario(1, 2100, random_state=0)
    model = estimator_class(n_jobs=2).fit(X, y)
    blas_threads = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(3) as pool:
        fits = pool.map(lambda _: estimator_class(n_jobs=2).fit(X, y).predict(X), range(2))
        for predicted in [*pool.map(model.predict, [X] * 4), *fits]:
            assert_array_equal(predicted, model.predict(X))
    assert [library["num_threads"] for library in threadpool_info()] == blas_threads


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_task_queue_runs_new_tasks_and_propagates_errors(threads):
    seen = []

    def split_range(span):
        if span == range(13, 14) and len(seen) > 300:
            raise KeyError(span)
        seen.extend(span if len(span) == 1 else [])
        return [span[: len(span) // 2], span[len(span) // 2 :]] if len(span) > 1 else []

    with ThreadPool(threads) as workers:
        workers.run_task_queue(split_range, [], len)
        workers.run_task_queue(split_range, [range(100), range(100, 301)], len)
        assert sorted(seen) == list(range(301))
        with pytest.raises(KeyError):
            workers.run_task_queue(split_range, [range(100)], len)


def test_workers_do_not_oversubscribe():
    assert map_threads(lambda _: get_thread_count(8), range(2), 2) == [1, 1]
    for backend in ("threading", "loky"):
        counts = joblib.Parallel(2, backend=backend)(
            joblib.delayed(get_thread_count)(None) for _ in range(2)
        )
        assert sum(counts) <= max(2, joblib.cpu_count())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_forked_child_can_fit(search):
    run_script(f"""
        import os
        from sharpfit import KNNFusedLasso, datasets
        X, y, _ = datasets.make_scenario(1, 40_000, random_state=0)
        fit = lambda: KNNFusedLasso(5, 0.5, search="{search}", n_jobs=2).fit(X, y).fitted_values_
        before = fit()
        if not os.fork():
            os._exit(int((fit() != before).any()))
        assert os.wait()[1] == 0
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_fit_beyond_the_address_space_limit_is_rejected():
    process = run_script("""
        import resource, numpy as np, psutil
        from sharpfit import KNNFusedLasso, SharpRegressor, fused_lasso
        X = np.random.default_rng(0).random((3_000_000, 2))
        edges = np.zeros((9, 2), int)
        limit = psutil.Process().memory_info().vms + 300_000_000
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        solve = lambda X, y: fused_lasso(y, edges, 1)
        for work in (KNNFusedLasso().fit, SharpRegressor().fit, solve):
            try:
                work(X, X[:, 0])
            except ValueError as error:
                print(error)
    """)
    assert process.stdout.count("GB of memory, but only") == 3


def test_memory_estimate_is_near_the_measured_peak(monkeypatch):
    X, y, _ = make_scenario(1, 30_000, random_state=0)
    model = SharpRegressor(n_jobs=1)
    model.fit(X[:500], y[:500])  # compiles outside the measurement
    tracemalloc.start()
    try:
        model.fit(X, y)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 0)
    with pytest.raises(ValueError, match="GB of memory, but only") as error:
        model.fit(X, y)
    estimated_bytes = 1e9 * float(re.search(r"about ([\d.]+) GB", str(error.value))[1])
    assert peak_bytes / 2 < estimated_bytes < 3 * peak_bytes

"""Many rows, many callers, and a real Dask cluster."""

import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream
from joblib.externals.loky import get_reusable_executor
from scipy import stats
from sklearn.base import clone

from benchmarks.suites import density_dask
from sharpfit import FixedBandwidthKDE, SharpDensity, StandardKDE, VariableKDE
from sharpfit._core.dask import is_dask_collection, map_rows
from tests.cluster import cluster, kill_one_worker  # noqa: F401

ESTIMATORS = [SharpDensity(), FixedBandwidthKDE(), StandardKDE(), VariableKDE()]
STREAMING = [SharpDensity(), FixedBandwidthKDE(tuning="rule", max_centers=300)]
on_cluster = pytest.mark.usefixtures("cluster")


def make_rows(columns, count=150_000):
    """More rows than a fit samples, with one column rounded when there are several."""
    X = np.random.default_rng(0).normal(size=(count, columns))
    X[::3] += 4
    X[:, 1:] = np.round(X[:, 1:], 1)
    return X


@on_cluster
@pytest.mark.parametrize("model", STREAMING, ids=repr)
@pytest.mark.parametrize("columns", [1, 2])
def test_dask_array_agrees_with_memory(model, columns):
    X = make_rows(columns)
    weights = np.random.default_rng(1).integers(4, size=len(X)).clip(max=1 + columns) + (
        columns - 1
    )
    lazy = clone(model).fit(
        da.from_array(X, (40_000, 1)), sample_weight=da.from_array(weights, 70_000)
    )
    expected = clone(model).fit(X, sample_weight=weights).pdf(X[:500])
    np.testing.assert_allclose(lazy.pdf(X[:500]), expected, rtol=1e-6)


@on_cluster
@pytest.mark.parametrize("model", ESTIMATORS, ids=repr)
def test_dask_frame_with_empty_partitions(model):
    frame = pd.DataFrame(make_rows(2, 600), columns=["a", "b"]).assign(row=range(600))
    lazy = dd.from_pandas(frame, npartitions=6).query("row >= 250")[["a", "b"]]
    frame = frame[["a", "b"]][250:]
    fitted = clone(model).fit(lazy)
    expected = clone(model).fit(frame)
    assert list(fitted.feature_names_in_) == ["a", "b"]
    heights = fitted.pdf(lazy)
    assert is_dask_collection(heights)
    pd.testing.assert_series_equal(heights.compute(), pd.Series(expected.pdf(frame), frame.index))
    assert fitted.score(lazy) == pytest.approx(expected.score(frame))
    assert fitted.l2_loss(lazy) == pytest.approx(expected.l2_loss(frame))


@on_cluster
def test_evaluation_is_lazy():
    X = make_rows(1, 1000)
    model = SharpDensity().fit(X)
    lazy = da.from_array(X, 300)
    for method in (model.pdf, model.score_samples, model.signed_pdf):
        assert isinstance(method(lazy), da.Array)
        np.testing.assert_allclose(method(lazy).compute(), method(X))
    np.testing.assert_allclose(
        map_rows(np.asarray, da.from_array(X @ [[1, 2]], (300, 1)), 2), X @ [[1, 2]]
    )
    with pytest.raises(ValueError, match="NaN"):
        SharpDensity().fit(da.where(lazy > 3, np.nan, lazy))


@on_cluster
@pytest.mark.parametrize("model", ESTIMATORS, ids=repr)
def test_tuning_runs_on_the_cluster(model):
    X = make_rows(2, 200)
    with get_task_stream() as stream, joblib.parallel_config(backend="dask"):
        distributed_fit = clone(model).fit(X)
    assert len(stream.data) > 0
    np.testing.assert_array_equal(distributed_fit.pdf(X), clone(model).fit(X).pdf(X))


@pytest.mark.parametrize("model", STREAMING, ids=repr)
def test_killing_a_worker_changes_nothing(model, cluster, tmp_path):  # noqa: F811
    lazy = da.random.default_rng(0).gamma(2, size=(200_000, 1), chunks=20_000)
    x = np.arange(9.0)
    expected = clone(model).fit(lazy).pdf(x)
    with kill_one_worker(cluster, tmp_path, task_number=12):
        np.testing.assert_array_equal(clone(model).fit(lazy).pdf(x), expected)


@pytest.mark.parametrize("columns", [1, 2])
def test_rows_outside_the_sample_count(columns):
    X = np.random.default_rng(0).normal(size=(1_000_000, columns))
    model = SharpDensity().fit(X)
    grid = np.linspace(-2, 2, 41)[:, None] * np.ones(columns)
    means = np.average(model.centers_, axis=0, weights=model.weights_)
    np.testing.assert_allclose(means, X.mean(axis=0), atol=4e-4)
    np.testing.assert_allclose(model.pdf(grid), stats.norm.pdf(grid).prod(axis=1), atol=1.5e-3)


@pytest.mark.parametrize("model", [*STREAMING, StandardKDE(0.1), VariableKDE(0.1)], ids=repr)
def test_fitting_and_evaluating_stream(model):
    X = make_rows(1, 4_000_000 if isinstance(model, SharpDensity) else 2_000_000)
    model = clone(model).set_params(n_jobs=1).fit(X[:5000])
    tracemalloc.start()
    scores = model.fit(X).score_samples(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes + 30e6


@pytest.mark.parametrize("estimator", [StandardKDE, VariableKDE])
def test_a_kernel_on_every_row_is_evaluated_without_copies(estimator):
    X = np.random.default_rng(0).normal(size=(300_000, 3))
    estimator(0.2).fit(X[:100]).pdf(X[:300])
    model = estimator(0.2).fit(X)
    tracemalloc.start()
    heights = model.pdf(X[:300])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3
    expected = stats.norm.pdf(X[0], model.centers_, model.widths_).prod(axis=1).mean()
    assert heights[0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_fits_more_rows_than_the_worker_may_hold(tmp_path):
    lazy = density_dask.make_lazy_rows(75_000_000, 1)
    probabilities = np.array([0.1, 0.5, 0.9])
    quantiles = np.quantile(lazy.blocks[0].compute(scheduler="synchronous"), probabilities)
    with density_dask.start_limited_workers(1, 590e6) as client:
        for model in SharpDensity(), FixedBandwidthKDE(0.2, 5):
            assert density_dask.count_fit_passes(model, lazy, tmp_path / "reads") == 3
            np.testing.assert_allclose(model.cdf(quantiles), probabilities, atol=3e-3)
        assert density_dask.get_peak_bytes(client) < 590e6 < lazy.nbytes


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (ESTIMATORS[0], (90_000, 2)),
        (ESTIMATORS[0], (3000, 1)),
        *((model, (5000, 2)) for model in ESTIMATORS),
    ],
    ids=repr,
)
def test_results_do_not_depend_on_the_threads(model, shape):
    X = make_rows(shape[1], shape[0]) + 9 * (np.arange(shape[0])[:, None] % 7)
    points = np.resize(X, (20_000, shape[1]))
    one, many = (clone(model).set_params(n_jobs=n).fit(X).pdf(points) for n in (1, 5))
    np.testing.assert_array_equal(one, many)


def test_fits_inside_joblib_processes():
    models = ESTIMATORS[:2]
    results = joblib.Parallel(2, backend="loky")(map(joblib.delayed(fit_and_evaluate), models))
    get_reusable_executor().shutdown()
    for model, result in zip(models, results, strict=True):
        np.testing.assert_array_equal(result, fit_and_evaluate(model))


def fit_and_evaluate(model):
    X = make_rows(2, 300)
    return clone(model).fit(X).pdf(make_rows(2, 40_000))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("model", ESTIMATORS[:2], ids=repr)
def test_threads_forks_and_joblib_agree(model):
    expected = fit_and_evaluate(model)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(fit_and_evaluate, [model] * 3))
    results += joblib.Parallel(2, backend="threading")(
        [joblib.delayed(fit_and_evaluate)(model)] * 2
    )
    receiver, sender = multiprocessing.Pipe(duplex=False)
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: sender.send(fit_and_evaluate(model)), daemon=True)
    child.start()
    assert receiver.poll(120)
    for result in [*results, receiver.recv()]:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_fit_above_the_memory_limit_raises():
    script = """
import resource, numpy, psutil, sharpfit
X = numpy.random.default_rng(0).normal(size=(3_000_000, 3))
sharpfit.StandardKDE().fit(X[:100])
cap = psutil.Process().memory_info().vms + 300_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for model in sharpfit.StandardKDE(), sharpfit.FixedBandwidthKDE(max_centers=50_000):
    try:
        model.set_params(n_jobs=1).fit(X)
    except ValueError as error:
        print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert result.stdout.count("GB of memory") == 2

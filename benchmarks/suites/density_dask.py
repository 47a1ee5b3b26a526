"""Two Dask workers, each limited to 800 MB, fit 2 GB of rows, or 0.08 GB with `--quick`.

The array's chunks are generated when needed, and the Parquet files hold the same rows. The
difference is the largest relative one from the fit in memory, at 1,000 rows.
"""

import re
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster

from benchmarks.measure import Table
from sharpfit import FixedBandwidthKDE, SharpDensity

# A worker's libraries alone take about 400 MB.
WORKER_BYTES = 800e6
CHUNK_VALUES = 2_000_000


@contextmanager
def start_limited_workers(count, limit):
    """A worker that passes its memory limit is killed, not paused, which could be for ever."""
    local = LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        memory_limit=limit,
        config={"distributed.worker.memory.pause": False},
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
    )
    with local, Client(local) as client:
        yield client


def make_lazy_rows(count, columns):
    """Each chunk is generated when it is needed."""
    rng = da.random.default_rng(0)
    shape = (count, columns)
    uniform = rng.random(shape, chunks=(CHUNK_VALUES // columns, columns))
    return uniform.map_blocks(lambda u: np.log(u / (1 - u)) + 4 * (u[:, :1] > 0.7) * u)


def _log_read(log, chunk):
    if len(chunk) > 10:
        with log.open("ab") as stream:
            stream.write(b".")
    return chunk


def count_fit_passes(model, lazy, log):
    """Fit the model, and return how many times each chunk was read."""
    log.write_bytes(b"")
    apply = lazy.map_blocks if isinstance(lazy, da.Array) else lazy.map_partitions
    model.fit(apply(partial(_log_read, log)))
    return log.stat().st_size / lazy.npartitions


def get_peak_bytes(client):
    """The most that any worker has held, on Linux. `getrusage` would count the parent's peak."""
    reports = client.run(lambda: Path("/proc/self/status").read_text()).values()
    return 1024 * max(int(re.search(r"VmHWM:\s*(\d+)", report)[1]) for report in reports)


def compare_with_memory(models, array, directory, client):
    header = ["Estimator", "Source", "Passes", "Peak MB of a worker", "Difference from memory"]
    table = Table(f"{len(array):,} rows by {array.shape[1]}, {array.nbytes / 1e9:.2g} GB", header)
    frame = dd.from_dask_array(array, list("abcde"[: array.shape[1]]))
    frame.to_parquet(directory / "rows", compression=None, write_index=False)
    X = array.compute(scheduler="synchronous")
    for model in models:
        expected = model.fit(X).pdf(X[:1000])
        for source, lazy in {
            "array": array,
            "Parquet": dd.read_parquet(directory / "rows"),
        }.items():
            passes = count_fit_passes(model, lazy, directory / "reads")
            difference = float(np.abs(model.pdf(X[:1000]) / expected - 1).max())
            peak = round(get_peak_bytes(client) / 1e6)
            table.add(type(model).__name__, source, passes, peak, difference)
    return table


def run(quick):
    cases = {1: [SharpDensity(), FixedBandwidthKDE()], 5: [SharpDensity()]}
    for columns, models in cases.items():
        array = make_lazy_rows((10**7 if quick else 25 * 10**7) // columns, columns)
        with (
            tempfile.TemporaryDirectory() as directory,
            start_limited_workers(2, WORKER_BYTES) as client,
        ):
            yield compare_with_memory(models, array, Path(directory), client)

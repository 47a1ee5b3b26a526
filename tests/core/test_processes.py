import os
import warnings

import pytest

from sharpfit._core import processes


def run_task(item):
    warnings.warn(f"item {item}", stacklevel=1)
    if item < 0:
        raise ValueError(f"item {item} is negative")
    return item, os.getpid()


@pytest.mark.filterwarnings("ignore:item")
@pytest.mark.parametrize(("n_jobs", "available_bytes"), [(1, 10**12), (2, 10**8)])
def test_one_job_or_little_memory_starts_no_worker(monkeypatch, n_jobs, available_bytes):
    monkeypatch.setattr(processes, "get_available_bytes", lambda: available_bytes)
    results = processes.map_processes(run_task, range(3), n_jobs)
    assert list(results) == [(item, os.getpid()) for item in range(3)]


def test_workers_return_results_warnings_and_errors():
    with pytest.warns(UserWarning, match="item") as records:
        items, process_ids = zip(*processes.map_processes(run_task, range(8), 2), strict=True)
    assert items == tuple(range(8))
    assert os.getpid() not in process_ids[:-1]
    assert len(records) == 8
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="negative"):
        list(processes.map_processes(run_task, [1, -1, 2, 3], 2))

"""A real Dask cluster on loopback. A test module imports the fixtures that it needs."""

import os
import signal
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster, WorkerPlugin


@pytest.fixture(scope="module")
def cluster():
    """Yield the client of two worker processes with one thread each."""
    local = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
    )
    # Dask retires a worker that is absent this long after a death, even if it was killed anew.
    timeout_setting = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with timeout_setting, local, Client(local) as client:
        yield client


class _KillWorkerPlugin(WorkerPlugin):
    def __init__(self, marker, task_number, key_substring):
        self.marker, self.remaining_tasks, self.key_substring = marker, task_number, key_substring

    def transition(self, key, start, finish, **_):
        self.remaining_tasks -= finish == "executing" and self.key_substring in str(key)
        if self.remaining_tasks == 0:
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def kill_one_worker(client, directory, task_number=3, key_substring=""):
    """Kill the first worker that starts `task_number` tasks with `key_substring` in their keys."""
    marker = directory / "worker-killed"
    client.register_plugin(_KillWorkerPlugin(marker, task_number, key_substring), name="killer")
    try:
        yield
    finally:
        client.wait_for_workers(2, timeout=120)
        client.unregister_worker_plugin("killer")
    assert marker.exists(), "no worker was killed"
    marker.unlink()

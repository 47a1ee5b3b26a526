"""Worker processes, for many small tasks that hold the interpreter lock and so defeat threads."""

import multiprocessing
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import joblib

from sharpfit._core.memory import get_available_bytes
from sharpfit._core.threads import get_thread_count

_WORKER_BYTES = 500_000_000
_IDLE_TIMEOUT_SECONDS = 30


def map_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield the picklable `function` of each item, in order, and repeat its warnings here."""
    worker_count = min(get_thread_count(n_jobs), len(items), get_available_bytes() // _WORKER_BYTES)
    if worker_count <= 1 or multiprocessing.current_process().daemon:
        yield from map(function, items)
        return
    # This item fills the cache of compiled code, which every worker would otherwise compile.
    last_result = function(items[-1])
    parallel = joblib.Parallel(
        worker_count,
        backend=joblib.parallel.LokyBackend(inner_max_num_threads=1),
        return_as="generator",
        max_nbytes=None,
        idle_worker_timeout=_IDLE_TIMEOUT_SECONDS,
        # On Ctrl-C, this process stops the workers.
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
    calls = (joblib.delayed(_record_warnings)(function, item) for item in items[:-1])
    for result, messages in parallel(calls):
        for message in messages:
            warnings.warn(message, stacklevel=2)
        yield result
    yield last_result


def _record_warnings(function: Callable[[Any], Any], item: Any) -> tuple[Any, list[Any]]:
    with warnings.catch_warnings(record=True, action="always") as records:
        return function(item), [record.message for record in records]

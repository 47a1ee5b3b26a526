"""Threads for serial compiled code. Unlike `prange`, they survive forks and concurrent calls."""

import os
import threading
from bisect import insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from numbers import Integral
from typing import Any, Self

import joblib
from threadpoolctl import ThreadpoolController

_THREAD_PREFIX = "sharpfit"
_get_core_count = cache(joblib.cpu_count)


def get_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`. None is every core that no outer pool uses."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    if threading.current_thread().name.startswith(_THREAD_PREFIX):
        return 1
    if n_jobs is not None:
        return int(n_jobs) if n_jobs > 0 else max(1, _get_core_count() + 1 + int(n_jobs))
    # joblib and Dask limit the threads of a worker process through this variable.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit():
        return max(1, min(int(limit), _get_core_count()))
    inside_joblib = joblib.parallel.get_active_backend()[0].nesting_level
    return 1 if inside_joblib else _get_core_count()


class ThreadPool:
    """Threads that are reused inside a `with` block, for many short parallel sections."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, _THREAD_PREFIX) if count > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Return `function` of each item, in order. Ctrl-C waits only for running items."""
        if not self._pool or len(items) <= 1:
            return [function(item) for item in items]
        futures = [self._pool.submit(copy_context().run, function, item) for item in items]
        return [future.result() for future in futures]

    def run_task_queue[Item](
        self,
        function: Callable[[Item], Iterable[Item]],
        items: Iterable[Item],
        size: Callable[[Item], int],
    ) -> None:
        """Call `function` on each item and on each that it returns, the largest first."""
        queue = sorted(items, key=size)
        if not self._pool:
            while queue:
                queue.extend(function(queue.pop()))
            return
        condition = threading.Condition()
        unfinished_count = len(queue)

        def finish_task(new_items: Sequence[Item], stop: bool = False) -> None:
            nonlocal unfinished_count
            with condition:
                if unfinished_count:
                    unfinished_count = 0 if stop else unfinished_count + len(new_items) - 1
                for item in new_items:
                    insort(queue, item, key=size)
                condition.notify(len(new_items) if unfinished_count else self.count)

        # Each thread polls the queue: waking another thread takes about 1 ms on a virtual core.
        def run_worker(_: int) -> None:
            try:
                while True:
                    with condition:
                        condition.wait_for(lambda: queue or not unfinished_count)
                        if not unfinished_count:
                            return
                        item = queue.pop()
                    finish_task(list(function(item)))
            finally:
                finish_task([], stop=True)

        try:
            self.map(run_worker, range(self.count))
        finally:
            finish_task([], stop=True)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> list[Result]:
    """Return `function` of each item, in order, computed on `n_jobs` threads."""
    items = list(items)
    with ThreadPool(min(get_thread_count(n_jobs), len(items))) as workers:
        return workers.map(function, items)


def make_slices(length: int, size: int) -> list[slice]:
    """Return consecutive slices of at most `size` that cover `range(length)`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


class _SerialBlas:
    """Limits BLAS to one thread while any caller is inside the context.

    Its own threads would compete with ours, and make results depend on their number.
    """

    def __init__(self) -> None:
        self._caller_count = 0
        self._limit: Any = None
        self._libraries = cache(ThreadpoolController)
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._caller_count:
                self._limit = self._libraries().limit(limits=1, user_api="blas")
            self._caller_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._caller_count -= 1
                if not self._caller_count:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()

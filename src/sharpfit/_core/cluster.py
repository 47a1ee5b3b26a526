"""Runs independent tasks on a Dask cluster."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any


def map_on_cluster[Item, Result](
    client: Any, function: Callable[[Item], Result], items: Iterable[Item], max_pending: float
) -> Iterator[Result]:
    """Yield `function` of each item, in order, with at most `max_pending` tasks on the cluster.

    Inputs travel inside their tasks and are never scattered, so the scheduler can run again
    whatever a dead worker held.
    """

    def submit(*task: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(*task, pure=False)

    # A separate task, so that a large model bound to `function` is sent only once.
    shared = submit(_return_function, function)
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(_call_function, shared, item))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        client.cancel(list(pending))


def regroup_on_cluster[Item, Piece, Result](
    client: Any,
    split: Callable[[Item], Mapping[int, Piece]],
    items: Iterable[Item],
    combine: Callable[[list[Piece]], Result],
    sources: Mapping[int, Iterable[int]],
) -> Iterator[Result]:
    """Split each item into numbered pieces, and combine the pieces of each number.

    `sources` gives the indices of the items that have a piece of each number. The pieces pass
    from worker to worker, and only the results come back.
    """
    from dask import delayed

    pieces = [delayed(partial(split, item))() for item in items]
    results = client.compute(
        [
            delayed(combine)([pieces[index][number] for index in indices])
            for number, indices in sources.items()
        ]
    )
    try:
        yield from (result.result() for result in results)
    finally:
        client.cancel(results)


def _return_function[Item, Result](function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    return function


def _call_function[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    return function(item)

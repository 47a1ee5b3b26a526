"""The training rows, in memory or in Dask, accessed only through passes over their blocks."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sharpfit._core import progress
from sharpfit._core.dask import is_dask_collection, is_dask_frame
from sharpfit._core.threads import make_slices, map_threads
from sharpfit._core.validation import check_non_negative, check_sample_weight
from sharpfit.columns import ColumnEncoder
from sharpfit.columns.frames import is_real_array
from sharpfit.density.config import TIES
from sharpfit.density.data.domain import make_domain, wrap_periodic

SAMPLE_SIZE = 2**17
_BLOCK_VALUES = 2**18
# How many results are combined at once: in memory, and on Dask.
_MEMORY_FAN_IN = 64
_DASK_FAN_IN = 4
_WEIGHT_COLUMN = "__sample_weight__"


class Block(NamedTuple):
    """Rows of positive weight. `start` is the index of the first among all such rows."""

    points: np.ndarray
    weights: np.ndarray | None
    start: int

    def get_weights(self) -> np.ndarray:
        return np.ones(len(self.points)) if self.weights is None else self.weights


class _BlockSummary(NamedTuple):
    rows: int
    total: float
    squares: float
    is_integer: bool
    min_weight: float
    minimum: np.ndarray
    maximum: np.ndarray


def _sum_results(results: list) -> Any:
    """Sum arrays, or sequences of arrays element by element."""
    if isinstance(results[0], np.ndarray):
        return np.sum(results, axis=0)
    return [np.sum(parts, axis=0) for parts in zip(*results, strict=True)]


def _merge_results[Result](combine: Callable[[list], Result], groups: list[list]) -> list[Result]:
    """Combine all results into a one-element list, which is empty if there are none."""
    results = list(chain(*groups))
    return [combine(results)] if results else []


class ChunkedRows:
    """Validates the rows in a first pass, and records their count, range and domain."""

    def __init__(
        self, X: Any, sample_weight: Any, encoder: ColumnEncoder, bounds: Any, n_jobs: int | None
    ) -> None:
        self.encoder = encoder
        self.n_jobs = n_jobs
        self.is_lazy = is_dask_collection(X)
        if self.is_lazy:
            self._parts = _split_dask(X, sample_weight)
        else:
            # A real array is converted block by block, which avoids a float64 copy of it.
            matrix = X if is_real_array(X) else encoder.encode(X, check_finite=False)
            self._parts = _split_array(matrix, sample_weight)
        self._starts = [0] * len(self._parts)
        self._wrap_periodic: Callable[[np.ndarray], np.ndarray] | None = None
        by_part = self._map_blocks(_summarize_block, "Checking rows")
        counts = [sum(summary.rows for summary in part) for part in by_part]
        self._starts = np.cumsum([0, *counts])[:-1].tolist()
        summaries = list(chain(*by_part))
        self.count = sum(summary.rows for summary in summaries)
        if self.count < 2:
            raise ValueError(
                f"A density needs at least 2 rows with a non-zero weight; got {self.count} sample."
            )
        self.total_weight = sum(summary.total for summary in summaries)
        if not 1e-100 < self.total_weight < 1e100:
            raise ValueError(f"sample_weight adds up to {self.total_weight:g}; rescale it.")
        self.has_integer_weights = all(summary.is_integer for summary in summaries)
        # Integer weights count repeated rows. Other weights give Kish's effective sample size.
        kish_size = self.total_weight / sum(s.squares for s in summaries) * self.total_weight
        self.size = self.total_weight if self.has_integer_weights else kish_size
        is_survey = min(summary.min_weight for summary in summaries) >= TIES.min_survey_weight
        #: The number of rows that sets the width of the Kolmogorov band.
        self.nominal_size = kish_size if is_survey else self.size
        self.minimum = np.min([summary.minimum for summary in summaries], axis=0)
        self.maximum = np.max([summary.maximum for summary in summaries], axis=0)
        for column in np.flatnonzero(~np.isfinite(self.minimum) | ~np.isfinite(self.maximum)):
            cause = "NaN" if np.isnan(self.minimum[column]) else "infinity"
            raise ValueError(f"{encoder.describe_column(int(column))} contains {cause}.")
        for column in np.flatnonzero(np.maximum(-self.minimum, self.maximum) > 1e150):
            raise ValueError(f"{encoder.describe_column(int(column))} exceeds 1e150; rescale it.")
        self.domain = make_domain(bounds, encoder, self.minimum, self.maximum)
        low, _, periods = self.domain
        self._wrap_periodic = partial(wrap_periodic, low=low, periods=periods)

    def reduce_blocks[Result](
        self,
        function: Callable[[Block], Result],
        description: str,
        combine: Callable[[list], Result] = _sum_results,
    ) -> Result:
        """Combine `function` of each block in one pass, holding few results at a time."""
        merge = partial(_merge_results, combine)
        if not self.is_lazy:
            result: list = []
            with progress.track_steps(description, len(self._parts)) as advance:
                for group in make_slices(len(self._parts), _MEMORY_FAN_IN):
                    result = merge([result, *self._map_in_memory(function, group, advance)])
            return result[0]
        import dask

        lazy_merge = dask.delayed(merge, pure=False)
        level = [lazy_merge([part]) for part in self._map_delayed(function)]
        while len(level) > 1:
            level = [lazy_merge(level[group]) for group in make_slices(len(level), _DASK_FAN_IN)]
        return level[0].compute()[0]

    def _map_blocks(self, function: Callable[[Block], Any], description: str) -> list[list]:
        """Return, for each part, `function` of each of its blocks, in one pass."""
        if self.is_lazy:
            import dask

            return list(dask.compute(*self._map_delayed(function)))
        with progress.track_steps(description, len(self._parts)) as advance:
            return self._map_in_memory(function, slice(None), advance)

    def _map_delayed(self, function: Callable[[Block], Any]) -> list:
        import dask

        map_part = dask.delayed(self._bind_function(function), pure=False)
        pairs = zip(self._parts, self._starts, strict=True)
        return [map_part(*part, start) for part, start in pairs]

    def _map_in_memory(self, function: Callable, parts: slice, advance: Callable) -> list[list]:
        map_part = self._bind_function(function)

        def run_task(index: int) -> list:
            results = map_part(*self._parts[index], self._starts[index])
            advance()
            return results

        return map_threads(run_task, range(len(self._parts))[parts], self.n_jobs)

    def _bind_function(self, function: Callable) -> Callable[..., list]:
        """Turn a function of a `Block` into a picklable function of a part and its start."""
        return partial(_apply_to_part, function, self.encoder, self._wrap_periodic)

    def take_sample(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return all rows with their weights, or one from each of `size` equal strata.

        The selection depends only on the row indices, not on the block boundaries.
        """
        positions = None
        if self.count > size:
            cuts = np.arange(size + 1) * self.count // size
            positions = np.random.default_rng(0).integers(cuts[:-1], cuts[1:])
        taken = self._map_blocks(partial(_take_positions, positions), "Sampling rows")
        points, weights = zip(*chain(*taken), strict=True)
        return np.concatenate(points), np.concatenate(weights)


def _split_array(X: np.ndarray, sample_weight: Any) -> list[tuple]:
    weights = None if sample_weight is None else check_sample_weight(sample_weight, len(X))
    return [(X[part], None if weights is None else weights[part]) for part in _get_block_slices(X)]


def _split_dask(X: Any, sample_weight: Any) -> list[tuple]:
    """Return delayed (rows, weights) pairs. A string for weights names a column of the rows."""
    is_frame = is_dask_frame(X)
    X = X if is_frame else X.rechunk({1: -1})
    if sample_weight is None:
        return [(part, None) for part in (X.to_delayed() if is_frame else X.to_delayed().ravel())]
    is_lazy = is_dask_collection(sample_weight)
    if is_lazy and not is_frame and sample_weight.shape == X.shape[:1]:
        sample_weight = sample_weight.rechunk((X.chunks[0],))
    if not is_lazy or sample_weight.npartitions != X.npartitions:
        raise ValueError("With Dask rows, sample_weight must be in Dask too, partitioned like X.")
    if not is_frame:
        return list(zip(X.to_delayed().ravel(), sample_weight.to_delayed(), strict=True))
    # Dask would optimise two collections separately, and merge their partitions differently.
    joined = X.assign(**{_WEIGHT_COLUMN: sample_weight})
    return [(part, _WEIGHT_COLUMN) for part in joined.to_delayed()]


def _apply_to_part[Result](
    function: Callable[[Block], Result],
    encoder: ColumnEncoder,
    wrap: Any,
    points: Any,
    weights: Any,
    start: int,
) -> list[Result]:
    """Return `function` of each block of a part. A Dask partition can hold many blocks."""
    if isinstance(weights, str):
        name = weights
        weights = points[name]
        points = points.drop(columns=name)
    points = encoder.encode(points, check_finite=False, allow_empty=True)
    if weights is not None:
        weights = check_non_negative(weights, "sample_weight", len(points))
        if not weights.all():
            points = points[weights > 0]
            weights = weights[weights > 0]
    parts = _get_block_slices(points)
    pieces = (points[part] if wrap is None else wrap(points[part]) for part in parts)
    return [
        function(Block(piece, None if weights is None else weights[part], start + part.start))
        for piece, part in zip(pieces, parts, strict=True)
    ]


def _get_block_slices(X: np.ndarray) -> list[slice]:
    return make_slices(len(X), max(2**14, _BLOCK_VALUES // X.shape[1]))


def _summarize_block(block: Block) -> _BlockSummary:
    count = len(block.points)
    weights = block.weights
    minimum = np.array([column.min() for column in block.points.T])
    maximum = np.array([column.max() for column in block.points.T])
    if weights is None:
        return _BlockSummary(count, count, count, True, 1, minimum, maximum)
    is_integer = bool((weights == np.round(weights)).all())
    return _BlockSummary(
        count, weights.sum(), np.square(weights).sum(), is_integer, weights.min(), minimum, maximum
    )


def _take_positions(positions: np.ndarray | None, block: Block) -> tuple[np.ndarray, np.ndarray]:
    if positions is None:
        return block.points, block.get_weights()
    first, last = np.searchsorted(positions, [block.start, block.start + len(block.points)])
    chosen = positions[first:last] - block.start
    weights = np.ones(len(chosen)) if block.weights is None else block.weights[chosen]
    return block.points[chosen], weights

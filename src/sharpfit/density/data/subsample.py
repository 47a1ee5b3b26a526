"""A bounded subsample of the rows, independent of their order and of their blocks."""

from typing import NamedTuple

import numpy as np

from sharpfit.density.config import SUPPORT
from sharpfit.density.data.chunks import SAMPLE_SIZE, ChunkedRows
from sharpfit.density.data.domain import Domain, wrap_periodic
from sharpfit.density.data.ties import Ties, find_ties
from sharpfit.density.model.background import Background
from sharpfit.density.model.kernels import get_qmc_increments, get_run_offsets


class Subsample(NamedTuple):
    """Sorted rows (n, d), as recorded (`points`) and with ties moved apart (`dequantized`).

    `weights` count independent observations, each of which has the user's weight `unit`. `origin`,
    `scale` and `std` are each column's median, robust standard deviation and standard deviation.
    """

    points: np.ndarray
    dequantized: np.ndarray
    weights: np.ndarray
    unit: float
    ties: list[Ties]
    origin: np.ndarray
    scale: np.ndarray
    std: np.ndarray

    def make_background(self, rows: ChunkedRows, weight: float) -> Background:
        """Return a background twice as wide as the rows, and flat along a periodic column.

        A longitude far from the ends of its period is the exception, or draws would span the globe.
        """
        domain = rows.domain
        width = 2 * self.scale
        is_flat = domain.periods > 0
        margins = np.minimum(self.origin - domain.low, domain.high - self.origin)
        for axis in rows.encoder.coordinates:
            is_flat[axis] &= margins[axis] < SUPPORT.min_longitude_margin * width[axis]
        width = np.where(is_flat, 1e4 * domain.periods, width)
        return Background(weight, self.origin, width, domain.low, domain.high)

    def get_resolution(self) -> np.ndarray:
        """Return the rounding step of each column at its median."""
        pairs = zip(self.ties, self.origin[:, None], strict=True)
        return np.array([ties.get_resolution(median)[0] for ties, median in pairs])


def draw_subsample(rows: ChunkedRows) -> Subsample:
    """Subsample the rows, and fit the recording model to each column."""
    points, row_weights = rows.take_sample(SAMPLE_SIZE)
    points += 0.0  # Converts -0.0 to 0.0.
    counts = row_weights if rows.has_integer_weights else np.ones(len(points))
    unit = float(np.sum(row_weights**2 / counts) / row_weights.sum())
    points, weights, counts = merge_equal_rows(points, row_weights, counts)
    is_univariate = points.shape[1] == 1
    summaries = np.empty((3, points.shape[1]))
    ties = []
    for axis, (low, high, period) in enumerate(zip(*rows.domain, strict=True)):
        column = points[:, axis, None], weights, counts
        values, value_weights, value_counts = column if is_univariate else merge_equal_rows(*column)
        summaries[:, axis] = summarize_column(values[:, 0], value_weights, period)
        if summaries[2, axis] < 1e-150:
            nearly = "" if rows.minimum[axis] == rows.maximum[axis] else ", or nearly so"
            raise ValueError(
                f"{rows.encoder.describe_column(axis)} is constant{nearly}, so it has no density. "
                "Leave it out."
            )
        scale = summaries[1, axis]
        ties.append(find_ties(values[:, 0], value_counts, scale, (low, high), is_univariate))
    origin, scale, std = summaries
    std *= np.sqrt(rows.size / max(rows.size - 1, 1))

    # Equal rows are separate observations only if rounding explains the tie in every column.
    explained_counts = np.zeros(len(points), np.int64)
    for values, column_ties in zip(points.T, ties, strict=True):
        found, tie_rows = column_ties.find_values(values)
        explained_counts[found] += is_univariate | ~column_ties.is_replicated[tie_rows]
    copies = np.where(explained_counts == len(ties), counts, 1.0)
    if is_univariate:
        unit *= ties[0].dispersion
    else:
        unit = float(np.sum(weights**2 / copies) / weights.sum())
    dequantized = points
    if any(len(column_ties.values) for column_ties in ties):
        copies = np.minimum(copies, np.ceil(copies * SAMPLE_SIZE / copies.sum())).astype(np.int64)
        points = np.repeat(points, copies, axis=0)
        weights = np.repeat(weights / copies, copies)
        # The copies of a row cover its intervals evenly, from an offset that differs between rows.
        indices = get_run_offsets(copies) + np.repeat(np.arange(len(copies)) * 7919.0, copies)
        dequantized = dequantize_rows(points, indices, ties, rows.domain)
    return Subsample(points, dequantized, weights / unit, unit, ties, origin, scale, std)


def dequantize_rows(
    points: np.ndarray, indices: np.ndarray, ties: list[Ties], domain: Domain
) -> np.ndarray:
    """Dequantise each column, with the terms `indices` of a low-discrepancy sequence."""
    if not any(len(column_ties.values) for column_ties in ties):
        return points
    parts = zip(ties, points.T, get_qmc_increments(len(ties)), *domain.bounds, strict=True)
    columns = [
        column_ties.dequantize(x, (0.5 + indices * increment) % 1, *bounds)
        for column_ties, x, increment, *bounds in parts
    ]
    return wrap_periodic(np.column_stack(columns), domain.low, domain.periods)


def merge_equal_rows(points: np.ndarray, *amounts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct rows in sorted order, and each of `amounts` summed over equal rows."""
    if points.shape[1] == 1 and all((amount == 1).all() for amount in amounts):
        # Sorting values is several times faster than sorting indices.
        values, counts = np.unique(points, return_counts=True)
        return values[:, None], *(counts.astype(np.float64) for _ in amounts)
    order = np.argsort(points[:, 0])
    first = points[order, 0]
    if points.shape[1] > 1 and (first[1:] == first[:-1]).any():
        order = np.lexsort(points.T[::-1])
    points = points[order]
    starts = np.flatnonzero(np.append(True, (points[1:] != points[:-1]).any(axis=1)))
    if len(starts) == len(points):
        return points, *(amount[order] for amount in amounts)
    return points[starts], *(np.add.reduceat(amount[order], starts) for amount in amounts)


def summarize_column(
    values: np.ndarray, weights: np.ndarray, period: float = 0.0
) -> tuple[float, float, float]:
    """Return the median, robust standard deviation and standard deviation of sorted `values`.

    With a `period`, the circle is cut at the largest gap, so the start of the period has no effect.
    """
    start = np.argmax(np.diff(values, prepend=values[-1] - period)) if period else 0
    unwrapped = values
    if start:
        unwrapped = np.append(values[start:], values[:start] + period)
        weights = np.roll(weights, -start)
    probabilities = weights / weights.sum()
    # The offset keeps rounding errors from choosing between two rows.
    quartiles = np.searchsorted(np.cumsum(probabilities), np.array([0.25, 0.5, 0.75]) - 1e-9)
    lower, median, upper = unwrapped[quartiles]
    offsets = unwrapped - median
    std = np.sqrt(probabilities @ (offsets - probabilities @ offsets) ** 2)
    median = values[(quartiles[1] + start) % len(values)]
    return median, min(std, (upper - lower) / 1.349) or std, std

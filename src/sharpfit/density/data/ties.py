"""The recording model, which explains the tied values of one column.

A likelihood is unbounded on ties, so each row is read as a draw from a continuous density that was
rounded to one of a chain of nested grids: the column's own step, then ever rounder numbers. What
rounding leaves unexplained is an isolated count. It is a point mass if it dominates all other
isolated counts, and otherwise replication, which lowers the effective sample size.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sharpfit._core.threads import make_slices
from sharpfit.density.config import TIES

_ROUND_MANTISSAS = np.array([1, 2, 2.5, 5])
# Multiples of a step that are round in units of time or in dozens.
_ROUND_MULTIPLES = np.array([2, 3, 4, 5, 6, 7, 10, 12, 15, 30, 60])
_TESTED_SITES = 400


class Ties(NamedTuple):
    """The recorded values that stand for intervals. Each array has one row per value.

    Attributes
    ----------
    values : ndarray of shape (m,)
    fractions, widths : ndarray of shape (m, n_grids)
        The fraction of a value's rows that was rounded to each grid, and that grid's step.
    point_fractions, radii : ndarray of shape (m,)
        The remaining fraction, which is a point mass, and the half-width of its cell.
    is_replicated : ndarray of bool of shape (m,)
        Whether the value is repeated, without neighbours and without being a point mass.
    resolutions : ndarray of shape (m,)
        The width of the finest detail that rounding preserves, or 0 off the grid that sets it.
    dispersion : float
        The variance of counts over that of independent rows, due to replication.
    integer_step : float
        The greatest common divisor of a column of integers, or 0.
    is_discrete : bool
        Whether every value is a point mass.
    """

    values: np.ndarray
    fractions: np.ndarray
    widths: np.ndarray
    point_fractions: np.ndarray
    radii: np.ndarray
    is_replicated: np.ndarray
    resolutions: np.ndarray
    dispersion: float = 1.0
    integer_step: float = 0.0
    is_discrete: bool = False

    @property
    def is_heaped(self) -> bool:
        """Whether the rows were rounded to several grids."""
        return int(self.fractions.any(axis=0).sum()) > 1

    @property
    def point_values(self) -> np.ndarray:
        return self.values[self.point_fractions > 0]

    def find_values(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the entries of `x` that are in `values`, and their rows."""
        if len(self.values) == 0:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        rows = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        found = np.flatnonzero(self.values[rows] == x)
        return found, rows[found]

    def get_cell_widths(self) -> np.ndarray:
        """Return the step of the finest grid that contains each value, or 0."""
        widths = np.where(self.widths > 0, self.widths, np.inf).min(axis=1)
        return np.where(np.isinf(widths), 0, widths)

    def get_resolution(self, x: np.ndarray) -> np.ndarray:
        """Return the width of the finest detail that rounding preserves near each of `x`."""
        on_grid = self.resolutions > 0
        if not on_grid.any():
            return np.zeros(len(x))
        return np.interp(x, self.values[on_grid], self.resolutions[on_grid])

    def dequantize(self, x: np.ndarray, uniform: np.ndarray, low: float, high: float) -> np.ndarray:
        """Move each tied entry of `x` within its intervals, by its entry of `uniform` in [0, 1)."""
        found, rows = self.find_values(x)
        fractions = np.column_stack([self.fractions, self.point_fractions])
        # A point mass stays central in its cell, so that Gaussians fitted to it stay inside.
        point_widths = np.clip(self.get_cell_widths(), self.radii / 2, 2 * self.radii)
        widths = np.column_stack([self.widths, point_widths])
        starts, lengths = _clip_intervals(self.values[:, None], widths, low, high)
        ends = np.cumsum(fractions, axis=1)
        uniform = uniform[found] * (1 - 1e-9)
        cell = rows, (uniform[:, None] >= ends[rows]).sum(axis=1)
        x = x.copy()
        x[found] = starts[cell] + lengths[cell] * (ends[cell] - uniform) / fractions[cell]
        return x

    def sum_below(
        self, edges: np.ndarray, weights: np.ndarray, low: float, high: float
    ) -> np.ndarray:
        """Return the dequantised part of the values' `weights` below each edge, without points."""
        rows, grids = np.nonzero(self.fractions)
        amounts = weights[rows] * self.fractions[rows, grids]
        starts, lengths = _clip_intervals(self.values[rows], self.widths[rows, grids], low, high)
        below = np.zeros(len(edges))
        for part in make_slices(len(amounts), 256):
            first = np.searchsorted(edges, starts[part].min())
            last = np.searchsorted(edges, (starts[part] + lengths[part]).max(), "right")
            ramps = (edges[first:last, None] - starts[part]) / np.maximum(lengths[part], 1e-150)
            below[first:last] += np.clip(ramps, 0, 1) @ amounts[part]
            below[last:] += amounts[part].sum()
        return below


def find_ties(
    values: np.ndarray,
    counts: np.ndarray,
    scale: float,
    limits: tuple[float, float],
    is_univariate: bool,
) -> Ties:
    """Fit the recording model to a column's sorted distinct `values` and their `counts`.

    `scale` is its robust standard deviation, `limits` are the ends of its domain, and
    `is_univariate` says whether it is the only column.
    """
    if counts.max() <= 1:
        empty = np.empty(0)
        grids = np.empty((0, 1))
        return Ties(empty, grids, grids, empty, empty, empty > 0, empty)
    step, cells = _find_lattice(values, counts)
    amounts, widths, top, neighbors = _split_counts_by_grid(values, counts, step, cells)
    rows = np.arange(len(values))
    excess = amounts[rows, top] - neighbors
    excess[amounts[rows, top] <= TIES.isolation_ratios[0] * neighbors] = 0
    is_dominant = _find_dominant_counts(excess, counts.sum())
    is_point = is_dominant & (excess + neighbors > TIES.isolation_ratios[1] * neighbors)
    is_integer = bool((values == np.round(values)).all() and np.abs(values).max() < 2**52)
    point_counts = np.where(is_point, excess, 0)
    amounts[rows, top] -= point_counts
    if not is_integer:
        # A continuous cdf is 0 or 1 at a limit, so it cannot pass through a large tie there.
        # The same holds for an isolated tie at an end of the data, which is an undeclared limit.
        is_end = np.isin(values, values[[0, -1]]) & (excess > 0)
        is_large = 2 * counts > counts.max() + counts.sum() ** 0.5
        is_blocked = (np.isin(values, limits) | is_end) & is_large
        point_counts[is_blocked] = counts[is_blocked]
        amounts[is_blocked] = 0
    # A dominant count that is no point mass is a narrow peak, not replication.
    excess[is_dominant | (point_counts > 0)] = 0
    # Replication shows as pairs of equal rows. Chance alone gives as many adjacent pairs.
    grid_counts = amounts[rows, top] * (point_counts == 0)
    pair_count = min(
        excess @ np.maximum(excess - 1, 0), grid_counts @ (grid_counts - 1 - neighbors)
    )
    dispersion = 1 + max(pair_count, 0) / max(amounts.sum(), 1)

    is_smooth = step > 0 and amounts.shape[1] == 1 and dispersion < TIES.max_smooth_dispersion
    limits_met = [
        len(values) <= max_values and np.median(counts) >= min_count
        for max_values, min_count in TIES.discrete_limits[: 1 if is_smooth else 2]
    ]
    max_singletons = max(1, TIES.max_singleton_fraction * counts.sum())
    if any(limits_met) and np.sum(counts == 1) <= max_singletons:
        ones = np.ones(len(values))
        cells = np.diff(values).min() * ones
        grid = 0 * ones[:, None], cells[:, None]
        return Ties(values, *grid, ones, cells / 2, ones < 0, cells, is_discrete=True)

    coarser = np.cumsum(amounts.sum(axis=0)[::-1])[::-1] >= TIES.resolution_fraction * amounts.sum()
    ties = Ties(
        values,
        amounts / counts[:, None],
        widths,
        point_counts / counts,
        np.zeros(len(values)),
        (excess > 1) & (neighbors == 0),
        widths[:, np.flatnonzero(coarser)[-1]],
        float(dispersion),
        float(np.gcd.reduce(values.astype(np.int64))) if is_integer else 0.0,
    )
    cells = ties.get_cell_widths()
    for row in np.flatnonzero(point_counts):
        distances = np.abs(values - values[row])
        order = np.argsort(distances)[1:]
        radius = TIES.point_mass_radius * scale
        if is_univariate:
            # The cell must absorb few other rows, which the cdf would report as the point mass.
            is_absorbed = np.cumsum(counts[order]) > TIES.max_absorbed_fraction * counts[row]
            radius = min(radius, distances[order][is_absorbed].min(initial=np.inf) / 2)
            radius = 1e-4 * radius if cells[row] else radius
        radius = max(radius, min(ties.integer_step or cells[row], distances[order[0]]) / 2)
        other_points = distances[order][point_counts[order] > 0]
        ties.radii[row] = min(radius, other_points.min(initial=np.inf) / 2)
    is_listed = (cells > 0) | (point_counts > 0)
    return Ties._make(it[is_listed] if isinstance(it, np.ndarray) else it for it in ties)


def _find_lattice(values: np.ndarray, counts: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the finest step and each value's cell width, or zeros if there is no lattice.

    On a lattice, ties are common and the values are equally spaced, at least locally.
    """
    gaps = np.diff(values)
    is_equal = np.abs(gaps[1:] - gaps[:-1]) < TIES.gap_tolerance * gaps[1:]
    # The square root keeps one large count from deciding alone.
    weights = np.sqrt(counts[1:-1])
    is_regular = weights @ is_equal > TIES.min_equal_gap_fraction * weights.sum()
    if not is_regular or counts[counts > 1].sum() < TIES.min_tied_fraction * counts.sum():
        return 0.0, np.zeros(len(values))
    step = float(np.sort(gaps[1:][is_equal])[is_equal.sum() // 10])
    if _is_multiple(gaps, step).all():
        return step, np.full(len(values), step)
    around = sliding_window_view(np.pad(gaps, 3, mode="symmetric"), 6)
    return step, np.minimum(np.median(around, axis=1), 2.2 * around.min(axis=1))


def _split_counts_by_grid(
    values: np.ndarray, counts: np.ndarray, step: float, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Attribute each count to nested grids, starting from the `cells` of a lattice or from 0.

    On each coarser grid, a site keeps its neighbours' count and passes the excess up. Returns the
    counts and the widths (m, n_grids), each value's coarsest grid, and its neighbours' count there.
    """
    amounts = [counts.astype(np.float64)]
    widths = [cells]
    top = np.zeros(len(values), np.int64)
    neighbors = np.zeros(len(values))
    members = np.arange(len(values))
    while True:
        sites = values[members]
        grid_counts = amounts[-1][members]
        max_gaps = TIES.max_adjacent_gap * np.maximum(widths[-1][members[1:]], step)
        is_adjacent = np.diff(sites) < max_gaps
        neighbors[members] = np.maximum(
            np.append(0, grid_counts[:-1] * is_adjacent),
            np.append(grid_counts[1:] * is_adjacent, 0),
        )
        step = _find_coarser_step(sites, grid_counts, step)
        if not step:
            return np.column_stack(amounts), np.column_stack(widths), top, neighbors
        on_grid = members[_is_multiple(sites, step)]
        widths.append(np.zeros(len(values)))
        widths[-1][on_grid] = step
        members = on_grid[amounts[-1][on_grid] > neighbors[on_grid]]
        amounts.append(np.zeros(len(values)))
        amounts[-1][members] = amounts[-2][members] - neighbors[members]
        amounts[-2][members] = neighbors[members]
        top[members] += 1


def _find_coarser_step(values: np.ndarray, counts: np.ndarray, step: float) -> float:
    """Return the round multiple of `step` whose sites most exceed their neighbours, or 0."""
    if len(values) < 5:
        return 0.0
    span = values[-1] - values[0]
    # Below this step, float64 cannot tell a multiple from any other value.
    finest = max(1.5 * step, np.diff(values).min() / 2, 1e-9 * np.abs(np.median(values)), 1e-150)
    powers = 10.0 ** (np.floor(np.log10(finest)) + np.arange(9))
    steps = np.append(np.outer(powers, _ROUND_MANTISSAS), step * _ROUND_MULTIPLES)
    steps = np.sort(steps[(steps >= finest) & (steps <= span / 3)])[::-1, None]
    steps = steps[_is_multiple(steps[:, 0], step)] if step else steps
    if len(steps) == 0:
        return 0.0
    cumulative = np.cumsum(counts)
    quantiles = cumulative[-1] * (np.arange(_TESTED_SITES) + 0.5) / _TESTED_SITES
    sites = np.round(values[np.unique(np.searchsorted(cumulative, quantiles))] / steps) * steps

    def get_counts(x: np.ndarray) -> np.ndarray:
        tolerance = 1e-6 * (step or steps)
        rows = np.minimum(np.searchsorted(values, x - tolerance), len(values) - 1)
        return np.where(np.abs(values[rows] - x) <= tolerance, counts[rows], 0)

    observed = get_counts(sites)
    # Among continuous values, any value has the count 1.
    expected = np.maximum(get_counts(sites - step), get_counts(sites + step)) if step else 1
    # A tie at an end of the range is censoring, not evidence of rounding.
    is_tested = (sites > values[0] + 1e-6 * steps) & (sites < values[-1] - 1e-6 * steps)
    is_tested &= observed + (expected if step else 0) > 0
    is_tested[:, 1:] &= sites[:, 1:] != sites[:, :-1]
    scores = is_tested * (observed - expected) / np.sqrt(np.maximum(observed + expected, 1))
    totals = np.clip(scores, -TIES.max_site_score, TIES.max_site_score).sum(axis=1)
    has_heaps = (scores > 0).sum(axis=1) >= TIES.min_heap_count
    totals *= has_heaps / np.sqrt(np.maximum(is_tested.sum(axis=1), 1))
    best = np.argmax(totals >= totals.max() - 1e-9)
    return float(steps[best, 0]) if totals[best] > TIES.min_grid_score else 0.0


def _find_dominant_counts(excess: np.ndarray, total: float) -> np.ndarray:
    """Mark the largest `excess` counts whose squares each exceed the variance of the rest."""
    order = np.argsort(-excess, kind="stable")[: TIES.max_point_masses]
    largest = excess[order]
    variances = excess @ excess - np.cumsum(largest**2) + total - np.cumsum(largest)
    is_dominant = (largest**2 > variances) & (largest >= TIES.min_point_mass_count)
    return np.isin(np.arange(len(excess)), order[: np.flatnonzero(is_dominant).max(initial=-1) + 1])


def _is_multiple(values: np.ndarray, step: float) -> np.ndarray:
    ratios = values / step
    return np.abs(ratios - np.round(ratios)) < 1e-6


def _clip_intervals(
    centers: np.ndarray, widths: np.ndarray, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and lengths of the intervals, clipped to [`low`, `high`]."""
    starts = np.maximum(centers - widths / 2, low)
    return starts, np.minimum(centers + widths / 2, high) - starts

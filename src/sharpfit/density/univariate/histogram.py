"""Reduces one column of any length to an adaptive histogram and an empirical cdf, in one pass."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sharpfit.density.config import TIES, UNIVARIATE
from sharpfit.density.data.chunks import Block, ChunkedRows
from sharpfit.density.data.domain import Domain
from sharpfit.density.data.subsample import Subsample, summarize_column
from sharpfit.density.data.ties import Ties
from sharpfit.density.univariate.families import Histogram

# Slightly below 0.5, so that no edge lands on a round number, where rounding would pick its side.
_SPLIT_FRACTION = 0.4987654321
_SEED_FRACTIONS = np.arange(16) / 8 * _SPLIT_FRACTION
# The empirical cdf is evaluated this many times per half-width of the Kolmogorov band.
_CHECKS_PER_BAND = 8


class EmpiricalCdf(NamedTuple):
    """The fraction of all rows `below` and `through` each of the sorted `values`."""

    values: np.ndarray
    below: np.ndarray
    through: np.ndarray


class ColumnSummary(NamedTuple):
    """What the pass over the rows yields.

    `histogram` excludes point masses, and measures (x - origin) / `scale`. Its counts were divided
    by `dispersion`. `tie_masses` is the fraction of the rows at each of `Ties.values`.
    `sorted_values` and `sorted_weights` are the dequantised subsample without point masses.
    """

    histogram: Histogram
    scale: float
    dispersion: float
    tie_masses: np.ndarray
    empirical_cdf: EmpiricalCdf
    sorted_values: np.ndarray
    sorted_weights: np.ndarray


def bin_column(rows: ChunkedRows, sample: Subsample, support: Domain) -> ColumnSummary:
    """Count all rows in bins that follow the subsample's density over `support`."""
    ties = sample.ties[0]
    period = support.periods[0]
    values = sample.dequantized[:, 0]
    weights = sample.weights
    if len(ties.values):
        kept = np.flatnonzero(~np.isin(sample.points[:, 0], ties.point_values))
        kept = kept if len(kept) > 1 else np.arange(len(values))
        kept = kept[np.argsort(values[kept])]
        values = values[kept]
        weights = weights[kept]
    scale = summarize_column(values, np.ones(len(values)), period)[1] or sample.scale[0]
    margin = ties.widths.max(initial=0.0)
    minimum = rows.minimum[0] - margin
    maximum = rows.maximum[0] + margin
    span = maximum - minimum
    start = support.low[0] if np.isfinite(support.low[0]) else minimum - 30 * span
    stop = support.high[0] if np.isfinite(support.high[0]) else maximum + 30 * span
    size = rows.total_weight / sample.unit * len(values) / len(sample.points)
    bin_count = min(UNIVARIATE.max_bins, UNIVARIATE.bin_factor * size**0.35)
    edges = _align_with_cells(_place_edges(values, start, stop, bin_count), ties)

    checked = _select_checked_values(rows, sample)
    queries = np.concatenate([edges[1:-1], ties.values, checked])
    sections = [len(edges) - 2, len(queries) - len(checked)]
    below, through = rows.reduce_blocks(partial(_sum_weights_below, queries), "Binning rows")
    edge_below, tie_below, checked_below = np.split(below, sections)
    _, tie_through, checked_through = np.split(through, sections)
    tie_weights = tie_through - tie_below
    cumulative = np.concatenate([[0], edge_below, [rows.total_weight]])
    if len(ties.values):
        ranks = np.append(np.searchsorted(ties.values, edges[:-1]), len(tie_weights))
        cumulative -= np.append(0, np.cumsum(tie_weights))[ranks]
        (low,), (high,) = support.bounds
        # Outside a period's ends nothing is clipped, so shifted copies wrap the intervals around.
        for shift in (-period, 0, period) if period else (0,):
            cumulative += ties.sum_below(edges + shift, tie_weights, low, high)
    counts = np.maximum(np.diff(cumulative), 0) / sample.unit

    resolutions = ties.get_resolution((edges[1:] + edges[:-1]) / 2)
    min_widths = UNIVARIATE.min_width_fraction * np.maximum(np.diff(edges), resolutions)
    edges = (edges - sample.origin[0]) / scale
    dispersion = _correct_dispersion(edges, counts, ties, tie_weights / sample.unit)
    # The greedy search amplifies a perturbation of the counts by orders of magnitude, so rounding
    # errors from the scale of the weights or the order of summation must not reach it.
    counts = np.round(counts / dispersion * 2.0**16) / 2.0**16
    max_width = 0.6 * period or 8 * span
    fractions = checked_below / rows.total_weight, checked_through / rows.total_weight
    return ColumnSummary(
        Histogram(edges, counts, min_widths / scale, period / scale, max_width / scale),
        scale,
        dispersion,
        tie_weights / rows.total_weight,
        EmpiricalCdf(checked, *fractions),
        values,
        weights / dispersion,
    )


def _select_checked_values(rows: ChunkedRows, sample: Subsample) -> np.ndarray:
    """Return equally spaced quantiles of the subsample, which include every large tie.

    A column with few distinct values gives all of them.
    """
    x = sample.points[:, 0]
    ends = x[[0, -1]] if rows.domain.periods[0] else np.append(rows.minimum, rows.maximum)
    changes = np.flatnonzero(x[1:] != x[:-1])
    if len(changes) < UNIVARIATE.max_list_values:
        return np.unique(np.concatenate([x[changes], x[-1:], ends]))
    size = min(rows.nominal_size, UNIVARIATE.max_band_rows)
    count = int(_CHECKS_PER_BAND * np.sqrt(size) / UNIVARIATE.kolmogorov_quantile)
    cumulative = np.cumsum(sample.weights)
    levels = (np.arange(count) + _SPLIT_FRACTION) / count
    quantiles = x[np.searchsorted(cumulative, levels * cumulative[-1])]
    return np.unique(np.concatenate([quantiles, ends, sample.ties[0].point_values]))


def _place_edges(values: np.ndarray, start: float, stop: float, bin_count: float) -> np.ndarray:
    """Return edges from `start` to `stop`, with about `bin_count` bins for the sorted `values`."""
    deciles = values[[len(values) // 10, len(values) // 2, -1 - len(values) // 10]]
    seeds = deciles + _SPLIT_FRACTION * (deciles[[2, 0, 1]] - deciles)
    seeds = np.concatenate([seeds, start + (stop - start) * _SEED_FRACTIONS, [stop]])
    return _bisect_bins(
        np.ascontiguousarray(values),
        np.unique(np.clip(seeds, start, stop)),
        max(1.0, len(values) / bin_count),
        1e-9 * (deciles[2] - deciles[0]),
        5 * UNIVARIATE.max_bins,
    )


def _bisect_bins(
    values: np.ndarray, edges: np.ndarray, max_count: float, min_width: float, max_edges: int
) -> np.ndarray:
    """Bisect each bin that is too full, too uneven, or much wider than a neighbour.

    `values` (n,) and `edges` (m,) are sorted. Returns the refined edges.
    """
    while len(edges) <= max_edges:
        widths = edges[1:] - edges[:-1]
        middles = edges[:-1] + _SPLIT_FRACTION * widths
        ranks = values.searchsorted(edges)
        counts = ranks[1:] - ranks[:-1]
        imbalances = 2 * (values.searchsorted(middles) - ranks[:-1]) - counts
        is_uneven = imbalances * imbalances > UNIVARIATE.max_imbalance_score**2 * counts
        should_split = (counts > max_count) | is_uneven
        should_split[1:] |= widths[1:] > 2.5 * widths[:-1]
        should_split[:-1] |= widths[:-1] > 2.5 * widths[1:]
        middles = middles[should_split & (widths > 1e-14 * abs(middles) + min_width)]
        if len(middles) == 0:
            break
        edges = np.concatenate([edges, middles])
        edges.sort()
    return edges


def _align_with_cells(edges: np.ndarray, ties: Ties) -> np.ndarray:
    """Move the inner edges to the ends of the rounding cells, within which nothing is known."""
    values = ties.values[ties.resolutions > 0]
    if len(values) == 0:
        return edges
    widths = ties.resolutions[ties.resolutions > 0]
    midpoints = (values[1:] + values[:-1]) / 2
    is_touching = np.diff(values) < 0.8 * (widths[1:] + widths[:-1])
    left = values - widths / 2
    right = values + widths / 2
    left[1:][is_touching] = right[:-1][is_touching] = midpoints[is_touching]
    inner = edges[1:-1]
    nearest = np.searchsorted(midpoints, inner)
    ends = np.where(inner < values[nearest], left[nearest], right[nearest])
    inner = np.where(np.abs(inner - values[nearest]) < 0.8 * widths[nearest], ends, inner)
    margin = 0.2 * ties.get_resolution(inner)
    inner = inner[(inner > edges[0] + margin) & (inner < edges[-1] - margin)]
    return np.unique(np.append(inner, edges[[0, -1]]))


def _correct_dispersion(
    edges: np.ndarray, counts: np.ndarray, ties: Ties, cell_counts: np.ndarray
) -> float:
    """Return the factor by which the variance of `counts` significantly differs from Poisson's.

    Survey weights and irregular heaps raise it, up to its value between adjacent cells: any more
    is a peak of the density. It is below 1 if `ties.dispersion` took heaps for replication, because
    a heap drains its neighbours. It is measured by the third differences of the log density, which
    vanish for a Gaussian.
    """
    if ties.dispersion == 1 and not ties.resolutions.any():
        return 1.0
    windows = np.arange(len(counts) - 3)[:, None] + np.arange(4)
    windows = windows[(counts[windows] * ties.dispersion >= TIES.min_window_count).all(axis=1)]
    if len(windows) < TIES.min_windows:
        return 1.0
    midpoints = (edges[windows] + edges[windows + 1]) / 2
    lengths = np.diff(edges)[windows]
    distances = (midpoints[:, :, None] - midpoints[:, None, :]) / lengths[:, :1, None]
    contrasts = 1 / (distances + np.eye(4)).prod(axis=2)
    differences = (contrasts * np.log(counts[windows] / lengths)).sum(axis=1)
    ratios = differences**2 / (contrasts**2 / counts[windows]).sum(axis=1)
    # The median of a squared standard normal is 0.455.
    dispersion = float(np.median(ratios) / 0.455)
    margin = 1 + TIES.dispersion_margin / np.sqrt(len(windows))
    if dispersion > margin and ties.resolutions.any():
        cell_dispersion = _estimate_cell_dispersion(ties, cell_counts)
        return max(min(dispersion, TIES.cell_dispersion_margin * cell_dispersion), 1.0)
    return min(max(dispersion * margin, 1 / ties.dispersion), 1.0)


def _estimate_cell_dispersion(ties: Ties, counts: np.ndarray) -> float:
    """Return the variance of the `counts` of `ties.values` about their neighbours', per row."""
    counts = counts * (1 - ties.point_fractions)
    is_adjacent = np.diff(ties.values) < TIES.max_adjacent_gap * ties.get_cell_widths()[1:]
    return float((counts @ counts - counts[1:] @ (counts[:-1] * is_adjacent)) / counts.sum())


def _sum_weights_below(queries: np.ndarray, block: Block) -> np.ndarray:
    """Return the weight of the rows < and <= each of `queries`, of shape (2, n_queries)."""
    if block.weights is None:
        values = np.sort(block.points[:, 0])
    else:
        order = np.argsort(block.points[:, 0])
        values = block.points[order, 0]
    ranks = np.tile(np.searchsorted(values, queries), (2, 1))
    found = np.flatnonzero(values.take(ranks[0], mode="clip") == queries)
    ranks[1, found] = np.searchsorted(values, queries[found], "right")
    if block.weights is None:
        return ranks.astype(np.float64)
    return np.append(0, np.cumsum(block.weights[order]))[ranks]

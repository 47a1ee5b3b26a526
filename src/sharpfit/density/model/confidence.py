"""Pointwise confidence bands for a univariate density."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaincinv

from sharpfit._core.validation import require
from sharpfit.density.config import QUERIES
from sharpfit.density.model.mixture import require_floats

if TYPE_CHECKING:
    from sharpfit.density.model.distribution import Density

_MAX_BINS = 400
_MIN_BIN_ROWS = 4


@dataclass(frozen=True, eq=False)
class BinCounts:
    """The counts (m,) of independent training observations between sorted `edges` (m + 1,)."""

    edges: np.ndarray
    counts: np.ndarray

    def __post_init__(self) -> None:
        require_floats("edges", self.edges, (np.size(self.counts) + 1,))
        is_valid = (np.diff(self.edges) > 0).all() and (self.counts >= 0).all()
        require(is_valid and self.counts.sum() > 0, "edges must increase, and counts be >= 0.")


def count_in_quantile_bins(values: np.ndarray, weights: np.ndarray) -> BinCounts:
    """Count a column in bins that hold fewer rows towards both ends."""
    order = np.argsort(values, kind="stable")
    values = values[order]
    levels = (1 - np.cos(np.linspace(0, np.pi, _MAX_BINS + 1)[1:-1])) / 2
    ranks = (levels * len(values) / _MIN_BIN_ROWS).astype(np.int64) * _MIN_BIN_ROWS
    ranks = ranks[(ranks > 0) & (ranks < len(values) - 1)]
    midpoints = (values[ranks - 1] + values[ranks]) / 2
    edges = np.unique(np.append(midpoints, [values[0], np.nextafter(values[-1], np.inf)]))
    cumulative = np.append(0, np.cumsum(weights[order]))
    return BinCounts(edges, np.diff(cumulative[np.searchsorted(values, edges)]))


def compute_confidence_band(density: Density, x: np.ndarray, coverage: float) -> np.ndarray:
    """Return the lower and upper limit of the true density at each of `x`, of shape (n, 2).

    In a window around each point, the ratio of observed to fitted counts has a Poisson interval,
    which multiplies the fitted density. The window is Gaussian on the scale of the fitted cdf. The
    interval's variance includes the squared bias from detail that is finer than the window.
    """
    edges = density.histograms[0].edges
    counts = density.histograms[0].counts
    total = counts.sum()
    recording = density.recordings[0]
    levels = density.univariate.compute_continuous_cdf(edges)
    levels[[0, -1]] = 0, 1
    midpoints = (levels[1:] + levels[:-1]) / 2
    is_smooth = np.ones(len(counts), bool)
    for start, stop in zip(*recording.cells, strict=True):
        is_smooth &= (edges[1:] < start) | (edges[:-1] > stop)

    # The ratio is smooth in the cdf, so it is computed at the bins and interpolated.
    fitted = total * np.diff(levels) * is_smooth
    windows = _make_windows(midpoints, total, 1.0) * is_smooth
    expected = windows @ fitted + 1e-100
    observed = counts * is_smooth
    squared_bias = _estimate_squared_bias(midpoints, observed, fitted, np.diff(edges), total)
    effective = expected / (windows**2 @ fitted + expected**2 * squared_bias + 1e-100)
    ratios = _compute_ratio_interval(effective * (windows @ counts), effective * expected, coverage)
    wrapped = recording.low + (x - recording.low) % recording.period if recording.period else x
    positions = density.univariate.compute_continuous_cdf(wrapped)
    known = midpoints[is_smooth] if is_smooth.any() else midpoints
    ratios = ratios[is_smooth] if is_smooth.any() else np.ones_like(ratios)
    factors = np.column_stack([np.interp(positions, known, limits) for limits in ratios.T])
    for point in density.point_masses:
        count = np.array([total * point.mass])
        is_in_cell = np.abs(wrapped - point.value) <= point.radius
        factors[is_in_cell] = _compute_ratio_interval(count, count, coverage)
    heights = np.exp(density.compute_log_pdf(x[:, None]))
    lower = heights * np.minimum(factors[:, 0], 1)
    upper = heights * np.maximum(factors[:, 1], 1)

    # In a gap or beyond the data the fit says nothing, so the limit is that of a count of zero.
    ranks = np.searchsorted(edges, wrapped, "right")
    starts, stops = edges[np.clip([ranks - 3, ranks + 2], 0, len(counts))]
    lengths = np.maximum(stops, wrapped) - np.minimum(starts, wrapped)
    empty_limit = -np.log((1 - coverage) / 2) / (total * lengths)
    is_sparse = (heights > 0) & (heights < QUERIES.sparse_fraction * empty_limit)
    is_sparse &= not recording.is_discrete
    lower[is_sparse] = 0
    return np.column_stack([lower, np.where(is_sparse, np.maximum(upper, empty_limit), upper)])


def _make_windows(midpoints: np.ndarray, total: float, factor: float) -> np.ndarray:
    """Return the weights (m, m) of each bin's window, of `factor` times the standard width."""
    width = factor * total ** (QUERIES.window_exponent - 1) / (2 * np.sqrt(np.pi))
    widths = np.minimum(np.minimum(midpoints, 1 - midpoints) / 2, width) + 1 / total
    return np.exp(-0.5 * ((midpoints - midpoints[:, None]) / widths[:, None]) ** 2)


def _estimate_squared_bias(
    midpoints: np.ndarray, counts: np.ndarray, fitted: np.ndarray, lengths: np.ndarray, total: float
) -> np.ndarray:
    """Return the squared relative bias (m,) of each bin's window, as the sum of two terms.

    A feature that the rows barely resolve is flattened by the fit, so the fit's own detail within
    a window measures what it lacks. Detail that the fit misses altogether shows as a difference
    between a narrower window and this one, beyond its Poisson variance.
    """

    def make_averages(factor: float) -> np.ndarray:
        windows = _make_windows(midpoints, total, factor)
        return windows / (windows @ fitted + 1e-100)[:, None]

    standard = make_averages(1.0)
    nearby = make_averages(QUERIES.bias_window_factor) * fitted
    log_heights = np.log(np.maximum(fitted, 1e-100)) - np.log(lengths)
    details = np.clip(log_heights - standard @ (fitted * log_heights), -1, 1)
    contrasts = make_averages(QUERIES.narrow_window_factor) - standard
    excess = np.minimum((contrasts @ counts) ** 2 - contrasts**2 @ counts, 1)
    detail = QUERIES.detail_factor * nearby @ details**2
    variances = standard**2 @ fitted
    missed = max(fitted @ excess / (fitted.sum() + 1e-100), 0)
    return detail / (1 + detail / (QUERIES.max_bias_ratio * variances + 1e-100)) + missed


def _compute_ratio_interval(
    observed: np.ndarray, expected: np.ndarray, coverage: float
) -> np.ndarray:
    """Return the Jeffreys interval (n, 2) of a Poisson mean, divided by `expected`."""
    levels = np.array([1 - coverage, 1 + coverage]) / 2
    return gammaincinv(observed[:, None] + 0.5, levels) / expected[:, None]

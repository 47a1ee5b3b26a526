"""The peaks and the positive part of a univariate signed sum of kernels."""

import numpy as np

from sharpfit.density.config import QUERIES
from sharpfit.density.model.mixture import KernelSum

_OFFSETS = np.concatenate([np.arange(0, 4, 1 / 8), np.arange(4, 12, 1 / 4), np.arange(12, 21)])
_CAUCHY_OFFSETS = np.append(_OFFSETS, 2.0 ** np.arange(4.5, 40, 0.5))
_SECTIONS = np.linspace(0, 1, 33)


def find_modes(components: KernelSum, period: float) -> np.ndarray:
    """Return the sorted modes. With a `period`, the two ends of the box are joined."""
    x = make_knots(components)
    start = components.low[0]

    def wrap_values(x: np.ndarray) -> np.ndarray:
        return start + (x - start) % period if period else x

    def compute_heights(x: np.ndarray) -> np.ndarray:
        sums = components.evaluate_relative(wrap_values(x).reshape(-1, 1))
        return np.maximum(sums, 0).reshape(x.shape)

    if period:
        lowest = np.argmin(compute_heights(x))
        x = np.append(x[lowest:-1], x[: lowest + 1] + period)
    x = np.pad(x, 1, mode="edge")
    heights = compute_heights(x)
    heights[[0, -1]] = heights[0] if period else 0
    peaks = select_peaks(x, heights)
    left = x[peaks - 1]
    right = x[peaks + 1]
    for _ in range(4):
        grid = np.linspace(left, right, len(_SECTIONS), axis=1)
        best = grid[np.arange(len(grid)), compute_heights(grid).argmax(axis=1)]
        step = (right - left) * _SECTIONS[1]
        left = np.maximum(best - step, left)
        right = np.minimum(best + step, right)
    return np.sort(wrap_values(best))


def select_peaks(x: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the indices of the peaks whose excess mass reaches `min_mode_mass`, or the highest."""
    # A run of equal heights is one point, represented by its middle.
    starts = np.flatnonzero(np.diff(heights, prepend=np.nan))
    middles = (starts + np.append(starts[1:], len(heights)) - 1) // 2
    is_rising = np.diff(heights[starts]) > 0
    turns = middles[[0, *(np.flatnonzero(is_rising[1:] != is_rising[:-1]) + 1), -1]]
    levels = heights[turns]
    found = []
    for index in np.flatnonzero(levels[1:-1] > levels[:-2]) + 1:
        # Each side's saddle is its minimum before the curve exceeds the peak.
        sides = levels[index::-1], levels[index:]
        saddle = max(side[: np.argmax(side > side[0]) or None].min() for side in sides)
        peak = turns[index]
        if heights[peak] - saddle >= 1e-9 * levels.max():
            is_below = heights <= saddle + 1e-12 * heights[peak]
            start = peak - np.argmax(is_below[peak::-1])
            part = slice(start, peak + np.argmax(is_below[peak:]) + 1)
            found.append((peak, np.trapezoid(np.maximum(heights[part] - saddle, 0), x[part])))
    peaks = np.array([peak for peak, _ in found], np.int64)
    masses = np.array([mass for _, mass in found])
    min_mass = QUERIES.min_mode_mass * np.trapezoid(heights, x)
    return peaks[masses >= min(min_mass, masses.max(initial=0))]


def make_knots(components: KernelSum) -> np.ndarray:
    """Return sorted points so close together that the sum has at most one extremum between two."""
    centers = components.centers[:, 0]
    widths = components.marginal_widths[:, 0]
    if components.kernel == "box":
        edges = np.unique([centers - widths, centers + widths])
        edges = edges[np.append(True, np.diff(edges) > 1e-9 * widths[0])]
        edges = np.concatenate([edges[:1] - 2 * widths[0], edges, edges[-1:] + 2 * widths[0]])
        knots = (edges[1:] + edges[:-1]) / 2
    else:
        # The knots lie on a shared dyadic lattice, so overlapping components add none.
        origin = centers[np.argmin(widths)]
        steps = 2.0 ** np.floor(np.log2(widths))
        cells = np.unique(np.round((centers - origin) / steps) * steps + 1j * steps)
        offsets = _CAUCHY_OFFSETS if components.kernel == "cauchy" else _OFFSETS
        knots = origin + (cells.real + cells.imag * np.append(-offsets, offsets)[:, None]).ravel()
    ends = np.append(components.low, components.high)
    return np.unique(np.clip(np.append(knots, ends[np.isfinite(ends)]), *ends))


class PositivePart:
    """Integrates max(0, components) exactly, between the roots of the sum."""

    def __init__(self, components: KernelSum) -> None:
        self.components = components
        self.knots = make_knots(components)
        roots = np.empty(0)
        starts_negative = False
        if components.weights.min() < 0:
            is_negative = components.evaluate_relative(self.knots[:, None]) < 0
            changes = np.flatnonzero(is_negative[1:] != is_negative[:-1])
            roots = self._find_roots(self.knots[changes], self.knots[changes + 1])
            starts_negative = is_negative[0]
        self.breaks = np.append(-np.inf, roots)
        self.is_positive = np.arange(len(self.breaks)) % 2 == starts_negative
        self.antiderivatives = components.evaluate_antiderivative(np.append(self.breaks, np.inf))
        self.totals = np.append(0, np.cumsum(np.diff(self.antiderivatives) * self.is_positive))
        self.mass = float(self.totals[-1])

    def integrate(self, x: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """Return the integral up to each of `x`."""
        pieces = self.breaks.searchsorted(x, side="right") - 1
        partial = self.components.evaluate_antiderivative(x, n_jobs) - self.antiderivatives[pieces]
        return self.totals[pieces] + partial * self.is_positive[pieces]

    def _find_roots(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Narrow each bracket by a factor of 32 per step.

        For a continuous sum, the error of the integral is quadratic in that of a root.
        """
        rows = np.arange(len(left))
        for _ in range((7 if self.components.kernel == "box" else 2) if len(left) else 0):
            grid = left[:, None] + (right - left)[:, None] * _SECTIONS
            signs = self.components.evaluate_relative(grid.reshape(-1, 1)).reshape(grid.shape) < 0
            last = (signs[:, 1:] != signs[:, :1]).argmax(axis=1)
            left = grid[rows, last]
            right = grid[rows, last + 1]
        return (left + right) / 2

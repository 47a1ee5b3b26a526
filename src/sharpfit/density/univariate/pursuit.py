"""Orthogonal matching pursuit over univariate Gaussians, each stored as a band of bins.

The compiled functions share these arrays, for k components and m bins:

- `bands`, `starts` (k + 1,) and `first_bins` (k,): component i has the values
  `bands[starts[i] : starts[i + 1]]` from the bin `first_bins[i]`.
- `weights` and `target` (m,): each bin's weight, and its weighted count.
- `state` (3, k): each component's inner product with the residual, its squared norm orthogonal to
  the chosen components, and its ridge.
- `factor` (m, k), `chosen` (m,) and `steps` (m,): one entry for each chosen component.
"""

import math

import numpy as np
from scipy.linalg import solve_triangular

from sharpfit._core.jit import jit
from sharpfit.density.univariate.families import Histogram, compute_gaussian_bands

# The ridge prevents large weights that cancel.
_RIDGE = 1e-7


def run_matching_pursuit(
    histogram: Histogram, components: np.ndarray, weights: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return indices of `components` (k, 4) that approximate the counts, and their coefficients.

    The selection stops when the sum of squares of `weights` * error is below `tolerance`.
    """
    ranges, bands = compute_gaussian_bands(histogram, components)
    starts = np.append(0, np.diff(ranges).cumsum())
    first_bins = ranges[:, 0].copy()
    target = histogram.counts * weights
    state = np.empty((3, len(components)))
    _initialize_state(bands, starts, first_bins, weights, target, state)
    # This grows into a pivoted Cholesky factor. Its rows are paged in only when written.
    factor = np.empty((len(weights), len(components)))
    chosen = np.empty(len(weights), np.int64)
    steps = np.empty(len(weights))
    squared_error = target @ target
    count = 0
    while squared_error > tolerance and count < len(weights):
        arrays = bands, starts, first_bins, state, factor, chosen, steps
        gain = _select_component(*arrays, count, 2e-3 * tolerance)
        if gain == 0:
            break
        squared_error -= gain
        count += 1
    chosen = chosen[:count]
    return chosen, solve_triangular(factor[:count, chosen], steps[:count], check_finite=False)


@jit(fastmath=True, _nrt=False)
def _initialize_state(
    bands: np.ndarray,
    starts: np.ndarray,
    first_bins: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    state: np.ndarray,
) -> None:
    """Multiply `bands` by the `weights` of their bins, and fill the `state` of the selection."""
    for k in range(len(first_bins)):
        product = square = 0.0
        for i in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
            b = i + np.uint64(first_bins[k] - starts[k])
            value = bands[i] = bands[i] * weights[b]
            product += value * target[b]
            square += value * value
        state[0, k] = product
        state[1, k] = (1 + _RIDGE) * square
        state[2, k] = _RIDGE * square + 1e-100


@jit(fastmath=True, _nrt=False)
def _select_component(
    bands: np.ndarray,
    starts: np.ndarray,
    first_bins: np.ndarray,
    state: np.ndarray,
    factor: np.ndarray,
    chosen: np.ndarray,
    steps: np.ndarray,
    count: int,
    min_gain: float,
) -> float:
    """Write entry `count` of `factor`, `chosen` and `steps`, and return the gain, or 0."""
    size = np.uint64(len(first_bins))
    best = -1
    gain = min_gain
    for k in range(len(first_bins)):
        score = state[0, k] * state[0, k] / max(state[1, k], state[2, k])
        best, gain = (k, score) if score > gain else (best, gain)
    if best < 0:
        return 0.0
    pivot = math.sqrt(max(state[1, best], state[2, best]))
    best_offset = starts[best] - first_bins[best]
    for k in range(len(first_bins)):
        offset = starts[k] - first_bins[k]
        total = 0.0
        stop = min(starts[k + 1] - offset, starts[best + 1] - best_offset)
        for b in range(max(first_bins[k], first_bins[best]), stop):
            total += bands[np.uint64(offset + b)] * bands[np.uint64(best_offset + b)]
        factor[count, k] = total / pivot
    for earlier in range(count):
        multiple = factor[earlier, best] / pivot
        # Distant components are orthogonal, which skips most rows of a large problem.
        if abs(multiple) > 1e-9:
            for j in range(size):
                factor[count, j] -= multiple * factor[earlier, j]
    step = steps[count] = state[0, best] / pivot
    for j in range(size):
        state[0, j] -= step * factor[count, j]
        state[1, j] -= factor[count, j] * factor[count, j]
    factor[count, best] = pivot
    state[1, best] = 1e200
    chosen[count] = best
    return gain

"""Compiled sums over pairs of points and mixture components.

Points are processed in blocks, and a block in tiles of one SIMD vector each. A full-covariance
component has a lower-triangular `whitening` matrix, the inverse of its Cholesky factor.

For k components in d columns, `centers` and `marginal_widths` are (k, d) and `whitening` is
(k, d, d). A `block` is flat, with `BLOCK_SIZE` values for each column.
"""

import math
from typing import Any

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit._core.simd import (
    WIDTH,
    broadcast,
    compare_less_equal,
    find_lowest_bit,
    load,
    maximum,
    store,
)
from sharpfit.density.model.simd_math import exp, sum_elements, where_below

GAUSSIAN, CAUCHY, BOX = range(3)
BLOCK_SIZE = 8 * WIDTH
# The E-step skips a component beyond this many marginal widths, and where its log density is this
# far below the largest.
_E_STEP_CUTOFF = 7.0
_LOG_DENSITY_MARGIN = 18.0


@jit_internal
def _allocate_aligned(size: int) -> np.ndarray:
    """Return an uninitialised float buffer of at least `size`, aligned to 64 bytes."""
    buffer = np.empty(size + 8)
    return buffer[-np.int64(buffer.ctypes.data) % 64 // 8 :]


@jit_internal(_nrt=False)
def _load_block(
    points: np.ndarray, start: int, size: int, block: np.ndarray, box: np.ndarray
) -> None:
    """Copy `size` rows of `points` (n, d) from `start` into the column-major `block`.

    `box` (2, d) receives their bounding box. The last tile is padded with the last point.
    """
    for axis in range(points.shape[1]):
        low = np.inf
        high = -np.inf
        for i in range(size + -size % WIDTH):
            value = points[start + min(i, size - 1), axis]
            block[axis * BLOCK_SIZE + i] = value
            low = min(low, value)
            high = max(high, value)
        box[0, axis] = low
        box[1, axis] = high


@jit_internal(forceinline=True, _nrt=False)
def _is_beyond_cutoff(
    box: np.ndarray, centers: np.ndarray, marginal_widths: np.ndarray, component: int, cutoff: float
) -> bool:
    """Return whether `box` (2, d) is more than `cutoff` marginal widths from the component."""
    beyond = False
    for axis in range(box.shape[1]):
        center = centers[component, axis]
        distance = max(box[0, axis] - center, center - box[1, axis])
        beyond |= distance > cutoff * marginal_widths[component, axis]
    return beyond


@jit_internal(forceinline=True, _nrt=False)
def _compute_mahalanobis(
    block: np.ndarray, tile: int, centers: np.ndarray, whitening: np.ndarray, component: int
) -> Any:
    """Return the squared Mahalanobis distances of one tile from the component."""
    squares = broadcast(0.0)
    for axis in range(centers.shape[1]):
        standard = broadcast(0.0)
        for other in range(axis + 1):
            offset = load(block, other * BLOCK_SIZE + tile) - broadcast(centers[component, other])
            standard = standard + offset * broadcast(whitening[component, axis, other])
        squares = squares + standard * standard
    return squares


@jit
def accumulate_kernels(
    points: np.ndarray,
    centers: np.ndarray,
    marginal_widths: np.ndarray,
    whitening: np.ndarray,
    weights: np.ndarray,
    kernel_code: int,
    reference_widths: np.ndarray,
    cutoff: float,
    sums: np.ndarray,
) -> None:
    """Add the weighted components at `points` (n, d) to `sums` (n,).

    `centers` and `marginal_widths` are (k, d), `weights` (k,), and `whitening` (k, d, d) or empty.
    With `whitening`, a weight is the component's peak height. Without it, heights are relative to a
    kernel of `reference_widths` (d,). A component is zero beyond `cutoff` standard units, so
    skipping a distant block changes no sum.
    """
    count, dimension = points.shape
    block = _allocate_aligned(dimension * BLOCK_SIZE)
    totals = _allocate_aligned(np.int64(BLOCK_SIZE))
    box = np.empty((2, dimension))
    factors = np.empty(dimension)
    squared_cutoff = broadcast(cutoff * cutoff)
    one = broadcast(1.0)
    for start in range(0, count, BLOCK_SIZE):
        size = min(BLOCK_SIZE, count - start)
        _load_block(points, start, size, block, box)
        for tile in range(0, size, WIDTH):
            store(totals, tile, broadcast(0.0))
        for component in range(len(centers)):
            if _is_beyond_cutoff(box, centers, marginal_widths, component, cutoff):
                continue
            height = weights[component]
            for axis in range(0 if len(whitening) else dimension):
                factors[axis] = 1 / marginal_widths[component, axis]
                height *= reference_widths[axis] * factors[axis]
            for tile in range(0, size, WIDTH):
                squares = broadcast(0.0)
                values = broadcast(height)
                if len(whitening):
                    squares = _compute_mahalanobis(block, tile, centers, whitening, component)
                for axis in range(0 if len(whitening) else dimension):
                    x = load(block, axis * BLOCK_SIZE + tile)
                    offset = (x - broadcast(centers[component, axis])) * broadcast(factors[axis])
                    if kernel_code == GAUSSIAN:
                        squares = squares + offset * offset
                    elif kernel_code == CAUCHY:
                        values = values / (one + offset * offset)
                    else:
                        below = where_below(offset, broadcast(-1.0), values)
                        values = where_below(offset, one, values) - below
                if kernel_code == GAUSSIAN:
                    if not compare_less_equal(squares, squared_cutoff):
                        continue
                    values = where_below(squares, squared_cutoff, values)
                    values = values * exp(broadcast(-0.5) * squares)
                store(totals, tile, load(totals, tile) + values)
        for i in range(size):
            sums[start + i] += totals[i]


@jit_internal(forceinline=True, _nrt=False)
def _accumulate_moments(
    block: np.ndarray,
    tiles: int,
    centers: np.ndarray,
    component: int,
    responsibilities: Any,
    moments: np.ndarray,
) -> None:
    """Add the lower triangle of sum(r * z z'), z = (x - center, 1), to `moments` (k, d + 1, d + 1).

    The sum covers the tiles whose bits are set in `tiles`. The last column of `block` is ones.
    """
    dimension = centers.shape[1]
    for axis in range(dimension + 1):
        center = broadcast(centers[component, axis] if axis < dimension else 0.0)
        for other in range(axis + 1):
            other_center = broadcast(centers[component, other] if other < dimension else 0.0)
            sums = broadcast(0.0)
            remaining = tiles
            while remaining:
                tile = find_lowest_bit(remaining) * WIDTH
                remaining = remaining & (remaining - 1)
                offset = load(block, axis * BLOCK_SIZE + tile) - center
                weighted = load(responsibilities, tile) * offset
                sums = sums + weighted * (load(block, other * BLOCK_SIZE + tile) - other_center)
            moments[component, axis, other] += sum_elements(sums)


@jit
def run_e_step(
    points: np.ndarray,
    weights: np.ndarray,
    log_background: np.ndarray,
    groups: np.ndarray,
    centers: np.ndarray,
    marginal_widths: np.ndarray,
    whitening: np.ndarray,
    log_heights: np.ndarray,
    uniform: np.ndarray,
    log_densities: np.ndarray,
    moments: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """Compute the responsibilities of full-covariance components, and return log-likelihoods (g,).

    `points` is (n, d); `weights` and `log_background` are (n,); `centers` and `marginal_widths` are
    (k, d), `whitening` (k, d, d) and `log_heights` (k,). Each row of `groups` (g, 4) is a separate
    mixture: (point start, point stop, component start, component stop).

    Each output is skipped if empty: `log_densities` (n,); `moments` (k, d + 1, d + 1), which is
    added to; and `labels` (n,), a component drawn with `uniform` (n,), or -1 for the background.
    """
    dimension = points.shape[1]
    max_group_size = 0
    for group in range(len(groups)):
        max_group_size = max(max_group_size, groups[group, 3] - groups[group, 2])
    block = _allocate_aligned((dimension + 1) * BLOCK_SIZE)
    table = _allocate_aligned(max_group_size * BLOCK_SIZE)
    background = _allocate_aligned(np.int64(BLOCK_SIZE))
    maxima = _allocate_aligned(np.int64(BLOCK_SIZE))
    totals = _allocate_aligned(np.int64(BLOCK_SIZE))
    box = np.empty((2, dimension))
    scores = np.empty(len(groups))
    # The components that contribute to the block, and for each a bit mask of its tiles.
    active_components = np.empty(max_group_size, np.int64)
    active_tiles = np.empty(max_group_size, np.int64)
    for tile in range(0, BLOCK_SIZE, WIDTH):
        store(block, dimension * BLOCK_SIZE + tile, broadcast(1.0))
    for group in range(len(groups)):
        scores[group] = 0.0
        for start in range(groups[group, 0], groups[group, 1], BLOCK_SIZE):
            size = min(BLOCK_SIZE, groups[group, 1] - start)
            _load_block(points, start, size, block, box)
            for i in range(size + -size % WIDTH):
                background[i] = maxima[i] = log_background[start + min(i, size - 1)]
            count = 0
            for component in range(groups[group, 2], groups[group, 3]):
                if _is_beyond_cutoff(box, centers, marginal_widths, component, _E_STEP_CUTOFF):
                    continue
                tiles = 0
                for tile in range(0, size, WIDTH):
                    squares = _compute_mahalanobis(block, tile, centers, whitening, component)
                    value = broadcast(log_heights[component]) - broadcast(0.5) * squares
                    maximum_value = load(maxima, tile)
                    if compare_less_equal(maximum_value - broadcast(_LOG_DENSITY_MARGIN), value):
                        store(table, count * BLOCK_SIZE + tile, value)
                        store(maxima, tile, maximum(value, maximum_value))
                        tiles |= 1 << tile // WIDTH
                active_components[count] = component
                active_tiles[count] = tiles
                count += tiles != 0
            for tile in range(0, size, WIDTH):
                maximum_value = load(maxima, tile)
                bit = 1 << tile // WIDTH
                summed = exp(load(background, tile) - maximum_value)
                for row in range(count):
                    if not active_tiles[row] & bit:
                        continue
                    value = load(table, row * BLOCK_SIZE + tile) - maximum_value
                    if compare_less_equal(broadcast(-_LOG_DENSITY_MARGIN), value):
                        # The clamp keeps denormal numbers, which are slow, out of the moments.
                        value = exp(maximum(value, broadcast(-200.0)))
                        store(table, row * BLOCK_SIZE + tile, value)
                        summed = summed + value
                    else:
                        active_tiles[row] &= ~bit
                store(totals, tile, summed)
            for i in range(size):
                log_density = maxima[i] + math.log(totals[i])
                scores[group] += weights[start + i] * log_density
                if len(log_densities):
                    log_densities[start + i] = log_density
            for i in range(size if len(labels) else 0):
                remaining = uniform[start + i] * totals[i]
                labels[start + i] = -1
                for row in range(count):
                    if active_tiles[row] >> i // WIDTH & 1:
                        remaining -= table[row * BLOCK_SIZE + i]
                    if remaining < 0.0:
                        labels[start + i] = active_components[row]
                        break
            for i in range(size + -size % WIDTH):
                totals[i] = weights[start + i] / totals[i] if i < size else 0.0
            for row in range(count if len(moments) else 0):
                responsibilities = table[row * BLOCK_SIZE :]
                tiles = active_tiles[row]
                for tile in range(0, size, WIDTH):
                    if tiles >> tile // WIDTH & 1:
                        value = load(responsibilities, tile) * load(totals, tile)
                        store(responsibilities, tile, value)
                if tiles:
                    component = active_components[row]
                    _accumulate_moments(block, tiles, centers, component, responsibilities, moments)
    return scores


@jit(_nrt=False)
def sum_kernel_cdfs(
    points: np.ndarray,
    kernel_code: int,
    centers: np.ndarray,
    widths: np.ndarray,
    weights: np.ndarray,
    low: float,
    high: float,
    sums: np.ndarray,
) -> None:
    """Write the weighted sum of kernel cdfs at `points` (n,), clipped to the box, into `sums` (n,).

    The other arrays are (k,).
    """
    for i in range(len(points)):
        x = min(max(points[i], low), high)
        summed = 0.0
        for component in range(len(centers)):
            offset = (x - centers[component]) / widths[component]
            if kernel_code == CAUCHY:
                probability = math.atan2(1.0, -offset) / math.pi
            elif kernel_code == BOX or abs(offset) > 9.0:
                probability = min(max(0.5 * offset + 0.5, 0.0), 1.0)
            else:
                probability = 0.5 * math.erfc(-offset / math.sqrt(2.0))
            summed += weights[component] * probability
        sums[i] = summed

"""The Gram matrix G of axis-aligned kernels: the integrals over a box of products of two."""

import math
from typing import NamedTuple

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit._core.simd import WIDTH, broadcast, compare_less_equal, load, sqrt, store
from sharpfit.density.model.evaluation import BOX, GAUSSIAN
from sharpfit.density.model.simd_math import exp, where_below


class KernelDictionary(NamedTuple):
    """Axis-aligned kernels in a box. Only Gaussian kernels may differ in width.

    `centers` and `widths` are (d, k), with k padded to a multiple of the SIMD width. `low` and
    `high` are (d,).
    """

    kernel_code: int
    centers: np.ndarray
    widths: np.ndarray
    low: np.ndarray
    high: np.ndarray
    has_equal_widths: bool


def make_dictionary(
    kernel_code: int, centers: np.ndarray, widths: np.ndarray, low: np.ndarray, high: np.ndarray
) -> KernelDictionary:
    """Build a dictionary from `centers` and `widths` of shape (k, d)."""
    count = len(centers)
    padded = np.minimum(np.arange(count + -count % WIDTH), count - 1)
    centers = np.array(centers[padded].T, np.float64, order="C")
    widths = np.array(widths[padded].T, np.float64, order="C")
    low, high = np.array([low, high], np.float64)
    has_equal_widths = bool((widths == widths[:, :1]).all())
    return KernelDictionary(kernel_code, centers, widths, low, high, has_equal_widths)


@jit_internal
def _integrate_cauchy_product(x: float, first: float, second: float) -> float:
    """Return an antiderivative of the product of Cauchy densities at `first` and `second`."""
    distance = first - second
    logarithm = 0.0
    if math.isfinite(x):
        slope = (2 * x - first - second) / (1 + (x - first) ** 2)
        logarithm = math.log1p(distance * slope) / distance if distance else slope
    angles = math.atan(x - first) + math.atan(x - second)
    return (angles + logarithm) / (distance**2 + 4) / math.pi**2


@jit_internal(_nrt=False)
def _compute_gaussian_column(
    dictionary: KernelDictionary, component: int, count: int, column: np.ndarray
) -> None:
    """Like `compute_gram_column`, for Gaussian kernels without bounds."""
    centers = dictionary.centers
    widths = dictionary.widths
    length = dictionary.centers.shape[1]
    peak = 1.0
    for axis in range(len(centers)):
        peak /= math.sqrt(2 * math.pi) * widths[axis, component]
    for tile in range(0, count, WIDTH):
        heights = broadcast(peak)
        squares = broadcast(0.0)
        for axis in range(len(centers)):
            inverse = broadcast(1 / widths[axis, component])
            shrink = broadcast(math.sqrt(0.5))
            if not dictionary.has_equal_widths:
                ratios = load(widths, axis * length + tile) * inverse
                shrink = broadcast(1.0) / sqrt(broadcast(1.0) + ratios * ratios)
            offset = load(centers, axis * length + tile) - broadcast(centers[axis, component])
            distance = offset * inverse
            heights = heights * shrink
            squares = squares + (distance * shrink) * (distance * shrink)
        heights = where_below(squares, broadcast(400.0), heights)
        if compare_less_equal(squares, broadcast(400.0)):
            heights = heights * exp(broadcast(-0.5) * squares)
        store(column, tile, heights)


@jit_internal(_nrt=False)
def compute_gram_column(
    dictionary: KernelDictionary, component: int, count: int, column: np.ndarray
) -> None:
    """Write the first `count` entries of a column of G into `column` (`count` padded to tiles,)."""
    kernel_code, centers, widths, lows, highs, _ = dictionary
    if kernel_code == GAUSSIAN:
        _compute_gaussian_column(dictionary, component, count, column)
    for axis in range(len(centers)):
        width = widths[axis, component]
        origin = centers[axis, component]
        low = (lows[axis] - origin) / width
        high = (highs[axis] - origin) / width
        for other in range(count if kernel_code != GAUSSIAN or low > -9.0 or high < 9.0 else 0):
            distance = (centers[axis, other] - origin) / width
            if kernel_code == GAUSSIAN:
                variance = 1 + (widths[axis, other] / width) ** 2
                mean = distance / variance
                scale = math.sqrt(2 * (variance - 1) / variance)
                if column[other] and min(high - mean, mean - low) < 6 * scale:
                    inside = math.erf((high - mean) / scale) - math.erf((low - mean) / scale)
                    column[other] *= inside / 2
                continue
            if kernel_code == BOX:
                part = max(0.0, min(1.0, distance + 1, high) - max(-1.0, distance - 1, low)) / 4
            else:
                part = _integrate_cauchy_product(high, 0.0, distance)
                part -= _integrate_cauchy_product(low, 0.0, distance)
            column[other] = part / width * (column[other] if axis else 1.0)


@jit
def sum_gram_rows(
    dictionary: KernelDictionary, weights: np.ndarray, start: int, stop: int
) -> float:
    """Return the terms of a'G a that pair components `start:stop` with those up to their index.

    a is `weights` (k,).
    """
    column = np.empty(stop + WIDTH)
    total = 0.0
    for component in range(start, stop):
        compute_gram_column(dictionary, component, component + 1, column)
        column[component] /= 2
        total += 2 * weights[component] * sum_products(column, weights, component + 1)
    return total


@jit_internal(fastmath=True)
def sum_products(first: np.ndarray, second: np.ndarray, count: int) -> float:
    """Return the dot product of the first `count` entries of two vectors."""
    total = 0.0
    for i in range(count):
        total += first[i] * second[i]
    return total

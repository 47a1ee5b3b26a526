"""The families of univariate components, and their probabilities in the bins of a histogram.

A row of `components` is (expected count, centre, width, shape). The count refers to the range of
the histogram, so a bound truncates a component; with a period it wraps around instead. All
components of a mixture belong to one family:

- NORMAL: a Gaussian, which has no shape parameter.
- SKEWED: the fourth power of a Gaussian, similar to a gamma density. Shape 0 is the Gaussian.
- PLATEAU: a uniform convolved with a Gaussian of exp(shape) times the total width.
- TRIANGULAR: a triangle whose mode is `shape` half-bases from its centre.
- LOGISTIC: like SKEWED, from a logistic variable. Its tails are heavier.
- LAPLACE: an asymmetric Laplace with scales proportional to 1 - `shape` and 1 + `shape`.

For k components, `components` is (k, 4). `edges` (n_bins + 1,) is sorted.
"""

import math
from typing import NamedTuple

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit._core.threads import make_slices

NORMAL, SKEWED, PLATEAU, TRIANGULAR, LOGISTIC, LAPLACE = range(6)
PARAMETER_COUNT = 4
_CUTOFF = 6.5
# Half the base of a triangle of unit variance.
TRIANGLE_HALF_BASE = math.sqrt(6)
_LOGISTIC_RATE = math.pi / math.sqrt(3)
_TABLE_STEPS = 64
_GRID = np.arange(-8 * _TABLE_STEPS, 8 * _TABLE_STEPS + 1) / _TABLE_STEPS
_CDF = np.array([0.5 * math.erfc(-z / math.sqrt(2)) for z in _GRID])
_PDF = np.exp(-0.5 * _GRID**2) / math.sqrt(2 * math.pi)
FASTMATH = {"contract", "reassoc", "nsz", "arcp"}
_MAX_BATCH_VALUES = 2**18


class Histogram(NamedTuple):
    """Counts of independent observations, on an axis in robust standard deviations.

    `min_widths` is the minimum width of a component centred in each bin. `period` is 0 if none.
    """

    edges: np.ndarray
    counts: np.ndarray
    min_widths: np.ndarray
    period: float
    max_width: float


@jit_internal(fastmath=FASTMATH, forceinline=True)
def _evaluate_normal(z: float) -> tuple[float, float]:
    """Return the standard normal cdf and pdf, by Taylor expansion around a table entry."""
    z = min(z, 8.0) if z > -8.0 else -8.0
    index = np.uint64((z + 8.0) * _TABLE_STEPS + 0.5)
    near = index / _TABLE_STEPS - 8.0
    step = z - near
    first = -near * step
    second = (near * near - 1) * step * step / 2
    third = (3 - near * near) * near * step * step * step / 6
    cdf = _CDF[index] + _PDF[index] * step * (1 + first / 2 + second / 3 + third / 4)
    return cdf, _PDF[index] * (1 + first + second + third) if abs(z) < 8.0 else 0.0


@jit_internal(fastmath=FASTMATH, forceinline=True)
def _evaluate_family(family: int, u: float, shape: float) -> tuple[float, float, float]:
    """Return the cdf at `u` widths from the centre, and its derivatives by `u` and by `shape`.

    For a plateau, `shape` is the edge width, and the derivative is by its logarithm.
    """
    if family == NORMAL:
        cdf, density = _evaluate_normal(u)
        return cdf, density, 0.0
    if (family == SKEWED) | (family == LOGISTIC):
        base = 1 + shape * u
        root = math.sqrt(math.sqrt(max(base, 1e-9)))
        z = -4 / shape if base < 1e-9 else 4 * u / ((1 + root) * (1 + root * root))
        if family == SKEWED:
            cdf, density = _evaluate_normal(z)
        else:
            cdf = 1 / (1 + math.exp(min(-_LOGISTIC_RATE * z, 100.0)))
            density = _LOGISTIC_RATE * cdf * (1 - cdf)
        if base < 1e-9:
            return cdf, 0.0, density * z * z / 4
        z_derivative = -z * z * (3 * root * root + 2 * root + 1) * root / (16 * base)
        return cdf, density * root / base, density * z_derivative
    if family == TRIANGULAR:
        side = 1.0 if u < shape * TRIANGLE_HALF_BASE else -1.0
        inside = max(TRIANGLE_HALF_BASE + side * u, 0.0)
        base = TRIANGLE_HALF_BASE * (1 + side * shape)
        probability = inside * inside / (2 * TRIANGLE_HALF_BASE * base)
        cdf = (1 - side) / 2 + side * probability
        return cdf, inside / (TRIANGLE_HALF_BASE * base), -probability * TRIANGLE_HALF_BASE / base
    if family == LAPLACE:
        side = 1.0 if u >= 0 else -1.0
        exponent = math.sqrt(2) * abs(u) / (1 + side * shape)
        height = math.exp(-exponent) / 2
        cdf = (1 + side) / 2 - (side + shape) * height
        return cdf, math.sqrt(2) * height, -height * (1 + exponent)
    half = math.sqrt(3 * (1 - shape * shape))
    u = min(max(u, -12.0), 12.0)
    rise = _evaluate_normal((u + half) / shape)
    fall = _evaluate_normal((u - half) / shape)
    cdf = ((u + half) * rise[0] - (u - half) * fall[0] + shape * (rise[1] - fall[1])) / (2 * half)
    half_derivative = ((rise[0] + fall[0]) / 2 - cdf) / half
    shape_derivative = (
        shape * (rise[1] - fall[1]) / (2 * half) - 3 * shape * shape / half * half_derivative
    )
    return cdf, (rise[0] - fall[0]) / (2 * half), shape_derivative


@jit_internal(_nrt=False)
def find_bin(edges: np.ndarray, x: float) -> int:
    """Return the index of the bin that contains `x`, or of the nearest bin."""
    low = 0
    high = len(edges) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if edges[middle] <= x else (low, middle)
    return low


@jit_internal(forceinline=True)
def _get_extent(family: int, shape: float, cutoff: float) -> tuple[float, float]:
    """Return how many widths a component extends below and above its centre."""
    if family == PLATEAU:
        return 1.75 + cutoff * shape, 1.75 + cutoff * shape
    if family == TRIANGULAR:
        return TRIANGLE_HALF_BASE, TRIANGLE_HALF_BASE
    if family == LAPLACE:
        return 2 * cutoff * (1 - shape), 2 * cutoff * (1 + shape)
    radius = 1.7 * cutoff if family == LOGISTIC else cutoff
    if family == NORMAL or abs(shape) <= 1e-3:
        return radius, radius
    below = max(1 - shape * radius / 4, 0.0)
    above = max(1 + shape * radius / 4, 0.0)
    return (1 - below**4) / shape, (above**4 - 1) / shape


@jit(fastmath=FASTMATH, _nrt=False)
def fill_jacobians(
    edges: np.ndarray,
    period: float,
    family: int,
    components: np.ndarray,
    jacobians: np.ndarray,
    ranges: np.ndarray,
    is_packed: bool,
) -> None:
    """Write each component's bin probabilities and their derivatives into `jacobians` (4, m).

    The derivatives are by centre / width, log width and shape, and are skipped if `jacobians` has
    one row. Row k of `ranges` (k, 2) receives the range of bins that are written. Bin b goes to
    column k * len(edges) + b, or if `is_packed`, the ranges are consecutive.
    """
    low = edges[0]
    high = edges[len(edges) - 1]
    column = 0
    for k in range(len(components)):
        center = components[k, 1]
        width = components[k, 2]
        shape = math.exp(components[k, 3]) if family == PLATEAU else components[k, 3]
        below, above = _get_extent(family, shape, _CUTOFF + 2 * ((center < low) | (center > high)))
        start = center - below * width
        stop = center + above * width
        first_image = last_image = 0.0
        if (period > 0.0) & ((start < low) | (stop > high)):
            first_image = -min((stop - low) // period, 4.0) * period
            last_image = min((high - start) // period, 4.0) * period
            start = low
            stop = high
        first = ranges[k, 0] = find_bin(edges, start)
        last = ranges[k, 1] = find_bin(edges, stop) + 1
        column = column if is_packed else k * len(edges) + first
        offset = np.uint64(column - first)
        # Most calls need only a Gaussian's cdf, for which the general loop is three times slower.
        is_plain = (family == NORMAL) & (len(jacobians) == 1) & (first_image == last_image)
        for b in range(np.uint64(first), np.uint64(last + 1 if is_plain else first)):
            jacobians[0, offset + b] = _evaluate_normal((edges[b] - center) / width)[0]
        for b in range(np.uint64(first), np.uint64(first if is_plain else last + 1)):
            total = center_derivative = width_derivative = shape_derivative = 0.0
            shift = first_image
            while True:
                u = (edges[b] - center - shift) / width
                cdf, density, shape_term = _evaluate_family(family, u, shape)
                total += cdf
                center_derivative -= density
                width_derivative -= u * density
                shape_derivative += shape_term
                shift += period
                if shift >= last_image + period / 2:
                    break
            jacobians[0, offset + b] = total
            if len(jacobians) > 1:
                jacobians[1, offset + b] = center_derivative
                jacobians[2, offset + b] = width_derivative
                jacobians[3, offset + b] = shape_derivative
        end = column + last - first
        mass = max(jacobians[0, end] - jacobians[0, column] + 1e-12, 1e-6)
        for row in range(len(jacobians)):
            # The derivative of the normalising mass is subtracted from that of each bin.
            change = jacobians[row, end] - jacobians[row, column] if row else 0.0
            for index in range(np.uint64(column), np.uint64(end)):
                difference = jacobians[row, index + np.uint64(1)] - jacobians[row, index]
                jacobians[row, index] = (difference - jacobians[0, index] * change) / mass
            jacobians[row, end] = 0.0
        column = end


def compute_jacobians(
    histogram: Histogram, family: int, components: np.ndarray, row_count: int = PARAMETER_COUNT
) -> np.ndarray:
    """Return the bin probabilities and their derivatives, of shape (`row_count`, k, n_bins)."""
    edges = histogram.edges
    jacobians = np.zeros((row_count, len(components) * len(edges)))
    ranges = np.empty((len(components), 2), np.int64)
    fill_jacobians(edges, histogram.period, family, components, jacobians, ranges, False)
    return jacobians.reshape(row_count, -1, len(edges))[:, :, :-1]


def compute_bin_probabilities(
    histogram: Histogram, family: int, components: np.ndarray
) -> np.ndarray:
    """Return the probability of each bin under each of `components` (k, 4), as (k, n_bins)."""
    return compute_jacobians(histogram, family, components, 1)[0]


def compute_gaussian_bands(
    histogram: Histogram, components: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gaussians' ranges of bins (k, 2), and the concatenated probabilities in them."""
    edges = histogram.edges
    ranges = np.empty((len(components), 2), np.int64)
    bands = []
    for batch in make_slices(len(components), 1 + _MAX_BATCH_VALUES // len(edges)):
        part = components[batch]
        values = np.empty((1, len(part) * len(edges)))
        fill_jacobians(edges, histogram.period, NORMAL, part, values, ranges[batch], True)
        bands.append(values[0, : np.diff(ranges[batch]).sum()].copy())
    return ranges, np.concatenate(bands)

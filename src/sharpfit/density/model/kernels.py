"""The univariate kernels, quasi-Monte Carlo points, and normals truncated to a box."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from sharpfit._core.threads import make_slices
from sharpfit.density.model.evaluation import BOX, CAUCHY, GAUSSIAN


class Kernel(NamedTuple):
    """A kernel of unit width. A multivariate kernel is a product of these."""

    code: int
    peak: float
    log_pdf: Callable[[np.ndarray], np.ndarray]
    cdf: Callable[[np.ndarray], np.ndarray]
    ppf: Callable[[np.ndarray], np.ndarray]


def _normal_ppf(probability: np.ndarray) -> np.ndarray:
    return ndtri(np.minimum(np.maximum(probability, 1e-300), 1 - 1e-16))


KERNELS = {
    "gaussian": Kernel(
        GAUSSIAN,
        1 / math.sqrt(2 * math.pi),
        lambda z: -(z * z + math.log(2 * math.pi)) / 2,
        ndtr,
        _normal_ppf,
    ),
    "cauchy": Kernel(
        CAUCHY,
        1 / math.pi,
        lambda z: -np.log(np.pi * (1 + z * z)),
        lambda z: np.arctan2(1, -z) / np.pi,
        lambda q: np.tan(np.pi * (q - 0.5)),
    ),
    "box": Kernel(
        BOX,
        0.5,
        lambda z: np.where((z >= -1) & (z < 1), -math.log(2), -np.inf),
        lambda z: np.clip(z / 2 + 0.5, 0, 1),
        lambda q: 2 * q - 1,
    ),
}


def get_qmc_increments(dimension: int) -> np.ndarray:
    """Return Kronecker sequence increments: square roots of square-free integers, mod 1."""
    numbers = (n for n in range(2, 2 * dimension + 9) if all(n % k**2 for k in range(2, n)))
    return np.sqrt(list(numbers)[:dimension]) % 1


@lru_cache(maxsize=16)
def make_qmc_points(count: int, dimension: int) -> np.ndarray:
    """Return a low-discrepancy Latin hypercube of shape (count, dimension)."""
    sequence = np.arange(1, count + 1)[:, None] * get_qmc_increments(dimension) % 1
    ranks = sequence.argsort(0).argsort(0)
    ranks[:, 0] = np.arange(count)
    return (ranks + 0.5) / count


def sample_truncated_normal(
    centers: np.ndarray, factors: np.ndarray, low: np.ndarray, high: np.ndarray, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw importance-weighted points from normals truncated to the box [`low`, `high`].

    Each coordinate is drawn within its bounds given the earlier ones (the GHK simulator). `centers`
    is (k, d), the Cholesky `factors` (k, d, d), and `uniform` (n, d) or (k, n, d). Returns whitened
    points (k, d, n), and weights (k, n) whose mean is the probability of the box.
    """
    component_count, dimension = centers.shape
    count = uniform.shape[-2]
    standard = np.empty((component_count, dimension, count))
    weights = np.ones((component_count, count))
    cutoff = 8.5 * get_marginal_stds(factors)
    for axis in range(dimension):
        crosses_low = centers[:, axis] - cutoff[:, axis] < low[axis]
        crosses_high = centers[:, axis] + cutoff[:, axis] > high[axis]
        truncated = np.flatnonzero(crosses_low | crosses_high)
        probabilities = uniform[..., axis]
        if len(truncated) < component_count:
            standard[:, axis] = _normal_ppf(probabilities)
        shift = (factors[truncated, axis, None, :axis] @ standard[truncated, :axis])[:, 0]
        mean = centers[truncated, axis, None] + shift
        std = factors[truncated, axis, axis, None]
        below = np.zeros_like(mean)
        inside = np.ones_like(mean)
        for ends, bound, crosses in ((below, low, crosses_low), (inside, high, crosses_high)):
            ends[crosses[truncated]] = ndtr(((bound[axis] - mean) / std)[crosses[truncated]])
        inside -= below
        probabilities = probabilities[truncated] if probabilities.ndim == 2 else probabilities
        standard[truncated, axis] = _normal_ppf(below + probabilities * inside)
        weights[truncated] *= inside
    return standard, weights


def get_marginal_stds(factors: np.ndarray) -> np.ndarray:
    """Return the marginal standard deviations (k, d) from Cholesky `factors` (k, d, d)."""
    return np.hypot.reduce(factors, axis=2, initial=0.0)


def compute_box_probabilities(
    centers: np.ndarray, factors: np.ndarray, low: np.ndarray, high: np.ndarray, count: int
) -> np.ndarray:
    """Return the probability of the box under each normal, from `count` quasi-random points."""
    masses = np.ones(len(centers))
    is_bounded = np.isfinite(low) | np.isfinite(high)
    cutoff = 6 * get_marginal_stds(factors)
    truncated = np.flatnonzero(((centers - cutoff < low) | (centers + cutoff > high)).any(axis=1))
    centers = centers[truncated][:, is_bounded]
    factors = factors[truncated]
    low = low[is_bounded]
    high = high[is_bounded]
    if len(truncated) == 0:
        return masses
    if not is_bounded.all():
        # The open axes integrate to 1. QR gives the factor of the others' marginal covariance.
        upper = np.asarray(np.linalg.qr(factors[:, is_bounded].transpose(0, 2, 1), mode="r"))
        factors = upper.transpose(0, 2, 1) * np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, None]
    uniform = make_qmc_points(count if len(low) > 1 else 1, len(low))
    for part in make_slices(len(truncated), 1 + 2**18 // uniform.size):
        weights = sample_truncated_normal(centers[part], factors[part], low, high, uniform)[1]
        masses[truncated[part]] = weights.mean(axis=1)
    return masses


def make_periodic_images(
    centers: np.ndarray, cutoff: np.ndarray, low: np.ndarray, periods: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replicate components at multiples of `periods`, wherever `cutoff` overlaps the base period.

    The base period starts at `low`. Returns each image's component index, ascending, and its
    centre.
    """
    parents = np.arange(len(centers))
    for axis in np.flatnonzero(periods):
        position = (centers[:, axis] - low[axis]) / periods[axis]
        radius = cutoff[parents, axis] / periods[axis]
        first = np.ceil(-radius - position)
        copies = (np.floor(1 + radius - position) - first + 1).astype(np.int64)
        shifts = np.repeat(first, copies) + get_run_offsets(copies)
        parents = np.repeat(parents, copies)
        centers = np.repeat(centers, copies, axis=0)
        centers[:, axis] += shifts * periods[axis]
    return parents, centers


def get_run_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the offset of each element within consecutive runs of the given `lengths`."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)

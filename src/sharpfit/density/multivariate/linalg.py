"""Compiled small-matrix algebra of full-covariance Gaussians.

For k components in d columns, `means` is (k, d), `covariances` and `factors` are (k, d, d), and
`weights` is (k,). A function of one component takes vectors (d,) and matrices (d, d). `bounds`
(2, d) holds the lower and upper bound of each column, and `min_width` and `max_width` are (d,).

Expectation propagation approximates a truncated component by the component times one Gaussian site
per truncating column. A site is (precision, precision * mean), relative to the component's mean.
"""

import math

import numpy as np

from sharpfit._core.jit import jit, jit_internal

_TRUNCATION_CUTOFF = 4.0
_EP_SWEEPS = 8
# A mean may lie this many widths outside a bound. One M-step multiplies a truncated component's
# variance by at most this ratio.
_MAX_OFFSET = 1.0
_MAX_VARIANCE_RATIO = 3.0


@jit_internal(fastmath=True, _nrt=False)
def _factor_cholesky(matrix: np.ndarray, factor: np.ndarray) -> None:
    """Write the lower Cholesky factor of `matrix` (d, d) into `factor` (d, d)."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            remainder = matrix[i, j]
            for k in range(j):
                remainder -= factor[i, k] * factor[j, k]
            factor[j, i] = 0.0
            floored = max(remainder, 1e-15 * matrix[i, i])
            factor[i, j] = math.sqrt(floored) if i == j else remainder / factor[j, j]


@jit_internal(fastmath=True, _nrt=False)
def _invert_triangular(factor: np.ndarray, inverse: np.ndarray) -> None:
    """Write the inverse of the lower-triangular `factor` (d, d) into `inverse` (d, d)."""
    for i in range(len(factor)):
        for j in range(len(factor)):
            inverse[i, j] = 1.0 if i == j else 0.0
        for k in range(i):
            for j in range(k + 1):
                inverse[i, j] -= factor[i, k] * inverse[k, j]
        for j in range(i + 1):
            inverse[i, j] /= factor[i, i]


@jit_internal(_nrt=False)
def _set_marginal(
    mean: np.ndarray, covariance: np.ndarray, axis: int, center: float, variance: float
) -> None:
    """Set the marginal of `axis` in place, keeping the conditional of the other axes."""
    old = covariance[axis, axis]
    shift = (center - mean[axis]) / old
    change = (variance - old) / old**2
    for i in range(len(mean)):
        mean[i] += shift * covariance[axis, i]
        for j in range(len(mean) if i != axis else 0):
            if j != axis:
                covariance[i, j] += change * covariance[axis, i] * covariance[axis, j]
    for i in range(len(mean)):
        covariance[i, axis] = covariance[axis, i] = covariance[axis, i] * variance / old


@jit_internal
def _compute_truncated_moments(low: float, high: float) -> tuple[float, float, float]:
    """Return the probability, mean and variance of a standard normal between `low` and `high`."""
    side = 1.0 if low + high > 0 else -1.0
    near = min(side * low, side * high)
    far = max(side * low, side * high)
    far = min(far - max(near - 8.0, 0.0), 30.0)
    near = min(max(near, -30.0), 8.0)
    mass = (math.erfc(near / math.sqrt(2.0)) - math.erfc(far / math.sqrt(2.0))) / 2
    scale = 1 / (math.sqrt(2 * math.pi) * mass)
    at_near = scale * math.exp(-near * near / 2)
    at_far = scale * math.exp(-far * far / 2)
    mean = at_near - at_far
    return mass, side * mean, max(1 + near * at_near - far * at_far - mean * mean, 1e-6)


@jit_internal(_nrt=False)
def _run_expectation_propagation(
    mean: np.ndarray,
    marginal_widths: np.ndarray,
    bounds: np.ndarray,
    state: np.ndarray,
    sites: np.ndarray,
) -> float:
    """Fit one component's `sites` (d, 2), and return its log probability within `bounds`.

    `state` (d + 2, d) enters as the covariance and two zero rows. It ends as the truncated
    covariance, the offset from `mean`, and the sites' log scales.
    """
    dimension = len(mean)
    log_mass = 0.0
    covariance = state[:dimension]
    offset = state[dimension]
    scales = state[dimension + 1]
    for _ in range(_EP_SWEEPS):
        max_change = 0.0
        site_count = 0
        for axis in range(dimension):
            low = bounds[0, axis] - mean[axis]
            high = bounds[1, axis] - mean[axis]
            if min(-low, high) > _TRUNCATION_CUTOFF * marginal_widths[axis]:
                continue
            current_mean = offset[axis]
            current_variance = covariance[axis, axis]
            precision = max(1 / current_variance - sites[axis, 0], 1 / marginal_widths[axis] ** 2)
            cavity_mean = (current_mean / current_variance - sites[axis, 1]) / precision
            width = precision**-0.5
            mass, shift, variance_ratio = _compute_truncated_moments(
                (low - cavity_mean) / width, (high - cavity_mean) / width
            )
            center = cavity_mean + width * shift
            variance = variance_ratio / precision
            sites[axis, 0] = 1 / variance - precision
            sites[axis, 1] = center / variance - cavity_mean * precision
            scale = math.log(mass * width / math.sqrt(current_variance))
            current_square = current_mean * current_mean / current_variance
            scale += (cavity_mean * cavity_mean * precision - current_square) / 2
            log_mass += scale - scales[axis]
            log_ratio = math.log(variance / current_variance) + center * center / variance
            scales[axis] = scale - (log_ratio - current_square) / 2
            max_change = max(max_change, abs(center - current_mean) / width)
            site_count = site_count + 1
            _set_marginal(offset, covariance, axis, center, variance)
        if site_count < 2 or max_change < 1e-3:
            break
    return min(log_mass, 0.0)


@jit
def prepare_components(
    proportions: np.ndarray, means: np.ndarray, covariances: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return marginal widths, whitening matrices, log peak heights, Cholesky factors and sites.

    `means` is (k, d) and `covariances` (k, d, d). `proportions` (k,) are masses within `bounds`.
    """
    count, dimension = means.shape
    factors = np.empty_like(covariances)
    whitening = np.empty_like(covariances)
    marginal_widths = np.empty((count, dimension))
    log_heights = np.empty(count)
    sites = np.empty((count, dimension, 2))
    state = np.empty((dimension + 2, dimension))
    for component in range(count):
        _factor_cholesky(covariances[component], factors[component])
        _invert_triangular(factors[component], whitening[component])
        log_height = math.log(proportions[component])
        for i in range(dimension):
            marginal_widths[component, i] = math.sqrt(covariances[component, i, i])
            log_height -= math.log(math.sqrt(2 * math.pi) * factors[component, i, i])
            sites[component, i, 0] = sites[component, i, 1] = 0.0
            state[dimension, i] = state[dimension + 1, i] = 0.0
            for j in range(dimension):
                state[i, j] = covariances[component, i, j]
        log_mass = _run_expectation_propagation(
            means[component], marginal_widths[component], bounds, state, sites[component]
        )
        log_heights[component] = log_height - log_mass
    return marginal_widths, whitening, log_heights, factors, sites


@jit
def run_m_step(
    moments: np.ndarray,
    sites: np.ndarray,
    priors: np.ndarray,
    strength: float,
    bounds: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
) -> None:
    """Update `counts` (k,), `means` (k, d) and `covariances` (k, d, d) in place.

    `moments` (k, d + 1, d + 1) are about each mean and describe the truncated component, so `sites`
    (k, d, 2) are divided out. `priors` (k, d, d) count as `strength` points.
    """
    dimension = means.shape[1]
    shift = np.empty(dimension)
    scatter = np.empty((dimension, dimension))
    for component in range(len(means)):
        count = counts[component] = moments[component, dimension, dimension] + 1e-9
        shrinkage = 1 / (1 + count / strength)
        for i in range(dimension):
            shift[i] = moments[component, dimension, i] / count
            for j in range(i + 1):
                second_moment = moments[component, i, j] / count
                scatter[i, j] = scatter[j, i] = second_moment - shift[i] * shift[j]
        # Between close bounds, dividing out the sites would amplify sampling noise in the
        # correlations.
        for i in range(dimension):
            for j in range(i):
                truncation = sites[component, i, 0] * scatter[i, i]
                truncation = truncation * sites[component, j, 0] * scatter[j, j]
                scatter[i, j] = scatter[j, i] = scatter[i, j] * (1 - min(truncation, 1.0) ** 3)
        for axis in range(dimension):
            precision = sites[component, axis, 0]
            old = covariances[component, axis, axis]
            if precision <= 0 or scatter[axis, axis] < 1e-6 * old:
                continue
            variance = 1 / max(1 / scatter[axis, axis] - precision, 1 / (_MAX_VARIANCE_RATIO * old))
            # A wider component needs a larger shift to keep its truncated mean.
            gradient = precision * shift[axis] - sites[component, axis, 1]
            distance = abs(bounds[int(gradient > 0), axis] - means[component, axis] - shift[axis])
            if abs(gradient) * variance > distance + _MAX_OFFSET * math.sqrt(variance):
                root = _MAX_OFFSET + math.sqrt(_MAX_OFFSET**2 + 4 * abs(gradient) * distance)
                variance = (root / (2 * gradient)) ** 2
            _set_marginal(shift, scatter, axis, shift[axis] + gradient * variance, variance)
        for i in range(dimension):
            means[component, i] += shift[i]
            # For collinear points, shrinking one correlation can make a variance negative.
            scatter[i, i] = max(scatter[i, i], 0.0)
            for j in range(dimension):
                prior = priors[component, i, j]
                covariances[component, i, j] = (1 - shrinkage) * scatter[i, j] + shrinkage * prior


@jit
def clip_parameters(
    means: np.ndarray,
    covariances: np.ndarray,
    bounds: np.ndarray,
    min_width: np.ndarray,
    max_width: np.ndarray,
) -> None:
    """Clip `means` (k, d) and `covariances` (k, d, d) in place to the bounds and width limits."""
    dimension = means.shape[1]
    factor = np.empty((dimension, dimension))
    inverse = np.empty((dimension, dimension))
    for component in range(len(means)):
        covariance = covariances[component]
        for i in range(dimension):
            covariance[i, i] += 1e-10 * covariance[i, i] + 1e-3 * min_width[i] ** 2
        _factor_cholesky(covariance, factor)
        _invert_triangular(factor, inverse)
        for i in range(dimension):
            precision = 0.0
            for j in range(i, dimension):
                precision += inverse[j, i] ** 2
            # Rounding limits the conditional variance of an axis given the others.
            covariance[i, i] += max(min_width[i] ** 2 - 1 / precision, 0.0)
            width = math.sqrt(covariance[i, i])
            for j in range(dimension if width > max_width[i] else 0):
                covariance[i, j] *= max_width[i] / width
                covariance[j, i] *= max_width[i] / width
            max_offset = _MAX_OFFSET * min(width, max_width[i])
            mean = max(means[component, i], bounds[0, i] - max_offset)
            means[component, i] = min(mean, bounds[1, i] + max_offset)


@jit(fastmath={"contract", "reassoc", "arcp"})
def multiply_component_pairs(
    weights: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    bounded_axes: np.ndarray,
    start: int,
    stop: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Multiply components `start:stop` by those up to their index, for the squared norm.

    `means` is (k, d) and `covariances` (k, d, d). Each product is a multiple of a Gaussian. Returns
    the non-negligible multiples, with their means and Cholesky factors along `bounded_axes`.
    """
    dimension = means.shape[1]
    capacity = (stop - start) * stop
    bounded_count = len(bounded_axes)
    terms = np.empty(capacity)
    product_means = np.empty((capacity, bounded_count))
    factors = np.empty((capacity, bounded_count, bounded_count))
    covariance_sum = np.empty((dimension, dimension))
    factor = np.empty((dimension, dimension))
    solved = np.empty((1 + 2 * bounded_count, dimension))
    product = np.empty((bounded_count, bounded_count))
    count = 0
    for component in range(start, stop):
        for other in range(component + 1):
            is_distant = False
            for i in range(dimension):
                solved[0, i] = means[other, i] - means[component, i]
                variance = covariances[component, i, i] + covariances[other, i, i]
                is_distant |= solved[0, i] ** 2 >= 49 * variance
            if is_distant:
                continue
            for i in range(dimension):
                for j in range(i + 1):
                    covariance_sum[i, j] = covariances[component, i, j] + covariances[other, i, j]
                for k in range(bounded_count):
                    solved[1 + k, i] = covariances[component, bounded_axes[k], i]
                    solved[1 + bounded_count + k, i] = covariances[other, bounded_axes[k], i]
            _factor_cholesky(covariance_sum, factor)
            term = weights[component] * weights[other] * (1 + (other < component))
            squares = 0.0
            for i in range(dimension):
                for row in range(len(solved)):
                    for j in range(i):
                        solved[row, i] -= factor[i, j] * solved[row, j]
                    solved[row, i] /= factor[i, i]
                term /= math.sqrt(2 * math.pi) * factor[i, i]
                squares += solved[0, i] ** 2
            if squares > 70:
                continue
            for k in range(bounded_count):
                product_means[count, k] = means[component, bounded_axes[k]]
                for j in range(k + 1):
                    product[k, j] = 0.0
                for i in range(dimension):
                    product_means[count, k] += solved[1 + k, i] * solved[0, i]
                    for j in range(k + 1):
                        product[k, j] += solved[1 + k, i] * solved[1 + bounded_count + j, i]
            _factor_cholesky(product, factors[count])
            terms[count] = term * math.exp(-squares / 2)
            count = count + 1
    return terms[:count], product_means[:count], factors[:count]


@jit
def transform_normal_draws(
    means: np.ndarray, factors: np.ndarray, counts: np.ndarray, points: np.ndarray
) -> None:
    """Transform standard normal `points` (n, d) in place into `counts` (k,) draws per component."""
    start = 0
    for component, count in enumerate(counts):
        for row in range(start, start + count):
            for i in range(points.shape[1] - 1, -1, -1):
                offset = 0.0
                for j in range(i + 1):
                    offset += factors[component, i, j] * points[row, j]
                points[row, i] = means[component, i] + offset
        start += count

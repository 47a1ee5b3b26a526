"""Fits a mixture of one family to a histogram, by penalised Poisson likelihood.

The compiled functions share these arrays, for k components, m bins and p parameters:

- `edges` (m + 1,), `counts` (m,) and `min_widths` (m,): the fields of the `Histogram`.
- `components` and `trial` (k, 4): the accepted parameters, and those of the current step.
- `jacobians` (4, k * (m + 1)) and `ranges` (k, 2): the results of `fill_jacobians`.
- `terms` (3, m + 1): each bin's score and information by its expected count, and workspace.
- `system` (p + 3, p): the lower triangle of the information matrix, the score, and the lower and
  upper limit of each parameter.
- `factor` (p + 1, p): the Cholesky factor of the damped information matrix, and the step.
"""

import math
from typing import NamedTuple

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit.density.univariate.families import (
    FASTMATH,
    LAPLACE,
    NORMAL,
    PARAMETER_COUNT,
    PLATEAU,
    TRIANGULAR,
    Histogram,
    fill_jacobians,
    find_bin,
)

#: Added to every expected count, so that an unexplained row has a finite loss.
BACKGROUND_COUNT = 1e-7
# The centre may lie this many widths outside a bound, by family.
_MAX_OFFSETS = np.array([3.0, 0.2, 1.2, 1.8, 0.2, 0.2])
_MAX_SKEW = 1.1
_MAX_LOG_EDGE_WIDTH = -0.1
_MAX_ASYMMETRY = 0.9


class Penalties(NamedTuple):
    """Coefficients of a component's penalty, in log-likelihood units.

    The terms are `narrow` * log(`scale` / width), `skew` * shape ** 2, and for a plateau `sharp` *
    log(width / edge width).
    """

    narrow: float
    scale: float
    skew: float
    sharp: float


def run_fisher_scoring(
    histogram: Histogram, family: int, penalties: Penalties, components: np.ndarray, max_iter: int
) -> float:
    """Run at most `max_iter` damped steps on `components` (k, 4) in place.

    Returns the penalised loss, which is half the Poisson deviance plus the penalties.
    """
    count = len(components)
    size = count * (PARAMETER_COUNT - (family == NORMAL))
    edge_count = len(histogram.edges)
    return _iterate_scoring(
        *histogram,
        family,
        penalties,
        components,
        max_iter,
        components.copy(),
        np.empty((PARAMETER_COUNT, count * edge_count)),
        np.empty((count, 2), np.int64),
        np.empty((3, edge_count)),
        np.empty((size + 3, size)),
        np.empty((size + 1, size)),
    )


@jit(_nrt=False, fastmath=FASTMATH)
def _iterate_scoring(
    edges: np.ndarray,
    counts: np.ndarray,
    min_widths: np.ndarray,
    period: float,
    max_width: float,
    family: int,
    penalties: Penalties,
    components: np.ndarray,
    max_iter: int,
    trial: np.ndarray,
    jacobians: np.ndarray,
    ranges: np.ndarray,
    terms: np.ndarray,
    system: np.ndarray,
    factor: np.ndarray,
) -> float:
    """Implement `run_fisher_scoring`. `trial` starts as a copy of `components`."""
    size = len(factor) - 1
    stride = PARAMETER_COUNT - (family == NORMAL)
    loss = np.inf
    damping = 3e-2
    for iteration in range(max_iter + 1):
        trial_loss = _clip_and_penalize(
            edges, min_widths, period, max_width, family, penalties, trial, system
        )
        # A literal False would compile a second signature.
        fill_jacobians(edges, period, family, trial, jacobians, ranges, np.bool_(False))
        trial_loss += _compute_loss(counts, trial, jacobians, ranges, terms)
        gain = loss - trial_loss
        if gain > 0.0:
            loss = trial_loss
            damping = damping / 5
            for i in range(size):
                components[i // stride, i % stride] = trial[i // stride, i % stride]
            if (iteration == max_iter) | ((gain < 0.01 + 1e-4 * loss) & (damping < 1e-3)):
                break
            _build_normal_equations(family, penalties, components, jacobians, ranges, terms, system)
        elif (damping > 30.0) | (gain > -1e-3) | (loss == np.inf):
            break
        else:
            damping *= 8
        _solve_damped(system, damping, factor)
        for k in range(len(components)):
            i = k * stride
            trial[k, 0] = max(components[k, 0] + factor[size, i], 0.2 * components[k, 0])
            trial[k, 1] = components[k, 1] + components[k, 2] * _clip(factor[size, i + 1], 1.5)
            trial[k, 2] = components[k, 2] * math.exp(_clip(factor[size, i + 2], 0.7))
            if family != NORMAL:
                trial[k, 3] = components[k, 3] + _clip(factor[size, i + 3], 0.5)
    return loss


@jit_internal(forceinline=True)
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@jit_internal(_nrt=False)
def _clip_and_penalize(
    edges: np.ndarray,
    min_widths: np.ndarray,
    period: float,
    max_width: float,
    family: int,
    penalties: Penalties,
    components: np.ndarray,
    system: np.ndarray,
) -> float:
    """Clip `components` in place, write their limits into `system`, and return their penalty.

    A component must overlap the histogram and be wider than its bins.
    """
    size = len(system) - 3
    stride = PARAMETER_COUNT - (family == NORMAL)
    low = edges[0]
    high = edges[len(edges) - 1]
    penalty = 0.0
    for k in range(len(components)):
        center = low + (components[k, 1] - low) % period if period > 0.0 else components[k, 1]
        min_width = min_widths[find_bin(edges, center)]
        width = max(min(components[k, 2], max_width), min_width)
        margin = np.inf if period > 0.0 else _MAX_OFFSETS[family] * width
        center = min(max(center, low - margin), high + margin)
        if family == PLATEAU:
            left = min_widths[find_bin(edges, center - 1.73 * width)]
            right = min_widths[find_bin(edges, center + 1.73 * width)]
            max_shape = _MAX_LOG_EDGE_WIDTH
            min_shape = min(math.log(min(min_width, min(left, right)) / width), max_shape)
        else:
            # The steep side is about (1 - skew / 3) ** 3 times as wide as the component.
            max_shape = min(_MAX_SKEW, 3 * (1 - (0.7 * min_width / width) ** (1 / 3)))
            if (family == TRIANGULAR) | (family == LAPLACE):
                max_shape = min(_MAX_ASYMMETRY, 1 - min_width / width)
            min_shape = -max_shape
        shape = min(max(components[k, 3], min_shape), max_shape)
        components[k, 1] = center
        components[k, 2] = width
        components[k, 3] = shape
        lower = -np.inf, low - margin, min_width, min_shape
        upper = np.inf, high + margin, max(min_width, max_width), max_shape
        for parameter in range(stride):
            system[size + 1, k * stride + parameter] = lower[parameter]
            system[size + 2, k * stride + parameter] = upper[parameter]
        narrowness = penalties.scale / width
        penalty += penalties.narrow * 0.5 * math.log(1 + narrowness * narrowness)
        penalty += shape * (-penalties.sharp if family == PLATEAU else penalties.skew * shape)
    return penalty


@jit_internal(_nrt=False, fastmath=FASTMATH)
def _compute_loss(
    counts: np.ndarray,
    components: np.ndarray,
    jacobians: np.ndarray,
    ranges: np.ndarray,
    terms: np.ndarray,
) -> float:
    """Return half the Poisson deviance, and fill the first two rows of `terms`."""
    for b in range(np.uint64(len(counts))):
        terms[0, b] = 0.0
    for k in range(len(components)):
        offset = np.uint64(k * (len(counts) + 1))
        for b in range(np.uint64(ranges[k, 0]), np.uint64(ranges[k, 1])):
            terms[0, b] += components[k, 0] * jacobians[0, offset + b]
    loss = 0.0
    for b in range(np.uint64(len(counts))):
        expected = abs(terms[0, b]) + BACKGROUND_COUNT
        ratio = counts[b] / expected
        loss += terms[0, b] + (counts[b] * (math.log(ratio) - 1) if ratio > 0.0 else 0.0)
        terms[0, b] = ratio - 1
        terms[1, b] = (1 + ratio) / (2 * expected + (0.0 if ratio > 0.0 else 1e-3))
    return loss


@jit_internal(_nrt=False, fastmath=FASTMATH)
def _build_normal_equations(
    family: int,
    penalties: Penalties,
    components: np.ndarray,
    jacobians: np.ndarray,
    ranges: np.ndarray,
    terms: np.ndarray,
    system: np.ndarray,
) -> None:
    """Write the penalised information and score, and freeze each parameter at an active limit."""
    size = len(system) - 3
    stride = PARAMETER_COUNT - (family == NORMAL)
    edge_count = terms.shape[1]
    for i in range(size):
        k = i // stride
        parameter = i % stride
        value = components[k, parameter]
        factor = components[k, 0] if parameter else 1.0
        offset = np.uint64(k * edge_count)
        score = 0.0
        for b in range(np.uint64(ranges[k, 0]), np.uint64(ranges[k, 1])):
            score += factor * jacobians[parameter, offset + b] * terms[0, b]
            terms[2, b] = factor * jacobians[parameter, offset + b] * terms[1, b]
        for other in range(k + 1):
            offset = np.uint64(other * edge_count)
            start = np.uint64(max(ranges[k, 0], ranges[other, 0]))
            stop = np.uint64(min(ranges[k, 1], ranges[other, 1]))
            for j in range(stride):
                total = 0.0
                for b in range(start, stop):
                    total += terms[2, b] * jacobians[j, offset + b]
                system[i, other * stride + j] = total * (components[other, 0] if j else 1.0)
        system[i, i] += (0.0, 0.1, 0.5, 0.5)[parameter]
        if parameter == 2:
            score += penalties.narrow / (1 + value * value / (penalties.scale * penalties.scale))
        elif (parameter == 3) & (family == PLATEAU):
            score += penalties.sharp
        elif parameter == 3:
            score -= 2 * penalties.skew * value
            system[i, i] += 2 * penalties.skew
        system[size, i] = score
        if value <= system[size + 1, i] if score < 0.0 else value >= system[size + 2, i]:
            system[i, i] = 1e30


@jit_internal(_nrt=False, fastmath=FASTMATH)
def _solve_damped(system: np.ndarray, damping: float, factor: np.ndarray) -> None:
    """Solve the damped `system` by Cholesky, into the last row of `factor` (p + 1, p)."""
    size = len(factor) - 1
    for i in range(size + 1):
        for j in range(min(i + 1, size)):
            total = system[i, j] + (damping * system[i, i] + 1e-12 if i == j else 0.0)
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(max(total, 1e-12)) if i == j else total / factor[j, j]
    for i in range(size - 1, -1, -1):
        factor[size, i] /= factor[i, i]
        for k in range(i):
            factor[size, k] -= factor[size, i] * factor[i, k]

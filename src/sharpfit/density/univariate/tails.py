"""Fits power laws to the ends of one column: heavy tails, and poles at a bound."""

import numpy as np

from sharpfit.density.config import UNIVARIATE
from sharpfit.density.data.domain import Domain
from sharpfit.density.model.mixture import KernelSum
from sharpfit.density.model.tail import PowerTail

_GRID = 1 - np.sqrt(40 / (np.arange(40) + 0.5))


def fit_power_tails(
    values: np.ndarray, weights: np.ndarray, mass: float, domain: Domain, support: Domain
) -> list[tuple[PowerTail, float]]:
    """Return the power laws that the sorted `values` support, each with its number of rows.

    `weights` count independent observations, which have the total probability `mass`.
    """
    if domain.periods[0]:
        return []
    tails = []
    interquartile_range = values[3 * len(values) // 4] - values[len(values) // 4]
    total = weights.sum()
    sides = (-1, domain.low[0], support.low[0]), (1, domain.high[0], support.high[0])
    for sign, bound, edge in sides:
        inward = values[::-sign]
        inward_weights = weights[::-sign]
        cumulative = np.cumsum(inward_weights)
        if np.isinf(bound) and np.isfinite(edge):
            # Without a declared bound, only zero is a plausible position for a pole.
            max_offset = UNIVARIATE.max_pole_offset * abs(inward[len(inward) // 2])
            if sign * inward[0] >= 0 or abs(inward[0]) > max_offset:
                continue
            bound = 0.0
        size = total / 2 if np.isfinite(bound) else UNIVARIATE.get_max_tail_rows(total)
        while size >= UNIVARIATE.min_tail_rows:
            count = int(np.searchsorted(cumulative, size * (1 + 1e-9)))
            size /= 2
            if count < UNIVARIATE.min_tail_rows:
                break
            row_count = cumulative[count - 1]
            probabilities = inward_weights[:count] / row_count
            threshold = inward[count]
            if np.isfinite(bound):
                anchor = bound
                exponent, score = _fit_pole(inward[: count + 1] - bound, probabilities)
                is_material = exponent < UNIVARIATE.max_pole_exponent
            else:
                shape, scale = _fit_pareto(sign * (inward[:count] - threshold), probabilities)
                score = shape
                is_material = abs(inward[0] - threshold) > interquartile_range
                anchor = threshold - sign * scale / max(shape, 1e-9)
                exponent = -1 / max(shape, 1e-9)
            if not (is_material and score * np.sqrt(row_count) > UNIVARIATE.min_tail_score):
                break
            tail = PowerTail(*map(float, (threshold, anchor, exponent, mass * row_count / total)))
            levels = cumulative[:count] / row_count - probabilities / 2
            misfit = np.abs(tail.compute_mass_beyond(inward[:count]) / tail.mass - levels).max()
            if misfit * np.sqrt(row_count) < UNIVARIATE.max_tail_misfit:
                tails.append((tail, row_count))
                break
    return tails


def splice_tail(
    tail: PowerTail,
    row_count: float,
    components: KernelSum,
    values: np.ndarray,
    weights: np.ndarray,
) -> PowerTail:
    """Move the threshold outwards to where the tail meets `components`, for a continuous pdf.

    Of several such points, the innermost is taken beyond which the tail explains the sorted
    `values` nearly as well as `components`. So a power law never replaces a shoulder or a peak.
    """
    fractions = np.geomspace(1, 5 / row_count, 60)
    x = tail.compute_quantiles(fractions)
    gaps = np.log(np.maximum(components.evaluate(x[:, None]), 1e-300)) - tail.compute_log_pdf(x)
    crossings = np.flatnonzero(gaps[1:] * gaps[:-1] <= 0)
    crossings += np.abs(gaps[crossings + 1]) < np.abs(gaps[crossings])
    crossings = np.append(crossings if len(crossings) else np.abs(gaps).argmin(), len(x) - 1)
    counts = np.abs(np.diff(np.append(0, weights.cumsum())[values.searchsorted(x)]))
    masses = np.maximum(tail.sign * np.diff(components.evaluate_antiderivative(x)), 1e-300)
    expected = row_count * np.array([masses / tail.mass, -np.diff(fractions)])
    log_likelihoods = counts * np.log(expected) - expected
    # The gain in Poisson log-likelihood from keeping the components up to each crossing.
    gains = np.append(0, np.cumsum(log_likelihoods[0] - log_likelihoods[1]))[crossings]
    gains[-1] -= abs(gaps[-1]) + UNIVARIATE.splice_penalty  # The pdf jumps at the last point.
    best = crossings[np.argmax(gains >= gains.max() - UNIVARIATE.splice_penalty)]
    if x[best] == tail.anchor or not components.low[0] < x[best] < components.high[0]:
        return tail
    return PowerTail(float(x[best]), tail.anchor, tail.exponent, float(tail.mass * fractions[best]))


def _fit_pole(offsets: np.ndarray, probabilities: np.ndarray) -> tuple[float, float]:
    """Return Hill's estimate of the exponent at a bound, and its effect size against 1.

    `offsets` are measured from the bound, and end with the threshold's.
    """
    if (offsets == 0).any():
        return 1.0, 0.0
    inverse_exponent = probabilities @ np.log(offsets[-1] / offsets[:-1])
    # A pole changes the shape more than a heavy tail does, so it needs twice the evidence.
    return 1 / max(inverse_exponent, 1e-9), (inverse_exponent - 1) / 2


def _fit_pareto(exceedances: np.ndarray, probabilities: np.ndarray) -> tuple[float, float]:
    """Return the generalised Pareto shape and scale of decreasing `exceedances`.

    The rate shape / scale is a posterior mean over a grid, as in Zhang and Stephens (2009).
    """
    quartile = exceedances[3 * len(exceedances) // 4]
    if not quartile > 1e-100 * exceedances[0]:
        return 0.0, 1.0
    rates = -1 / exceedances[0] - _GRID / (3 * quartile)
    shapes = np.log1p(rates[:, None] * exceedances) @ probabilities
    log_likelihoods = (np.log(rates / shapes) - shapes) / (probabilities @ probabilities)
    posterior = np.exp(log_likelihoods - log_likelihoods.max())
    rate = posterior @ rates / posterior.sum()
    shape = probabilities @ np.log1p(rate * exceedances)
    return float(shape), float(shape / rate)

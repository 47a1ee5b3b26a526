"""Makes a Gaussian mixture reproduce the point masses of its columns."""

import numpy as np
from scipy.special import ndtr

from sharpfit.density.config import MULTIVARIATE
from sharpfit.density.data.domain import wrap_offsets
from sharpfit.density.multivariate.em import (
    GaussianMixture,
    PreparedMixture,
    WeightedPoints,
    concatenate_mixtures,
)

_SCALING_SWEEPS = 5


def stratify_mixture(
    prepared: PreparedMixture, points: WeightedPoints, values: np.ndarray, radii: np.ndarray
) -> GaussianMixture:
    """Replace a mixture by its conditionals on each pattern of point masses among the `points`.

    `values` and `radii` (n, d) give each point's point masses, with radius 0 in the other columns.
    A pattern takes its observed frequency, which its responsibilities divide among the components.
    Rare patterns leave theirs to the original mixture, which then covers the unseen ones.
    """
    mixture = prepared.mixture
    patterns, labels, sizes = np.unique(
        np.hstack([values, radii]), axis=0, return_inverse=True, return_counts=True
    )
    frequencies = np.bincount(labels, points.weights) / points.weights.sum()
    largest = np.argsort(-frequencies, kind="stable")[: MULTIVARIATE.max_strata]
    is_repeated = (sizes > 1) | (frequencies * len(labels) > 1.5)
    strata = []
    for label in largest[is_repeated[largest]]:
        stratum_points = points.take(np.flatnonzero(labels == label))
        counts = prepared.compute_moments(stratum_points)[1][:, -1, -1] + 1e-100
        # The smallest components are dropped while they hold a negligible part of the stratum.
        order = np.argsort(counts)
        kept = order[np.cumsum(counts[order]) > MULTIVARIATE.stratum_tolerance * counts.sum()]
        masses = frequencies[label] * counts[kept] / counts[kept].sum()
        stratum = mixture.take(kept)._replace(counts=masses)
        pattern_values, pattern_radii = np.split(patterns[label], 2)
        strata.append(_condition_on_pattern(stratum, pattern_values, pattern_radii, prepared))
    remainder = 1 - sum(stratum.counts.sum() for stratum in strata)
    if remainder > 1e-9:
        strata.append(mixture._replace(counts=remainder * mixture.counts / mixture.counts.sum()))
    stratified = concatenate_mixtures(strata)
    cells = []
    for axis in range(values.shape[1]):
        for value in np.unique(values[radii[:, axis] > 0, axis]):
            rows = (values[:, axis] == value) & (radii[:, axis] > 0)
            frequency = np.average(rows, weights=points.weights)
            cells.append((axis, value, radii[rows, axis][0], frequency))
    return _rescale_spikes(stratified, cells, prepared.constraints.bounds)


def _rescale_spikes(
    mixture: GaussianMixture, cells: list[tuple], bounds: np.ndarray
) -> GaussianMixture:
    """Scale the spikes until each (axis, value, radius, frequency) cell has its frequency.

    The smooth components overlap a cell too, which matters if it is a whole step of a lattice.
    """
    terms = []
    for axis, value, radius, frequency in cells:
        means = mixture.means[:, axis]
        stds = np.sqrt(mixture.covariances[:, axis, axis])
        cell = np.clip([value - radius, value + radius], *bounds[:, axis])
        start, stop, low, high = ndtr((np.append(cell, bounds[:, axis])[:, None] - means) / stds)
        inside = (stop - start) / np.maximum(high - low, 1e-100)
        is_spike = (np.abs(means - value) < 1e-3 * radius) & (stds < radius / 2)
        terms.append((inside, is_spike, frequency))
    masses = mixture.counts.copy()
    for inside, is_spike, frequency in terms * _SCALING_SWEEPS:
        missing = (frequency - inside) @ np.where(is_spike, 0, masses)
        surplus = (inside - frequency) @ np.where(is_spike, masses, 0)
        masses[is_spike] *= np.clip(missing / max(surplus, 1e-100), 0.5, 2)
    return mixture._replace(counts=masses / masses.sum())


def _condition_on_pattern(
    mixture: GaussianMixture, values: np.ndarray, radii: np.ndarray, prepared: PreparedMixture
) -> GaussianMixture:
    """Condition on each column with a positive radius, and give it a spike within that radius."""
    means = mixture.means.copy()
    covariances = mixture.covariances.copy()
    constraints = prepared.constraints
    for axis in np.flatnonzero(radii):
        offsets = wrap_offsets(values[axis] - means[:, axis], constraints.periods[axis])
        slopes = covariances[:, axis] / covariances[:, axis, axis, None]
        means += slopes * offsets[:, None]
        covariances -= (1 - 1e-9) * slopes[:, :, None] * covariances[:, None, axis]
        covariances[:, axis] = covariances[:, :, axis] = 0
        covariances[:, axis, axis] = (radii[axis] / MULTIVARIATE.widths_per_radius) ** 2
        means[:, axis] = values[axis]
    margins = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    means = np.clip(means, constraints.bounds[0] - margins, constraints.bounds[1] + margins)
    return mixture._replace(means=means, covariances=covariances)

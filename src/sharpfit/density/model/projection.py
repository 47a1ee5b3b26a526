"""Marginal and conditional densities, which are mixtures of the same components."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, ndtr

from sharpfit.density.data.domain import wrap_periodic
from sharpfit.density.model.background import Background
from sharpfit.density.model.distribution import Density, make_normalized_density, unroll_periods
from sharpfit.density.model.kernels import KERNELS, get_run_offsets
from sharpfit.density.model.mixture import KernelSum, is_outside

# Integrating out a truncated column cuts a component into at most this many slabs, and a mixture
# into about this many components.
_MAX_SLABS = 32
_MAX_COMPONENTS = 8000


def compute_marginal(density: Density, kept: Sequence[int]) -> Density:
    """Return the density of the columns with the indices `kept`, in that order."""
    if len(density.low) == 1:
        return density
    kept = list(kept)
    components = density.components
    dropped = [axis for axis in range(len(density.low)) if axis not in kept]
    weights = components.weights
    centers = components.centers
    if components.is_full_covariance:
        covariances = components.widths @ components.widths.mT
        for axis in dropped:
            bounds = components.low[axis], components.high[axis]
            weights, centers, covariances = _truncate_axis(
                weights, centers, covariances, axis, kept, bounds
            )
        factors = _factor_covariances(covariances[:, kept][:, :, kept])
        widths = factors if len(kept) > 1 else factors[:, 0]
    else:
        box = np.array([components.low, components.high])[:, None, dropped]
        limits = (box - centers[:, dropped]) / components.widths[:, dropped]
        below, through = KERNELS[components.kernel].cdf(limits)
        weights = weights * (through - below).prod(axis=1)
        widths = components.widths[:, kept]
    marginal = _select_columns(density, kept, centers[:, kept], widths, weights)
    histograms = tuple(density.histograms[axis] for axis in kept) if density.histograms else ()
    return replace(marginal, histograms=histograms)


def compute_conditional(density: Density, given: Sequence[int], values: np.ndarray) -> Density:
    """Return the density of the other columns where the columns `given` equal `values`."""
    given = list(given)
    kept = [axis for axis in range(len(density.low)) if axis not in given]
    values = wrap_periodic(values[None], density.low[given], density.periods[given])
    is_given = np.isin(np.arange(len(density.low)), given)
    components = unroll_periods(density.components, density.low, density.periods * is_given)
    offsets = values - components.centers[:, given]
    centers = components.centers[:, kept]
    if components.is_full_covariance:
        order = given + kept
        covariances = (components.widths @ components.widths.mT)[:, order][:, :, order]
        factors = _factor_covariances(covariances)
        size = len(given)
        whitened = np.linalg.solve(factors[:, :size, :size], offsets[:, :, None])
        centers = centers + (factors[:, size:, :size] @ whitened)[:, :, 0]
        widths = factors[:, size:, size:] if len(kept) > 1 else factors[:, size:, size]
        standard = whitened[:, :, 0]
        scales = np.diagonal(factors, axis1=1, axis2=2)[:, :size]
    else:
        widths = components.widths[:, kept]
        scales = components.widths[:, given]
        standard = offsets / scales
    log_heights = (KERNELS[components.kernel].log_pdf(standard) - np.log(scales)).sum(axis=1)
    if is_outside(values, components.low[given], components.high[given])[0]:
        log_heights[:] = -np.inf
    # The background's value at `values` competes with the components' for the conditional mass.
    log_background = _select_background(density.background, given).compute_log_pdf(values)[0]
    log_heights += np.log((1 - density.background.weight) / density.mass)
    log_unit = logsumexp(np.append(log_heights, log_background))
    weights = components.weights * np.exp(log_heights - log_unit)
    if not weights.max() > 1e-100:
        raise ValueError(f"The fitted density has no mass near {values[0].tolist()}.")
    background_odds = np.exp(log_background - log_unit)
    conditional = _select_columns(density, kept, centers, widths, weights, background_odds)
    point_masses = []
    for axis, recording in enumerate(conditional.recordings):
        points = sorted(
            (point for point in conditional.point_masses if point.column == axis),
            key=lambda point: point.value,
        )
        if points:
            cdf = compute_marginal(conditional, [axis]).univariate.compute_cdf
            masses = cdf(recording.values) - cdf(np.nextafter(recording.values, -np.inf))
            point_masses += [
                replace(point, mass=max(float(mass), 1e-300))
                for point, mass in zip(points, masses, strict=True)
            ]
    return replace(conditional, point_masses=tuple(point_masses))


def _truncate_axis(
    weights: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    axis: int,
    kept: list[int],
    bounds: tuple[float, float],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Approximate Gaussians truncated along `axis` by untruncated ones, for the `kept` columns.

    Each is cut into slabs whose moments are matched. A stronger correlation needs thinner slabs.
    """
    stds = np.sqrt(covariances[:, axis, axis])
    low, high = (np.clip((bound - means[:, axis]) / stds, -8, 8) for bound in bounds)
    is_truncated = (low > -4.5) | (high < 4.5)
    if not is_truncated.any():
        return weights, means, covariances
    slopes = covariances[:, axis] / stds[:, None]
    correlations = (slopes**2 / np.diagonal(covariances, axis1=1, axis2=2))[:, kept].max(axis=1)
    start = np.maximum(low, np.minimum(high - 1, -3.5))
    stop = np.minimum(high, np.maximum(low + 1, 3.5))
    counts = np.ceil((stop - start) * np.sqrt(correlations / np.maximum(1 - correlations, 1e-9)))
    max_slabs = np.clip(_MAX_COMPONENTS // len(weights), 1, _MAX_SLABS)
    counts = np.clip(counts * is_truncated, 1, max_slabs).astype(np.int64)
    parents = np.repeat(np.arange(len(weights)), counts)
    indices = get_run_offsets(counts)
    cuts = start[parents] + ((stop - start) / counts)[parents] * np.array([indices, indices + 1])
    cuts[0] = np.where(indices == 0, low[parents], cuts[0])
    cuts[1] = np.where(indices == counts[parents] - 1, high[parents], cuts[1])
    masses = np.maximum(ndtr(cuts[1]) - ndtr(cuts[0]), 1e-15)
    heights = np.exp(KERNELS["gaussian"].log_pdf(cuts)) / masses
    shifts = np.clip(heights[0] - heights[1], *cuts)
    variances = np.clip(1 + cuts[0] * heights[0] - cuts[1] * heights[1] - shifts**2, 1e-6, 1)
    slopes = slopes[parents]
    outer = slopes[:, :, None] * slopes[:, None]
    covariances = covariances[parents] - (1 - variances)[:, None, None] * outer
    return weights[parents] * masses, means[parents] + shifts[:, None] * slopes, covariances


def _factor_covariances(covariances: np.ndarray) -> np.ndarray:
    """Return Cholesky factors (k, d, d), with a ridge against rounding errors."""
    return np.linalg.cholesky(covariances * (1 + 1e-12 * np.eye(covariances.shape[1])))


def _select_background(background: Background, columns: list[int]) -> Background:
    fields = ("center", "width", "low", "high")
    return Background(background.weight, *(getattr(background, name)[columns] for name in fields))


def _select_columns(
    density: Density,
    kept: list[int],
    centers: np.ndarray,
    widths: np.ndarray,
    weights: np.ndarray,
    background_odds: float | None = None,
) -> Density:
    """Return the density of the `kept` columns with new components.

    `background_odds` is the background's mass on the scale of `weights`. None keeps its weight.
    """
    box = density.components.low[kept], density.components.high[kept]
    components = KernelSum(density.components.kernel, centers, widths, weights, *box)
    sizes = np.abs(components.masses)
    components = components.take(sizes >= 1e-14 * sizes.max())
    steps = density.integer_steps
    selected = make_normalized_density(
        components,
        _select_background(density.background, kept),
        density.periods[kept],
        point_masses=tuple(
            replace(point, column=kept.index(point.column))
            for point in density.point_masses
            if point.column in kept
        ),
        integer_steps=tuple(steps[axis] for axis in kept) if steps else (),
        discrete_columns=tuple(kept.index(c) for c in density.discrete_columns if c in kept),
    )
    if background_odds is None:
        return selected
    weight = np.clip(background_odds / (background_odds + selected.mass), 1e-300, 1 - 1e-12)
    return replace(selected, background=replace(selected.background, weight=float(weight)))

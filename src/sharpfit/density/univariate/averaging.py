"""Averages the mixtures that the search visits, and expresses the result in Gaussians."""

import numpy as np
from scipy.special import expit

from sharpfit.density.config import UNIVARIATE, SearchEffort
from sharpfit.density.univariate.approximation import approximate_with_gaussians
from sharpfit.density.univariate.families import NORMAL, Histogram, compute_bin_probabilities
from sharpfit.density.univariate.search import Fit, search_mixtures


def fit_histogram(histogram: Histogram, is_heaped: bool, n_jobs: int | None) -> np.ndarray:
    """Return Gaussians as rows of (probability within the histogram, centre, width)."""
    total = histogram.counts.sum()
    visited = search_mixtures(histogram, is_heaped, n_jobs)
    fits, weights = _select_fits(visited, UNIVARIATE.get_effort(total))
    # A mixture that explains the counts has a loss of about 0.5 per bin.
    max_cost = fits[0].cost - UNIVARIATE.kde_only_advantage * len(histogram.counts)
    if max_cost > len(histogram.counts) / 2:
        kde = _fit_kde(histogram, UNIVARIATE.fine_bandwidth_factors)
        if kde.cost < max_cost:
            return kde.components[:, :3] / [total, 1, 1]
    if total <= UNIVARIATE.max_small_rows:
        # A plain KDE keeps structure that is too weak to pay for components of its own.
        kde = _fit_kde(histogram, UNIVARIATE.kde_bandwidth_factors)
        advantage = fits[0].cost - kde.cost - UNIVARIATE.kde_penalty
        weight = UNIVARIATE.max_kde_weight * expit(advantage / UNIVARIATE.temperature)
        if weight > UNIVARIATE.min_weight:
            fits = [*fits, kde]
            weights = np.append((1 - weight) * weights, weight)
    mixtures = [
        (fit.family, fit.components * [weight, 1, 1, 1])
        for fit, weight in zip(fits, weights, strict=True)
    ]
    gaussians = approximate_with_gaussians(histogram, mixtures)
    return gaussians / [gaussians[:, 0].sum(), 1, 1]


def _select_fits(fits: list[Fit], effort: SearchEffort) -> tuple[list[Fit], np.ndarray]:
    """Return the distinct fits with a non-negligible weight, and their weights."""
    sizes = np.array([len(fit.components) for fit in fits])
    costs = np.array([fit.cost for fit in fits]) + effort.averaging_penalty * np.log(sizes)
    order = np.argsort(costs, kind="stable")
    excess = costs[order] - costs[order[0]]
    # A missing component does more harm than a needless one, so larger fits decay more slowly.
    is_larger = sizes[order] > sizes[order[0]]
    temperatures = np.where(is_larger, effort.larger_temperature, UNIVARIATE.temperature)
    weights = np.exp(-excess / temperatures)
    is_kept = (np.diff(excess, prepend=-1) > 0.02) & (weights > UNIVARIATE.min_weight)
    kept = np.flatnonzero(is_kept)[: UNIVARIATE.max_averaged_fits]
    fits = [fits[index] for index in order[kept]]
    weights = weights[kept]
    # Fits of one family and size share the weight of their best, however many were visited.
    keys = [len(fit.components) + 1j * fit.family for fit in fits]
    _, best, groups = np.unique(keys, return_index=True, return_inverse=True)
    weights *= (weights[best] / np.bincount(groups, weights))[groups]
    return fits, weights / weights.sum()


def _fit_kde(histogram: Histogram, bandwidth_factors: tuple[float, ...]) -> Fit:
    """Return a kernel on every bin, with its leave-one-out loss as the cost."""
    occupied = np.flatnonzero(histogram.counts)
    counts = histogram.counts[occupied]
    total = counts.sum()
    lengths = np.diff(histogram.edges)[occupied]
    midpoints = histogram.edges[occupied] + lengths / 2
    fits = []
    for bandwidth in total**-0.2 * np.array(bandwidth_factors):
        widths = np.clip(bandwidth, histogram.min_widths[occupied], histogram.max_width)
        kernels = np.column_stack([counts, midpoints, widths, np.zeros(len(counts))])
        table = compute_bin_probabilities(histogram, NORMAL, kernels)[:, occupied]
        left_out = counts @ table - np.minimum(counts, 1) * np.diag(table)
        expected = np.maximum(left_out * total / max(total - 1, 1), 1e-3)
        fits.append(Fit(float(counts @ np.log(counts / expected)), NORMAL, kernels))
    return min(fits, key=lambda fit: fit.cost)

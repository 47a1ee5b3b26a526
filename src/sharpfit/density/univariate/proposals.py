"""The starting points of a step of the greedy search: additions, a split, and a removal.

The mixtures of all families are processed together, which divides the overhead of NumPy. They are
padded at the front with empty components, to the shape (n_mixtures, k, 4).
"""

from typing import NamedTuple

import numpy as np

from sharpfit.density.data.domain import wrap_offsets
from sharpfit.density.univariate.families import (
    NORMAL,
    PARAMETER_COUNT,
    PLATEAU,
    Histogram,
    compute_bin_probabilities,
    compute_jacobians,
)
from sharpfit.density.univariate.scoring import BACKGROUND_COUNT

_MIN_VARIANCE = 0.02
_RIDGE = 1e-9


class Candidates(NamedTuple):
    """Gaussians that may be added, with their penalties and their bin probabilities (m, n_bins)."""

    centers: np.ndarray
    widths: np.ndarray
    penalties: np.ndarray
    probabilities: np.ndarray
    squared_probabilities: np.ndarray


def get_initial_shape(family: int) -> float:
    return -0.5 if family == PLATEAU else 0.0


def make_candidates(histogram: Histogram, narrow_penalty: float, scale: float) -> Candidates:
    """Return Gaussians of dyadic widths, one width apart, next to the occupied bins."""
    is_near = np.convolve(histogram.counts, np.ones(3))[1:-1] > 0
    midpoints = ((histogram.edges[1:] + histogram.edges[:-1]) / 2)[is_near]
    min_widths = histogram.min_widths[is_near]
    max_width = max(histogram.max_width / (2 if histogram.period else 16), 3 * min_widths.min())
    widths = max_width / 2.0 ** np.arange(np.log2(max_width / min_widths.min()))
    levels, bins = np.nonzero(widths[:, None] >= 1.3 * min_widths)
    cells = np.round(midpoints[bins] / widths[levels])
    is_new = np.append(True, (cells[1:] != cells[:-1]) | (levels[1:] != levels[:-1]))
    widths = widths[levels[is_new]]
    centers = cells[is_new] * widths
    components = np.column_stack([widths, centers, widths, widths])
    table = compute_bin_probabilities(histogram, NORMAL, components)
    penalties = narrow_penalty * 0.5 * np.log1p((scale / widths) ** 2)
    return Candidates(centers, widths, penalties, table, table**2)


def propose_additions(
    histogram: Histogram,
    candidates: Candidates,
    mixtures: list[tuple[int, np.ndarray]],
    count: int,
) -> list[np.ndarray]:
    """Return `count` additions and one split (count + 1, k + 1, 4) per (family, components)."""
    size = max(len(components) for _, components in mixtures)
    padded = np.zeros((len(mixtures), size + 1, PARAMETER_COUNT))
    jacobians = np.zeros((len(mixtures), PARAMETER_COUNT, size, len(histogram.counts)))
    for index, (family, components) in enumerate(mixtures):
        padded[index, -1 - len(components) : -1] = components
        padded[index, -1, 3] = get_initial_shape(family)
        jacobians[index, :, -len(components) :] = compute_jacobians(histogram, family, components)
    parts = padded[:, :-1, :1] * jacobians[:, 0]
    expected = np.abs(parts.sum(axis=1)) + BACKGROUND_COUNT
    precisions = 3 / np.maximum(2 * expected + histogram.counts, 3 * _MIN_VARIANCE)
    basis = _orthonormalize(jacobians.reshape(len(mixtures), -1, len(expected.T)), precisions)
    residuals = histogram.counts - expected
    scores = precisions * residuals - np.vecmat(np.matvec(basis, residuals), basis)

    proposals = np.repeat(padded[:, None], count + 1, axis=1)
    chosen, amounts = _select_candidates(candidates, basis, scores, precisions, count)
    table = candidates.probabilities[chosen]
    is_covered = table > 0.1 * table.max(axis=2, keepdims=True)
    amounts = np.minimum(np.maximum(amounts, 0.1), 0.3 * (is_covered @ histogram.counts) + 1)
    # The components that overlap a new one lose the count that it takes.
    overlaps = table @ (parts * precisions[:, None]).mT
    taken = np.minimum(amounts, np.matvec(is_covered, expected)) / (overlaps.sum(axis=2) + 1e-100)
    max_losses = padded[:, None, :-1, 0] / 2
    proposals[:, :-1, :-1, 0] -= np.minimum(taken[..., None] * overlaps, max_losses)
    proposals[:, :-1, -1, 0] = amounts
    proposals[:, :-1, -1, 1] = candidates.centers[chosen]
    proposals[:, :-1, -1, 2] = candidates.widths[chosen]

    misfits = np.matvec(parts, scores**2 - precisions)
    worst = np.arange(len(mixtures)), np.where(padded[:, :-1, 2] > 0, misfits, -np.inf).argmax(1)
    weights = histogram.counts * np.minimum(np.maximum(parts[worst] / expected, 1e-30), 1)
    splits = proposals[:, -1]
    splits[:, :, :3][worst], splits[:, -1, :3] = _split_rows(histogram, padded[worst], weights)
    splits[:, :, 3][worst] = padded[:, -1, 3]
    return [
        proposal[:, size - len(components) :]
        for proposal, (_, components) in zip(proposals, mixtures, strict=True)
    ]


def propose_removal(histogram: Histogram, family: int, components: np.ndarray) -> np.ndarray:
    """Return all `components` (k, 4) but the one with the smallest Wald statistic."""
    counts = components[:, 0]
    table = compute_bin_probabilities(histogram, family, components)
    information = table / np.maximum(counts @ table, _MIN_VARIANCE) @ table.T
    information.flat[:: len(counts) + 1] = information.diagonal() * (1 + _RIDGE) + 1e-12
    covariance = np.linalg.inv(information)
    removed = (counts**2 / covariance.diagonal()).argmin()
    shifts = covariance[removed] * (counts[removed] / covariance[removed, removed])
    proposal = components.copy()
    proposal[:, 0] -= np.minimum(shifts, counts / 2)
    return proposal[np.arange(len(counts)) != removed]


def _orthonormalize(vectors: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of `vectors` (f, p, n_bins), multiplied by `precisions`."""
    weighted = vectors * precisions[:, None]
    gram = weighted @ vectors.mT
    diagonal = np.einsum("fii->fi", gram)
    diagonal += _RIDGE * diagonal + 1e-20 * diagonal.max(axis=1, keepdims=True) + 1e-100
    return np.linalg.inv(np.linalg.cholesky(gram)) @ weighted


def _select_candidates(
    candidates: Candidates,
    basis: np.ndarray,
    scores: np.ndarray,
    precisions: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and the counts (f, count) of dissimilar candidates, by the score test."""
    table = candidates.probabilities.T
    gradients = scores @ table
    totals = precisions @ candidates.squared_probabilities.T + 1e-30
    products = (basis.reshape(-1, len(table)) @ table).reshape(*basis.shape[:2], -1)
    explained = np.einsum("fpm,fpm->fm", products, products)
    amounts = np.maximum(gradients, 0) / (np.maximum(totals - explained, 0) + 2e-3 * totals)
    gains = np.where(gradients > 0, amounts * gradients / 2 - candidates.penalties, -np.inf)
    centers = candidates.centers
    widths = candidates.widths
    chosen = np.empty((len(basis), count), np.int64)
    chosen[:, 0] = gains.argmax(axis=1)
    for index in range(1, count):
        best = chosen[:, index - 1, None]
        is_similar = np.abs(centers - centers[best]) < widths + widths[best]
        gains[is_similar & (widths > widths[best] / 3) & (widths < 3 * widths[best])] = -np.inf
        chosen[:, index] = gains.argmax(axis=1)
    return chosen, amounts[np.arange(len(basis))[:, None], chosen]


def _split_rows(histogram: Histogram, components: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (count, centre, width) of the rows on each side of their mean, as (2, f, 3).

    `weights` (f, n_bins) are the counts that belong to each of `components` (f, 4).
    """
    offsets = (histogram.edges[1:] + histogram.edges[:-1]) / 2 - components[:, 1:2]
    offsets = wrap_offsets(offsets, histogram.period)
    totals = weights.sum(axis=1)
    is_above = offsets > (np.vecdot(weights, offsets) / (totals + 1e-300))[:, None]
    sides = np.array([~is_above, is_above]) * weights
    counts = sides.sum(axis=2) + 1e-6 * totals + 1e-300
    means = np.vecdot(sides, offsets) / counts
    stds = np.sqrt(np.maximum(np.vecdot(sides, offsets**2) / counts - means**2, 0))
    children = np.array([counts, components[:, 1] + means, 1.15 * stds + 1e-3 * components[:, 2]])
    return children.transpose(1, 2, 0)

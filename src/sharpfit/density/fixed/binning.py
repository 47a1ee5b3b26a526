"""Merges the Gaussian kernels of one column into one component per cell of a fine grid."""

from functools import partial

import numpy as np

from sharpfit.density.data.chunks import Block, ChunkedRows
from sharpfit.density.data.domain import Domain
from sharpfit.density.data.subsample import merge_equal_rows
from sharpfit.density.model.mixture import KernelSum


def _sum_cell_moments(origin: np.ndarray, step: np.ndarray, block: Block) -> tuple[np.ndarray, ...]:
    """Return the occupied cells and their moments of order 0 to 2, which add over blocks."""
    position = (block.points[:, 0] - origin) * (1 / step)
    cells = np.floor(position)
    weights = block.get_weights()
    offsets = position - cells
    moments = (weights, weights * offsets, weights * offsets**2)
    if np.ptp(cells) > 4 * len(cells):
        return merge_equal_rows(cells[:, None], *moments)
    indices = (cells - cells.min()).astype(np.int64)
    sums = [np.bincount(indices, moment) for moment in moments]
    occupied = np.flatnonzero(sums[0])
    return (occupied + cells.min())[:, None], *(moment[occupied] for moment in sums)


def _merge_cell_moments(parts: list) -> tuple[np.ndarray, ...]:
    return merge_equal_rows(*map(np.concatenate, zip(*parts, strict=True)))


def _make_components(
    sums: tuple[np.ndarray, ...],
    origin: np.ndarray,
    step: np.ndarray,
    bandwidth: np.ndarray,
    domain: Domain,
) -> KernelSum:
    """Return one component per cell, with the mean and variance of the kernels that it replaces."""
    index, weights, first, second = sums
    mean = first / weights
    bounds = domain.bounds
    centers = np.clip(origin + (index + mean[:, None]) * step, *bounds)
    widths = np.hypot(bandwidth, step * np.sqrt(np.maximum(second / weights - mean**2, 0)))
    return KernelSum("gaussian", centers, widths[:, None], weights / weights.sum(), *bounds)


def bin_rows(
    rows: ChunkedRows, origin: np.ndarray, bandwidth: np.ndarray, domain: Domain, cells: int
) -> KernelSum:
    """Bin all rows in one pass, with `cells` cells per bandwidth."""
    step = bandwidth / cells
    sums = rows.reduce_blocks(
        partial(_sum_cell_moments, origin, step), "Binning rows", _merge_cell_moments
    )
    return _make_components(sums, origin, step, bandwidth, domain)


def bin_points(
    points: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, domain: Domain, cells: int
) -> KernelSum:
    """Like `bin_rows`, for centred points in memory."""
    origin = np.zeros(1)
    step = bandwidth / cells
    sums = _sum_cell_moments(origin, step, Block(points, weights, 0))
    return _make_components(sums, origin, step, bandwidth, domain)

"""The images behind a map: which pixels are drawn, their values, and the shading of borders."""

from collections.abc import Callable

import numpy as np

#: Maps the row and column indices of pixels to their values and regions.
type PixelFunction = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | int]]

_CELL_PIXELS = 4
# The largest range of an interpolated cell's corners, as a fraction of the range of all corners.
_MAX_CELL_RANGE = 0.05


def sample_adaptively(
    evaluate: PixelFunction, is_drawn: np.ndarray, nearest_row: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return images of the values and the regions, with NaN and -1 outside `is_drawn`.

    A cell of pixels is interpolated from its corners, unless they differ much in value, differ in
    region, or each have another `nearest_row`, so that the rows resolve detail inside the cell.
    """
    values = np.full(is_drawn.shape, np.nan)
    regions = np.full(is_drawn.shape, -1)

    def fill_pixels(mask: np.ndarray) -> None:
        if mask.any():
            values[mask], regions[mask] = evaluate(*np.nonzero(mask))

    knots = [np.append(np.arange(0, size - 1, _CELL_PIXELS), size - 1) for size in values.shape]
    lattice = np.ix_(*knots)
    is_knot = np.zeros(values.shape, bool)
    is_knot[lattice] = True
    fill_pixels(is_knot & is_drawn)
    corner_values, corner_regions, corner_rows = (
        np.lib.stride_tricks.sliding_window_view(image[lattice], (2, 2)).transpose(2, 3, 0, 1)
        for image in (values, regions, nearest_row)
    )
    value_range = np.fmax.reduce(values, axis=None) - np.fmin.reduce(values, axis=None)
    is_smooth = np.ptp(corner_values, axis=(0, 1)) <= _MAX_CELL_RANGE * value_range
    is_smooth &= np.ptp(corner_regions, axis=(0, 1)) == 0
    is_smooth &= ~np.diff(np.sort(np.concatenate(corner_rows), axis=0), axis=0).all(axis=0)

    rows, columns = np.nonzero(is_drawn & ~is_knot)
    positions = [
        np.interp(pixels, axis, np.arange(len(axis)))
        for pixels, axis in zip((rows, columns), knots, strict=True)
    ]
    cell = np.minimum(np.array(positions, int), np.array(is_smooth.shape)[:, None] - 1)
    weights = np.array([1 - (fractions := positions - cell), fractions])
    values[rows, columns] = np.einsum(
        "ijk,ik,jk->k", corner_values[:, :, *cell], weights[:, 0], weights[:, 1]
    )
    regions[rows, columns] = corner_regions[0, 0, *cell]
    needs_evaluation = np.zeros(values.shape, bool)
    needs_evaluation[rows, columns] = ~is_smooth[*cell]
    fill_pixels(needs_evaluation)
    return values, regions


def fill_from_nearest(row_index: np.ndarray) -> np.ndarray:
    """Assign each empty pixel to the nearest row within 1.4 times the rows' spacing."""
    from scipy.ndimage import distance_transform_edt

    distance, nearest = distance_transform_edt(row_index < 0, return_indices=True)
    filled_count = max(1, int(np.sum(row_index >= 0)))
    radius = max(row_index.shape) / 20
    for _ in range(3):  # fixed-point iteration for the spacing within the occupied area
        radius = np.clip(1.4 * np.sqrt(np.sum(distance <= radius) / filled_count), 2.5, radius)
    # Dilation followed by erosion closes the random holes between rows.
    covered = distance <= 2 * radius
    if not covered.all():
        covered = distance_transform_edt(covered) >= radius
    return np.where(covered, row_index[tuple(nearest)], -1)


def compute_border_shade(regions: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return each pixel's brightness: 1 inside a region, lower for a larger jump at a border."""
    shade = np.ones(regions.shape)
    for near, far in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        border = (regions[near] != regions[far]) & (regions[near] >= 0) & (regions[far] >= 0)
        jump = np.abs(levels[near] - levels[far])[border]
        shade[near][border] = np.interp(jump, [0, 0.15], [0.6, 0.3])
    return shade

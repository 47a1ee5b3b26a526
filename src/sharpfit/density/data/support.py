"""Detects undeclared hard edges, where the data stop at a positive density."""

import numpy as np

from sharpfit.density.config import SUPPORT
from sharpfit.density.data.chunks import SAMPLE_SIZE, ChunkedRows
from sharpfit.density.data.domain import Domain
from sharpfit.density.data.subsample import Subsample


def find_support(rows: ChunkedRows, sample: Subsample) -> Domain:
    """Return the domain, shrunk to just beyond the data on each side with a hard edge."""
    low = rows.domain.low.copy()
    high = rows.domain.high.copy()
    count = len(sample.points)
    for axis in np.flatnonzero(rows.domain.periods == 0):
        ties = sample.ties[axis]
        has_few_levels = ties.resolutions.any() and len(ties.values) < SUPPORT.min_levels
        if ties.is_discrete or (len(low) > 1 and has_few_levels):
            continue
        order = np.argsort(sample.dequantized[:, axis], kind="stable")
        # Multiplying by `sign` turns the upper side into a lower one.
        for sign, limits, extremes in ((1, low, rows.minimum), (-1, high, rows.maximum)):
            outermost = order[::sign][: int(SUPPORT.row_factor * np.sqrt(count))]
            values = sign * sample.dequantized[outermost, axis]
            extreme = sign * extremes[axis]
            row = ties.find_values(extremes[axis, None])[1]
            half_cell = float(ties.get_cell_widths()[row].sum() / 2)
            distances = values - min(extreme - half_cell, values[0])
            spacing = distances[len(distances) // 2] / (len(distances) / 2)
            spacing *= min(1, SAMPLE_SIZE / rows.count)
            is_count_zero = sign == 1 and extreme == 0 and ties.integer_step
            if is_count_zero or ties.point_fractions[row].any():
                edge = extreme - half_cell
            elif count >= SUPPORT.min_rows and _is_hard_edge(
                distances, sample.weights[outermost], len(low)
            ):
                edge = extreme - max(half_cell, SUPPORT.margin * spacing)
            else:
                continue
            if edge - 3 * spacing > sign * limits[axis]:
                limits[axis] = sign * edge
    return Domain(low, high, rows.domain.periods)


def _is_hard_edge(distances: np.ndarray, weights: np.ndarray, column_count: int) -> bool:
    """Test whether the number of rows within a distance of the end grows linearly with it."""
    count = len(distances)
    if distances[-1] <= 0:
        return False
    logs = np.log(distances[-1] / np.maximum(distances[1:-1], distances[-1] / count**2))
    # Hill's estimate of 1 / exponent. The exponent is 1 at a jump and 2 at a corner.
    inverse_exponent = logs @ weights[1:-1] / weights[1:-1].sum()
    min_score = SUPPORT.min_score + np.log(column_count)
    is_not_corner = 2 * inverse_exponent > 1 + min_score / np.sqrt(count)
    return bool(is_not_corner and inverse_exponent * SUPPORT.max_exponent > 1)

"""Approximates an average of mixtures by few Gaussians, the form in which models are stored.

The candidates lie on grids whose spacing follows the finest nearby feature. Matching pursuit
selects among them, with signed weights, until the error is far below the sampling noise.
"""

from bisect import bisect_right

import numpy as np

from sharpfit.density.univariate.families import (
    LAPLACE,
    LOGISTIC,
    PLATEAU,
    TRIANGLE_HALF_BASE,
    TRIANGULAR,
    Histogram,
    compute_bin_probabilities,
)
from sharpfit.density.univariate.pursuit import run_matching_pursuit

# The grid spacing grows by at most this much per unit of distance.
_MAX_SPACING_SLOPE = 0.15
_CORNER_SPACING = 0.04
# Feature positions, in standard units of each family.
_NORMAL_OFFSETS = np.array([-5, -3.5, -2.7, -2, -1.3, -0.5, 0.5, 1.5, 2.5, 3.5, 4.5, 5.5])
_LOGISTIC_OFFSETS = np.array([-9, -6, -3.5, -2.7, -2, -1.3, -0.5, 0.5, 1.5, 3, 5.5, 9])
_LAPLACE_OFFSETS = np.array([-10, -5, -2, 0, 2, 5, 10])
_PLATEAU_OFFSETS = np.array([-5, -2.5, -0.8, 0.8, 2.5])
# The tolerance per component is the smaller of a relative error and an addition to Pearson's chi-
# squared.
_RELATIVE_ERROR = 2e-3
_CHI_SQUARED = 0.1


def approximate_with_gaussians(
    histogram: Histogram, mixtures: list[tuple[int, np.ndarray]]
) -> np.ndarray:
    """Return rows of (count, centre, width) whose sum matches the (family, components) pairs."""
    size = len(mixtures[0][1])
    mixtures = [
        (family, np.concatenate([components for other, components in mixtures if other == family]))
        for family in sorted({family for family, _ in mixtures})
    ]
    positions, spacings = np.hstack([_locate_features(*mixture) for mixture in mixtures])
    centers, widths = _make_graded_grid(histogram, positions, spacings)
    ends = histogram.edges[[0, -1]]
    margins = [centers[0] - widths[0] * np.arange(9), centers[-1] + widths[-1] * np.arange(9)]
    cuts = np.concatenate([centers, centers + widths / 2, *margins, ends])
    edges = np.unique(np.clip(cuts, *ends))
    fine = histogram._replace(edges=edges, counts=np.zeros(len(edges) - 1))
    target = np.zeros(len(edges) - 1)
    for family, components in mixtures:
        target += components[:, 0] @ compute_bin_probabilities(fine, family, components)
    grid = np.column_stack([widths, centers, widths, 0 * widths])
    grids = [grid[:: int(factor)] * [1, 1, factor, 1] for factor in (1, 1.5, 2.2, 3.3)]
    fitted = np.concatenate([components for _, components in mixtures])
    # The averaged fits repeat each feature, so one of every group of similar components is enough.
    levels = np.round(4 * np.log2(fitted[:, 2]))
    cells = np.round(fitted[:, 1] / 2 ** (levels / 4 - 1))
    candidates = np.concatenate([*grids, fitted[np.unique(cells + 1j * levels, True)[1]]])
    distances = np.abs(np.clip(candidates[:, 1], *ends) - candidates[:, 1])
    candidates = candidates[distances < 2.1 * candidates[:, 2]]
    # Chi-squared weights keep the tails accurate too.
    weights = (np.abs(target) + 0.02) ** -0.5
    tolerance = min(_CHI_SQUARED, _RELATIVE_ERROR**2 * target.sum()) * size
    fine = fine._replace(counts=target)
    chosen, counts = run_matching_pursuit(fine, candidates, weights, tolerance)
    return np.column_stack([counts, candidates[chosen, 1:3]])


def _locate_features(family: int, components: np.ndarray) -> np.ndarray:
    """Return positions along the components and the grid spacing that each needs, as (2, m)."""
    _, centers, widths, shapes = components.T[:, :, None]
    if family == PLATEAU:
        edge_widths = np.exp(shapes)
        outward = np.sqrt(3 * (1 - edge_widths**2)) - edge_widths * _PLATEAU_OFFSETS
        offsets = np.hstack([-outward, outward])
        spacings = 0.5 * edge_widths * np.ones_like(offsets)
    elif family == TRIANGULAR:
        corners = np.array([-1.1, -1, 0, 1, 1.1])
        offsets = TRIANGLE_HALF_BASE * (corners + shapes * (corners == 0))
        spacings = _CORNER_SPACING * np.ones_like(offsets)
    elif family == LAPLACE:
        scales = 1 + shapes * np.sign(_LAPLACE_OFFSETS)
        offsets = scales * _LAPLACE_OFFSETS
        spacings = np.where(offsets == 0, _CORNER_SPACING, 0.7) * scales
    else:
        standard = _LOGISTIC_OFFSETS if family == LOGISTIC else _NORMAL_OFFSETS
        roots = np.maximum(1 + shapes * standard / 4, 0)
        is_symmetric = np.abs(shapes) < 1e-6
        offsets = np.where(is_symmetric, standard, (roots**4 - 1) / (shapes + is_symmetric))
        spacings = 0.4 * np.maximum(roots**3, 0.05)
    return np.array([(centers + widths * offsets).ravel(), (widths * spacings).ravel()])


def _make_graded_grid(
    histogram: Histogram, positions: np.ndarray, spacings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return points that span the features, and their slowly varying spacing."""
    low, high = histogram.edges[[0, -1]]
    if period := histogram.period:
        positions = low + (positions - low) % period
        positions = np.concatenate([positions - period, positions, positions + period])
        spacings = np.tile(spacings, 3)
    nodes = np.append(positions, np.linspace(low, high, 9))
    order = np.argsort(nodes, kind="stable")
    nodes = nodes[order]
    spacings = np.append(spacings, np.full(9, (high - low) / 8))[order]
    spacings = _limit_slope(nodes, spacings)
    # A bound truncates the Gaussians, so the grid extends two steps beyond it.
    margins = np.interp([low, high], nodes, spacings) * (0 if period else 2)
    ends = np.clip([low - margins[0], high + margins[1]], positions.min(), positions.max())
    points = _place_grid_points(nodes, spacings, *ends)
    if period:
        points = low + (points - low) * period / (points[-1] - low)
    return points[:-1], np.diff(points)


def _limit_slope(nodes: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Return the largest values below `spacings` whose slope along sorted `nodes` is limited."""
    ramp = _MAX_SPACING_SLOPE * nodes
    rising = np.minimum.accumulate(spacings - ramp) + ramp
    falling = np.minimum.accumulate((spacings + ramp)[::-1])[::-1] - ramp
    return np.maximum(np.minimum(rising, falling), 1e-15 * np.abs(nodes) + 1e-100)


def _place_grid_points(
    nodes: np.ndarray, spacings: np.ndarray, start: float, stop: float
) -> np.ndarray:
    """Step from `start` to at least `stop`, by at most `spacings` at the sorted `nodes`.

    Between two nodes the step grows and then shrinks at the maximum slope.
    """
    # Python floats are several times faster here than NumPy's.
    positions = [-np.inf, *nodes.tolist(), np.inf]
    steps = [0.0, *spacings.tolist(), 0.0]
    points = [x := float(start)]
    while x < stop or len(points) < 2:
        after = bisect_right(positions, x)
        rising = steps[after - 1] + _MAX_SPACING_SLOPE * (x - positions[after - 1])
        x += min(rising, steps[after] + _MAX_SPACING_SLOPE * (positions[after] - x))
        points.append(x)
    return np.array(points)

"""Keeps a fitted cdf within the Kolmogorov band of the training rows."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import ndtr
from sklearn.exceptions import ConvergenceWarning

from sharpfit.density.config import UNIVARIATE
from sharpfit.density.model.distribution import Density
from sharpfit.density.univariate.histogram import EmpiricalCdf

_BASIS_SIZES = (6, 12, 24, 48, 96, 192)
_MAX_CONSTRAINTS = 600


class _Band:
    """Lower limits on the cdf and on its negative, at and just below each checked value."""

    def __init__(self, empirical: EmpiricalCdf, size: float) -> None:
        values, below, through = empirical
        half_tie = (through - below).max() / 2
        sizes = np.array([size, min(size, UNIVARIATE.max_band_rows)])
        self.width, gap_width = UNIVARIATE.kolmogorov_quantile / np.sqrt(sizes) + half_tie
        self.points = np.append(values, np.nextafter(values, -np.inf))
        lower = np.append(through, below) - self.width
        upper = lower + 2 * self.width
        # By monotonicity, these limits also cover the values between two checked ones.
        count = len(values)
        lower[:count] = np.maximum(lower[:count], np.append(below[1:], 1) - gap_width)
        upper[count:] = np.minimum(upper[count:], np.append(0, through[:-1]) + gap_width)
        self.limits = np.append(lower, -upper)

    def compute_slack(self, density: Density) -> np.ndarray:
        """Return the margin of each constraint, which is negative where it is violated."""
        # Without cells the cdf is continuous, so it equals its left limit.
        repeats = 2 if density.recordings[0].is_identity else 1
        points = self.points[: len(self.points) // repeats]
        levels = np.tile(density.univariate.compute_cdf(points), repeats)
        return np.append(levels, -levels) - self.limits


def enforce_band(
    gaussians: np.ndarray,
    build: Callable[[np.ndarray, bool], Density],
    empirical: EmpiricalCdf,
    point_masses: np.ndarray,
    size: float,
) -> Density:
    """Return the density of `gaussians`, with the smoothest correction that enters the band.

    `gaussians` has rows of (probability, centre, width), and `build(gaussians, has_tails)` turns
    them into a density. `point_masses` is the point mass at each of `empirical.values`, and `size`
    the number of rows.
    """
    band = _Band(empirical, size)
    density = build(gaussians, True)
    slack = band.compute_slack(density)
    if slack.min() >= 0:
        return density
    values, below, through = empirical
    positions = np.append(values, (values[1:] + values[:-1]) / 2)
    masses = np.append(through - below - point_masses, below[1:] - through[:-1])
    order = np.argsort(positions, kind="stable")
    order = order[masses[order] > 1e-12]
    if len(order) < 2:
        return density
    positions = positions[order]
    masses = masses[order] / masses[order].sum()

    def propose_corrections() -> Iterator[np.ndarray]:
        for basis_size in _BASIS_SIZES:
            basis = _group_masses(positions, masses, basis_size, 0.9)
            weights = _solve_least_correction(basis, band, density, slack)
            if (np.abs(weights) <= basis[:, 0]).all():
                yield np.concatenate([gaussians, np.column_stack([weights, basis[:, 1:]])])
        # Narrow kernels on the data themselves are within the band, so a mixture with them is too.
        for overlap in (0.55, 0.25, 0.02):
            kernels = _group_masses(positions, masses, 0, overlap)
            if density.periods[0] and overlap < 0.1:
                # The half of a kernel that wraps around would count at the other end of the cdf.
                margins = 4 * kernels[:, 2]
                kernels[:, 1] = kernels[:, 1].clip(density.low + margins, density.high - margins)
            gains = (band.compute_slack(build(kernels, False)) - slack)[slack < 0]
            weight = 1.05 * (-slack[slack < 0] / np.maximum(gains, 1e-12)).max() + 0.002
            if weight < 1:
                yield np.concatenate([gaussians * [1 - weight, 1, 1], kernels * [weight, 1, 1]])
        yield kernels

    for corrected in propose_corrections():
        for has_tails in (True, False) if density.tails else (False,):
            if band.compute_slack(candidate := build(corrected, has_tails)).min() >= 0:
                return candidate
    excess = -band.compute_slack(candidate).min()
    message = f"The fitted cdf lies up to {excess:.2g} outside the Kolmogorov band of the rows."
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return candidate


def _solve_least_correction(
    basis: np.ndarray, band: _Band, density: Density, slack: np.ndarray
) -> np.ndarray:
    """Return signed weights of `basis` that sum to 0 and satisfy the tightest constraints.

    They minimise sum(weight ** 2 / probability): a least distance problem, whose dual is a
    non-negative least squares problem. They are infinite if the constraints are infeasible.
    """
    from scipy.optimize import nnls

    rows = np.flatnonzero(slack < max(band.width, -slack.min()))
    parts = np.array_split(rows, min(len(rows), _MAX_CONSTRAINTS))
    rows = np.array([part[np.argmin(slack[part])] for part in parts])
    probabilities, centers, widths = basis.T
    ends = np.append(density.body.low, density.body.high)
    x = density.recordings[0].get_threshold(band.points[rows % len(band.points)])
    shifts = density.periods * np.arange(-1, 2)[:, None, None] if density.periods[0] else [[[0]]]
    levels = ndtr((np.append(np.clip(x, *ends), ends)[:, None] + shifts - centers) / widths).sum(0)
    levels = (levels[:-2] - levels[-2]) / np.maximum(levels[-1] - levels[-2], 1e-12)
    levels -= (levels @ probabilities)[:, None]
    signs = np.where(rows < len(band.points), 1, -1)[:, None]
    roots = np.sqrt(probabilities)
    # The margin absorbs the effects that are not linear, such as the truncation at zero.
    targets = 0.02 - slack[rows] / band.width
    system = np.vstack([(signs * density.body_probability * levels * roots).T, targets])
    unit = np.eye(len(system))[-1]
    try:
        residual = system @ nnls(system, unit, maxiter=50 * len(rows))[0] - unit
    except RuntimeError:  # The iteration limit; the caller then tries its next correction.
        return np.full(len(basis), np.inf)
    if residual[-1] > -1e-12:
        return np.full(len(basis), np.inf)
    weights = -band.width * roots * residual[:-1] / residual[-1]
    return weights - weights.sum() * probabilities


def _group_masses(
    positions: np.ndarray, masses: np.ndarray, group_count: int, overlap: float
) -> np.ndarray:
    """Return one Gaussian for each of `group_count` groups of equal mass, or with 0 each position.

    Its width is at least `overlap` times the distance to the nearest other centre.
    """
    labels = np.arange(len(masses))
    if group_count:
        levels = np.cumsum(masses) - masses / 2
        labels = np.unique((levels * group_count).astype(np.int64), return_inverse=True)[1]
    weights = np.bincount(labels, masses)
    centers = positions[0] + np.bincount(labels, masses * (positions - positions[0])) / weights
    centers = centers if group_count else positions
    stds = np.sqrt(np.bincount(labels, masses * (positions - centers[labels]) ** 2) / weights)
    gaps = np.pad(np.diff(centers), 1, constant_values=np.ptp(positions))
    widths = np.maximum(stds, overlap * np.minimum(gaps[1:], gaps[:-1]))
    return np.column_stack([weights, centers, np.maximum(widths, 1e-150)])

"""Bandwidth selection shared by the paper's three estimators."""

from typing import Any

import numpy as np

from sharpfit.density.config import KDE
from sharpfit.density.data.subsample import Subsample


def is_cross_validated(tuning: Any) -> bool:
    if not isinstance(tuning, str) or tuning not in ("cv", "rule"):
        raise ValueError(f"tuning must be 'cv' or 'rule'; got {tuning!r}.")
    return tuning == "cv"


def parse_candidates(
    setting: Any, name: str, columns: int, zero_allowed: bool = False
) -> list[np.ndarray] | None:
    """Return the candidates of a parameter, each of shape (columns,), or None for "auto"."""
    if isinstance(setting, str) and setting == "auto":
        return None
    try:
        entries = [setting] if np.isscalar(setting) else list(setting)
        values = [np.broadcast_to(np.asarray(entry) * 1.0, columns).copy() for entry in entries]
        smallest = min(value.min() for value in values)
        if np.isfinite(values).all() and (smallest > 0 or (zero_allowed and smallest == 0)):
            return values
    except TypeError, ValueError:
        pass
    kind = "non-negative" if zero_allowed else "positive"
    raise ValueError(f"{name} must be 'auto', a {kind} number or a list of them; got {setting!r}.")


def get_silverman_factor(size: float, dimension: int) -> float:
    """Return Silverman's bandwidth for columns of unit standard deviation."""
    return (4 / ((dimension + 2) * size)) ** (1 / (dimension + 4))


def make_bandwidth_grid(
    sample: Subsample, size: float, max_factor: float, ratio: float
) -> list[np.ndarray]:
    """Return decreasing multiples of a robust rule of thumb, limited by the rounding step."""
    dimension = len(sample.scale)
    count = np.ceil(np.log(max_factor * 2 ** (1 + 4 / dimension)) / np.log(ratio))
    factors = ratio ** -np.arange(count)
    grid = np.outer(max_factor * factors, get_silverman_factor(size, dimension) * sample.scale)
    min_width = KDE.min_steps_per_bandwidth * sample.get_resolution()
    return list(np.unique(np.maximum(grid, min_width), axis=0)[::-1])


def is_past_best(grid: list[np.ndarray], losses: list[float]) -> bool:
    """Return whether a search down `grid` is far enough below its best bandwidth to stop.

    On one column, fine structure can give the loss a second minimum far below the first.
    """
    best = grid[int(np.argmin(losses))]
    last = grid[len(losses) - 1]
    return bool((best / last).max() > (11 if len(best) == 1 else 2.5))


def select_tuning_rows(sample: Subsample, limit: int) -> np.ndarray:
    """Return at most `limit` row indices in a fixed random order, excluding point masses.

    The L2 loss of a point mass is unbounded below as the bandwidth shrinks.
    """
    usable = np.ones(len(sample.points), bool)
    for column, ties in zip(sample.points.T, sample.ties, strict=True):
        usable &= ~np.isin(column, ties.point_values)
    if usable.sum() < max(10, 0.25 * len(usable) * (len(sample.ties) > 1)):
        usable[:] = True
    return np.random.default_rng(0).permutation(np.flatnonzero(usable))[:limit]


def unwrap_scalar(widths: np.ndarray) -> float | np.ndarray:
    """Return a float for one column, and otherwise the array."""
    return float(widths[0]) if len(widths) == 1 else widths

"""The map from a continuous draw to the value that would be recorded for it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sharpfit._core.validation import require


@dataclass(frozen=True)
class PointMass:
    """A value of one column that has a positive probability.

    Attributes
    ----------
    column : int
        The column's index.
    value : float
    mass : float
        The probability of exactly `value`.
    radius : float
        `pdf` spreads the mass within this distance of `value`.
    """

    column: int
    value: float
    mass: float
    radius: float

    def __post_init__(self) -> None:
        is_index = isinstance(self.column, int) and self.column >= 0
        require(is_index, f"column must be an index; got {self.column!r}.")
        require(np.isfinite([self.value, self.radius]).all(), f"{self} must be finite.")
        require(0 < self.mass <= 1 and self.radius > 0, f"{self} must have mass and radius > 0.")


@dataclass(frozen=True, eq=False)
class Recording:
    """One column's cells: intervals whose draws are all recorded as the same value.

    Each of the sorted `values` has a cell of its entry of `radii`, or if `is_discrete`, of all
    points nearest to it. With `step` > 0, any other draw is rounded to a multiple of `step`.
    """

    values: np.ndarray
    radii: np.ndarray
    step: float
    is_discrete: bool
    low: float
    high: float
    period: float

    @property
    def is_identity(self) -> bool:
        return not self.step and not len(self.values)

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper end of the cell of each of `values`."""
        if not self.is_discrete:
            return self.values - self.radii, self.values + self.radii
        # Only the cell of a value at the start of the period wraps around.
        is_wrapped = self.period and self.values[0] == self.low
        before = self.values[-1] - self.period if is_wrapped else -np.inf
        after = self.high if is_wrapped else np.inf
        ends = (np.append(before, self.values) + np.append(self.values, after)) / 2
        return ends[:-1], ends[1:]

    @cached_property
    def seam(self) -> float:
        """Draws from this point up to `high` wrap around, and are recorded as `low`."""
        if self.period and len(self.values) and self.values[0] == self.low:
            return self.cells[0][0] + self.period
        is_on_grid = self.period and self.step and self.low % self.step == 0
        return self.high - self.step / 2 if is_on_grid else np.inf

    def snap(self, x: np.ndarray) -> np.ndarray:
        """Return the recorded value of each draw."""
        if self.is_identity:
            return x
        recorded = x.copy()
        if self.step:
            first, last = self._get_grid_range()
            recorded = np.clip(np.floor(x / self.step + 0.5), first, last) * self.step
        if len(self.values):
            rows, is_inside = self.find_cells(x)
            recorded[is_inside] = self.values[rows[is_inside]]
        if self.period:
            recorded[x >= self.seam] = self.low
        return recorded

    def get_threshold(self, x: np.ndarray) -> np.ndarray:
        """Return the largest draw whose recorded value is at most `x`, ignoring the seam."""
        if self.is_identity:
            return x
        thresholds = x.copy()
        if self.step:
            first, last = self._get_grid_range()
            indices = np.clip(x, -1e300, 1e300) // self.step
            thresholds = np.where(indices < first, -np.inf, (indices + 0.5) * self.step)
            thresholds[indices >= last] = np.inf
        if len(self.values):
            rows, is_inside = self.find_cells(thresholds)
            ends = np.where(x < self.values[rows], self.cells[0][rows], self.cells[1][rows])
            thresholds[is_inside] = ends[is_inside]
        return thresholds

    def find_cells(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an index into `values` for each of `x`, and whether `x` is in that cell."""
        starts, stops = self.cells
        rows = np.maximum(np.searchsorted(starts, x, "right") - 1, 0)
        return rows, ((x >= starts[rows]) & (x <= stops[rows])) | self.is_discrete

    def _get_grid_range(self) -> tuple[float, float]:
        end = self.high / self.step
        return np.ceil(self.low / self.step), np.ceil(end) - 1 if self.period else np.floor(end)

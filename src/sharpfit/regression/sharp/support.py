"""Where the training data are, and how uncertain a prediction is beyond them."""

from dataclasses import dataclass

import numpy as np

from sharpfit._core.validation import require


@dataclass(frozen=True, eq=False)
class Support:
    #: Each column's training range; infinite if the column has none to leave.
    low: np.ndarray
    high: np.ndarray
    #: A row beyond a range by this fraction of it is outside the data.
    margin: float
    #: So is a row farther than this from every node of the field.
    max_distance: float
    #: The variance of the trend and the regions, which is unknown far beyond the ranges.
    outside_variance: float

    def __post_init__(self) -> None:
        require(self.low.shape == self.high.shape and (self.low < self.high).all(), "bad `support`")
        require(self.margin > 0 and 0 <= self.outside_variance < np.inf, "bad `support`")

    def assess_rows(self, table: np.ndarray, distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's added variance, and whether it is outside the data."""
        excess = np.abs(table - np.clip(table, self.low, self.high)) / (self.high - self.low)
        excess = np.minimum(np.fmax.reduce(excess, axis=1, initial=0) / self.margin, 1e6)
        variance = self.outside_variance * excess**2 / (1 + excess**2)
        return variance, (excess > 1) | (distance > self.max_distance)

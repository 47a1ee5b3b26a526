"""Distributional conformal prediction (Chernozhukov, Wüthrich and Zhu, 2021)."""

from dataclasses import dataclass

import numpy as np

from sharpfit._core.validation import require


@dataclass(frozen=True, eq=False)
class Calibration:
    """The held-out targets' levels in their own predictive distributions."""

    #: The sorted logits of those levels, and the fraction of the weight at or below each. If the
    #: rows are dependent, the fractions are shrunk towards a half.
    scores: np.ndarray
    ranks: np.ndarray

    def __post_init__(self) -> None:
        require(self.scores.shape == self.ranks.shape, "`scores` and `ranks` differ in shape")
        require(np.isfinite([self.scores, self.ranks]).all(), "the calibration is not finite")

    @classmethod
    def fit(cls, scores: np.ndarray, weight: np.ndarray, unit: np.ndarray) -> Calibration:
        """Rows with the same `unit` may be dependent.

        A new unit then counts as one of the effective number of scores, and not of all the rows
        (Lee, Barber and Willett, 2023).
        """
        order = np.argsort(scores, kind="stable")
        fractions = weight[order] / weight.sum()
        ranks = np.cumsum(fractions)
        deviations = fractions * (ranks - fractions / 2 - 0.5)
        totals = np.bincount(unit[order], deviations)
        design_effect = max(1.0, round(totals @ totals / (deviations @ deviations + 1e-300), 6))
        shift = 1 / (len(scores) / design_effect + 1) - 1 / (len(scores) + 1)
        return cls(np.clip(scores[order], -1e300, 1e300), shift + (1 - 2 * shift) * ranks)

    def find_bounds(self, coverage: float) -> np.ndarray:
        """Return the logits of equal-tailed bounds; infinite if the scores are too few."""
        count = len(self.scores)
        # The new row counts as one more score, which might be the most extreme.
        level = (1 + coverage) / 2 * (count + 1) / max(count, 1) - 1e-9
        if not count or level > 1:
            return np.array([-np.inf, np.inf])
        low = np.searchsorted(self.ranks, 1 - level, side="right")
        return self.scores[np.minimum([low, np.searchsorted(self.ranks, level)], count - 1)]

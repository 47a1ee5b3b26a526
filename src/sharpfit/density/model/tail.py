"""Power laws that replace the kernel mixture beyond a threshold."""

import math
from dataclasses import dataclass

import numpy as np

from sharpfit._core.validation import require


@dataclass(frozen=True)
class PowerTail:
    """The mass beyond x is `mass * ((x - anchor) / (threshold - anchor)) ** exponent`.

    With `exponent` < 0 this is a generalised Pareto tail, which extends away from `anchor`. With
    `exponent` > 0 it extends from `threshold` to `anchor`, where the density may have a pole.
    """

    threshold: float
    anchor: float
    exponent: float
    mass: float

    def __post_init__(self) -> None:
        is_finite = np.isfinite([self.threshold, self.anchor, self.exponent]).all()
        is_valid = self.exponent != 0 and self.threshold != self.anchor and 0 < self.mass < 1
        require(is_finite and is_valid, f"{self} is not a valid power law.")

    @property
    def sign(self) -> int:
        """1 for an upper tail, and -1 for a lower one."""
        return 1 if (self.threshold > self.anchor) == (self.exponent < 0) else -1

    def contains(self, x: np.ndarray) -> np.ndarray:
        is_beyond = x > self.threshold if self.sign > 0 else x < self.threshold
        return is_beyond if self.exponent < 0 else is_beyond & (self.sign * (x - self.anchor) <= 0)

    def compute_log_pdf(self, x: np.ndarray) -> np.ndarray:
        """Return the log density of the power law, which is also defined before `threshold`."""
        length = abs(self.threshold - self.anchor)
        log_ratios = np.log(np.maximum(np.abs(x - self.anchor), 1e-300)) - math.log(length)
        return math.log(self.mass * abs(self.exponent) / length) + (self.exponent - 1) * log_ratios

    def compute_mass_beyond(self, x: np.ndarray) -> np.ndarray:
        """Return the tail's mass on the outer side of each of `x`."""
        return self.mass * self._get_ratios(x) ** self.exponent

    def compute_moment_beyond(self, x: np.ndarray, order: int) -> np.ndarray:
        """Return the integral of (t - anchor) ** `order` over the tail beyond each of `x`."""
        length = self.threshold - self.anchor
        if self.exponent < 0 <= self.exponent + order:
            return np.full(len(x), np.sign(length) ** order * np.inf)
        factor = self.mass * length**order * self.exponent / (self.exponent + order)
        return factor * self._get_ratios(x) ** (self.exponent + order)

    def compute_quantiles(self, fractions: np.ndarray) -> np.ndarray:
        """Return the points beyond which lie these `fractions` of the tail's mass."""
        log_ratios = np.minimum(np.log(fractions) / self.exponent, 300)
        return self.anchor + (self.threshold - self.anchor) * np.exp(log_ratios)

    def _get_ratios(self, x: np.ndarray) -> np.ndarray:
        ratios = (x - self.anchor) / (self.threshold - self.anchor)
        return np.maximum(ratios, 1) if self.exponent < 0 else np.clip(ratios, 0, 1)

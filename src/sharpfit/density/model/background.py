"""The low, wide term of every density, which keeps its logarithm finite within the bounds."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from sharpfit._core.jit import jit
from sharpfit._core.validation import require
from sharpfit.density.model.mixture import as_float_buffer, require_floats

# Degrees of freedom: robust to a distant outlier, while draws keep a finite variance. They define
# the model format's record "Tail", so another value needs a new format version.
_DEGREES = 4
_PEAK = 3 / 8


@dataclass(frozen=True, eq=False)
class Background:
    """A product of Student densities truncated to a box, with the total mass `weight`."""

    weight: float
    center: np.ndarray
    width: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __post_init__(self) -> None:
        for name in ("center", "width", "low", "high"):
            require_floats(name, getattr(self, name), (np.size(self.center),))
        require(0 < self.weight < 1, f"weight must be in (0, 1); got {self.weight}.")
        is_valid = np.isfinite([self.center, self.width]).all() and (self.width > 0).all()
        require(is_valid and (self._range[1] > 0).all(), "background has no mass in its box.")

    @cached_property
    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        """The untruncated probability below and inside the box, along each axis."""
        below, up_to = stdtr(_DEGREES, (np.array([self.low, self.high]) - self.center) / self.width)
        return below, up_to - below

    @cached_property
    def _log_peak(self) -> float:
        return float(np.log(self.weight) + np.log(_PEAK / self.width / self._range[1]).sum())

    @cached_property
    def _table(self) -> np.ndarray:
        return np.array([self.center, self.width, self.low, self.high])

    def compute_log_pdf(self, points: np.ndarray) -> np.ndarray:
        """Return the log density, which is finite everywhere in the box."""
        result = np.zeros(len(points))
        self.mix_into(result, 0.0, as_float_buffer(points), self._table[2:])
        return result

    def mix_into(
        self, body: np.ndarray, log_unit: float, points: np.ndarray, box: np.ndarray
    ) -> None:
        """Replace `body`, used only where positive and in `box`, by log(body + background)."""
        _add_background(body, log_unit, points, box, self._table, self._log_peak)

    def integrate(self, x: np.ndarray, is_upper: bool) -> np.ndarray:
        """Return the mass of a univariate background below each of `x`, or above it."""
        scale, outside, factor = self._cdf_terms[is_upper]
        masses = (stdtr(_DEGREES, (x - self.center) * scale) - outside) * factor
        return np.minimum(np.maximum(masses, 0.0), self.weight)

    @cached_property
    def _cdf_terms(self) -> list[tuple[float, float, float]]:
        """For each side: 1 / width with its sign, the cdf at the bound, and the normaliser."""
        scale = 1 / float(self.width[0])
        factor = self.weight / float(self._range[1][0])
        sides = (scale, self.low - self.center), (-scale, self.high - self.center)
        return [(it, float(stdtr(_DEGREES, offset[0] * it)), factor) for it, offset in sides]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        below, inside = self._range
        probabilities = np.clip(below + inside * rng.random((count, len(below))), 1e-16, 1 - 1e-16)
        draws = self.center + self.width * stdtrit(_DEGREES, probabilities)
        return np.clip(draws, self.low, self.high)


@jit(_nrt=False)
def _add_background(
    body: np.ndarray,
    log_unit: float,
    points: np.ndarray,
    box: np.ndarray,
    table: np.ndarray,
    log_peak: float,
) -> None:
    """Implement `mix_into` for `body` (n,), `points` (n, d), `box` (2, d) and `table` (4, d)."""
    peak = math.exp(log_peak - log_unit)
    for i in range(len(points)):
        height = max(body[i], 0.0)
        product = 1.0
        log_product = 0.0
        inside = True
        for axis in range(points.shape[1]):
            x = points[i, axis]
            if (x < box[0, axis]) | (x > box[1, axis]):
                height = 0.0
            inside &= (x >= table[2, axis]) & (x <= table[3, axis])
            product *= 1 + min(abs(x - table[0, axis]) / table[1, axis], 1e150) ** 2 / _DEGREES
            if product > 1e8:
                log_product = log_product + math.log(product)
                product = 1.0
        if not inside:
            body[i] = -np.inf
        elif log_product == 0 and 1e-250 < peak < 1e250:
            body[i] = log_unit + math.log(height + peak / (product * product * math.sqrt(product)))
        else:
            log_background = log_peak - (_DEGREES + 1) / 2 * (log_product + math.log(product))
            log_body = log_unit + math.log(height)
            correction = math.log1p(math.exp(-abs(log_body - log_background)))
            body[i] = max(log_body, log_background) + correction

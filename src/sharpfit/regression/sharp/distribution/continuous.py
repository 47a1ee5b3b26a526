"""The distribution of a measurement: location + scale · residual, then censored and rounded."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from sharpfit._core.jit import jit, jit_internal
from sharpfit._core.threads import make_slices
from sharpfit._core.validation import require

# Values within this fraction of a step of a lattice point are that point.
LATTICE_TOLERANCE = 1e-6
_MOMENT_BLOCK_ROWS = 256


@dataclass(frozen=True, eq=False)
class ResidualShape:
    """Quantile functions of the standardised residual, piecewise linear in the level's logit.

    They continue linearly beyond `logits`, which gives exponential tails.
    """

    logits: np.ndarray
    #: The increasing predictions at which the first rows of `quantiles` apply.
    centers: np.ndarray
    #: Shape (n_centers + 1, n_logits). The last row applies far from the training rows.
    quantiles: np.ndarray

    def __post_init__(self) -> None:
        shape = (len(self.centers) + 1, len(self.logits))
        require(min(shape) > 1 and self.quantiles.shape == shape, "`quantiles` has the wrong shape")
        table = np.vstack([self.logits, self.quantiles])
        require(np.isfinite(table).all() and np.isfinite(self.centers).all(), "non-finite shape")
        require((np.diff(table) > 0).all(), "`logits` and `quantiles` must increase")

    def locate_bands(self, predicted: np.ndarray) -> np.ndarray:
        """Return each prediction's fractional index among `centers`."""
        return np.interp(predicted, self.centers, np.arange(len(self.centers)))

    def invert_residuals(
        self, band: np.ndarray, remoteness: np.ndarray, residual: np.ndarray
    ) -> np.ndarray:
        """Return the logits of the residuals' levels, and the residuals' slopes in those logits."""
        return _invert_table(self.quantiles, band, remoteness, self.logits, residual)


class Recording(NamedTuple):
    """How a latent value becomes a recorded one."""

    #: Whether the latent value is the logarithm.
    is_logarithmic: bool
    #: Each row's limits. A latent value beyond one is recorded as that limit.
    low: np.ndarray
    high: np.ndarray
    #: If positive, latent values below `knee` decay exponentially to 0 instead of crossing it.
    knee: float
    #: If `step` is positive, values are rounded to `origin` plus a multiple of it.
    origin: float
    step: float
    #: Whether the bounds of an interval are rounded too.
    is_count: bool

    def to_latent(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            if self.knee:
                return np.maximum(x, self.knee) + self.knee * np.log(np.clip(x / self.knee, 0, 1))
            return np.log(np.maximum(x, 0)) if self.is_logarithmic else x

    def compute_log_jacobian(self, x: np.ndarray) -> np.ndarray:
        """Return the logarithm of the derivative of `to_latent`."""
        positive = np.where((x > 0) & (x < np.inf), x, self.knee or 1)
        if self.knee:
            return np.maximum(np.log(self.knee) - np.log(positive), 0)
        return -np.log(positive) * self.is_logarithmic

    def record_values(self, rows: np.ndarray, latent: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            x = np.exp(latent) if self.is_logarithmic else latent
        if self.knee:
            x = np.where(x < self.knee, self.knee * np.exp(np.minimum(x / self.knee - 1, 0)), x)
        if self.step:
            x = self.origin + self.step * np.ceil((x - self.origin) / self.step - 0.5)
        return np.clip(x, self.low[rows], self.high[rows])

    def find_threshold(self, rows: np.ndarray, x: np.ndarray, *, is_strict: bool) -> np.ndarray:
        """Return the largest latent value that is recorded as <= `x`, or < `x` if `is_strict`."""
        compare = np.less_equal if is_strict else np.less
        edge = x
        if self.step:
            shift = -LATTICE_TOLERANCE if is_strict else LATTICE_TOLERANCE
            edge = self.origin + self.step * (np.floor((x - self.origin) / self.step + shift) + 0.5)
        latent = np.where(compare(x, self.high[rows]), self.to_latent(edge), np.inf)
        return np.where(compare(x, self.low[rows]), -np.inf, latent)


class ContinuousRows(NamedTuple):
    """A `RowDistributions`. Each array has one entry for each row."""

    shape: ResidualShape
    recording: Recording
    location: np.ndarray
    scale: np.ndarray
    #: The result of `shape.locate_bands`, and the weight of the shape far from the data.
    band: np.ndarray
    remoteness: np.ndarray

    def compute_residuals(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        knots = self.shape.logits
        cells = np.clip(np.searchsorted(knots, logits) - 1, 0, len(knots) - 2)
        fractions = (logits - knots[cells]) / np.diff(knots)[cells]
        return _interpolate_table(
            self.shape.quantiles, self.band[rows], self.remoteness[rows], cells, fractions
        )

    def compute_quantiles(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        latent = self.location[rows] + self.scale[rows] * self.compute_residuals(rows, logits)
        return self.recording.record_values(rows, latent)

    def compute_bounds(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Bounds rounded to a coarse lattice would cover too much, so only counts are rounded."""
        recording = self.recording if self.recording.is_count else self.recording._replace(step=0)
        return self._replace(recording=recording).compute_quantiles(rows, logits)

    def compute_logits(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.invert_latent(rows, self.recording.find_threshold(rows, x, is_strict=False))[0]

    def compute_log_pdf(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        below, above = (
            self.recording.find_threshold(rows, x, is_strict=it) for it in (True, False)
        )
        upper, slope = self.invert_latent(rows, above)
        result = log_expit(upper) + log_expit(-upper) - np.log(slope) - np.log(self.scale[rows])
        result += self.recording.compute_log_jacobian(x)
        if self.recording.step:
            result[:] = -np.inf
        atoms = np.flatnonzero(below < above)
        lower = self.invert_latent(rows[atoms], below[atoms])[0]
        upper = upper[atoms]
        with np.errstate(divide="ignore"):
            result[atoms] = log_expit(upper) + log_expit(-lower) + np.log(-np.expm1(lower - upper))
        return result

    def compute_moments(self, rows: np.ndarray) -> np.ndarray:
        """Integrate the quantile function by the midpoint rule."""
        knots = self.shape.logits
        masses = np.diff(expit(knots[1:-1]), prepend=0, append=1)
        moments = np.empty((2, len(rows)))
        for block in make_slices(len(rows), _MOMENT_BLOCK_ROWS):
            index = rows[block, None]
            residual = _tabulate_midpoints(
                self.shape.quantiles, self.band[rows[block]], self.remoteness[rows[block]]
            )
            latent = self.location[index] + self.scale[index] * residual
            values = self.recording.record_values(index, latent)
            # Fractions of the range keep the squares finite in extreme units.
            unit = values[:, -1] - values[:, 0] + np.finfo(float).tiny
            fractions = (values - values[:, :1]) / unit[:, None]
            mean = np.einsum("ij,j->i", fractions, masses)
            variance = np.einsum("ij,j->i", (fractions - mean[:, None]) ** 2, masses)
            moments[:, block] = [values[:, 0] + unit * mean, unit * np.sqrt(variance)]
        return moments

    def invert_latent(self, rows: np.ndarray, latent: np.ndarray) -> np.ndarray:
        """Return the logits of the latent values' levels, and the residual's slope in the logit."""
        with np.errstate(over="ignore"):
            residual = (latent - self.location[rows]) / self.scale[rows]
        return self.shape.invert_residuals(self.band[rows], self.remoteness[rows], residual)


@jit_internal(inline="always")
def _blend_knot(quantiles: np.ndarray, band: float, remoteness: float, knot: int) -> float:
    """Return one row's quantile at `knot`. Shape: quantiles (k + 1, m)."""
    first = int(band)
    fraction = band - first
    near = (1 - fraction) * quantiles[first, knot] + fraction * quantiles[first + 1, knot]
    return (1 - remoteness) * near + remoteness * quantiles[len(quantiles) - 1, knot]


@jit
def _interpolate_table(
    quantiles: np.ndarray,
    band: np.ndarray,
    remoteness: np.ndarray,
    cells: np.ndarray,
    fractions: np.ndarray,
) -> np.ndarray:
    """Shapes: quantiles (k + 1, m); the other arguments and the result (n,)."""
    result = np.empty(len(band))
    for row in range(len(band)):
        left = _blend_knot(quantiles, band[row], remoteness[row], cells[row])
        right = _blend_knot(quantiles, band[row], remoteness[row], cells[row] + 1)
        result[row] = left + fractions[row] * max(right - left, 1e-300)
    return result


@jit
def _tabulate_midpoints(
    quantiles: np.ndarray, band: np.ndarray, remoteness: np.ndarray
) -> np.ndarray:
    """Shapes: quantiles (k + 1, m), band and remoteness (n,), result (n, m - 1)."""
    midpoints = (quantiles[:, 1:] + quantiles[:, :-1]) / 2
    result = np.empty((len(band), midpoints.shape[1]))
    for row in range(len(band)):
        for cell in range(result.shape[1]):
            result[row, cell] = _blend_knot(midpoints, band[row], remoteness[row], cell)
    return result


@jit
def _invert_table(
    quantiles: np.ndarray,
    band: np.ndarray,
    remoteness: np.ndarray,
    logits: np.ndarray,
    residual: np.ndarray,
) -> np.ndarray:
    """Shapes: quantiles (k + 1, m), logits (m,), the other arguments (n,), result (2, n)."""
    result = np.empty((2, len(band)))
    for row in range(len(band)):
        low = 0
        high = len(logits) - 1
        while high - low > 1:
            middle = (low + high) // 2
            if _blend_knot(quantiles, band[row], remoteness[row], middle) <= residual[row]:
                low = middle
            else:
                high = middle
        left = _blend_knot(quantiles, band[row], remoteness[row], low)
        right = _blend_knot(quantiles, band[row], remoteness[row], high)
        slope = max(right - left, 1e-300) / (logits[high] - logits[low])
        result[0, row] = logits[low] + (residual[row] - left) / slope
        result[1, row] = slope
    return result

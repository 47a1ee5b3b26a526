"""The cdf, quantiles, moments and modes of a density of one column."""

import warnings
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sharpfit.density.model.curve import find_modes, select_peaks

if TYPE_CHECKING:
    from sharpfit.density.model.distribution import Density

_MAX_ITER = 200
_MAX_QUADRATURE_CELLS = 4096
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(3)


class UnivariateDistribution:
    """The distribution of the recorded values of a univariate `density`."""

    def __init__(self, density: Density) -> None:
        self.density = density
        self.recording = density.recordings[0]

    def compute_continuous_cdf(
        self, x: np.ndarray, n_jobs: int | None = 1, *, is_upper: bool = False
    ) -> np.ndarray:
        """Return the integral of the pdf up to each of `x`, or from it if `is_upper`."""
        density = self.density
        body = density.positive_part.integrate(x, n_jobs) / density.positive_part.mass
        mass = density.body_probability * (1 - body if is_upper else body)
        if boxes := density.unrolled_boxes:
            ends = boxes.evaluate_antiderivative(np.append(x, np.inf if is_upper else -np.inf))
            mass += np.abs(ends[:-1] - ends[-1])
        for tail in density.tails:
            beyond = tail.compute_mass_beyond(x)
            mass += beyond if (tail.sign > 0) == is_upper else tail.mass - beyond
        background = density.background.integrate(x, is_upper)
        return np.minimum(np.maximum((1 - density.background.weight) * mass + background, 0), 1)

    @cached_property
    def _seam_mass(self) -> float:
        if np.isinf(self.recording.seam):
            return 0.0
        return float(self.compute_continuous_cdf(np.array([self.recording.seam]), is_upper=True)[0])

    def compute_cdf(
        self, x: np.ndarray, n_jobs: int | None = 1, *, is_upper: bool = False
    ) -> np.ndarray:
        """Return the probability of a recorded value <= `x`, or > `x` if `is_upper`."""
        thresholds = self.recording.get_threshold(x)
        mass = self.compute_continuous_cdf(thresholds, n_jobs, is_upper=is_upper)
        if not self._seam_mass:
            return mass
        mass += (-1 if is_upper else 1) * self._seam_mass * (x >= self.recording.low)
        return mass.clip(0, 1)

    @cached_property
    def _knots(self) -> np.ndarray:
        """Points between which the pdf is smooth and nearly polynomial."""
        density = self.density
        offsets = density.background.width[0] * 2.0 ** np.arange(-3, 64, 0.5)
        center = density.background.center[0]
        knots = [density.positive_part.knots, center - offsets, center + offsets]
        knots += [tail.compute_quantiles(0.5 ** np.arange(60.0)) for tail in density.tails]
        for boxes in (density.body, density.unrolled_boxes):
            if boxes and boxes.kernel == "box":
                knots += [(boxes.centers + sign * boxes.widths)[:, 0] for sign in (-1, 1)]
        knots += [ends[np.isfinite(ends)] for ends in self.recording.cells]
        return np.unique(np.clip(np.concatenate(knots), density.low[0], density.high[0]))

    @cached_property
    def _cdf_table(self) -> np.ndarray:
        return np.maximum.accumulate(self.compute_continuous_cdf(self._knots))

    def compute_quantiles(self, levels: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """Invert `compute_cdf` by Newton's method from a table, with bisection as a safeguard."""
        knots = self._knots
        if self._seam_mass:
            levels = np.where(levels < 1, np.maximum(levels - self._seam_mass, 0), 1)
        cells = np.searchsorted(self._cdf_table[1:-1], levels) + 1
        left = knots[cells - 1]
        right = knots[cells]
        x = np.interp(levels, self._cdf_table, knots)
        pending = np.flatnonzero((levels > 0) & (levels < 1))
        for _ in range(_MAX_ITER):
            errors = self.compute_continuous_cdf(x[pending], n_jobs) - levels[pending]
            is_open = np.abs(errors) > 1e-13
            pending = pending[is_open]
            if len(pending) == 0:
                break
            errors = errors[is_open]
            current = x[pending]
            left[pending[errors < 0]] = current[errors < 0]
            right[pending[errors > 0]] = current[errors > 0]
            with np.errstate(over="ignore"):
                inverse_pdf = np.exp(-self.density.compute_log_pdf(current[:, None], n_jobs))
            newton = current - errors * inverse_pdf
            is_inside = (newton > left[pending]) & (newton < right[pending])
            x[pending] = np.where(is_inside, newton, (left[pending] + right[pending]) / 2)
            pending = pending[x[pending] != current]
        else:
            message = f"ppf stopped at max_iter={_MAX_ITER} for q={levels[pending]}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        x[levels == 0] = self.density.low[0]
        seam = self.recording.seam
        x[levels == 1] = np.nextafter(seam, -np.inf) if self._seam_mass else self.density.high[0]
        return self.recording.snap(x)

    @cached_property
    def _quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorted recorded values and their probabilities, for everything but the power tails."""
        density = self.density
        knots = self._knots
        if step := self.recording.step:
            low, high = self.compute_quantiles(np.array([1e-4, 1 - 1e-4]))
            if (high - low) / step < _MAX_QUADRATURE_CELLS:
                knots = np.union1d(knots, np.arange(low - step / 2, high + step, step))
        halves = np.diff(knots)[:, None] / 2
        nodes = (knots[:-1, None] + halves * (1 + _NODES)).ravel()
        heights = np.exp(density.compute_log_pdf(nodes[:, None]))
        tail_mass = 0.0
        for tail in density.tails:
            is_in_tail = tail.contains(nodes)
            log_background = density.background.compute_log_pdf(nodes[is_in_tail, None])
            heights[is_in_tail] = np.exp(log_background)
            tail_mass += (1 - density.background.weight) * tail.mass
        masses = heights * (halves * _NODE_WEIGHTS).ravel()
        values = self.recording.snap(nodes)
        order = np.argsort(values, kind="stable")
        return values[order], masses[order] * (1 - tail_mass) / masses.sum()

    def _has_cauchy_tail(self, bounds: np.ndarray) -> bool:
        return self.density.components.kernel == "cauchy" and bool(np.isinf(bounds).any())

    def _compute_moment(self, center: float, order: int) -> float:
        """Return the expectation of (X - `center`) ** `order`, for `order` 1 or 2."""
        values, masses = self._quadrature
        moment = float(masses @ (values - center) ** order)
        for tail in self.density.tails:
            start = np.array([tail.threshold])
            first, second = (float(tail.compute_moment_beyond(start, k)[0]) for k in (1, 2))
            shift = tail.anchor - center
            term = first + shift * tail.mass
            if order == 2:
                term = second + shift * (first + term) if np.isfinite(second) else np.inf
            moment += float((1 - self.density.background.weight) * term)
        return moment

    @cached_property
    def mean(self) -> float:
        center = float(self.density.background.center[0])
        lower = np.inf if self._has_cauchy_tail(self.density.low) else 0.0
        upper = np.inf if self._has_cauchy_tail(self.density.high) else 0.0
        return center + self._compute_moment(center, 1) + upper - lower

    @cached_property
    def std(self) -> float:
        return self._compute_moment(self.mean, 2) ** 0.5 if np.isfinite(self.mean) else np.inf

    def compute_expected_shortfall(self, levels: np.ndarray) -> np.ndarray:
        """Return the mean of the quantiles above each of `levels`, which are in (0, 1)."""
        if self._has_cauchy_tail(self.density.high):
            return np.full(len(levels), np.inf)
        quantiles = self.compute_quantiles(levels)
        values, masses = self._quadrature
        center = self.density.background.center[0]
        terms = np.array([masses, masses * (values - center)])
        sums = np.pad(np.cumsum(terms[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))
        mass, moment = sums[:, np.searchsorted(values, quantiles, "right")]
        excess = moment - mass * (quantiles - center)
        for tail in self.density.tails:
            mass = tail.compute_mass_beyond(quantiles)
            if tail.sign > 0:
                moment = tail.compute_moment_beyond(quantiles, 1)
            else:
                # Integrate from the quantile up to the threshold of a lower tail.
                power = tail.exponent + 1 or 1e-9
                ratios = (mass / tail.mass) ** (power / tail.exponent)
                length = tail.threshold - tail.anchor
                moment = tail.mass * length * tail.exponent / power * (1 - ratios)
                mass = tail.mass - mass
            weight = 1 - self.density.background.weight
            excess += weight * (moment - mass * (quantiles - tail.anchor))
        return quantiles + excess / (1 - levels)

    @cached_property
    def modes(self) -> np.ndarray:
        """The peaks. They exclude point masses, unless the column is discrete."""
        recording = self.recording
        if recording.is_discrete:
            return self._find_discrete_modes()
        components = self.density.signed
        for value, radius in zip(recording.values, recording.radii, strict=True):
            is_spike = np.abs(components.centers[:, 0] - value) <= radius
            is_spike &= components.marginal_widths[:, 0] <= radius
            if self.density.boxes is None and not is_spike.all():
                components = components.take(~is_spike)
        modes = find_modes(components, recording.period)
        for tail in self.density.tails:
            is_replaced = tail.sign * (modes - tail.threshold) > 0
            if not is_replaced.all() or tail.exponent > 0:
                modes = modes[~is_replaced]
            modes = np.append(modes, tail.anchor) if tail.exponent > 0 else modes
        return np.unique(recording.snap(modes) if recording.step else modes)

    def _find_discrete_modes(self) -> np.ndarray:
        """Return the local maxima of the probabilities. Only a lattice has adjacent values."""
        values = self.recording.values
        period = self.recording.period
        masses = np.diff(self.compute_cdf(values), prepend=0)
        gaps = np.diff(values, append=values[0] + period if period else np.inf)
        steps = np.diff(values) / (2 * self.recording.radii[0])
        is_lattice = np.allclose(steps, np.round(steps), atol=0.05) and np.median(steps) < 1.5
        breaks = np.flatnonzero(gaps > 3 * self.recording.radii * is_lattice) + 1
        values = np.insert(values, breaks, np.nan)
        masses = np.insert(masses, breaks, 0).round(12)
        order = np.roll(np.arange(len(masses)), -np.argmin(masses))
        order = np.append(order, order[0])
        peaks = select_peaks(np.arange(len(order)), masses[order])
        return np.sort(values[order[peaks]])

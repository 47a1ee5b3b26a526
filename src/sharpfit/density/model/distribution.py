"""Turns a signed sum of kernels into a probability distribution."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from sharpfit._core.validation import require
from sharpfit.density.data.domain import wrap_periodic
from sharpfit.density.model.background import Background
from sharpfit.density.model.confidence import BinCounts
from sharpfit.density.model.curve import PositivePart
from sharpfit.density.model.kernels import make_periodic_images, make_qmc_points
from sharpfit.density.model.mixture import KernelSum, require_floats
from sharpfit.density.model.recording import PointMass, Recording
from sharpfit.density.model.squeeze import Squeeze
from sharpfit.density.model.tail import PowerTail
from sharpfit.density.model.univariate import UnivariateDistribution


@dataclass(frozen=True, eq=False)
class Density:
    """(1 - background.weight) * (max(0, components) / mass + boxes + tails) + background.

    Attributes
    ----------
    components : KernelSum
        Its box may be smaller than the background's, which is the user's bounds. Along a column
        with a period, those bounds span one period and the components wrap around.
    mass : float
        The divisor that makes the density integrate to 1.
    point_masses, integer_steps, discrete_columns
        How draws are recorded; see `Recording`. `integer_steps` is empty or has one entry a column.
    boxes : KernelSum or None
        A piecewise constant term of a univariate density, such as its point masses.
    tails : tuple of PowerTail
        They replace the components of a univariate density beyond their thresholds.
    histograms : tuple of BinCounts
        Each column's training counts, for confidence bands, or () if unknown.
    """

    components: KernelSum
    mass: float
    background: Background
    periods: np.ndarray
    point_masses: tuple[PointMass, ...] = ()
    integer_steps: tuple[float, ...] = ()
    discrete_columns: tuple[int, ...] = ()
    boxes: KernelSum | None = None
    tails: tuple[PowerTail, ...] = ()
    histograms: tuple[BinCounts, ...] = ()

    def __post_init__(self) -> None:
        dimension = len(self.components.low)
        require_floats("periods", self.periods, (dimension,))
        require(len(self.low) == dimension, f"background must have {dimension} columns.")
        require(0 < self.mass < np.inf, f"mass must be positive; got {self.mass}.")
        require(self.components.weights.max() > 0, "components must have a positive weight.")
        if self.periods.any():
            is_periodic = self.periods != 0
            is_valid = np.isfinite((self.high - self.low)[is_periodic]).all()
            is_valid &= (self.components.marginal_widths <= self.periods)[:, is_periodic].all()
            require(is_valid, f"periods {self.periods.tolist()} conflict with bounds or widths.")
        columns = {point.column for point in self.point_masses}
        require(max(columns, default=0) < dimension, f"point_masses name the columns {columns}.")
        require(set(self.discrete_columns) <= columns, "discrete_columns must have point masses.")
        lengths = {len(self.integer_steps), len(self.histograms)}
        require(lengths <= {0, dimension}, "integer_steps or histograms has the wrong length.")
        steps = self.integer_steps
        require(all(0 <= it < np.inf for it in steps), f"integer_steps {steps} are out of range.")
        if self.boxes is not None or self.tails:
            is_valid = self.boxes is None or self.boxes.widths.shape[1:] == (1,)
            require(is_valid and dimension == 1, "boxes and tails must be univariate.")

    @property
    def low(self) -> np.ndarray:
        return self.background.low

    @property
    def high(self) -> np.ndarray:
        return self.background.high

    @cached_property
    def signed(self) -> KernelSum:
        """The components within one period."""
        return unroll_periods(self.components, self.low, self.periods)

    @cached_property
    def body(self) -> KernelSum:
        """`signed`, truncated at the thresholds of the tails."""
        body = self.signed
        for tail in self.tails:
            side = "high" if tail.sign > 0 else "low"
            body = replace(body, **{side: np.array([tail.threshold])})  # type: ignore[arg-type]
        return body

    @cached_property
    def unrolled_boxes(self) -> KernelSum | None:
        return self.boxes and unroll_periods(self.boxes, self.low, self.periods)

    @cached_property
    def recordings(self) -> list[Recording]:
        """How the draws of each column are recorded."""
        recordings = []
        for axis, period in enumerate(self.periods):
            cells = sorted((p.value, p.radius) for p in self.point_masses if p.column == axis)
            values, radii = np.reshape(cells, (-1, 2)).T
            step = self.integer_steps[axis] if self.integer_steps else 0.0
            low = self.low[axis]
            # The background must not turn counts negative.
            low = max(low, 0) if step and self.components.low[axis] >= -step else low
            is_discrete = axis in self.discrete_columns
            high = self.high[axis]
            recordings.append(Recording(values, radii, step, is_discrete, low, high, period))
        return recordings

    @cached_property
    def positive_part(self) -> PositivePart:
        return PositivePart(self.body)

    @cached_property
    def univariate(self) -> UnivariateDistribution:
        """The cdf, quantiles, moments and modes of a density of one column."""
        return UnivariateDistribution(self)

    @cached_property
    def _log_unit_and_box(self) -> tuple[float, np.ndarray]:
        log_unit = self.body.log_unit + float(np.log((1 - self.background.weight) / self.mass))
        return log_unit, np.array([self.body.low, self.body.high])

    def compute_signed_pdf(self, points: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        return self.signed.evaluate(wrap_periodic(points, self.low, self.periods), n_jobs)

    def compute_log_pdf(self, points: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        return self.body.map_batches(self._compute_batch_log_pdf, points, n_jobs)

    def _compute_batch_log_pdf(self, batch: np.ndarray, n_jobs: int | None) -> np.ndarray:
        log_unit, box = self._log_unit_and_box
        batch = wrap_periodic(batch, self.low, self.periods)
        values = self.body.evaluate_batch(batch, n_jobs)
        self.background.mix_into(values, log_unit, batch, box)
        for tail in self.tails:
            if len(rows := tail.contains(batch[:, 0]).nonzero()[0]):
                terms = math.log1p(-self.background.weight) + tail.compute_log_pdf(batch[rows, 0])
                values[rows] = np.logaddexp(values[rows], terms)
        if self.unrolled_boxes:
            heights = (1 - self.background.weight) * self.unrolled_boxes.evaluate(batch)
            rows = (heights > 0).nonzero()[0]
            values[rows] = np.logaddexp(values[rows], np.log(heights[rows]))
        return values

    def sample(self, count: int, rng: np.random.Generator, n_jobs: int | None = 1) -> np.ndarray:
        """Return `count` recorded draws, of shape (count, d)."""
        points = self.sample_continuous(count, rng, n_jobs)
        for axis, recording in enumerate(self.recordings):
            if not recording.is_identity:
                points[:, axis] = recording.snap(points[:, axis])
        return points

    def sample_continuous(
        self, count: int, rng: np.random.Generator, n_jobs: int | None = 1
    ) -> np.ndarray:
        """Return `count` draws from the density that `compute_log_pdf` evaluates."""
        dimension = len(self.low)
        points = np.empty((count, dimension))
        filled = 0
        positive = self._envelopes[0]
        has_negative_weights = positive is not self._get_body_components()
        attempts_per_row = positive.attempts_per_mass / (self.mass * self.body_probability)
        while filled < count:
            attempts = min((count - filled) * attempts_per_row * 1.01, 2**20 / dimension**2)
            draws = wrap_periodic(positive.draw(int(attempts) + 16, rng), self.low, self.periods)
            if has_negative_weights:
                draws = draws.compress(self._test_draws(draws, rng.random(len(draws)), n_jobs), 0)
            draws = draws.take(rng.permutation(len(draws))[: count - filled], axis=0)
            points[filled : filled + len(draws)] = draws
            filled += len(draws)
        if self.tails or self.boxes:
            masses = [tail.mass for tail in self.tails] + [self.body_probability]
            labels = np.array([*accumulate(masses)]).searchsorted(rng.random(count))
            for label, tail in enumerate(self.tails):
                if len(rows := (labels == label).nonzero()[0]):
                    points[rows, 0] = tail.compute_quantiles(1 - rng.random(len(rows)))
            if self.boxes:
                rows = np.flatnonzero(labels == len(masses))
                draws = rng.permutation(self.boxes.draw(len(rows), rng))
                points[rows] = wrap_periodic(draws, self.low, self.periods)
        if len(outliers := (rng.random(count) < self.background.weight).nonzero()[0]):
            points[outliers] = self.background.draw(len(outliers), rng)
        return points

    @cached_property
    def body_probability(self) -> float:
        """The probability that `boxes` and `tails` leave to the components."""
        box_mass = float(self.boxes.masses.sum()) if self.boxes else 0.0
        return max(1 - box_mass - sum(tail.mass for tail in self.tails), 1e-12)

    def _test_draws(self, draws: np.ndarray, uniform: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return a mask of the draws of the positive components that pass rejection sampling."""
        envelope = self._envelopes[1]
        is_accepted = np.zeros(len(draws), bool)
        undecided: slice | np.ndarray = slice(None)
        if draws.shape[1] == 1 and len(draws) > 10_000 and self.components.kernel == "gaussian":
            is_accepted, undecided = self._squeeze.test_draws(draws[:, 0], uniform)
        draws = draws[undecided]
        thresholds = envelope.evaluate_relative(draws, n_jobs) * uniform[undecided]
        unit = np.exp(self.body.log_unit - envelope.log_unit)
        is_accepted[undecided] = thresholds < self.body.evaluate_relative(draws, n_jobs) * unit
        return is_accepted

    @cached_property
    def _squeeze(self) -> Squeeze:
        return Squeeze(self.body, self._envelopes[1])

    def _get_body_components(self) -> KernelSum:
        return self.body if self.tails else self.components

    @cached_property
    def _envelopes(self) -> tuple[KernelSum, KernelSum]:
        """The positive components that draws are proposed from, and their sum within one period."""
        components = self._get_body_components()
        is_positive = components.masses > 0
        if is_positive.all():
            return components, self.body
        positive = components.take(is_positive)
        return positive, unroll_periods(positive, self.low, self.periods)


def make_normalized_density(
    components: KernelSum, background: Background, periods: np.ndarray, **fields: Any
) -> Density:
    """Return the `Density` with these fields, after integrating the components' positive part."""
    unnormalized = Density(components, 1.0, background, periods, **fields)
    cached: dict[str, Any] = {"signed": unnormalized.signed, "body": unnormalized.body}
    if len(periods) == 1 and (unnormalized.tails or components.weights.min() < 0):
        cached["positive_part"] = unnormalized.positive_part
        mass = unnormalized.positive_part.mass
    else:
        mass = float(components.masses.sum())
        mass += _integrate_negative_part(unnormalized.signed) if components.weights.min() < 0 else 0
    density = replace(unnormalized, mass=mass / unnormalized.body_probability)
    vars(density).update(cached)
    return density


def unroll_periods(components: KernelSum, low: np.ndarray, periods: np.ndarray) -> KernelSum:
    """Return the components with their periodic images, truncated to the period from `low`."""
    if not periods.any():
        return components
    cutoffs = 6.5 * components.marginal_widths
    parents, centers = make_periodic_images(components.centers, cutoffs, low, periods)
    box = np.where(periods > 0, [low, low + periods], [components.low, components.high])
    widths = components.widths[parents]
    return KernelSum(components.kernel, centers, widths, components.weights[parents], *box)


def _integrate_negative_part(components: KernelSum) -> float:
    """Return the integral of max(0, -components), by quasi-random draws of the negative ones."""
    negative = components.take(components.weights < 0)
    cumulative = np.cumsum(-negative.masses)
    uniform = make_qmc_points(2**15, len(components.low) + 1)
    indices = np.searchsorted(cumulative, uniform[:, 0] * cumulative[-1])
    draws = negative.transform_uniform(indices, uniform[:, 1:])
    proposal = np.minimum(negative.evaluate_relative(draws), -1e-300)
    ratios = components.evaluate_relative(draws) / proposal
    return float(cumulative[-1] * np.maximum(ratios, 0).mean())

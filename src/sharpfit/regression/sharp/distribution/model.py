"""The fitted model of the target's distribution about each prediction."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sharpfit._core.validation import require
from sharpfit.regression.sharp.distribution.calibration import Calibration
from sharpfit.regression.sharp.distribution.continuous import (
    ContinuousRows,
    Recording,
    ResidualShape,
)
from sharpfit.regression.sharp.distribution.counts import (
    BetaBinomialRows,
    CountRows,
    NegativeBinomialRows,
)
from sharpfit.regression.sharp.distribution.scale import ScaleInputs, ScaleModel


class Query(NamedTuple):
    """Rows whose distribution is requested."""

    table: np.ndarray
    #: In the user's units, with the exposure.
    predicted: np.ndarray
    variance: np.ndarray
    exposure: np.ndarray


@dataclass(frozen=True, eq=False)
class TargetDomain:
    """The values that a measurement can take."""

    is_logarithmic: bool
    #: The limits of any target, then those at which the training targets pile up.
    limits: tuple[float, ...]
    heaps: tuple[float, ...]
    #: A heap does not limit a row whose prediction is beyond it by more than this.
    heap_margin: float
    #: The fields of `Recording` of the same names.
    knee: float
    origin: float
    step: float
    is_count: bool

    def __post_init__(self) -> None:
        require(len(self.limits) == len(self.heaps) == 2, "`limits` and `heaps` must be pairs")
        require(self.limits[0] <= self.heaps[0] <= self.heaps[1] <= self.limits[1], "bad `heaps`")
        require(0 <= self.knee < np.inf, "`knee` is out of range")
        require(np.isfinite(self.origin) and 0 <= self.step < np.inf, "invalid lattice")

    def make_recording(self, query: Query) -> Recording:
        first, last = self.heaps
        low = np.where(query.predicted < first - self.heap_margin, self.limits[0], first)
        high = np.where(query.predicted > last + self.heap_margin, self.limits[1], last)
        high = np.where(query.exposure > 0, high, low)
        return Recording(
            self.is_logarithmic, low, high, self.knee, self.origin, self.step, self.is_count
        )

    def make_inputs(self, query: Query) -> ScaleInputs:
        location = np.log(query.predicted) if self.is_logarithmic else query.predicted
        return ScaleInputs(query.table, location, query.variance, query.exposure)


@dataclass(frozen=True, eq=False)
class ContinuousModel:
    domain: TargetDomain
    scale: ScaleModel
    shape: ResidualShape
    calibration: Calibration
    #: Beyond this range of exposures, the whole distribution is proportional to the exposure.
    exposure_range: tuple[float, ...]

    def __post_init__(self) -> None:
        require(len(self.exposure_range) == 2 and self.exposure_range[0] > 0, "bad exposure range")

    def make_rows(self, query: Query, n_jobs: int | None) -> ContinuousRows:
        exposure = np.clip(query.exposure, self.exposure_range[0], self.exposure_range[1])
        factor = np.where(query.exposure > 0, query.exposure / exposure, 1)
        inputs = self.domain.make_inputs(
            query._replace(predicted=query.predicted / factor, exposure=exposure)
        )
        return ContinuousRows(
            self.shape,
            self.domain.make_recording(query),
            factor * inputs.location,
            factor * self.scale.compute_scale(inputs, n_jobs),
            self.shape.locate_bands(inputs.location),
            self.scale.compute_remoteness(query.variance),
        )


@dataclass(frozen=True, eq=False)
class CountModel:
    """Counts whose rate varies between rows of the same prediction.

    On the link scale, the rate has the variance a + b · kriging variance + c / V, where V is the
    family's variance function of the prediction, and (a, b, c) are the `coefficients`.
    """

    is_binomial: bool
    coefficients: np.ndarray
    calibration: Calibration
    #: The number of trials if all training rows had the same, and otherwise 0.
    default_trials: float

    def __post_init__(self) -> None:
        values = np.append(self.coefficients, self.default_trials)
        require(len(values) == 4 and ((values >= 0) & (values < np.inf)).all(), "bad count model")

    def make_rows(self, query: Query, trials: np.ndarray) -> CountRows:
        constant, slope, inverse = self.coefficients
        mean = query.predicted
        link_variance = constant + slope * query.variance
        if self.is_binomial:
            return BetaBinomialRows(mean, link_variance * mean * (1 - mean) + inverse, trials)
        return NegativeBinomialRows(mean, link_variance + inverse / np.maximum(mean, 1e-100))


@dataclass(frozen=True, eq=False)
class UncertaintyModel:
    """Shares with varying trials have both models; `continuous` serves if trials are not given."""

    continuous: ContinuousModel | None
    counts: CountModel | None

    def __post_init__(self) -> None:
        has_default = self.counts is not None and self.counts.default_trials > 0
        require(self.continuous or has_default, "the model has no distribution")

    def make_rows(
        self, query: Query, trials: np.ndarray | None, n_jobs: int | None
    ) -> tuple[ContinuousRows | CountRows, Calibration]:
        if trials is None and self.continuous:
            return self.continuous.make_rows(query, n_jobs), self.continuous.calibration
        if self.counts is None:
            raise ValueError(
                "trials needs a model that was fitted with the numbers of trials as sample_weight."
            )
        if trials is None:
            trials = np.full(len(query.predicted), self.counts.default_trials)
        return self.counts.make_rows(query, trials), self.counts.calibration

"""The scale of the residuals, as a function of the row."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sharpfit._core.threads import map_threads
from sharpfit._core.validation import require
from sharpfit.neighbors.index import PointIndex
from sharpfit.regression.sharp.metric.metric import Metric
from sharpfit.regression.sharp.preprocessing.rows import find_neighbors, group_nearby_queries

_MAX_NEIGHBORS = 256


class ScaleInputs(NamedTuple):
    """What the scale may depend on, with one entry for each row."""

    table: np.ndarray
    #: The prediction, or its logarithm with `link="log"`.
    location: np.ndarray
    variance: np.ndarray
    exposure: np.ndarray

    def get_feature(self, index: int) -> np.ndarray:
        """Return a column of `table`, or a later field for `index` -3, -2 or -1."""
        return self[index] if index < 0 else self.table[:, index]


@dataclass(frozen=True, eq=False)
class ScaleTerm:
    """A piecewise linear function of one feature, constant beyond the `knots`."""

    feature: int
    #: Whether the knots are the codes of a category, whose other codes count as missing.
    is_category: bool
    knots: np.ndarray
    #: The value at each knot, then that for a missing feature.
    values: np.ndarray

    def __post_init__(self) -> None:
        require(len(self.values) == len(self.knots) + 1 > 1, "`values` has the wrong length")
        require(np.isfinite(self.values).all() and self.feature >= -3, "invalid scale term")

    def locate_rows(self, inputs: ScaleInputs) -> np.ndarray:
        """Return each row's fractional index into `values`."""
        x = inputs.get_feature(self.feature)
        is_known = np.isin(x, self.knots) if self.is_category else ~np.isnan(x)
        count = len(self.knots)
        return np.where(is_known, np.interp(x, self.knots, np.arange(count)), count)

    def evaluate(self, inputs: ScaleInputs) -> np.ndarray:
        return np.interp(self.locate_rows(inputs), np.arange(len(self.values)), self.values)


@dataclass(frozen=True, eq=False)
class LocalScale:
    """Averages of the held-out rows' absolute scaled residuals, `ratios`, around a row."""

    metric: Metric
    points: np.ndarray
    ratios: np.ndarray
    weight: np.ndarray
    #: The mean over `neighbor_counts[i]` rows enters the scale to the power `exponents[i]`.
    neighbor_counts: tuple[int, ...]
    exponents: np.ndarray

    def __post_init__(self) -> None:
        shape = (len(self.ratios), self.metric.matrix.shape[1])
        require(self.points.shape == shape, f"the local scale's `points` must have shape {shape}")
        require(self.weight.shape == self.ratios.shape, "`weight` has the wrong shape")
        arrays = (self.points, self.ratios, self.weight, self.exponents)
        require(all(np.isfinite(array).all() for array in arrays), "the scale is not finite")
        require(min(self.ratios.min(), self.weight.min()) >= 0, "`ratios` or `weight` is negative")
        require(len(self.neighbor_counts) == len(self.exponents) > 0, "bad `exponents`")
        require(all(0 < it <= _MAX_NEIGHBORS for it in self.neighbor_counts), "bad neighbour count")

    @cached_property
    def index(self) -> PointIndex:
        return PointIndex.build(self.points).with_n_jobs(1)

    def compute_log_means(self, neighbors: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return shape (n_rows, n_counts). Each mean includes one more row, whose ratio is 1."""
        ratios = weight * self.ratios[neighbors]
        means = [
            (ratios[:, :count].sum(axis=1) + 1) / (weight[:, :count].sum(axis=1) + 1)
            for count in self.neighbor_counts
        ]
        return np.log(np.column_stack(means))

    def evaluate(self, table: np.ndarray, n_jobs: int | None) -> np.ndarray:
        queries = self.metric.embed(table)
        result = np.empty(len(table))

        def evaluate_block(rows: np.ndarray) -> None:
            neighbors = find_neighbors(self.index, queries[rows], max(self.neighbor_counts))
            means = self.compute_log_means(neighbors, self.weight[neighbors])
            result[rows] = (means * self.exponents).sum(axis=1)

        map_threads(evaluate_block, group_nearby_queries(self.index, queries), n_jobs)
        return result


@dataclass(frozen=True, eq=False)
class ScaleModel:
    """scale = size(location) · exp(terms + local) · sqrt(1 + `variance_slope` · variance).

    With remoteness t, the scale moves by the fraction t, on the log scale, to mean(`sizes`) times
    `remote_size` times the two factors of `compute_log_factors`, raised to `remote_exponents`.
    """

    #: The mean absolute residual is `sizes` at the locations `predictions`.
    predictions: np.ndarray
    sizes: np.ndarray
    variance_slope: float
    terms: tuple[ScaleTerm, ...] = ()
    local: LocalScale | None = None
    #: Empty, or the kriging variances between which the remoteness rises from 0 to 1.
    remote_variances: tuple[float, ...] = ()
    remote_size: float = 1.0
    remote_exponents: tuple[float, ...] = (1.0, 1.0)

    def __post_init__(self) -> None:
        require(self.predictions.shape == self.sizes.shape, "`sizes` has the wrong shape")
        require(np.isfinite([self.predictions, self.sizes]).all(), "the scale is not finite")
        require(self.sizes.size and self.sizes.min() > 0, "`sizes` must be positive")
        require(0 <= self.variance_slope < np.inf, "`variance_slope` is out of range")
        require(len(self.remote_variances) in (0, 2), "`remote_variances` has the wrong length")
        require(0 < self.remote_size < np.inf, "`remote_size` is out of range")
        exponents = np.array(self.remote_exponents)
        require(exponents.shape == (2,) and np.isfinite(exponents).all(), "bad `remote_exponents`")

    def compute_remoteness(self, variance: np.ndarray) -> np.ndarray:
        if not self.remote_variances:
            return np.zeros(len(variance))
        knots = np.log1p(self.variance_slope * np.array(self.remote_variances))
        return np.interp(np.log1p(self.variance_slope * variance), knots, [0, 1])

    def compute_log_factors(self, inputs: ScaleInputs) -> np.ndarray:
        """Return the logarithms of the relative size and of the last factor: shape (n_rows, 2)."""
        size = np.interp(inputs.location, self.predictions, self.sizes / self.sizes.mean())
        return np.column_stack([np.log(size), np.log1p(self.variance_slope * inputs.variance) / 2])

    def compute_scale(self, inputs: ScaleInputs, n_jobs: int | None = 1) -> np.ndarray:
        factors = self.compute_log_factors(inputs)
        near = factors.sum(axis=1) + sum(term.evaluate(inputs) for term in self.terms)
        if self.local:
            near += self.local.evaluate(inputs.table, n_jobs)
        remote = np.log(self.remote_size) + (factors * self.remote_exponents).sum(axis=1)
        remoteness = self.compute_remoteness(inputs.variance)
        return self.sizes.mean() * np.exp(near + remoteness * (remote - near))

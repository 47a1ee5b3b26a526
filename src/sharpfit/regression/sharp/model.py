"""The fitted model of `SharpRegressor`: everything that prediction needs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sharpfit._core.threads import make_slices
from sharpfit._core.validation import require
from sharpfit.regression.sharp.field.field import Field
from sharpfit.regression.sharp.preprocessing.target import TargetScale
from sharpfit.regression.sharp.regions.region_map import RegionMap
from sharpfit.regression.sharp.support import Support
from sharpfit.regression.sharp.trend.additive import AdditiveTrend
from sharpfit.regression.sharp.trend.interactions import TreeEnsemble
from sharpfit.regression.sharp.trend.unknown import compute_unknown_variance

_BLOCK_ROWS = 2**16


class Prediction(NamedTuple):
    """The parts of each row's prediction, on the link scale of the scaled target."""

    #: The intercept and the additive terms.
    additive: np.ndarray
    interactions: np.ndarray
    regions: np.ndarray
    field: np.ndarray
    #: What raises the sum of the other parts to the target's floor.
    floor: np.ndarray
    #: The kriging variance, plus that of values which the training rows do not have.
    variance: np.ndarray
    is_outside: np.ndarray

    @property
    def trend(self) -> np.ndarray:
        return self.additive + self.interactions

    @property
    def jumps(self) -> np.ndarray:
        return self.regions + self.field + self.floor

    @property
    def link_value(self) -> np.ndarray:
        return self.trend + self.jumps


@dataclass(frozen=True, eq=False)
class SharpModel:
    """link(mean) = additive trend + interactions + regions + field.

    The interactions are `trees`, less `replaced_fraction` of the additive terms,
    which the trees model too.
    """

    target: TargetScale
    additive: AdditiveTrend
    trees: TreeEnsemble
    replaced_fraction: float
    #: The least factor by which the field multiplies a rate or a probability.
    min_field_ratio: float
    regions: RegionMap
    field: Field
    support: Support

    def __post_init__(self) -> None:
        column_count = len(self.additive.offsets)
        transforms = (*self.field.metric.transforms, *self.regions.metric.transforms)
        columns = [column for transform in transforms for column in transform.columns]
        columns += [feature.column for feature in self.trees.features]
        require(all(0 <= column < column_count for column in columns), "a column is out of range")
        require(len(self.support.low) == column_count, "`support` has the wrong column count")
        require(np.isfinite(self.replaced_fraction), "`replaced_fraction` is not finite")
        require(0 < self.min_field_ratio < 1, "`min_field_ratio` must be between 0 and 1")

    def predict(self, table: np.ndarray, n_jobs: int | None) -> Prediction:
        parts = np.empty((len(Prediction._fields) - 1, len(table)))
        is_outside = np.empty(len(table), bool)
        for rows in make_slices(len(table), _BLOCK_ROWS):
            block = self._predict_block(table[rows], n_jobs)
            parts[:, rows] = block[:-1]
            is_outside[rows] = block.is_outside
        return Prediction._make([*parts, is_outside])

    def predict_trend(self, table: np.ndarray, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the additive trend and the interactions."""
        additive = self.additive.predict(table, n_jobs)
        replaced = self.replaced_fraction * (additive - self.additive.intercept)
        return additive, self.trees.predict(table, n_jobs) - replaced

    def mark_outside(self, table: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return `is_outside` of `predict`, without the rest."""
        return self.support.assess_rows(table, self.field.compute_distances(table, n_jobs))[1]

    def compute_terms(self, table: np.ndarray) -> np.ndarray:
        """Return each column's part of the trend, with its part of the interactions."""
        terms = (1 - self.replaced_fraction) * self.additive.compute_terms(table)
        return terms + self.trees.compute_terms(table)

    def _predict_block(self, table: np.ndarray, n_jobs: int | None) -> Prediction:
        additive, interactions = self.predict_trend(table, n_jobs)
        regions = self.regions.predict(table, n_jobs)
        operator = self.field.build_operator(table, n_jobs)
        residual = operator.apply(self.field.values)
        field = self.target.get_family().to_link_step(
            residual, self.additive.intercept, self.min_field_ratio
        )
        floor = (self.target.floor - self.target.center) / self.target.scale
        shortfall = np.maximum(floor - (additive + interactions + regions + field), 0)
        variance, is_outside = self.support.assess_rows(table, operator.distance)
        return Prediction(
            additive,
            interactions,
            regions,
            field,
            shortfall,
            operator.variance + variance + compute_unknown_variance(self.additive, table),
            is_outside,
        )

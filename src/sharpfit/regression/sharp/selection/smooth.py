"""Fits the smooth model: the additive trend and the field, given regions."""

from copy import copy
from dataclasses import replace

import numpy as np

from sharpfit.regression.sample import aggregate_by_node
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.field.clusters import cluster_points, compute_centroids
from sharpfit.regression.sharp.field.field import Field
from sharpfit.regression.sharp.field.kriging import Covariance
from sharpfit.regression.sharp.field.whitening import NeighborOrder
from sharpfit.regression.sharp.metric.learning import FieldShape, MetricLearner, Resolution
from sharpfit.regression.sharp.metric.metric import Metric
from sharpfit.regression.sharp.preprocessing.rows import (
    ModelStructure,
    TrainingRows,
    merge_points,
)
from sharpfit.regression.sharp.preprocessing.transforms import (
    FeatureTransform,
    LevelTransform,
    transform_table,
)
from sharpfit.regression.sharp.regions.region_map import RegionMap
from sharpfit.regression.sharp.trend.learner import TrendLearner, TrendState

_NO_FIELD = FieldShape(
    Metric((), np.zeros((0, 1))), Covariance(1.0, 1e-30, 0.0, 0.0, 1.0, 1.0, 1.0), False, 1.0
)


class SmoothFit:
    """The trend and the field of `rows`, for a given shape of the field."""

    def __init__(
        self,
        rows: TrainingRows,
        structure: ModelStructure,
        regions: RegionMap,
        shape: FieldShape,
        state: TrendState,
    ) -> None:
        self.rows = rows
        self.structure = structure
        self.regions = regions
        self.shape = shape
        sample = rows.subsample(_get_trend_row_limit(structure))
        self.learner = TrendLearner(sample, structure, regions.predict(sample.table), state)
        _refit_trend(self.learner, shape)
        self.trend = self.learner.get_trend()
        self.region_values = (
            self.learner.offset
            if len(sample.y) == len(rows.y)
            else regions.predict(rows.table, structure.n_jobs)
        )
        self.trend_values = self.trend.predict(rows.table, structure.n_jobs)
        link_value = self.trend_values + self.region_values
        residual, self._weight = structure.family.linearize_for_field(
            rows.y, rows.weight, link_value
        )
        points, self._node = merge_points(shape.metric.embed(rows.table))
        values, totals = aggregate_by_node(self._node, residual, self._weight, len(points))
        gap_count = (
            CONFIG.gap_neighbors if shape.is_low_dimensional else CONFIG.prediction_neighbors
        )
        covariance = np.array(shape.covariance)
        topology = structure.topology
        self.field = Field(
            shape.metric,
            covariance,
            points,
            values,
            totals + 1e-30,
            shape.resolution.neighbor_count,
            gap_count,
            shape.spacing,
            topology.find_visibility(rows.table, self._node) if topology else None,
        )
        #: The mean working weight at a distinct point.
        self.point_weight = float(totals.mean())
        self._merge_nodes()

    def with_resolution(self, resolution: Resolution) -> SmoothFit:
        """Return a copy of this fit, which has no clusters yet, at another resolution."""
        result = copy(self)
        result.shape = self.shape._replace(resolution=resolution)
        result.field = replace(self.field, neighbor_count=resolution.neighbor_count)
        result._merge_nodes()
        return result

    def _merge_nodes(self) -> None:
        if (size := self.shape.resolution.cluster_size) > 1:
            self.field, cluster = self.field.merge_nodes(size, self.structure.n_jobs)
            self._node = cluster[self._node]

    def average_rows(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the rows' `values` at each node of the field."""
        return np.bincount(self._node, self._weight * values) / self.field.weight


class FoldFit:
    """A `SmoothFit` to a fold's training rows, evaluated at its held-out rows."""

    def __init__(self, fit: SmoothFit, test: TrainingRows) -> None:
        del fit.learner  # Its design matrices are the largest part of a fold.
        self.test = test
        self.unit = np.unique(test.unit, return_inverse=True)[1]
        self.trend_values = fit.trend.predict(test.table)
        self.region_values = fit.regions.predict(test.table)
        self._evaluate_field(fit)

    def with_resolution(self, resolution: Resolution) -> FoldFit:
        result = copy(self)
        result._evaluate_field(self.fit.with_resolution(resolution))
        return result

    def _evaluate_field(self, fit: SmoothFit) -> None:
        self.fit = fit
        self.operator = fit.field.build_operator(self.test.table, fit.structure.n_jobs)
        self.field_values = self.operator.apply(fit.field.values)

    def predict_link(
        self, residual: np.ndarray | None = None, min_ratio: float | None = None
    ) -> np.ndarray:
        """Return the link values for a predicted working `residual`, by default the field's."""
        residual = self.field_values if residual is None else residual
        step = self.fit.structure.family.to_link_step(
            residual, self.fit.trend.intercept, min_ratio or CONFIG.min_field_ratio
        )
        return self.trend_values + self.region_values + step

    def compute_deviance(self, residual: np.ndarray, min_ratio: float | None = None) -> np.ndarray:
        """Return the weighted deviance of each independent unit of the held-out rows."""
        family = self.fit.structure.family
        mean = family.invert_link(self.predict_link(residual, min_ratio))
        return np.bincount(self.unit, self.test.weight * family.compute_deviance(self.test.y, mean))


def learn_shape(
    rows: TrainingRows,
    structure: ModelStructure,
    regions: RegionMap,
    schedule: tuple[int, int],
    coarse: FieldShape | None = None,
) -> tuple[FieldShape, TrendState]:
    """Alternate between the trend and the field's shape, on the clusters of `coarse` if given."""
    rows = rows.subsample(CONFIG.max_learning_nodes)
    trend = TrendLearner(rows, structure, regions.predict(rows.table))
    trend.fit_independent()
    transforms = _screen_transforms(trend)
    features = transform_table(transforms, rows.table)
    if not np.ptp(features, axis=0).any():
        return _NO_FIELD, trend.get_state()
    size = 1
    if coarse:
        size = CONFIG.learning_cluster_size
        points, node = merge_points(coarse.metric.embed(rows.table))
        weight = np.bincount(node, rows.weight)
        cluster = cluster_points(points, weight, size, structure.n_jobs)[node]
        features = compute_centroids(features, rows.weight, cluster)[cluster]
    step_count, batch_size = schedule
    steps = step_count // 3
    learner = MetricLearner(transforms, features, rows, batch_size, structure)
    learner.set_residuals(*_linearize_for_field(trend))
    learner.choose_start()
    learner.descend(steps)
    if structure.trend_transforms:
        _refit_trend(trend, learner.get_shape())
        learner.set_residuals(*_linearize_for_field(trend))
    learner.descend(steps)
    learner.prune()
    learner.descend(steps, final_rate=0.0)
    learner.refine_covariance()
    shape = learner.get_shape()
    metric = shape.metric.extend_transforms(structure.metric_transforms)
    return shape._replace(metric=metric, spacing=shape.spacing / size**0.5), trend.get_state()


def _screen_transforms(trend: TrendLearner) -> list[FeatureTransform]:
    """Return the transforms that the metric is learned on."""
    transforms = trend.structure.metric_transforms
    columns = sorted({it.columns[0] for it in transforms if it in trend.structure.trend_transforms})
    dropped = set()
    if len(columns) > CONFIG.max_metric_columns:
        sizes = trend.get_trend().compute_terms(trend.rows.table).var(axis=0)
        dropped = set(sorted(columns, key=lambda it: -sizes[it])[CONFIG.max_metric_columns :])
    return [it for it in transforms if it.columns[0] not in dropped]


def _linearize_for_field(trend: TrendLearner) -> tuple[np.ndarray, np.ndarray]:
    rows = trend.rows
    return trend.structure.family.linearize_for_field(rows.y, rows.weight, trend.predict_rows())


def _refit_trend(trend: TrendLearner, shape: FieldShape) -> None:
    if not trend.structure.trend_transforms:
        trend.fit_independent()
        return
    order = NeighborOrder(shape.metric.embed(trend.rows.table), trend.structure.n_jobs)
    structure = trend.structure
    covariance = shape.covariance
    is_separate = not set(structure.trend_transforms) & set(structure.metric_transforms)
    if structure.trend == "linear" and is_separate:
        # A weak effect of location that the likelihood misses would still bias the slope of a
        # covariate that varies with location. So the field is assumed to be at least this strong.
        variance = (
            CONFIG.confounding_variance * covariance.nugget / _linearize_for_field(trend)[1].mean()
        )
        rate = max(covariance.wide_rate, 1 / (CONFIG.confounding_range * shape.spacing))
        covariance = covariance._replace(
            wide_variance=max(covariance.wide_variance, variance), wide_rate=rate
        )
        trend.assumed_fraction = 1 - shape.covariance.field_variance / covariance.field_variance
    for _ in range(1 if structure.family.is_linear else 2):
        trend.refit(order.build_whitener(covariance, _linearize_for_field(trend)[1] + 1e-30))


def _get_trend_row_limit(structure: ModelStructure) -> int:
    """Every level of a category needs rows of its own, so many levels raise the limit."""
    levels = [it for it in structure.trend_transforms if isinstance(it, LevelTransform)]
    level_count = sum(len(transform.embedding) for transform in levels)
    return max(CONFIG.max_trend_rows, CONFIG.trend_rows_per_level * level_count)

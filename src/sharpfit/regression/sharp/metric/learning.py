"""Learns the metric and the covariance by predicting nodes from their neighbours.

The loss has two terms. The leave-one-out squared error fits the shortest range. A sampled Vecchia
likelihood, in which the neighbours come from random subsets of every size, fits all longer ranges
and the variance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sharpfit._core.threads import map_threads
from sharpfit.neighbors.index import PointIndex
from sharpfit.regression.sample import aggregate_by_node, invert_permutation
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.field.kriging import Covariance, LossTerms, differentiate_loss
from sharpfit.regression.sharp.metric.metric import Metric
from sharpfit.regression.sharp.metric.parameters import MetricParameters
from sharpfit.regression.sharp.preprocessing.rows import (
    ModelStructure,
    TrainingRows,
    find_neighbors,
    merge_points,
)
from sharpfit.regression.sharp.preprocessing.transforms import FeatureTransform

_BATCHES_PER_SEARCH = 4
_POOL_RATIO = 4
_PRUNING_NODES = 1152
_CYCLE_LOG_REDUCTION = 4.0
_INITIAL_LOG_COVARIANCE = np.log([0.4, 0.5, 0.5, 0.4, 1.0, 1.0, 0.03])
_MAX_LOG_CHANGE = 12.0
# A prior on the smooth fraction of the short-range variance, as a multiple of 1 / nodes. A few
# nodes often look smooth by chance, and a smooth covariance then overshoots.
_ROUGHNESS_PRIOR = 15.0
_PRIOR_SMOOTHNESS = 0.2
_MAX_SCATTER_WEIGHT = 10.0
_REFINEMENT_QUERIES = (768, 2304)
_REFINEMENT_EVALUATIONS = 14


class Resolution(NamedTuple):
    #: The mean number of distinct points that the field merges into one node.
    cluster_size: int = 1
    #: The number of nodes that one prediction uses.
    neighbor_count: int = CONFIG.prediction_neighbors


class FieldShape(NamedTuple):
    """A metric, and the covariance of the working residuals in it."""

    metric: Metric
    covariance: Covariance
    #: Whether the points have so few intrinsic dimensions that they can have gaps and regions.
    is_low_dimensional: bool
    #: The median distance from a node to its farthest learning neighbour.
    spacing: float
    resolution: Resolution = Resolution()


class _Queries(NamedTuple):
    #: Shape (n, k + 1): k neighbours, then the node to predict.
    neighborhoods: np.ndarray
    #: Whether the neighbours are the nearest of all nodes, and not of a random subset.
    is_local: np.ndarray


class MetricLearner:
    """Stochastic gradient descent with Adam on the metric and the covariance."""

    def __init__(
        self,
        transforms: Sequence[FeatureTransform],
        features: np.ndarray,
        rows: TrainingRows,
        batch_size: int,
        structure: ModelStructure,
    ) -> None:
        self._n_jobs = structure.n_jobs
        self._batch_size = batch_size
        self._transforms = tuple(transforms)
        self._observation_count = float(rows.observations.sum())
        self._features, self._node = merge_points(features)
        targets = aggregate_by_node(self._node, rows.y, rows.weight, len(self._features))
        self._parameters = MetricParameters(transforms, self._features, *targets, structure)
        self._rng = np.random.default_rng(0)
        self._normalize_scales()
        self._log_covariance = _INITIAL_LOG_COVARIANCE.copy()
        # The scale of the metric is the range of the smooth component, whose own rate stays 1.
        covariance_steps = CONFIG.scale_step * np.array([1, 1, 1, 1, 1, 0, 1])
        self._optimizer = _Adam(np.r_[covariance_steps, self._parameters.step_sizes])

    def set_residuals(self, residual: np.ndarray, weight: np.ndarray) -> None:
        """Set the working residuals of the rows, and their weights."""
        means, totals = aggregate_by_node(self._node, residual, weight, len(self._features))
        self._weight_unit = float(weight.mean())
        self._value_unit = float(np.average(residual**2, weights=weight) ** 0.5) + 1e-9
        self._values = means / self._value_unit
        self._weight = totals / self._weight_unit + 1e-30
        scatter = weight @ (residual - means[self._node]) ** 2
        degrees = self._observation_count - len(totals)
        # The variance of the rows within nodes measures the nugget directly.
        self._scatter = float(scatter / self._weight_unit / self._value_unit**2) / max(degrees, 1)
        self._scatter_weight = min(degrees / len(totals), _MAX_SCATTER_WEIGHT) * (degrees >= 1)
        if self._scatter_weight >= 1 and not self._optimizer.step_count:
            self._log_covariance[0] = np.log(self._scatter + 1e-5)

    def choose_start(self) -> None:
        """Start without the cycles of dates if that predicts better.

        A weekly cycle makes the same weekday a row's neighbours, and hides adjacent days from the
        gradient.
        """
        parameters = self._parameters
        if not len(parameters.cycles):
            return
        order = np.arange(min(len(self._values), _PRUNING_NODES))
        start = parameters.log_scales.copy()
        error = self._compute_local_error(order)
        parameters.log_scales[parameters.cycles] -= _CYCLE_LOG_REDUCTION
        self._normalize_scales()
        if self._compute_local_error(order) > error:
            parameters.log_scales = start

    def descend(self, step_count: int, final_rate: float = 1.0) -> None:
        """Take `step_count` steps, with the step size falling linearly to `final_rate`."""
        for step in range(step_count):
            if step % _BATCHES_PER_SEARCH == 0:
                queries = self._sample_queries(
                    self._embed(), _BATCHES_PER_SEARCH * self._batch_size
                )
                batch_count = -(-len(queries.is_local) // self._batch_size)
                if step == 0:
                    self._error, self._scale = self._evaluate(queries)
            batch = _Queries(*(part[step % batch_count :: batch_count].copy() for part in queries))
            rate = 1 + (final_rate - 1) * step / step_count
            change = rate * self._optimizer.compute_step(self._compute_gradient(batch))
            self._log_covariance = np.clip(
                self._log_covariance + change[:7],
                _INITIAL_LOG_COVARIANCE - _MAX_LOG_CHANGE,
                _INITIAL_LOG_COVARIANCE + _MAX_LOG_CHANGE,
            )
            self._parameters.apply_step(change[7:])

    def prune(self) -> None:
        """Drop small entries of the matrix, as far as the penalised error allows."""
        parameters = self._parameters
        masks = parameters.list_pruned_masks()
        order = self._rng.permutation(len(self._values))[:_PRUNING_NODES]
        best = np.inf
        chosen = masks[0]
        for mask in masks if len(masks) > 1 else []:
            parameters.mask = mask
            cost = self._compute_local_error(order)
            cost *= 1 + CONFIG.parameter_cost * parameters.count_parameters(mask)
            if cost <= best:
                best = cost
                chosen = mask
            elif cost > 1.05 * best:
                break
        parameters.mask = chosen

    def refine_covariance(self) -> None:
        """Converge the variance and the long ranges, which the stochastic steps leave noisy."""
        from scipy.optimize import minimize

        points = self._embed()
        count = int(np.clip(len(points), *_REFINEMENT_QUERIES))
        queries = self._sample_queries(points, count if self._is_low_dimensional else count // 2)
        error, scale = self._evaluate(queries)
        self._scale = scale
        if not self._is_low_dimensional:
            return
        weight = self._weight[queries.neighborhoods[:, -1]] * queries.is_local
        uniform = np.full(len(weight), 1 / len(weight))
        terms = LossTerms(weight / weight.sum() / error, uniform, scale)
        start = self._log_covariance
        precision = 1 / len(points)

        def compute_loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
            covariance = Covariance(*np.exp(logs).tolist())
            errors, variances, _, gradient = differentiate_loss(
                points, self._weight, self._values, queries.neighborhoods, covariance, terms
            )
            loss, penalty_gradient = self._penalize_covariance(logs, scale)
            loss += np.mean(errors**2 / variances / scale + np.log(variances))
            loss += terms.error_weight @ errors**2 + precision * np.sum((logs - start) ** 2) / 2
            # A huge variance at a huge range fits as well, but extrapolates slopes into gaps.
            parts = scale * np.exp(logs[1:4])
            excess = max(np.log(parts.sum()), 0) / CONFIG.variance_prior_std
            loss += precision * excess**2
            gradient[1:4] += (
                2 * precision * excess / CONFIG.variance_prior_std * parts / parts.sum()
            )
            return loss, gradient + penalty_gradient + precision * (logs - start)

        # The widest range is at most the extent of the data, so the field returns to the trend.
        lower = start - _MAX_LOG_CHANGE / 2
        lower[6] = -np.log(4 * np.linalg.norm(np.ptp(points, axis=0)) + 1e-12)
        bounds = np.column_stack([lower, np.maximum(start, lower) + _MAX_LOG_CHANGE / 2])
        # The loss is a mean over the nodes.
        options = {"maxfun": _REFINEMENT_EVALUATIONS, "ftol": CONFIG.covariance_tol * precision}
        initial = np.maximum(start, lower)
        result = minimize(compute_loss, initial, jac=True, bounds=bounds, options=options)
        self._log_covariance = result.x
        self._scale = self._evaluate(queries)[1]

    def get_shape(self) -> FieldShape:
        """Return the metric and the covariance, in the units of the residuals and weights."""
        matrix = self._parameters.compute_matrix()
        metric = Metric(self._transforms, np.ascontiguousarray(matrix[:, matrix.any(axis=0)]))
        covariance = self._get_covariance().scale_variances(self._scale * self._value_unit**2)
        covariance = covariance._replace(nugget=covariance.nugget * self._weight_unit)
        return FieldShape(metric, covariance, self._is_low_dimensional, self._spacing)

    def _normalize_scales(self) -> None:
        """Scale the metric to put a node's learning neighbours within the covariance's range."""
        points = self._embed()
        nodes = np.arange(min(len(points), 256))
        neighborhoods = _find_local_neighborhoods(points, nodes, self._n_jobs)
        self._spacing, self._is_low_dimensional = _measure_neighborhoods(points, neighborhoods)
        self._parameters.log_scales -= np.log(1.5 * self._spacing)

    def _compute_local_error(self, nodes: np.ndarray) -> float:
        """Return the mean squared leave-one-out error of `nodes`."""
        neighborhoods = _find_local_neighborhoods(self._embed(), nodes, self._n_jobs)
        neighborhoods = neighborhoods[np.argsort(neighborhoods[:, -1])]
        return self._evaluate(_Queries(neighborhoods, np.ones(len(nodes), bool)))[0]

    def _embed(self) -> np.ndarray:
        matrix = self._parameters.compute_matrix()
        return self._features @ matrix[:, matrix.any(axis=0)]

    def _get_covariance(self) -> Covariance:
        return Covariance(*np.exp(self._log_covariance).tolist())

    def _sample_queries(self, points: np.ndarray, count: int) -> _Queries:
        order = self._rng.permutation(len(points))
        pool_sizes = len(points) // _POOL_RATIO ** np.arange(1, 12)
        pool_sizes = pool_sizes[pool_sizes > CONFIG.learning_neighbors]
        # In many dimensions a subset's neighbours are hardly farther, so few such queries suffice.
        far_count = min(count // (2 if self._is_low_dimensional else 8), len(points))

        def search_pool(size: int) -> np.ndarray:
            if size == len(points):
                nodes = order[: count - far_count * (len(pool_sizes) > 0)]
                return _find_local_neighborhoods(points, nodes, self._n_jobs)
            pool = order[:size].astype(np.uint32)
            nodes = order[size : size + max(1, far_count // len(pool_sizes))].astype(np.uint32)
            index = PointIndex.build(points[pool], n_jobs=1)
            neighbors = find_neighbors(index, points[nodes], CONFIG.learning_neighbors)
            return np.column_stack([pool[neighbors], nodes])

        parts = map_threads(search_pool, [len(points), *pool_sizes], self._n_jobs)
        self._spacing, self._is_low_dimensional = _measure_neighborhoods(points, parts[0])
        neighborhoods = np.vstack(parts)
        return _Queries(neighborhoods, np.arange(len(neighborhoods)) < len(parts[0]))

    def _differentiate(self, queries: _Queries, terms: LossTerms) -> tuple[float, float, tuple]:
        """Return the local mean squared error, the best variance scale, and the gradients."""
        errors, variances, *gradients = differentiate_loss(
            self._embed(),
            self._weight,
            self._values,
            queries.neighborhoods,
            self._get_covariance(),
            terms,
        )
        weight = self._weight[queries.neighborhoods[:, -1]] * queries.is_local
        error = float(np.average(errors**2, weights=weight))
        within = self._scatter_weight * (self._scatter + 1e-9) / self._get_covariance().nugget
        scale = float(np.mean(errors**2 / variances) + within) / (1 + self._scatter_weight)
        return error + 1e-12, scale + 1e-12, tuple(gradients)

    def _evaluate(self, queries: _Queries) -> tuple[float, float]:
        zeros = np.zeros(len(queries.is_local))
        return self._differentiate(queries, LossTerms(zeros, zeros, 1.0))[:2]

    def _compute_gradient(self, queries: _Queries) -> np.ndarray:
        weight = self._weight[queries.neighborhoods[:, -1]] * queries.is_local
        likelihood_weight = np.full(len(weight), CONFIG.likelihood_weight / len(weight))
        terms = LossTerms(weight / weight.sum() / self._error, likelihood_weight, self._scale)
        error, scale, (points_gradient, covariance_gradient) = self._differentiate(queries, terms)
        self._error += 0.5 * (error - self._error)
        covariance_gradient += self._penalize_covariance(self._log_covariance, self._scale)[1]
        # `_scale` tracks the best common factor of the variances, so that direction is removed.
        self._scale *= (scale / self._scale) ** 0.7
        variances = np.exp(self._log_covariance[:4])
        covariance_gradient[:4] -= covariance_gradient[:4].sum() * variances / variances.sum()
        matrix = self._parameters.compute_matrix()
        matrix_gradient = np.zeros_like(matrix)
        matrix_gradient[:, matrix.any(axis=0)] = self._features.T @ points_gradient
        return np.r_[covariance_gradient, self._parameters.backpropagate(matrix_gradient)]

    def _penalize_covariance(self, logs: np.ndarray, scale: float) -> tuple[float, np.ndarray]:
        """Return the loss terms that involve no neighbours, and their gradient."""
        node_count = len(self._values)
        gradient = np.zeros(len(logs))
        smoothness = float(expit(logs[2] - logs[1]))
        strength = _ROUGHNESS_PRIOR / node_count
        loss = strength * (smoothness - _PRIOR_SMOOTHNESS) ** 2 / 2
        gradient[2] = strength * (smoothness - _PRIOR_SMOOTHNESS) * smoothness * (1 - smoothness)
        gradient[1] = -gradient[2]
        ratio = (self._scatter + 1e-9) / (scale * np.exp(logs[0]))
        loss += self._scatter_weight * (ratio + logs[0])
        gradient[0] = self._scatter_weight * (1 - ratio)
        return loss, gradient


class _Adam:
    """Adam (Kingma and Ba, 2015), with fast-decaying moments for a short run."""

    def __init__(self, step_sizes: np.ndarray) -> None:
        self._step_sizes = step_sizes
        self.step_count = 0
        self._mean = np.zeros(len(step_sizes))
        self._square = np.zeros(len(step_sizes))

    def compute_step(self, gradient: np.ndarray) -> np.ndarray:
        self.step_count += 1
        self._mean += 0.3 * (gradient - self._mean)
        self._square += 0.05 * (gradient**2 - self._square)
        magnitude = np.sqrt(self._square / (1 - 0.95**self.step_count)) + 1e-5
        return -self._step_sizes * self._mean / (1 - 0.7**self.step_count) / magnitude


def _find_local_neighborhoods(
    points: np.ndarray, nodes: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    index = PointIndex.build(points, n_jobs=n_jobs)
    queries = np.sort(invert_permutation(index.order)[nodes])
    neighbors = find_neighbors(index, queries, CONFIG.learning_neighbors)
    return np.column_stack([neighbors, index.order[queries].astype(np.uint32)])


def _measure_neighborhoods(points: np.ndarray, neighborhoods: np.ndarray) -> tuple[float, bool]:
    """Return the median radius, and whether the intrinsic dimension is low."""
    count = neighborhoods.shape[1] - 1
    nodes = neighborhoods[:: len(neighborhoods) // 256 + 1, [(count - 1) // 2, count - 1, count]]
    inner, outer = np.linalg.norm(points[nodes[:, :2]] - points[nodes[:, 2:]], axis=2).T + 1e-12
    # In d dimensions, twice as many neighbours lie within 2^(1/d) times the distance.
    is_low = np.log(outer / inner).mean() * CONFIG.max_region_dimension >= np.log(2)
    return float(np.median(outer)), bool(is_low)

"""Fits a `SharpModel` to the user's rows, and estimates its errors."""

from dataclasses import replace
from typing import Any

import numpy as np

from sharpfit.columns import ColumnEncoder
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.distribution.held_out import collect_held_out
from sharpfit.regression.sharp.model import Prediction, SharpModel
from sharpfit.regression.sharp.preprocessing.dataset import Dataset, make_folds
from sharpfit.regression.sharp.preprocessing.rows import find_neighbors
from sharpfit.regression.sharp.preprocessing.structure import ColumnRoles, build_structure
from sharpfit.regression.sharp.preprocessing.target import Target, TargetScale
from sharpfit.regression.sharp.preprocessing.transforms import quantize
from sharpfit.regression.sharp.regions.problem import RegionRequest
from sharpfit.regression.sharp.selection.block_validation import validate_in_blocks
from sharpfit.regression.sharp.selection.outliers import (
    clip_outliers,
    start_huber_iteration,
    winsorize_residuals,
)
from sharpfit.regression.sharp.selection.pipeline import FitResult, run_pipeline
from sharpfit.regression.sharp.support import Support
from sharpfit.regression.sharp.trend.additive import AdditiveTrend, TrendErrors
from sharpfit.regression.sharp.trend.basis import LinearBasis

_MIN_THREADED_ROWS = 1500
_MIN_LINEAR_ROWS = 20
_SUMMARY_ROWS = 2000
# A region's noise variance is shrunk towards the overall one by this many rows.
_NOISE_PRIOR_ROWS = 10
_MIN_KEPT_FRACTION = 0.2


class Training:
    """Runs the whole fit on construction.

    Attributes
    ----------
    model : SharpModel
    result : FitResult
        The fits to the folds and to all rows, in the units of the scaled target.
    near, far : HeldOut
        The held-out rows of the folds, and those of spatial blocks if the data are a map.
    is_outlier : ndarray of bool
        For each distinct row.
    """

    def __init__(
        self,
        X: Any,
        table: np.ndarray,
        target: Target,
        groups: Any,
        encoder: ColumnEncoder,
        roles: ColumnRoles,
        request: RegionRequest,
        parameters: dict[str, Any],
    ) -> None:
        family = parameters["family"]
        is_logarithmic = family == "gaussian" and parameters["link"] == "log"
        self._encoder = encoder
        self.dataset = dataset = Dataset(table, target)
        rows = dataset.rows
        self._n_jobs = parameters["n_jobs"] if len(rows.y) >= _MIN_THREADED_ROWS else 1
        min_dispersion = _compute_min_dispersion(dataset, target, family)
        structure = build_structure(
            rows, encoder, roles, family, parameters["trend"], min_dispersion, self._n_jobs
        )
        scale = TargetScale.fit(family, is_logarithmic, rows.y, rows.weight)
        clipped = clip_outliers(rows, structure, scale)
        self.is_outlier = clipped != rows.y
        self._scale = scale = TargetScale.fit(family, is_logarithmic, clipped, rows.weight)
        self.penalty_unit = scale.scale * dataset.weight_unit
        if request.alphas is not None:
            request = request._replace(alphas=request.alphas / self.penalty_unit)
        self._y = quantize(scale.scale_target(rows.y))
        rows = rows._replace(y=quantize(scale.scale_target(clipped)))
        rows = rows._replace(unit=dataset.label_units(structure, groups))
        structure = replace(
            structure, has_sites=groups is None and len(rows.y) >= 2 * (rows.unit.max() + 1)
        )
        splits = dataset.split_rows(rows.unit, parameters["cv"], X, groups)
        if is_robust := parameters["loss"] == "huber":
            rows = rows._replace(y=start_huber_iteration(rows, structure))
        for remaining in reversed(range(CONFIG.huber_passes if is_robust else 1)):
            self.result = run_pipeline(
                rows, structure, make_folds(rows, splits), request, self._n_jobs
            )
            self.model = self._assemble_model(self.result, restore_outliers=not is_robust)
            folds = self.result.candidate.folds
            self.near = collect_held_out(
                folds, self.result.stack.link_values, dataset, target, scale
            )
            if remaining:
                predicted = self.model.predict(rows.table, self._n_jobs).link_value
                errors = (
                    self._y[self.near.row_id] - self.near.link_value
                    if folds
                    else self._y - predicted
                )
                rows = rows._replace(y=winsorize_residuals(self._y, predicted, errors))
        shift = self._estimate_log_bias() if is_logarithmic else 0.0
        additive = replace(self.model.additive, intercept=self.model.additive.intercept + shift)
        self.model = replace(self.model, additive=additive)
        self.near = collect_held_out(folds, self.near.link_value + shift, dataset, target, scale)
        blocks = validate_in_blocks(self.result, request, self._n_jobs)
        link_value = np.concatenate([np.empty(0), *(fold.predict_link() for fold in blocks)])
        self.far = collect_held_out(blocks, link_value + shift, dataset, target, scale)

    def estimate_errors(
        self, fitted: Prediction, label: np.ndarray
    ) -> tuple[TrendErrors, np.ndarray]:
        """Return the trend's errors and the regions' standard errors, for the scaled target.

        `fitted` and `label` have an entry for each distinct row.
        """
        fit = self.result.fit
        family = fit.structure.family
        near = self.near
        rows = fit.rows
        count = int(label.max()) + 1
        weight = family.linearize(rows.y, rows.weight, fitted.link_value)[1]
        residual = family.linearize(
            rows.y[near.row_id], near.weight, fitted.link_value[near.row_id]
        )[0]
        if family.is_linear:
            residual = rows.y[near.row_id] - near.link_value
        held_weight = weight[near.row_id]
        observations = rows.observations[near.row_id]
        squares = held_weight * residual**2
        noise = squares.sum() / observations.sum() if len(squares) else np.nan
        noise_by_region = (
            np.bincount(label[near.row_id], squares, count) + _NOISE_PRIOR_ROWS * noise
        ) / (np.bincount(label[near.row_id], observations, count) + _NOISE_PRIOR_ROWS)
        # Regions absorb some noise, so the rows that chose them understate it.
        inflation = 1.0
        if count > 1 and len(squares):
            expected = held_weight * near.variance + observations * fit.shape.covariance.nugget
            inflation = float(np.clip(squares.sum() / expected.sum(), 1, 4))
        errors, trend_variance = fit.learner.estimate_errors(
            label[fit.learner.rows.row_id], count, inflation
        )
        variance = (
            self.result.region_fit.selection_bias
            * (noise_by_region + 1e-300)
            / np.bincount(label, weight)
        )
        # The fit shrinks each region's mean. That lowers its variance, and adds a bias as far as
        # the part removed was real.
        remainder = np.bincount(
            label, weight * family.linearize(rows.y, weight, fitted.link_value)[0]
        )
        shrinkage = remainder / np.bincount(label, weight)
        jump = np.bincount(label, weight * fitted.jumps) / np.bincount(label, weight)
        kept = np.sum(jump**2 / variance) / (np.sum((jump + shrinkage) ** 2 / variance) + 1e-300)
        variance *= np.clip(kept**0.5, _MIN_KEPT_FRACTION, 1) if count > 1 else 1
        variance += self.result.region_fit.choice.reliability * shrinkage**2
        return errors, np.sqrt(variance + trend_variance)

    def estimate_noise(self) -> float:
        """Return the variance of a typical point about the field, on the scaled link scale."""
        fit = self.result.fit
        covariance = fit.shape.covariance
        noise = covariance.nugget / fit.point_weight + 1e-6 * covariance.field_variance
        if not (fit.structure.family.is_linear and len(self.near.row_id)):
            return noise
        # The nugget is too small if the trend interpolates its rows, or most of them are equal.
        squares = (self._y[self.near.row_id] - self.near.link_value) ** 2
        unexplained = float(np.average(squares - self.near.variance, weights=self.near.weight))
        return max(noise, CONFIG.min_noise_fraction * unexplained)

    def _assemble_model(self, result: FitResult, restore_outliers: bool) -> SharpModel:
        fit = result.fit
        rows = fit.rows
        weights = result.stack.weights
        ensemble = result.stack.ensemble
        values = weights.field * fit.field.values
        if weights.correction:
            trees = ensemble.predict(rows.table, self._n_jobs)
            values -= weights.correction * fit.average_rows(
                trees - fit.trend_values + fit.trend.intercept
            )
        if restore_outliers:
            # Clipping protects the search. The field still sees each value, so no total is lost.
            family = fit.structure.family
            variance = family.compute_variance(
                family.invert_link(fit.trend_values + fit.region_values)
            )
            values += weights.field * fit.average_rows((self._y - rows.y) / variance)
        unbounded = np.full(rows.table.shape[1], np.inf)
        model = SharpModel(
            self._scale,
            fit.trend,
            replace(ensemble, values=weights.trees * ensemble.values),
            weights.replaced,
            CONFIG.min_field_ratio,
            fit.regions,
            replace(fit.field, values=values),
            Support(-unbounded, unbounded, CONFIG.support_margin, np.inf, 0.0),
        )
        table = rows.subsample(_SUMMARY_ROWS // 4).table
        sample = model.predict(table, self._n_jobs)
        is_continued = self._mark_continued_slopes(fit.trend, table, sample)
        model = replace(model, additive=fit.trend.remove_clipping(is_continued))
        return replace(
            model, support=self._fit_support(model, float(np.var(sample.trend + sample.regions)))
        )

    def _mark_continued_slopes(
        self, trend: AdditiveTrend, table: np.ndarray, sample: Prediction
    ) -> np.ndarray:
        """Mark the columns whose slopes continue beyond their range. `sample` predicts `table`."""
        linear = trend.compute_linear_terms(table)
        nonlinear = sample.link_value - sample.floor - linear.sum(axis=1)
        is_linear = (
            np.var(nonlinear) < CONFIG.linearity_tolerance * np.var(sample.link_value)
            and len(table) >= _MIN_LINEAR_ROWS
            and self._scale.family == "gaussian"
            and not self._scale.is_logarithmic
        )
        # A term that is larger than the whole trend is cancelled by those of correlated columns,
        # and clipping one of them alone would expose the others.
        sizes = np.minimum(linear.var(axis=0), trend.compute_terms(table).var(axis=0))
        return is_linear | (sizes > CONFIG.min_cancelled_variance * np.var(sample.additive))

    def _fit_support(self, model: SharpModel, variance: float) -> Support:
        table = self.dataset.rows.table
        encoder = self._encoder
        low = np.fmin.reduce(table, axis=0)
        high = np.fmax.reduce(table, axis=0)
        has_range = (low < high) & (encoder.periods == 0) & (np.array(encoder.kinds) != "category")
        # Longitudes have two conventions, so only the field's distance judges them.
        has_range[list(encoder.coordinates[1:])] = False
        for basis in model.additive.bases:
            if isinstance(basis, LinearBasis) and np.isinf(basis.high):
                has_range[basis.column] = False
        field = model.field
        max_distance = np.inf
        if self.result.map_columns and len(field.points) > 1:
            nodes = np.arange(0, len(field.points), len(field.points) // _SUMMARY_ROWS + 1)
            count = -(-CONFIG.learning_neighbors // self.result.fit.shape.resolution.cluster_size)
            farthest = find_neighbors(field.index, nodes, max(count, 3))[:, -1]
            radius = np.linalg.norm(
                field.points[farthest] - field.points[field.index.order[nodes]], axis=1
            )
            max_distance = float(np.quantile(radius, 0.99))
        low = np.where(has_range, low, -np.inf)
        high = np.where(has_range, high, np.inf)
        return Support(low, high, CONFIG.support_margin, max_distance, variance)

    def _estimate_log_bias(self) -> float:
        """Return the shift that makes the exponential of the fit a mean (Duan, 1983)."""
        near = self.near
        if not len(near.row_id):
            return 0.0
        errors = self._scale.scale * (self.result.fit.rows.y[near.row_id] - near.link_value)
        return float(np.log(np.average(np.exp(errors), weights=near.weight))) / self._scale.scale


def _compute_min_dispersion(dataset: Dataset, target: Target, family: str) -> float:
    """Return the variance at unit weight that counts or binary outcomes have at least."""
    rows = dataset.rows
    y = target.y[dataset.source_row]
    if family == "gaussian" or (y % 1).any() or not y.any():
        return 0.0
    mean_count = np.average(y, weights=rows.observations) if family == "poisson" else 1.0
    return float(np.float32(rows.weight.sum() / rows.observations.sum() / mean_count))

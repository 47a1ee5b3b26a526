"""Sets the fitted attributes of `SharpRegressor` that describe its fit."""

from typing import TYPE_CHECKING

import numpy as np

from sharpfit.regression.regions import FusedNodes
from sharpfit.regression.sharp.model import Prediction
from sharpfit.regression.sharp.preprocessing.target import Target
from sharpfit.regression.sharp.report import RegionReport, compute_importances, name_coefficients
from sharpfit.regression.sharp.training import Training

if TYPE_CHECKING:
    from sharpfit.regression.sharp.estimator import SharpRegressor


def store_validation(estimator: SharpRegressor, training: Training, target: Target) -> None:
    result = training.result
    choice = result.region_fit.choice
    deviance_unit = estimator.model_.target.deviance_unit
    near = training.near
    estimator.has_exposure_ = bool((target.exposure != 1).any())
    estimator.n_neighbors_ = choice.settings.neighbor_count
    estimator.alpha_ = choice.settings.alpha * training.penalty_unit
    estimator.refit_ = choice.settings.refit
    estimator.dual_gap_ = result.region_fit.dual_gap
    estimator.interaction_weight_ = result.stack.weights.trees
    estimator.alphas_ = choice.alphas * training.penalty_unit if len(choice.alphas) else None
    estimator.mse_path_ = choice.loss_path * deviance_unit if len(choice.alphas) else None
    estimator.cv_loss_ = result.stack.loss * deviance_unit if len(near.row_id) else None
    estimator.cv_mse_ = near.compute_mse()
    estimator.block_cv_mse_ = training.far.compute_mse()
    predicted = np.full(len(training.is_outlier), np.nan)
    predicted[near.row_id] = near.predicted
    estimator.cv_predictions_ = training.dataset.to_user_rows(predicted, np.nan)
    estimator.outliers_ = np.flatnonzero(training.dataset.to_user_rows(training.is_outlier, False))


def store_description(
    estimator: SharpRegressor, training: Training, table: np.ndarray, target: Target
) -> None:
    model = estimator.model_
    unit = model.target.link_unit
    source_row = training.dataset.source_row
    fitted = model.predict(table, estimator.n_jobs)
    estimator.fitted_trend_ = model.target.to_user_link(fitted.trend)
    estimator.fitted_jumps_ = unit * fitted.jumps
    estimator.fitted_values_ = target.exposure * model.target.to_user_mean(fitted.link_value)
    estimator.labels_ = model.regions.predict_labels(table, estimator.n_jobs)
    estimator.n_regions_ = int(estimator.labels_.max()) + 1
    if estimator.n_regions_ < (estimator.n_regions or 1):
        raise ValueError(
            f"n_regions={estimator.n_regions} with min_region_size={estimator.min_region_size} is "
            f"not attainable; found {estimator.n_regions_}. Regions are connected, and rows at one "
            "location share a region."
        )
    distinct = Prediction(*(part[source_row] for part in fitted))
    estimator.trend_errors_, region_errors = training.estimate_errors(
        distinct, estimator.labels_[source_row]
    )
    estimator.trend_ = (
        "none"
        if not model.additive.bases
        else "linear"
        if estimator.trend == "linear"
        else "additive"
    )
    estimator.coef_ = None
    estimator.coef_standard_errors_ = None
    if estimator.trend == "linear":
        estimator.coef_ = name_coefficients(model, estimator.encoder_, model.additive.coefficients)
        errors = np.sqrt(estimator.trend_errors_.variances)
        estimator.coef_standard_errors_ = name_coefficients(model, estimator.encoder_, errors)
    # The field that is left beside regions may be noise, and its metric arbitrary.
    metric = (
        training.result.region_fit.base.shape.metric
        if estimator.n_regions_ > 1
        else model.field.metric
    )
    estimator.feature_scales_ = metric.compute_column_scales(table.shape[1])
    estimator.feature_importances_ = compute_importances(
        model, training.dataset.rows.table, estimator.n_jobs
    )
    estimator.report_ = _make_report(estimator, training, distinct, unit * region_errors)


def _make_report(
    estimator: SharpRegressor, training: Training, fitted: Prediction, errors: np.ndarray
) -> RegionReport:
    rows = training.dataset.rows
    label = estimator.labels_[training.dataset.source_row]
    means = np.bincount(label, rows.weight * fitted.jumps) / np.bincount(label, rows.weight)
    jump = estimator.model_.target.link_unit * means[label]
    weight = training.dataset.weight
    nodes = FusedNodes(jump, weight, rows.multiplicity.astype(np.int64), label)
    columns = [it for it in estimator.graph_features_ if estimator.feature_kinds_[it] != "category"]
    periods = np.where(estimator.encoder_.periods > 0, estimator.encoder_.periods, np.inf)
    periods[list(estimator.encoder_.coordinates[1:])] = 360
    periods[np.array(estimator.feature_kinds_) == "date"] = np.inf
    return RegionReport(
        nodes, errors, rows.table[:, columns], (*columns,), (*periods[columns].tolist(),)
    )

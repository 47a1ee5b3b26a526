"""The summary of `sharpfit regress`."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sharpfit._protocols import get_estimators
from sharpfit.cli.commands.regress.leaks import find_leaks
from sharpfit.cli.commands.regress.roles import RegressionRoles
from sharpfit.cli.data.training import Partition, TrainingSet, sum_counts
from sharpfit.cli.results.messages import Summary
from sharpfit.cli.results.summary import summarize_estimators, summarize_rows
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.columns import encode_labels
from sharpfit.columns.rows import index_groups

# The power of each error that is a mean over rows.
_ERROR_POWERS = {
    "cv_deviance": 1,
    "cv_rmse": 2,
    "block_cv_rmse": 2,
    "cv_log_loss": 1,
    "cv_accuracy": 1,
}


def summarize_regression(
    model: Any, training: TrainingSet, roles: RegressionRoles, columns: ModelColumns, method: str
) -> Summary:
    kinds = {name: kind for name, kind in columns.kinds.items() if name != roles.by}
    statistics = training.map(partial(_compute_statistics, roles.by))
    missing_counts, group_weights = zip(*statistics, strict=True)
    describe = partial(_describe_regressor, method)
    summary = {
        **summarize_rows(training),
        "target": roles.target,
        "classes": None,
        "features": roles.coordinates + roles.features,
        "covariates": roles.covariates,
        **({"crs": roles.map.crs} if roles.map and roles.map.is_from_geometry else {}),
        "read_as_labels": [name for name, kind in kinds.items() if kind == "category"],
        "read_as_dates": [name for name, kind in kinds.items() if kind in ("date", "days")],
        "empty_cells": +sum_counts(missing_counts),
        "possible_leaks": [],
        "outlier_rows": [],
        "method": method,
        **summarize_estimators(
            model, roles.by, describe if roles.classes is None else _describe_classifier
        ),
    }
    if roles.by is not None:
        summary["regions"] = model.n_regions_ if roles.classes is None else None
        summary |= _pool_errors(summary["groups"], sum_counts(group_weights))
    if roles.classes is not None:
        summary["classes"] = dict(sum_counts(training.map(_count_classes)).most_common())
        return summary
    moments, leaks = zip(*training.map(_describe_target), strict=True)
    summary["possible_leaks"] = max(zip(moments, leaks, strict=True))[1]  # of the largest partition
    if method == "sharp":
        summary["outlier_rows"] = _find_outlier_rows(model, training)
    weights, means, variances = np.array(moments).T
    between_variances = (means - np.average(means, weights=weights)) ** 2
    variance = np.average(variances + between_variances, weights=weights)
    has_r2 = summary["cv_rmse"] is not None and summary["cv_deviance"] is None and variance > 0
    summary["cv_r2"] = 1 - summary["cv_rmse"] ** 2 / variance if has_r2 else None
    summary["block_cv_rmse"] = summary.pop("block_cv_rmse")  # printed after the other errors
    return summary


def _pool_errors(groups: Summary, group_weights: Summary) -> Summary:
    """Average the errors of the groups that were large enough to cross-validate."""
    pooled: Summary = {}
    for key, power in _ERROR_POWERS.items():
        names = [name for name, group in groups.items() if group.get(key) is not None]
        losses = [groups[name][key] ** power for name in names]
        weights = [group_weights[name] for name in names]
        pooled[key] = np.average(losses, weights=weights) ** (1 / power) if names else None
    return pooled


def _compute_statistics(by: str | None, partition: Partition) -> tuple[Summary, Summary]:
    """Return the count of each column's missing values, and the weight of each group."""
    X, arguments = partition.batch
    weights = pd.Series(arguments.get("sample_weight", 1.0), X.index)
    return X.isna().sum().to_dict(), {} if by is None else weights.groupby(X[by]).sum().to_dict()


def _count_classes(partition: Partition) -> dict[str, int]:
    return pd.Series(partition.batch.arguments["y"]).value_counts().to_dict()


def _describe_target(partition: Partition) -> tuple[tuple[float, float, float], list[str]]:
    """Return the (weight, mean, variance) of y, and the features that leak it."""
    X, arguments = partition.batch
    if X.empty:
        return (0, 0, 0), []
    y = arguments["y"]
    weights = arguments.get("sample_weight", np.ones(len(X)))
    mean = np.average(y, weights=weights)
    variance = np.average((y - mean) ** 2, weights=weights)
    return (weights.sum(), mean, variance), find_leaks(X, y)


def _find_outlier_rows(model: Any, training: TrainingSet) -> list[int]:
    """Return the input's row numbers of `outliers_`, counted through the files of a directory."""
    estimators = get_estimators(model)
    if not any(len(estimator.outliers_) for estimator in estimators):
        return []
    names = [] if training.by is None else list(model.models_)
    parts = training.map(partial(_get_row_numbers, training.by, names))
    lengths, numbers, codes = zip(*parts, strict=True)
    offsets = np.cumsum([0, *lengths[:-1]])
    row_numbers = np.concatenate(list(map(np.add, numbers, offsets, strict=True)))
    group_rows = index_groups(np.concatenate(codes), names or [""]).values()
    outliers = [rows[it.outliers_] for rows, it in zip(group_rows, estimators, strict=True)]
    return sorted(row_numbers[np.concatenate(outliers)].tolist())


def _get_row_numbers(
    by: str | None, group_names: list[str], partition: Partition
) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the table's length, and the number and the group index of each used row."""
    table, rows, (X, _) = partition
    codes = np.zeros(len(X)) if by is None else encode_labels(X[by], group_names)
    return len(table), table.row_numbers[rows.mask], codes


def _describe_regressor(method: str, estimator: Any) -> Summary:
    is_sharp = method == "sharp"
    settings = {"alpha": estimator.alpha_}
    if method == "radius":
        settings["radius"] = estimator.radius_
    else:
        settings["neighbors"] = estimator.n_neighbors_
    if is_sharp:
        settings["trend"] = estimator.trend_
        settings["interactions"] = estimator.interaction_weight_ or None
    block_mse = estimator.block_cv_mse_ if is_sharp else None
    return {
        "regions": estimator.n_regions_,
        "settings": {name: value for name, value in settings.items() if value is not None},
        "importance": _rank_features(estimator) if is_sharp else {},
        "coefficients": estimator.coef_ if is_sharp else None,
        "standard_errors": estimator.coef_standard_errors_ if is_sharp else None,
        "cv_deviance": estimator.cv_loss_ if is_sharp and estimator.family != "gaussian" else None,
        "cv_rmse": None if estimator.cv_mse_ is None else np.sqrt(estimator.cv_mse_),
        "block_cv_rmse": None if block_mse is None else np.sqrt(block_mse),
    }


def _describe_classifier(estimator: Any) -> Summary:
    return {
        "importance": _rank_features(estimator),
        "cv_log_loss": estimator.cv_loss_,
        "cv_accuracy": estimator.cv_accuracy_,
    }


def _rank_features(estimator: Any) -> dict[str, float]:
    fractions = np.round(estimator.feature_importances_, 8)  # shows 1e-14 as 0
    pairs = zip(estimator.feature_names_in_, fractions, strict=True)
    return dict(sorted(pairs, key=lambda pair: -pair[1]))

"""Bounds on the expected target, from the variances of the model's parts."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from sharpfit.regression.sharp.model import Prediction, SharpModel

if TYPE_CHECKING:
    from sharpfit.regression.sharp.estimator import SharpRegressor


def compute_mean_bounds(
    estimator: SharpRegressor, table: np.ndarray, coverage: float
) -> np.ndarray:
    """Return (n_rows, 2) bounds at unit exposure, symmetric on the link scale."""
    if estimator.trend_errors_ is None:
        raise ValueError("kind='mean' needs a model of file format 2; fit this model again.")
    model = estimator.model_
    parts = model.predict(table, estimator.n_jobs)
    term_std = estimator.trend_errors_.compute_term_std(model.additive, table)
    region_std = estimator.report_.standard_errors[model.regions.predict_labels(table)]
    variance = (
        _compute_field_variance(model, parts)
        + (term_std**2).sum(axis=1)
        + (region_std / model.target.link_unit) ** 2
        + model.regions.compute_border_variance(table, parts.regions)
    )
    radius = ndtri((1 + coverage) / 2) * np.sqrt(np.nan_to_num(variance, nan=np.inf))
    return model.target.to_user_mean(parts.link_value[:, None] + radius[:, None] * [-1, 1])


def _compute_field_variance(model: SharpModel, parts: Prediction) -> np.ndarray:
    """Return the kriging variance, allowing for the errors of its own assumptions."""
    field = model.field
    # A weak field can be estimated as absent. This is the standard error of the variance of a
    # field with `neighbor_count` independent values, so data cannot rule out one of that size.
    mean_variance = field.get_covariance().nugget / field.weight.sum()
    undetected = np.sqrt(2 * field.neighbor_count) * mean_variance
    # Kriging takes the information in a count at the mean without the field.
    family = model.target.get_family()
    assumed, fitted = (
        family.compute_variance(family.invert_link(link_value))
        for link_value in (parts.link_value - parts.field, parts.link_value)
    )
    return np.hypot(parts.variance, undetected) * assumed / fitted

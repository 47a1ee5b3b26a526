"""The methods of `SharpRegressor` that describe uncertainty."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sharpfit._core.dask import is_dask_collection, map_rows
from sharpfit._core.threads import serial_blas
from sharpfit._core.validation import check_non_negative
from sharpfit.regression.parameters import check_option
from sharpfit.regression.sharp.distribution.fitting import UncertaintyData, fit_uncertainty
from sharpfit.regression.sharp.distribution.lazy import LazyDistribution
from sharpfit.regression.sharp.distribution.mean_bounds import compute_mean_bounds
from sharpfit.regression.sharp.distribution.model import Query, UncertaintyModel
from sharpfit.regression.sharp.distribution.predictive import (
    PredictiveDistribution,
    check_coverage,
    check_levels,
)
from sharpfit.regression.sharp.model import Prediction
from sharpfit.regression.sharp.preprocessing.target import check_exposure


class UncertaintyMixin:
    _uncertainty_data: UncertaintyData

    @cached_property
    def uncertainty_(self) -> UncertaintyModel:
        """The model of the distribution about each prediction, fitted on first use."""
        with serial_blas():
            return fit_uncertainty(self._uncertainty_data)

    def predict_distribution(
        self: Any,
        X: Any,
        exposure: ArrayLike | None = None,
        *,
        trials: ArrayLike | None = None,
    ) -> Any:
        """Predict the distribution of a new observation in each row.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)
        exposure : array-like of shape (n_rows,), optional
            For "poisson", it multiplies the rate.
        trials : array-like of shape (n_rows,), optional
            For "binomial", the number of trials behind each share. By default, the rows are taken
            to have trials like those of the training rows.

        Returns
        -------
        PredictiveDistribution
            For a Dask collection, an object with the same functions, whose results are lazy.
        """
        check_is_fitted(self)
        if is_dask_collection(X):
            return LazyDistribution(self.predict_distribution, X, exposure=exposure, trials=trials)
        table = self._encode(X)
        parts = self.model_.predict(table, self.n_jobs)
        return self._make_distribution(table, parts, exposure, trials)

    def _make_distribution(
        self: Any, table: np.ndarray, parts: Prediction, exposure: Any, trials: Any
    ) -> PredictiveDistribution:
        target = self.model_.target
        factor = check_exposure(exposure, target.family, len(table))
        trial_counts = _check_trials(trials, target.family, len(table))
        predicted = factor * target.to_user_mean(parts.link_value)
        query = Query(table, predicted, parts.variance, factor)
        part = self.uncertainty_.make_rows(query, trial_counts, self.n_jobs)
        indices = np.arange(len(table))[:, None] * np.array([0, 1])
        return PredictiveDistribution([part], indices, predicted.copy(), parts.is_outside)

    def predict_quantiles(
        self: Any,
        X: Any,
        quantiles: ArrayLike,
        exposure: ArrayLike | None = None,
        *,
        trials: ArrayLike | None = None,
    ) -> np.ndarray:
        """Predict quantiles of a new observation in each row. They never cross.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)
        quantiles : float or array-like of shape (n_quantiles,)
            Probabilities from 0 to 1.
        exposure, trials : array-like of shape (n_rows,), optional
            As in `predict_distribution`.

        Returns
        -------
        ndarray of shape (n_rows, n_quantiles)
        """
        levels = np.atleast_1d(check_levels(quantiles, "quantiles"))
        if levels.ndim != 1 or not len(levels):
            raise ValueError(f"quantiles must list probabilities; got shape {levels.shape}.")
        if is_dask_collection(X):
            arguments: dict[str, Any] = {
                "quantiles": levels,
                "exposure": exposure,
                "trials": trials,
            }
            return map_rows(self.predict_quantiles, X, len(levels), **arguments)
        return self.predict_distribution(X, exposure, trials=trials).ppf(levels[:, None]).T

    def predict_interval(
        self: Any,
        X: Any,
        coverage: float = 0.9,
        exposure: ArrayLike | None = None,
        *,
        kind: str = "observation",
        trials: ArrayLike | None = None,
    ) -> np.ndarray:
        """Predict bounds on a new observation, or on its expected value.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)
        coverage : float, default=0.9
            The probability that the bounds hold the value.
        exposure, trials : array-like of shape (n_rows,), optional
            As in `predict_distribution`.
        kind : {"observation", "mean"}, default="observation"
            "observation" gives conformal bounds. "mean" gives model-based bounds on the expected
            value, such as a prevalence or a rate.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and upper bounds.
        """
        check_coverage(coverage)
        check_option(kind, "kind", ("observation", "mean"))
        if is_dask_collection(X):
            arguments: dict[str, Any] = {"exposure": exposure, "kind": kind, "trials": trials}
            return map_rows(self.predict_interval, X, 2, coverage=coverage, **arguments)
        if kind == "observation":
            return self.predict_distribution(X, exposure, trials=trials).interval(coverage)
        table = self._encode(X)
        factor = check_exposure(exposure, self.model_.target.family, len(table))
        return factor[:, None] * compute_mean_bounds(self, table, coverage)


def _check_trials(trials: ArrayLike | None, family: str, row_count: int) -> np.ndarray | None:
    if trials is None:
        return None
    if family != "binomial":
        raise ValueError(f"trials applies only to family='binomial'; got family={family!r}.")
    values = np.full(row_count, trials) if np.isscalar(trials) else trials
    counts = np.rint(check_non_negative(values, "trials", row_count))
    if (counts < 1).any():
        row = int(np.argmin(counts))
        raise ValueError(f"trials must be at least 1; got {counts[row]:g} in row {row}.")
    return counts

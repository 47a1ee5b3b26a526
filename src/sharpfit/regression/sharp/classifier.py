"""`SharpClassifier`."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from sharpfit._core.dask import is_dask_collection, map_rows
from sharpfit._core.state import fit_atomically
from sharpfit._core.threads import serial_blas
from sharpfit._core.validation import check_sample_weight, require
from sharpfit.columns import ColumnEncoder, count_rows
from sharpfit.regression.sharp.estimator import ExtrapolationWarning, SharpRegressor
from sharpfit.regression.sharp.families import FAMILIES

#: Each class costs one fit, so a column of identifiers is refused.
MAX_CLASSES = 100
# The exponents that only normalise the probabilities, and the precision of the prior about them.
_NEUTRAL_EXPONENTS = np.array([1.0, 0.0])
_PRIOR_PRECISION = 4.0
_EXPONENT_BOUNDS = ((0.1, 4.0), (0.0, 4.0))


class SharpClassifier(ClassifierMixin, BaseEstimator):
    """Classification by a trend, regions with sharp borders and a smooth field, on the log odds.

    Two classes take one binomial `SharpRegressor`, and more take one for each class against the
    rest. Their probabilities are normalised, and calibrated on the cross-validated predictions.

    Parameters
    ----------
    trend, coordinates, projected_coordinates, covariates, categorical, periods, extrapolate
        As in `SharpRegressor`.
    monotonic : dict, optional
        For two classes: 1 for a column in which the probability of `classes_[1]` must never fall,
        and -1 for never rise.
    n_regions, min_region_size, n_neighbors, alpha, cv, n_jobs, verbose
        As in `SharpRegressor`. They apply to each class.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels; at most 100.
    estimators_ : list of SharpRegressor
        One for each class, or only that of `classes_[1]` if there are two.
    exponents_ : ndarray of shape (2,)
        The calibration (a, b): a class's probability is proportional to p**a / (1 - p)**b, where p
        is its regressor's prediction.
    cv_probabilities_ : ndarray of shape (n_samples, n_classes)
        Each training row's probabilities while held out, or NaN if it never was.
    cv_loss_, cv_accuracy_ : float or None
        Their log loss and accuracy.
    feature_importances_ : ndarray of shape (n_features,)
        The mean over `estimators_`.

    Examples
    --------
    >>> import numpy as np
    >>> from sharpfit import SharpClassifier
    >>> x = np.arange(300.0)[:, None]
    >>> model = SharpClassifier().fit(x, np.repeat(["sand", "clay", "rock"], 100))
    >>> model.predict([[50], [150]]).tolist()
    ['sand', 'clay']
    """

    def __init__(
        self,
        *,
        trend: str = "auto",
        coordinates: Any = None,
        projected_coordinates: Any = None,
        covariates: Any = None,
        categorical: Any = None,
        periods: Any = None,
        monotonic: Any = None,
        extrapolate: Any = None,
        n_regions: int | None = None,
        min_region_size: int | None = None,
        n_neighbors: Any = "auto",
        alpha: Any = "auto",
        cv: Any = 5,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.trend = trend
        self.coordinates = coordinates
        self.projected_coordinates = projected_coordinates
        self.covariates = covariates
        self.categorical = categorical
        self.periods = periods
        self.monotonic = monotonic
        self.extrapolate = extrapolate
        self.n_regions = n_regions
        self.min_region_size = min_region_size
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.cv = cv
        self.n_jobs = n_jobs
        self.verbose = verbose

    @fit_atomically
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
        *,
        adjacency: Any = None,
        barriers: Any = None,
    ) -> Self:
        """Choose the model by cross-validation, and fit it.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The labels: text, integers or booleans.
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight equals a repeated row.
        groups : array-like of shape (n_samples,), optional
            Rows of one group stay in one fold.
        adjacency, barriers : optional
            As in `SharpRegressor.fit`.

        Returns
        -------
        SharpClassifier
            This estimator.
        """
        labels = _check_labels(y, count_rows(X))
        weight = check_sample_weight(sample_weight, len(labels))
        self.classes_ = np.unique(labels[weight > 0])
        class_count = len(self.classes_)
        message = f"The target has {class_count:,} classes; the limit is {MAX_CLASSES}."
        require(class_count <= MAX_CLASSES, message)
        message = f"monotonic needs a target of two classes; got {class_count}."
        require(class_count <= 2 or not self.monotonic, message)
        parameters = self.get_params(deep=False)
        if not np.isscalar(self.cv):
            from sklearn.model_selection import check_cv

            # All classes share the splits, even those of a generator or an unseeded splitter.
            parameters["cv"] = list(check_cv(self.cv).split(X, labels, groups))
        self.estimators_ = [
            SharpRegressor(family="binomial", **parameters)
            .fit(
                X,
                labels == label,
                sample_weight,
                groups=groups,
                adjacency=adjacency,
                barriers=barriers,
            )
            .set_params(cv=self.cv)
            for label in self.classes_[1 if class_count == 2 else 0 :]
        ]
        first = self.estimators_[0]
        self.n_features_in_ = first.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(first, "feature_names_in_"):
            self.feature_names_in_ = first.feature_names_in_
        importances = [estimator.feature_importances_ for estimator in self.estimators_]
        self.feature_importances_ = np.mean(importances, axis=0)
        with serial_blas():
            self._calibrate(labels, weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        check_is_fitted(self)
        if is_dask_collection(X):
            is_text = self.classes_.dtype.kind in "US"
            return map_rows(self.predict, X, dtype=object if is_text else self.classes_.dtype.type)
        return self.classes_[self.predict_log_proba(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        An `ExtrapolationWarning` counts the rows that lie outside the training data.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`. Each row sums to 1.
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the natural logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        check_is_fitted(self)
        if is_dask_collection(X):
            return map_rows(self.predict_log_proba, X, len(self.classes_))
        log_odds, is_outside = self._predict_log_odds(X)
        if count := int(is_outside.sum()):
            message = (
                f"{count:,} of {len(is_outside):,} rows lie outside the training data, so their "
                "probabilities are uncertain. Check their units; is_outside(X) marks them."
            )
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        return log_softmax(self._compute_scores(log_odds) @ self.exponents_, axis=1)

    def is_outside(self, X: Any) -> np.ndarray:
        """Mark the rows that lie outside the training data for any of `estimators_`.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
        """
        check_is_fitted(self)
        if is_dask_collection(X):
            return map_rows(self.is_outside, X, dtype=bool)
        return self._predict_log_odds(X)[1]

    @property
    def encoder_(self) -> ColumnEncoder:
        """The column encoder, which is equal for all of `estimators_`."""
        return self.estimators_[0].encoder_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _predict_log_odds(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_rows, n_estimators) log odds, and whether each row is outside the data."""
        table = self.encoder_.encode(X, self)
        log_odds = np.empty((len(table), len(self.estimators_)))
        is_outside = np.zeros(len(table), bool)
        for index, estimator in enumerate(self.estimators_):
            parts = estimator.model_.predict(table, self.n_jobs)
            log_odds[:, index] = parts.link_value
            is_outside |= parts.is_outside
        return log_odds, is_outside

    def _compute_scores(self, log_odds: np.ndarray) -> np.ndarray:
        """Return log(p) and -log(1 - p), with shape (n_rows, n_classes, 2)."""
        if len(self.classes_) == 2:
            log_odds = log_odds * [-1, 1]
        return np.stack([log_expit(log_odds), -log_expit(-log_odds)], axis=2)

    def _calibrate(self, labels: np.ndarray, weight: np.ndarray) -> None:
        held_out = np.column_stack([estimator.cv_predictions_ for estimator in self.estimators_])
        is_held_out = np.isfinite(held_out).all(axis=1)
        self.exponents_ = _NEUTRAL_EXPONENTS.copy()
        self.cv_probabilities_ = np.full((len(labels), len(self.classes_)), np.nan)
        self.cv_loss_ = None
        self.cv_accuracy_ = None
        if not is_held_out.any():
            return
        codes = np.searchsorted(self.classes_, labels[is_held_out])
        weight = weight[is_held_out]
        log_odds = FAMILIES["binomial"].apply_link(held_out[is_held_out])
        # Sorting and merging equal rows makes the result independent of their order and repeats.
        distinct, index = np.unique(np.column_stack([codes, log_odds]), axis=0, return_inverse=True)
        self.exponents_ = _fit_exponents(
            self._compute_scores(distinct[:, 1:]),
            distinct[:, 0].astype(int),
            np.bincount(index, weight),
        )
        log_proba = log_softmax(self._compute_scores(log_odds) @ self.exponents_, axis=1)
        self.cv_probabilities_[is_held_out] = np.exp(log_proba)
        self.cv_loss_ = float(np.average(-log_proba[np.arange(len(codes)), codes], weights=weight))
        self.cv_accuracy_ = float(np.average(log_proba.argmax(axis=1) == codes, weights=weight))


def _check_labels(y: ArrayLike | None, row_count: int) -> np.ndarray:
    require(y is not None, "A classifier requires y to be passed, but the target y is None.")
    labels = column_or_1d(y, warn=True)
    require(len(labels) == row_count, f"y has {len(labels)} values where {row_count} are needed.")
    if (is_missing := pd.isna(labels)).any():
        raise ValueError(f"y contains NaN, a missing label, in row {np.argmax(is_missing)}.")
    require(labels.dtype.kind != "f" or np.isfinite(labels).all(), "y contains infinity.")
    check_classification_targets(labels)
    return labels


def _fit_exponents(scores: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the maximum a posteriori exponents for `scores` of shape (n_rows, n_classes, 2)."""
    from scipy.optimize import minimize

    weight = weight / weight.sum()
    precision = _PRIOR_PRECISION / len(codes)
    relative = scores - scores[np.arange(len(codes)), codes, None]

    def compute_objective(exponents: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = log_softmax(relative @ exponents, axis=1)
        shift = exponents - _NEUTRAL_EXPONENTS
        loss = -weight @ log_proba[np.arange(len(codes)), codes] + precision * shift @ shift / 2
        gradient = np.einsum("i,ik,ikj->j", weight, np.exp(log_proba), relative)
        return loss, gradient + precision * shift

    options = {"ftol": 1e-14, "gtol": 1e-10}
    return minimize(
        compute_objective, _NEUTRAL_EXPONENTS, jac=True, bounds=_EXPONENT_BOUNDS, options=options
    ).x

"""The ratio of the density of cases to that of controls."""

import itertools
import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from scipy.special import expit, logit
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from sharpfit._core import progress
from sharpfit._core.dask import is_dask_collection, map_rows
from sharpfit._core.state import fit_atomically
from sharpfit._core.threads import get_thread_count, serial_blas
from sharpfit._core.validation import check_vector
from sharpfit.columns import ColumnEncoder
from sharpfit.columns.coordinates import convert_to_unit_vectors
from sharpfit.density.config import RELATIVE_RISK
from sharpfit.density.data.subsample import summarize_column
from sharpfit.density.estimators.base import convert_series
from sharpfit.density.model.mixture import KernelSum

_MAX_COLUMNS = 10
_SCALE_ROWS = 10_000


class RelativeRisk(BaseEstimator):
    """The density of cases over the density of controls, which is 1 without evidence of a pattern.

    Dividing two separate estimates turns their noise into false clusters. This estimator fits the
    log ratio itself as a Gaussian process, and only if a permutation test rejects a constant risk.

    Parameters
    ----------
    coordinates : (latitude, longitude), default=None
        The names or indices of two columns in degrees.
    periods : dict by column, default=None
        The period of each column that wraps around.
    significance : float, default=0.01
        The probability that labels unrelated to `X` give a risk that is not flat.
    n_jobs : int, default=None
        The number of threads. None is every core that no outer pool has claimed.
    verbose : bool, default=False
        Whether to draw progress bars.

    Attributes
    ----------
    p_value_ : float
        The permutation p-value of the hypothesis that the risk is constant.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 2))
    >>> RelativeRisk().fit(X, rng.random(2000) < 0.1).predict([[0, 0], [2, 1]])
    array([1., 1.])
    """

    encoder_: ColumnEncoder
    intercept_: float

    def __init__(
        self,
        *,
        coordinates: Any = None,
        periods: Any = None,
        significance: float = 0.01,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.coordinates = coordinates
        self.periods = periods
        self.significance = significance
        self.n_jobs = n_jobs
        self.verbose = verbose

    @fit_atomically
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Estimate the relative risk.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            1 or True for a case, and 0 or False for a control.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.linspace(0, 1, 200)[:, None]
        >>> RelativeRisk().fit(X, X[:, 0] > 0.8).p_value_
        0.001
        """
        workers = get_thread_count(self.n_jobs)
        if not isinstance(self.significance, Real) or not 0 < self.significance <= 1:
            raise ValueError(f"significance must be in (0, 1]; got {self.significance!r}.")
        X = convert_series(X)
        self.encoder_ = ColumnEncoder.fit(
            X, self, numeric_only=True, periods=self.periods, coordinates=self.coordinates
        )
        if self.n_features_in_ > _MAX_COLUMNS:
            raise ValueError(f"X has {self.n_features_in_} columns; the limit is {_MAX_COLUMNS}.")
        points, groups = _embed_rows(self.encoder_.encode(X), self.encoder_)
        labels = check_vector(y, "y", len(points))
        if (values := np.unique(labels)).tolist() != [0, 1]:
            raise ValueError(f"y must hold both 0 (control) and 1 (case); got {values[:5]}.")

        # The nodes depend on `X` alone, so the permutation test is exact.
        rng = np.random.default_rng(0)
        subset = points[rng.permutation(len(points))[:_SCALE_ROWS]]
        stds = [summarize_column(np.sort(x), np.ones(len(x)))[1] for x in subset.T]
        scales = np.sqrt(np.bincount(groups, np.square(stds)) / np.bincount(groups))[groups]
        scales[scales == 0] = 1
        nodes = rng.permutation(np.unique(subset, axis=0))[: RELATIVE_RISK.max_nodes]
        indices = cKDTree(nodes / scales).query(points / scales, workers=workers)[1]
        totals = np.bincount(indices, minlength=len(nodes))
        cases = np.bincount(indices, labels, len(nodes))
        squares = cdist(nodes / scales, nodes / scales, "sqeuclidean")
        kernels = [np.exp(-0.5 * squares / length**2) for length in RELATIVE_RISK.length_scales]
        self.log_risk_: KernelSum | None = None
        self.intercept_ = 0.0
        with progress.show_progress(self.verbose), serial_blas():
            self.p_value_ = _run_permutation_test(kernels, cases, totals, rng)
            if self.p_value_ <= self.significance:
                length, coefficients, self.intercept_ = _select_process(kernels, cases, totals)
                widths = np.tile(length * scales, (len(nodes), 1))
                weights = coefficients * np.prod(np.sqrt(2 * np.pi) * widths[0])
                infinity = np.full(len(scales), np.inf)
                self.log_risk_ = KernelSum("gaussian", nodes, widths, weights, -infinity, infinity)
        return self

    def predict(self, X: Any) -> Any:
        """Evaluate the relative risk.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            The odds of a case at each row, over the odds among all training rows.

        Examples
        --------
        >>> X = np.linspace(0, 1, 200)[:, None]
        >>> RelativeRisk().fit(X, X[:, 0] > 0.8).predict([[0.1], [0.9]]) > 1
        array([False,  True])
        """
        check_is_fitted(self)
        if is_dask_collection(X):
            return map_rows(self.predict, X)
        rows = self.encoder_.encode(convert_series(X), self, allow_empty=True)
        if self.log_risk_ is None:
            return np.ones(len(rows))
        points = _embed_rows(rows, self.encoder_)[0]
        return np.exp(self.intercept_ + self.log_risk_.evaluate(points, self.n_jobs))


def _embed_rows(rows: np.ndarray, encoder: ColumnEncoder) -> tuple[np.ndarray, np.ndarray]:
    """Map coordinates to a sphere and periods to circles. Axes in one group share a scale."""
    groups = []
    if encoder.coordinates:
        latitude, longitude = rows[:, list(encoder.coordinates)].T
        groups.append(list(convert_to_unit_vectors(longitude, latitude)))
    for index, (x, period) in enumerate(zip(rows.T, encoder.periods, strict=True)):
        if index not in encoder.coordinates:
            angles = 2 * np.pi * x / (period or 1)
            groups.append([np.cos(angles), np.sin(angles)] if period else [x])
    labels = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    return np.column_stack(list(itertools.chain(*groups))), labels


def _run_permutation_test(
    kernels: list[np.ndarray], cases: np.ndarray, totals: np.ndarray, rng: np.random.Generator
) -> float:
    """Return the p-value of the largest standardised score statistic over the `kernels`."""
    count = RELATIVE_RISK.permutation_count
    permuted = rng.multivariate_hypergeometric(totals, int(cases.sum()), count)
    residuals = np.vstack([cases, permuted]) - totals * cases.sum() / totals.sum()
    scores = np.array([np.sum(residuals @ kernel * residuals, axis=1) for kernel in kernels])
    scores -= scores.mean(axis=1, keepdims=True)
    statistics = (scores / (scores.std(axis=1, keepdims=True) + 1e-9)).max(axis=0)
    return float(np.mean(statistics >= statistics[0] - 1e-9))


def _select_process(
    kernels: list[np.ndarray], cases: np.ndarray, totals: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """Return the length scale, kernel coefficients and intercept of highest marginal likelihood."""
    scaled_kernels = zip(RELATIVE_RISK.length_scales, kernels, strict=True)
    candidates = list(itertools.product(scaled_kernels, RELATIVE_RISK.amplitudes))
    results = []
    with progress.track_steps("Selecting the length scale", len(candidates)) as advance:
        for (length, kernel), amplitude in candidates:
            # The constant term gives the intercept a standard normal prior.
            evidence, dual = _fit_laplace(amplitude**2 * kernel + 1, cases, totals)
            results.append((evidence, (length, amplitude**2 * dual, float(dual.sum()))))
            advance()
    return max(results, key=lambda result: result[0])[1]


def _fit_laplace(
    covariance: np.ndarray, cases: np.ndarray, totals: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the Laplace log evidence and the dual coefficients of a binomial Gaussian process."""
    offset = logit(cases.sum() / totals.sum())

    def compute_log_posterior(dual: np.ndarray) -> float:
        field = covariance @ dual
        log_odds = offset + field
        return cases @ log_odds - totals @ np.logaddexp(0, log_odds) - dual @ field / 2

    dual = np.zeros(len(cases))
    log_posterior = compute_log_posterior(dual)
    for _ in range(RELATIVE_RISK.max_iter):
        field = covariance @ dual
        probabilities = expit(offset + field)
        roots = np.sqrt(totals * probabilities * (1 - probabilities))
        factor = cho_factor(np.eye(len(dual)) + roots[:, None] * covariance * roots)
        target = roots**2 * field + cases - totals * probabilities
        step = target - roots * cho_solve(factor, roots * (covariance @ target)) - dual
        while (gain := compute_log_posterior(dual + step) - log_posterior) < -1e-6:
            step /= 2
        dual += step
        log_posterior += gain
        if gain < 1e-4:
            break
    else:
        message = f"RelativeRisk stopped at max_iter={RELATIVE_RISK.max_iter}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return log_posterior - np.log(np.diag(factor[0])).sum(), dual

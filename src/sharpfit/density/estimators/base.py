"""The scikit-learn interface that the four density estimators share."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sharpfit._core import progress
from sharpfit._core.dask import is_dask_collection, is_dask_frame, map_rows
from sharpfit._core.memory import check_memory
from sharpfit._core.state import fit_atomically
from sharpfit._core.threads import get_thread_count, serial_blas
from sharpfit._core.validation import check_sample_weight
from sharpfit.columns import ColumnEncoder
from sharpfit.columns.frames import is_real_array
from sharpfit.density.data.chunks import ChunkedRows
from sharpfit.density.data.subsample import Subsample, draw_subsample
from sharpfit.density.model.confidence import count_in_quantile_bins
from sharpfit.density.model.distribution import Density
from sharpfit.neighbors.metric_transform import EARTH_RADIUS_KM

MAX_COLUMNS = 100
#: The number of draws that integrate over a density where no closed form exists.
INTEGRATION_DRAWS = 2**16
_BUILTIN_TYPES = (float, int, list, tuple)


class BaseDensity(DensityMixin, BaseEstimator):
    """Fitting, evaluation and sampling. A subclass implements `_fit_density`."""

    bounds: Any
    n_jobs: int | None
    verbose: bool

    def _fit_density(self, rows: ChunkedRows, sample: Subsample) -> Density:
        raise NotImplementedError

    def _fit_encoder(self, X: Any) -> ColumnEncoder:
        return ColumnEncoder.fit(X, self, numeric_only=True)

    @fit_atomically
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the density of the rows of `X`.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features), or Series
            Numbers, dates or durations, without missing values. Dates and durations count in days.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Integer weights count repeated rows. Other weights are relative.

        Returns
        -------
        self

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> StandardKDE(bandwidth=1).fit([[0.0], [4.0]], sample_weight=[3, 1]).weights_
        array([0.75, 0.25])
        """
        get_thread_count(self.n_jobs)
        X = convert_series(X)
        self.encoder_ = self._fit_encoder(X)
        if self.n_features_in_ > MAX_COLUMNS:
            raise ValueError(
                f"X has {self.n_features_in_} columns, but a density takes at most {MAX_COLUMNS}."
            )
        with progress.show_progress(self.verbose), serial_blas():
            rows = ChunkedRows(X, sample_weight, self.encoder_, self.bounds, self.n_jobs)
            sample = draw_subsample(rows)
            density = self._fit_density(rows, sample)
        if not density.histograms:
            bins = [count_in_quantile_bins(x, sample.weights) for x in sample.dequantized.T]
            density = replace(density, histograms=tuple(bins))
        self.density_ = density
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "density_" in vars(self)

    def _check_fitted(self) -> None:
        # `check_is_fitted` alone takes longer than a small query.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _encode_rows(self, X: Any) -> np.ndarray:
        self._check_fitted()
        encoder = self.encoder_
        is_column = self.n_features_in_ == 1
        X = X if type(X) is np.ndarray else _convert_builtin(X)
        if is_real_array(X):
            X = X.reshape(-1, 1) if is_column and X.ndim < 2 else X
        elif is_column and not _is_table(X):
            X = self._encode_values(X, "X")[:, None]
        # A finite sum proves, without a copy, that every value is finite.
        is_valid = is_real_array(X) and X.shape[1:] == (self.n_features_in_,) and _has_finite_sum(X)
        if is_valid and not encoder.coordinates:
            return X
        return encoder.encode(X, None if is_valid else self, allow_empty=True)

    def _encode_values(self, x: Any, name: str) -> np.ndarray:
        """Return a scalar, a vector or a single column as a vector in the first column's units."""
        x = _convert_builtin(x)
        shape = np.shape(x)
        if len(shape) > 2 or shape[1:] not in ((), (1,)):
            raise ValueError(f"{name} must be a scalar, a vector or one column; got shape {shape}.")
        if is_real_array(x):
            values = x.ravel()
        elif len(shape) == 2:
            values = self.encoder_.encode(x, self, check_finite=False, allow_empty=True)[:, 0]
        else:
            values = self.encoder_.encode_column(x if shape else [x], 0)
        if not _has_finite_sum(values) and np.isnan(values).any():
            raise ValueError(f"{name} contains NaN.")
        return values

    def _compute_log_areas(self, points: np.ndarray) -> np.ndarray:
        """Return the log of the square kilometres per square degree at each point."""
        cosines = np.cos(np.radians(points[:, self.encoder_.coordinates[0]], dtype=np.float64))
        return np.log(np.maximum(cosines, 1e-6)) + 2 * math.log(math.radians(EARTH_RADIUS_KM))

    def score_samples(self, X: Any) -> Any:
        """Evaluate the logarithm of `pdf`.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)
            A density of one column also takes a vector or a scalar.

        Returns
        -------
        ndarray of shape (n_samples,)
            Finite inside the bounds, and minus infinity outside. It is lazy for Dask input.

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> model.score_samples([0.0]).round(3)
        array([-1.419])
        """
        if is_dask_collection(X):
            check_is_fitted(self)
            return map_rows(self.score_samples, X)
        return self._compute_scores(X)

    def _compute_scores(self, X: Any) -> np.ndarray:
        points = self._encode_rows(X)
        scores = self.density_.compute_log_pdf(points, self.n_jobs)
        return scores - self._compute_log_areas(points) if self.encoder_.coordinates else scores

    def pdf(self, X: Any) -> Any:
        """Evaluate the density, which is non-negative and integrates to 1.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)
            A density of one column also takes a vector or a scalar.

        Returns
        -------
        ndarray of shape (n_samples,)
            Per unit of each column, and per square kilometre for `coordinates`.

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> model.pdf([0.0, 1.0]).round(3)
        array([0.242, 0.226])
        """
        if is_dask_collection(X):
            check_is_fitted(self)
            return map_rows(self.pdf, X)
        scores = self._compute_scores(X)
        return np.exp(scores, scores)

    def signed_pdf(self, X: Any) -> Any:
        """Evaluate the raw weighted sum of kernels, which may be negative and lack mass 1.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> model.signed_pdf([0.0]).round(3)
        array([0.242])
        """
        if is_dask_collection(X):
            check_is_fitted(self)
            return map_rows(self.signed_pdf, X)
        points = self._encode_rows(X)
        values = self.density_.compute_signed_pdf(points, self.n_jobs)
        if self.encoder_.coordinates:
            values /= np.exp(self._compute_log_areas(points))
        return values

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Compute the total log-likelihood, as scikit-learn's `KernelDensity` does.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        float

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> round(model.score([[0.0], [0.0]]), 3)
        -2.838
        """
        scores = self.score_samples(X)
        if sample_weight is not None:
            weights = check_sample_weight(sample_weight, len(scores))
            scores = weights[weights > 0] * np.asarray(scores)[weights > 0]
        return _compute_scalar(scores.sum())

    def l2_loss(self, X: Any) -> float:
        """Compute the integral of `signed_pdf` squared, minus twice its mean on the rows.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)

        Returns
        -------
        float
            On new rows, an estimate of the integrated squared error minus a constant.

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> round(model.l2_loss([[0.0]]), 3)
        -0.291
        """
        values = self.signed_pdf(X)
        if not is_dask_collection(X) and len(values) == 0:
            raise ValueError("l2_loss needs at least one row; got 0.")
        if self.encoder_.coordinates:
            draws = self.density_.sample_continuous(INTEGRATION_DRAWS, make_generator(0))
            squared_norm = float(self.signed_pdf(draws).mean())
        else:
            squared_norm = self.density_.signed.compute_squared_norm(self.n_jobs)
        return squared_norm - 2 * _compute_scalar(values.mean())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw random rows.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, Generator, RandomState or None, default=None

        Returns
        -------
        ndarray of shape (n_samples, n_features)

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> model.sample(5, random_state=0).shape
        (5, 1)
        """
        self._check_fitted()
        if not isinstance(n_samples, Integral) or n_samples < 0:
            raise ValueError(f"n_samples must be a non-negative integer; got {n_samples!r}.")
        work = f"Drawing {n_samples:,} rows"
        check_memory(8.0 * n_samples * (self.n_features_in_ + 2), work, "Draw them in batches.")
        return self.density_.sample(n_samples, make_generator(random_state), self.n_jobs)

    @property
    def centers_(self) -> np.ndarray:
        """The centre of each component, of shape (n_components, n_features)."""
        return self.density_.components.centers

    @property
    def weights_(self) -> np.ndarray:
        """The signed weight of each component, of shape (n_components,)."""
        return self.density_.components.weights

    @property
    def widths_(self) -> np.ndarray:
        """The width of each component along each column, of shape (n_components, n_features)."""
        return self.density_.components.marginal_widths


def make_generator(random_state: Any) -> np.random.Generator:
    """Return a generator for anything that scikit-learn or NumPy accepts as a seed."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, Integral):
        return np.random.default_rng(int(random_state))
    return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))


def convert_series(X: Any) -> Any:
    """Return a pandas, Polars or Dask series as a frame of one column, and anything else as is."""
    is_series = nw.dependencies.is_pandas_series(X) or nw.dependencies.is_polars_series(X)
    return X.to_frame() if is_series or (is_dask_frame(X) and X.ndim == 1) else X


def _is_table(X: Any) -> bool:
    if isinstance(X, np.ndarray | list | tuple):
        return np.ndim(X) > 1
    return nw.dependencies.is_into_dataframe(X)


def _convert_builtin(x: Any) -> Any:
    """Return a number, or a list or tuple of numbers, as an array, and anything else as is."""
    is_builtin = isinstance(x, _BUILTIN_TYPES)
    return array if is_builtin and is_real_array(array := np.asarray(x)) else x


def _has_finite_sum(X: np.ndarray) -> bool:
    if X.size <= 32:
        return math.isfinite(sum(X.ravel().tolist()))
    with np.errstate(all="ignore"):
        return math.isfinite(X.sum())


def _compute_scalar(value: Any) -> float:
    return float(value.compute() if is_dask_collection(value) else value)

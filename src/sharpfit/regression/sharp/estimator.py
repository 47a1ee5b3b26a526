"""`SharpRegressor`."""

import warnings
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sharpfit._core import progress
from sharpfit._core.dask import is_dask_collection, map_rows
from sharpfit._core.memory import check_memory
from sharpfit._core.state import fit_atomically
from sharpfit._core.threads import serial_blas
from sharpfit._core.validation import check_target
from sharpfit.columns import ColumnEncoder, count_rows, encode_groups
from sharpfit.regression.parameters import check_candidates, check_option
from sharpfit.regression.sharp.attributes import store_description, store_validation
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.distribution.fitting import collect_uncertainty_data
from sharpfit.regression.sharp.distribution.methods import UncertaintyMixin
from sharpfit.regression.sharp.families import FAMILIES
from sharpfit.regression.sharp.model import Prediction
from sharpfit.regression.sharp.preprocessing.structure import resolve_roles
from sharpfit.regression.sharp.preprocessing.target import (
    check_exposure,
    check_target_values,
)
from sharpfit.regression.sharp.regions.problem import RegionRequest
from sharpfit.regression.sharp.spatial.arguments import MapArguments
from sharpfit.regression.sharp.training import Training

if TYPE_CHECKING:
    import pandas as pd

_LINKS = {"gaussian": ("identity", "log"), "poisson": ("log",), "binomial": ("logit",)}
_PART_NAMES = ("intercept", "interactions", "regions", "field", "floor")
# Peak memory: for each row, for each cell, and for each row that the folds and regions use.
_ROW_BYTES = 350
_CELL_BYTES = 80
_SEARCH_ROW_BYTES = 2700
# Block buffers and the samples of the search, which stop growing at this many rows.
_BUFFER_ROW_BYTES = 4000
_BUFFER_ROWS = 30_000


class ExtrapolationWarning(UserWarning):
    """Some rows passed to `predict` lie outside the training data."""


class SharpRegressor(UncertaintyMixin, RegressorMixin, BaseEstimator):
    """Regression as a trend, plus regions with sharp borders, plus a smooth field.

    Cross-validation chooses every setting, and drops any part that the data do not support. X may
    hold numbers, text, booleans, dates and missing values. Parameters name its columns by name or
    by position.

    Parameters
    ----------
    family : {"gaussian", "poisson", "binomial"}, default="gaussian"
        "poisson" is for counts, with an optional exposure. "binomial" is for outcomes from 0 to 1.
    link : {"auto", "identity", "log", "logit"}, default="auto"
        "log" with the Gaussian family models a positive target whose effects multiply. Results
        stay in the target's units. The other families have only their canonical link.
    loss : {"squared_error", "huber"}, default="squared_error"
        "huber" resists gross errors in a Gaussian target, and takes three times as long.
    trend : {"auto", "additive", "linear", "none"}, default="auto"
        "auto" is an additive trend, with boosted interactions as far as they help.
    coordinates : pair of columns, optional
        Latitude and longitude, in degrees.
    projected_coordinates : pair of columns, optional
        Planar x and y, in one unit of length.
    covariates : column or list of columns, optional
        Columns that enter only the trend. The interactions then involve no other columns.
    categorical : column or list of columns, optional
        Numeric columns that are categories.
    periods : dict, optional
        The period of each column that wraps around.
    monotonic : dict, optional
        1 for a column in which the prediction must never fall, and -1 for never rise. Such a
        column enters only the trend.
    extrapolate : column or list of columns, optional
        Columns, such as a date, whose terms continue linearly beyond the training range.
    n_regions : int, optional
        The number of connected regions. By default, as many as the data support.
    min_region_size : int, optional
        The least number of rows in a region.
    n_neighbors : "auto", int or sequence of int, default="auto"
        The number of neighbours in the graph of the regions.
    alpha : "auto", float or sequence of float, default="auto"
        The fused-lasso penalty that gives the pieces from which regions are merged.
    cv : int or splitter, default=5
        The number of folds, or a scikit-learn splitter.
    n_jobs : int, optional
        The number of threads; None is every free core. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    fitted_values_, fitted_trend_, fitted_jumps_ : ndarray of shape (n_samples,)
        `predict`, `predict_trend` and `predict_jumps` at the training rows.
    labels_ : ndarray of shape (n_samples,)
        `predict_region` at the training rows.
    n_regions_ : int
    regions_ : pandas.DataFrame
        Each region's size, weight, value, jump, standard error, centre and extent.
    feature_importances_, feature_scales_ : ndarray of shape (n_features,)
        Each column's effect on the prediction, and its scale in the learned metric.
    trend_ : str
        "none", "linear" or "additive".
    interaction_weight_ : float
        The weight of the boosted trees in the trend, from 0 to 1.
    coef_, coef_standard_errors_ : dict or None
        With `trend="linear"`, the coefficients by name, and their standard errors.
    n_neighbors_, alpha_, refit_ : int, float, float
        The regions' graph and penalty, and the fraction of their offsets that they keep.
    alphas_, mse_path_ : ndarray or None
        The penalties tried, and their held-out deviance by fold.
    cv_loss_, cv_mse_ : float or None
        The held-out deviance and squared error, for rows near the training rows.
    block_cv_mse_ : float or None
        On a map, the squared error in held-out spatial blocks.
    cv_predictions_ : ndarray of shape (n_samples,)
        Each training row's prediction while held out, or NaN if it never was.
    outliers_ : ndarray of int
        The rows whose target is extreme and not explained by the trend.
    dual_gap_ : float
        The relative duality gap of the fused lasso.

    References
    ----------
    Padilla, Sharpnack, Chen and Witten (2020). Adaptive nonparametric regression with the K-nearest
    neighbour fused lasso. https://arxiv.org/abs/1807.11641

    Examples
    --------
    >>> import numpy as np
    >>> from sharpfit import SharpRegressor
    >>> x = np.arange(400.0)[:, None]
    >>> y = 3.0 * (x[:, 0] >= 150) + np.random.default_rng(0).normal(0, 0.3, 400)
    >>> model = SharpRegressor().fit(x, y)
    >>> model.regions_["size"].tolist()
    [250, 150]
    """

    def __init__(
        self,
        *,
        family: str = "gaussian",
        link: str = "auto",
        loss: str = "squared_error",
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
        self.family = family
        self.link = link
        self.loss = loss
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
        exposure: ArrayLike | None = None,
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
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight equals a repeated row. For "binomial", the number of trials.
        exposure : array-like of shape (n_samples,), optional
            For "poisson", what the expected count is proportional to.
        groups : array-like of shape (n_samples,), optional
            Rows of one group stay in one fold.
        adjacency : dense or sparse matrix of shape (n_samples, n_samples), optional
            The weights of the edges on which regions are found. It may instead be each row's
            Shapely polygon, in the units of the coordinates. A GeoDataFrame's are the default.
        barriers : GeoDataFrame, GeoSeries or Shapely geometries, optional
            Lines, or outlines of polygons, that neither the regions' graph nor the field crosses.

        Returns
        -------
        SharpRegressor
            This estimator.
        """
        self._check_options()
        y = check_target(y, count_rows(X))
        is_logarithmic = self.family == "gaussian" and self.link == "log"
        target = check_target_values(y, sample_weight, exposure, self.family, is_logarithmic)
        request = self._make_region_request(int(np.count_nonzero(target.weight)))
        arguments = MapArguments(
            X, adjacency, barriers, self.coordinates, self.projected_coordinates
        )
        self.encoder_ = ColumnEncoder.fit(
            X,
            self,
            categorical=self.categorical,
            periods=self.periods,
            coordinates=self.coordinates,
            row_mask=target.weight > 0,
            missing_as_level=True,
            use_geometry=self.projected_coordinates is None,
            layout=arguments.layout,
        )
        parameters = self.get_params(deep=False)
        roles = resolve_roles(self.encoder_, parameters)
        size = len(y) * (_ROW_BYTES + _CELL_BYTES * self.n_features_in_)
        size += _SEARCH_ROW_BYTES * min(len(y), CONFIG.max_region_nodes)
        size += _BUFFER_ROW_BYTES * min(len(y), _BUFFER_ROWS)
        check_memory(
            size, f"A fit of {len(y):,} rows", "Use fewer rows, or one model for each group."
        )
        X = self.encoder_.replace_geometry(X)
        self.encoder_, table, topology = arguments.resolve(
            self.encoder_, roles.coordinates, X, target.weight
        )
        roles = roles._replace(topology=topology)
        groups = None if groups is None else encode_groups(groups)[0]
        self.feature_kinds_ = list(self.encoder_.kinds)
        self.graph_features_ = roles.get_graph_columns()
        with progress.show_progress(self.verbose), serial_blas():
            training = Training(X, table, target, groups, self.encoder_, roles, request, parameters)
            self.model_ = training.model
            store_validation(self, training, target)
            store_description(self, training, table, target)
            self._uncertainty_data = collect_uncertainty_data(training, target, self.feature_kinds_)
            self.__dict__.pop("uncertainty_", None)
        return self

    def predict(
        self, X: Any, exposure: ArrayLike | None = None, *, return_std: bool = False
    ) -> Any:
        """Predict the expected target.

        An `ExtrapolationWarning` counts the rows that lie outside the training data.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)
        exposure : array-like of shape (n_rows,), optional
            For "poisson", it multiplies the rate.
        return_std : bool, default=False
            Whether to return the standard deviation of a new observation too.

        Returns
        -------
        mean : ndarray of shape (n_rows,)
        std : ndarray of shape (n_rows,)
            Only with `return_std`: the `std` of `predict_distribution`.
        """
        if is_dask_collection(X):
            columns = 2 if return_std else None
            return map_rows(
                self.predict,
                X,
                columns,
                as_tuple=return_std,
                exposure=exposure,
                return_std=return_std,
            )
        if return_std:
            distribution = self.predict_distribution(X, exposure)
            mean = distribution.prediction
            is_outside = distribution.is_outside
        else:
            parts, mean = self._predict_mean(X, exposure)
            is_outside = parts.is_outside
        if count := int(is_outside.sum()):
            message = (
                f"{count:,} of {len(mean):,} rows lie outside the training data, so their "
                "predictions are uncertain. Check their units; is_outside(X) marks them."
            )
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        return (mean, distribution.std()) if return_std else mean

    def predict_trend(self, X: Any) -> np.ndarray:
        """Predict the trend, with the intercept and the interactions.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            On the link scale.
        """
        table = self._encode(X)
        return self.model_.target.to_user_link(
            np.add(*self.model_.predict_trend(table, self.n_jobs))
        )

    def predict_jumps(self, X: Any) -> np.ndarray:
        """Predict everything but the trend: the regions plus the field.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            On the link scale.
        """
        jumps = self._predict_parts(X).jumps
        return self.model_.target.link_unit * jumps

    def predict_region(self, X: Any) -> np.ndarray:
        """Label rows with the region of their nearest training row.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)

        Returns
        -------
        ndarray of int, of shape (n_rows,)
            Indices into `regions_`. A model of file format 1 gives -1 where two regions tie.
        """
        if is_dask_collection(X):
            return map_rows(self.predict_region, X, dtype=np.int64)
        table = self._encode(X)
        return self.model_.regions.predict_labels(table, self.n_jobs)

    def is_outside(self, X: Any) -> np.ndarray:
        """Mark the rows that are far beyond a column's training range, or in a large gap of a map.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
        """
        if is_dask_collection(X):
            return map_rows(self.is_outside, X, dtype=bool)
        table = self._encode(X)
        return self.model_.mark_outside(table, self.n_jobs)

    def trend_terms(self, X: Any, *, return_std: bool = False) -> Any:
        """Split the trend by column, with the interactions shared between their columns.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
        return_std : bool, default=False
            Whether to return the standard errors of the additive terms too.

        Returns
        -------
        terms : ndarray of shape (n_rows, n_features)
            On the link scale. Each row sums to `predict_trend` less the intercept.
        std : ndarray of shape (n_rows, n_features)
            Only with `return_std`; NaN for a model of file format 1.
        """
        table = self._encode(X)
        unit = self.model_.target.link_unit
        terms = unit * self.model_.compute_terms(table)
        if not return_std:
            return terms
        if self.trend_errors_ is None:
            return terms, np.full(terms.shape, np.nan)
        return terms, unit * self.trend_errors_.compute_term_std(self.model_.additive, table)

    def explain(self, X: Any) -> pd.DataFrame:
        """Split each prediction into named parts that sum to it on the link scale.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features)

        Returns
        -------
        pandas.DataFrame of shape (n_rows, n_features + 5)
            "intercept", each column's additive term, "interactions", "regions", "field", and
            "floor", which raises a negative sum to zero if the target is never negative.
        """
        import pandas as pd

        check_is_fitted(self)
        if is_dask_collection(X):
            return map_rows(self.explain, X, self._get_part_names())
        table = self._encode(X)
        values = self._stack_parts(table, self.model_.predict(table, self.n_jobs))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index, self._get_part_names())

    def _explain_distribution(self, X: Any, exposure: Any) -> tuple[Any, dict[str, np.ndarray]]:
        """Return `predict_distribution` and the columns of `explain`, from one prediction."""
        table = self._encode(X)
        parts = self.model_.predict(table, self.n_jobs)
        columns = dict(zip(self._get_part_names(), self._stack_parts(table, parts).T, strict=True))
        return self._make_distribution(table, parts, exposure, None), columns

    def _get_part_names(self) -> list[str]:
        names = [
            f"{it} (column)" if it in _PART_NAMES else it
            for it in self.encoder_.get_display_names()
        ]
        return [_PART_NAMES[0], *names, *_PART_NAMES[1:]]

    def _stack_parts(self, table: np.ndarray, parts: Prediction) -> np.ndarray:
        model = self.model_
        terms = model.additive.compute_terms(table)
        values = np.column_stack(
            [terms, parts.interactions, parts.regions, parts.field, parts.floor]
        )
        intercept = model.target.to_user_link(np.full(len(table), model.additive.intercept))
        return np.column_stack([intercept, model.target.link_unit * values])

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Compute the coefficient of determination.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
        y, sample_weight, exposure : array-like of shape (n_rows,)
            As in `fit`. A model fitted with an exposure needs one here too.

        Returns
        -------
        float
            R² of `predict(X, exposure)`.
        """
        from sklearn.metrics import r2_score

        check_is_fitted(self)
        if exposure is None and self.has_exposure_:
            raise ValueError(
                "The model was fitted with exposure, so score needs it too. In cross_val_score, "
                "enable scikit-learn's metadata routing and pass params={'exposure': ...}."
            )
        return float(r2_score(y, self._predict_mean(X, exposure)[1], sample_weight=sample_weight))

    # With metadata routing, `exposure` reaches both methods without a `set_fit_request` call.
    __metadata_request__fit = {"exposure": True}  # noqa: RUF012
    __metadata_request__score = {"exposure": True}  # noqa: RUF012

    @property
    def regions_(self) -> pd.DataFrame:
        """One row for each region: size, weight, value, jump, standard error, centre and extent."""
        check_is_fitted(self)
        return self.report_.to_frame(self.model_, self.encoder_)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the fitted distribution instead of its rows, so that no worker fits it again."""
        state = dict(super().__getstate__())
        if state.pop("_uncertainty_data", None):
            state["uncertainty_"] = self.uncertainty_
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.target_tags.positive_only = self.family != "gaussian" or self.link == "log"
        return tags

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.encoder_.encode(X, self)

    def _predict_parts(self, X: Any) -> Prediction:
        table = self._encode(X)
        return self.model_.predict(table, self.n_jobs)

    def _predict_mean(self, X: Any, exposure: ArrayLike | None) -> tuple[Prediction, np.ndarray]:
        parts = self._predict_parts(X)
        factor = check_exposure(exposure, self.model_.target.family, len(parts.field))
        return parts, factor * self.model_.target.to_user_mean(parts.link_value)

    def _check_options(self) -> None:
        check_option(self.family, "family", FAMILIES)
        check_option(
            self.link, f"With family={self.family!r}, link", ("auto", *_LINKS[self.family])
        )
        losses = ("squared_error", "huber") if self.family == "gaussian" else ("squared_error",)
        check_option(self.loss, f"With family={self.family!r}, loss", losses)
        check_option(self.trend, "trend", ("auto", "additive", "linear", "none"))

    def _make_region_request(self, row_count: int) -> RegionRequest:
        for name in ("n_regions", "min_region_size"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or value < 1):
                raise ValueError(f"{name} must be a positive integer; got {value!r}.")
        if (self.n_regions or 1) * (self.min_region_size or 1) > row_count:
            raise ValueError(
                f"n_regions={self.n_regions} and min_region_size={self.min_region_size} need more "
                f"rows than n_samples={row_count}."
            )
        counts = check_candidates(self.n_neighbors, "n_neighbors", whole=True)
        fraction = self.min_region_size / row_count if self.min_region_size else None
        region_count = int(self.n_regions) if self.n_regions else None
        return RegionRequest(counts, check_candidates(self.alpha, "alpha"), region_count, fraction)

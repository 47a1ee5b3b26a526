"""The two estimators of Padilla, Sharpnack, Chen and Witten's K-NN fused lasso paper."""

from decimal import ROUND_CEILING, Context
from itertools import dropwhile
from typing import Any

import numpy as np

from sharpfit.neighbors.approximate import ApproximateIndex
from sharpfit.neighbors.graphs import Index, NearestRule, RadiusRule
from sharpfit.regression.config import CONFIG
from sharpfit.regression.graph_estimator import NeighborFusedLasso
from sharpfit.regression.graph_problem import GraphProblem
from sharpfit.regression.locations import Locations
from sharpfit.regression.parameters import check_candidates, check_option


class KNNFusedLasso(NeighborFusedLasso):
    """The fused lasso on the K-nearest-neighbour graph [1]_.

    It minimises  ½ Σ w_i (y_i - θ_i)² + alpha Σ abs(θ_i - θ_j)  over the pairs in which either row
    is among the other's K nearest. A new row gets the mean θ of its K nearest training rows.

    Parameters
    ----------
    n_neighbors : "auto", int or sequence of int, default="auto"
        K, or the candidates to search.
    alpha : "auto", float or sequence of float, default="auto"
        The penalty, or the candidates to search.
    metric : str, default="auto"
        "auto" (Euclidean on standardised columns), "euclidean", "manhattan", "chebyshev",
        "cosine", "haversine" (latitude and longitude in degrees) or "precomputed".
    loss : {"squared_error", "quantile", "huber"}, default="squared_error"
        The loss of the fit and of its cross-validation. The last two resist outliers.
    quantile : float, default=0.5
        The quantile that `loss="quantile"` estimates.
    delta : "auto" or float, default="auto"
        The threshold of `loss="huber"` in the units of y; by default 1.345 times the noise level.
    standardize : "auto" or bool, default="auto"
        Whether to scale each column to unit variance; by default only for `metric="auto"`.
    periods : dict or list, optional
        The period of each periodic column, by name or position.
    criterion : {"cv", "sure"}, default="cv"
        "cv" tunes for prediction at new rows, and "sure" for denoising the training rows.
    cv : int or splitter, default=5
        The number of folds, or a scikit-learn splitter such as `SpatialBlockSplit`.
    noise_level : "auto" or float, default="auto"
        The standard deviation of the noise, for `criterion="sure"` and `delta="auto"`.
    search : {"exact", "approximate"}, default="exact"
        "approximate" builds the graph with Faiss, for many rows in many dimensions.
    n_jobs : int, optional
        The number of threads; by default every free core. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    fitted_values_, labels_ : ndarray of shape (n_samples,)
        The value θ and the fused region of each training row.
    n_regions_ : int
        The number of regions.
    regions_ : pandas.DataFrame
        The size, weight, value, centre and extent of each region.
    n_neighbors_ : int
        The K used.
    alpha_, dual_gap_ : float
        The penalty used, and the relative duality gap of the fit.
    alphas_ : ndarray of shape (n_alphas,) or None
        The penalties evaluated, or None without tuning.
    loss_path_, mse_path_ : ndarray of shape (n_alphas, n_folds) or None
        The loss of each penalty in each fold. `mse_path_` is None unless that is the squared error.
    cv_loss_, cv_mse_ : float or None
        The lowest cross-validated loss. `cv_mse_` is None unless that is the squared error.
    noise_level_, delta_ : float or None
        The noise level used in tuning, and the threshold used by the Huber loss.

    References
    ----------
    .. [1] Padilla, Sharpnack, Chen and Witten (2020). Adaptive nonparametric regression with the
       K-nearest neighbour fused lasso. Biometrika 107(2). https://arxiv.org/abs/1807.11641

    Examples
    --------
    >>> X = [[0], [1], [2], [3]]
    >>> model = KNNFusedLasso(n_neighbors=1, alpha=0.5).fit(X, [0.0, 0.2, 5.0, 5.2])
    >>> model.fitted_values_
    array([0.35, 0.35, 4.85, 4.85])
    >>> model.predict([[-0.2], [3.2]])
    array([0.35, 4.85])
    """

    _rule_type = NearestRule
    _size_parameter = "n_neighbors"

    def __init__(
        self,
        n_neighbors: Any = "auto",
        alpha: Any = "auto",
        metric: str = "auto",
        *,
        loss: str = "squared_error",
        quantile: float = 0.5,
        delta: float | str = "auto",
        standardize: bool | str = "auto",
        periods: Any = None,
        criterion: str = "cv",
        cv: Any = 5,
        noise_level: float | str = "auto",
        search: str = "exact",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.metric = metric
        self.loss = loss
        self.quantile = quantile
        self.delta = delta
        self.standardize = standardize
        self.periods = periods
        self.criterion = criterion
        self.cv = cv
        self.noise_level = noise_level
        self.search = search
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_sizes(self) -> np.ndarray | None:
        return check_candidates(self.n_neighbors, "n_neighbors", whole=True)

    def _list_sizes(
        self, problem: GraphProblem, locations: Locations, requested: np.ndarray | None
    ) -> dict[float, float]:
        if requested is None:
            requested = problem.get_candidate_sizes(CONFIG.neighbor_counts)
        return {count: int(count) for count in requested}

    def _make_rule(self, index: Index) -> NearestRule:
        check_option(self.search, "search", ("exact", "approximate"))
        return NearestRule(index if self.search == "exact" else ApproximateIndex(index))


class RadiusFusedLasso(NeighborFusedLasso):
    """The fused lasso on the graph of the rows closer than `radius` [1]_.

    A new row gets the mean θ of the training rows within the radius, or else the nearest row's θ.

    Parameters
    ----------
    radius : "auto", float or sequence of float, default="auto"
        The radius or its candidates, in the metric's units: standard deviations for "auto", and
        kilometres for "haversine". Candidates that build no edges are skipped; if none is left,
        `fit` raises a ValueError that gives the smallest radius with an edge.
    alpha : "auto", float or sequence of float, default="auto"
        The penalty, or the candidates to search.
    metric : str, default="auto"
        "auto" (Euclidean on standardised columns), "euclidean", "manhattan", "chebyshev",
        "cosine", "haversine" (latitude and longitude in degrees) or "precomputed".
    loss : {"squared_error", "quantile", "huber"}, default="squared_error"
        The loss of the fit and of its cross-validation. The last two resist outliers.
    quantile : float, default=0.5
        The quantile that `loss="quantile"` estimates.
    delta : "auto" or float, default="auto"
        The threshold of `loss="huber"` in the units of y; by default 1.345 times the noise level.
    standardize : "auto" or bool, default="auto"
        Whether to scale each column to unit variance; by default only for `metric="auto"`.
    periods : dict or list, optional
        The period of each periodic column, by name or position.
    criterion : {"cv", "sure"}, default="cv"
        "cv" tunes for prediction at new rows, and "sure" for denoising the training rows.
    cv : int or splitter, default=5
        The number of folds, or a scikit-learn splitter such as `SpatialBlockSplit`.
    noise_level : "auto" or float, default="auto"
        The standard deviation of the noise, for `criterion="sure"` and `delta="auto"`.
    n_jobs : int, optional
        The number of threads; by default every free core. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    fitted_values_, labels_ : ndarray of shape (n_samples,)
        The value θ and the fused region of each training row.
    n_regions_ : int
        The number of regions.
    regions_ : pandas.DataFrame
        The size, weight, value, centre and extent of each region.
    radius_ : float
        The radius used.
    alpha_, dual_gap_ : float
        The penalty used, and the relative duality gap of the fit.
    alphas_ : ndarray of shape (n_alphas,) or None
        The penalties evaluated, or None without tuning.
    loss_path_, mse_path_ : ndarray of shape (n_alphas, n_folds) or None
        The loss of each penalty in each fold. `mse_path_` is None unless that is the squared error.
    cv_loss_, cv_mse_ : float or None
        The lowest cross-validated loss. `cv_mse_` is None unless that is the squared error.
    noise_level_, delta_ : float or None
        The noise level used in tuning, and the threshold used by the Huber loss.

    References
    ----------
    .. [1] Padilla, Sharpnack, Chen and Witten (2020). Adaptive nonparametric regression with the
       K-nearest neighbour fused lasso. Biometrika 107(2). https://arxiv.org/abs/1807.11641

    Examples
    --------
    >>> X = [[0], [1], [2], [3]]
    >>> model = RadiusFusedLasso(radius=1.0, alpha=0.5).fit(X, [0.0, 0.2, 5.0, 5.2])
    >>> model.fitted_values_
    array([0.35, 0.35, 4.85, 4.85])
    >>> model.predict([[-0.2], [3.2]])
    array([0.35, 4.85])
    """

    _rule_type = RadiusRule
    _size_parameter = "radius"

    def __init__(
        self,
        radius: Any = "auto",
        alpha: Any = "auto",
        metric: str = "auto",
        *,
        loss: str = "squared_error",
        quantile: float = 0.5,
        delta: float | str = "auto",
        standardize: bool | str = "auto",
        periods: Any = None,
        criterion: str = "cv",
        cv: Any = 5,
        noise_level: float | str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.radius = radius
        self.alpha = alpha
        self.metric = metric
        self.loss = loss
        self.quantile = quantile
        self.delta = delta
        self.standardize = standardize
        self.periods = periods
        self.criterion = criterion
        self.cv = cv
        self.noise_level = noise_level
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_sizes(self) -> np.ndarray | None:
        return check_candidates(self.radius, "radius")

    def _list_sizes(
        self, problem: GraphProblem, locations: Locations, requested: np.ndarray | None
    ) -> dict[float, float]:
        rule = RadiusRule(problem.rule.index)
        if requested is None:
            candidates = problem.get_candidate_sizes(CONFIG.radius_degrees)
            radii = {size: float(locations.from_index_distance(size)) for size in candidates}
        else:
            radii = {locations.to_index_distance(radius): float(radius) for radius in requested}
        if len(locations) > 1:
            radii = {size: radii[size] for size in dropwhile(rule.has_no_edges, radii)}
        if not radii:
            raise ValueError(self._describe_empty_graph(rule.index, locations))
        return radii

    def _describe_empty_graph(self, index: Index, locations: Locations) -> str:
        problem = f"radius={self.radius!r} builds no edges, so the fit would equal y."
        distances = index.find_nearest(np.arange(len(index)), 1).distance
        if not len(distances):
            return f"{problem} X stores no distance between two distinct rows."
        # A neighbourhood excludes its boundary, so each radius is rounded up past its distance.
        round_up = Context(prec=3, rounding=ROUND_CEILING).create_decimal
        minimum, median = (
            float(round_up(float(locations.from_index_distance(distance)) * (1 + 1e-6)))
            for distance in np.quantile(distances, [0, 0.5])
        )
        unit = " km" if self.metric == "haversine" else ""
        unit = " standard deviations" if self._is_standardized() else unit
        return (
            f"{problem} The smallest radius that builds an edge is {minimum:g}{unit}, and "
            f'{median:g} gives half of the rows a neighbour. radius="auto" selects one.'
        )

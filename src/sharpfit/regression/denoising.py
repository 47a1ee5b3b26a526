"""`GraphFusedLasso`: denoises a signal on a graph, a series or an image."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sharpfit._core.scaling import floor_to_power_of_two
from sharpfit._core.state import fit_atomically
from sharpfit._core.validation import check_sample_weight, check_vector, require
from sharpfit.fused.api import FusedLassoResult, fused_lasso_path
from sharpfit.fused.edges import check_edges, make_grid_edges
from sharpfit.fused.losses import Loss
from sharpfit.regression import folds, losses
from sharpfit.regression.config import CONFIG
from sharpfit.regression.parameters import check_candidates, check_option, check_positive
from sharpfit.regression.regions import label_regions_by_weight
from sharpfit.regression.tuning import TuningResult, tune_hyperparameters


class GraphFusedLasso(BaseEstimator):
    """Denoise a signal on a given graph, a series or an image, with an automatic penalty.

    It solves the problem of `fused_lasso`. There are no features, so there is no `predict`.

    Parameters
    ----------
    alpha : "auto", float or sequence of float, default="auto"
        The penalty, or the candidates to search.
    loss : {"squared_error", "quantile", "huber"}, default="squared_error"
        The loss. The last two resist outliers.
    quantile : float, default=0.5
        The quantile that `loss="quantile"` estimates.
    delta : "auto" or float, default="auto"
        The threshold of `loss="huber"` in the units of y; by default 1.345 times the noise level.
    criterion : {"auto", "sure", "cv"}, default="auto"
        "sure" minimises Stein's unbiased risk estimate [1]_, and "cv" the loss at held-out nodes.
        "auto" is "sure" for the squared error, and "cv" otherwise.
    cv : int, default=5
        The number of folds.
    noise_level : "auto" or float, default="auto"
        The standard deviation of the noise at unit weight; by default estimated along the edges.
    n_jobs : int, optional
        The number of threads; by default every free core. The result does not depend on it.

    Attributes
    ----------
    fitted_values_, labels_ : ndarray of the shape of y
        The denoised value and the fused region of each node. Region 0 is the heaviest.
    n_regions_ : int
        The number of regions.
    alpha_, dual_gap_ : float
        The penalty used, and the relative duality gap of the fit.
    noise_level_ : float
        The noise level, given or estimated.
    delta_ : float or None
        The threshold used by the Huber loss.
    alphas_ : ndarray of shape (n_alphas,) or None
        The penalties evaluated, or None without tuning.
    loss_path_ : ndarray of shape (n_alphas, n_folds) or None
        The criterion at each penalty in each fold. "sure" has one fold.

    References
    ----------
    .. [1] Tibshirani and Taylor (2012). Degrees of freedom in lasso problems. The Annals of
       Statistics 40(2). https://arxiv.org/abs/1111.0653

    Examples
    --------
    >>> GraphFusedLasso(alpha=0.5).fit_transform([0.0, 0.2, 5.0, 5.1])
    array([0.35, 0.35, 4.8 , 4.8 ])
    >>> truth = np.kron([[0, 1], [2, 0]], np.ones((20, 20)))
    >>> image = truth + np.random.default_rng(0).normal(0, 0.5, truth.shape)
    >>> model = GraphFusedLasso().fit(image)
    >>> bool(np.mean((model.fitted_values_ - truth) ** 2) < 0.02)
    True
    """

    def __init__(
        self,
        alpha: Any = "auto",
        *,
        loss: str = "squared_error",
        quantile: float = 0.5,
        delta: float | str = "auto",
        criterion: str = "auto",
        cv: int = 5,
        noise_level: float | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.loss = loss
        self.quantile = quantile
        self.delta = delta
        self.criterion = criterion
        self.cv = cv
        self.noise_level = noise_level
        self.n_jobs = n_jobs

    @fit_atomically
    def fit(
        self,
        y: ArrayLike,
        edges: Any = None,
        *,
        sample_weight: ArrayLike | None = None,
        edge_weight: ArrayLike | None = None,
    ) -> Self:
        """Denoise `y`, after tuning the penalty unless it is a single number.

        Parameters
        ----------
        y : array-like of any shape
            The value at each node. A NaN or masked node takes its value from its neighbours.
        edges : array-like of int, of shape (n_edges, 2), or sparse matrix, optional
            The graph, as in `fused_lasso`, on the nodes of `y` in row-major order. By default each
            entry is joined to the next one along every axis, so pass colour channels one by one.
        sample_weight : array-like of the shape of y, optional
            Non-negative weights, inversely proportional to the variance of the noise.
        edge_weight : float or array-like of shape (n_edges,), optional
            The factor of each edge's penalty.

        Returns
        -------
        self
            The fitted estimator. If the fit fails, the estimator is unchanged.
        """
        check_option(self.criterion, "criterion", ("auto", "sure", "cv"))
        alphas = check_candidates(self.alpha, "alpha")
        shape = np.shape(y)
        values, weight = _check_signal(y, sample_weight)
        edges = make_grid_edges(shape) if edges is None else edges
        pairs, edge_weight = check_edges(edges, edge_weight, len(values))
        pairs = make_grid_edges(values.shape) if pairs is None else pairs
        signal = _Signal(values, weight, pairs, edge_weight, self.n_jobs)
        if self.noise_level == "auto":
            self.noise_level_ = signal.estimate_noise_level()
        else:
            self.noise_level_ = check_positive(self.noise_level, "noise_level")
        loss = losses.make_loss(self, lambda: self.noise_level_)
        result = None
        if alphas is None or len(alphas) > 1:
            result = self._tune(signal, loss, alphas)
            alphas = np.array([result.alpha])
        (solution,) = signal.solve(alphas, loss)
        self.alpha_ = float(alphas[0])
        self.delta_ = loss.delta if loss.name == "huber" else None
        self.alphas_ = result.alphas if result else None
        self.loss_path_ = result.loss_path if result else None
        self.fitted_values_ = solution.theta.reshape(shape)
        self.labels_ = label_regions_by_weight(solution.labels, weight).reshape(shape)
        self.n_regions_ = int(solution.labels.max()) + 1
        self.dual_gap_ = solution.dual_gap
        self.n_features_in_ = 1
        return self

    def fit_transform(self, y: ArrayLike, edges: Any = None, **weights: Any) -> np.ndarray:
        """Fit, and return the denoised signal.

        Parameters
        ----------
        y, edges, **weights
            The arguments of `fit`.

        Returns
        -------
        ndarray of the shape of y
            `fitted_values_`.
        """
        return self.fit(y, edges, **weights).fitted_values_

    def _tune(self, signal: _Signal, loss: Loss, alphas: np.ndarray | None) -> TuningResult:
        if not isinstance(self.cv, Integral) or self.cv < 2:
            raise ValueError(f"cv must be an integer of at least 2; got {self.cv!r}.")
        scale = floor_to_power_of_two(float(np.ptp(signal.y)))
        signal = replace(signal, y=signal.y / scale)
        loss = replace(loss, delta=loss.delta / scale)
        noise_level = self.noise_level_ / scale
        observed = np.flatnonzero(signal.weight)
        if (self.criterion != "cv" and loss.is_squared) or len(observed) == 1:
            scorers: list[Any] = [_SureFold(signal, noise_level)]
        else:
            n_folds = min(int(self.cv), len(observed))
            n_used = -(-CONFIG.max_held_out * n_folds // len(observed))
            parts = np.array_split(np.random.default_rng(0).permutation(observed), n_folds)
            scorers = [_HeldOutFold(signal, loss, part) for part in parts[:n_used]]
        total = len(signal.edges) if signal.edge_weight is None else signal.edge_weight.sum()
        degree = 2 * total / len(signal.y) or 1.0
        unit = losses.compute_penalty_unit(loss, noise_level, signal.weight[observed]) / degree
        alphas = None if alphas is None else alphas / loss.get_gradient_scale(scale)
        result = tune_hyperparameters(scorers, [0], None, alphas, lambda _: unit, self.n_jobs)
        return losses.restore_units(result, loss, scale)


@dataclass(frozen=True, eq=False)
class _Signal:
    """Validated values and weights of shape (n_nodes,), and their graph."""

    y: np.ndarray
    weight: np.ndarray
    edges: np.ndarray
    edge_weight: np.ndarray | None
    n_jobs: int | None

    def solve(self, alphas: np.ndarray, loss: Loss) -> list[FusedLassoResult]:
        return fused_lasso_path(
            self.y,
            self.edges,
            alphas,
            sample_weight=self.weight,
            edge_weight=self.edge_weight,
            loss=loss.name,
            quantile=loss.quantile,
            delta=loss.delta,
            n_jobs=self.n_jobs,
        )

    def estimate_noise_level(self) -> float:
        """Use the differences along edges between observed nodes, or else in the nodes' order."""
        is_observed = self.weight > 0
        first, second = self.edges.T
        is_usable = is_observed[first] & is_observed[second] & (first != second)
        if self.edge_weight is not None:
            is_usable &= self.edge_weight > 0
        if is_usable.any():
            first, second = self.edges[is_usable].T
        else:
            first = np.flatnonzero(is_observed)[:-1]
            second = np.flatnonzero(is_observed)[1:]
        return folds.estimate_noise_level(
            folds.compute_pair_differences(self.y, self.weight, first, second)
        )


class _SureFold:
    """Stein's unbiased estimate of the squared error at the observed nodes."""

    weight = 1.0

    def __init__(self, signal: _Signal, noise_level: float) -> None:
        self.signal = signal
        self.noise_level = noise_level
        self.n_nodes = len(signal.y)

    def compute_scores(self, size: float, alphas: np.ndarray) -> np.ndarray:
        signal = self.signal
        risks = [
            folds.estimate_risk(signal.y, signal.weight, it.theta, it.labels, self.noise_level)
            for it in signal.solve(alphas, Loss())
        ]
        return np.array(risks)


class _HeldOutFold:
    """The loss at the nodes `test`, which get zero weight and so their neighbours' values."""

    def __init__(self, signal: _Signal, loss: Loss, test: np.ndarray) -> None:
        weight = signal.weight.copy()
        weight[test] = 0
        self.signal = replace(signal, weight=weight)
        self.loss = loss
        self.test = test
        self.test_y = losses.clip_outliers(signal.y[test], loss)
        self.test_weight = signal.weight[test]
        self.weight = float(self.test_weight.sum())
        self.n_nodes = len(weight)

    def compute_scores(self, size: float, alphas: np.ndarray) -> np.ndarray:
        theta = np.array([it.theta[self.test] for it in self.signal.solve(alphas, self.loss)])
        values = self.loss.compute_values(self.test_y - theta)
        return np.average(values, axis=1, weights=self.test_weight)


def _check_signal(y: ArrayLike, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return flat values and weights. A missing node gets zero weight and the median value."""
    import pandas as pd

    flat = np.ma.asanyarray(y).ravel()
    is_missing = np.ma.getmaskarray(flat) | pd.isna(flat.data)
    require(np.ndim(y) and flat.size, f"y must have at least one value; got shape {np.shape(y)}.")
    if np.ndim(sample_weight):
        require(
            np.shape(sample_weight) == np.shape(y),
            f"sample_weight has shape {np.shape(sample_weight)}, but y has shape {np.shape(y)}.",
        )
        sample_weight = np.ravel(sample_weight)
    weight = check_sample_weight(sample_weight, len(flat)) * ~is_missing
    require(weight.any(), "y has no value that is present and has a positive weight.")
    values = check_vector(np.where(is_missing, flat.data[np.argmax(weight)], flat.data), "y")
    if not weight.all():
        values[weight == 0] = np.median(values[weight > 0])
    return values, weight

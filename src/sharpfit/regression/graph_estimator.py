"""Fitting and prediction for a fused lasso on a neighbour graph."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sharpfit._core import progress
from sharpfit._core.dask import is_dask_collection, map_rows
from sharpfit._core.state import fit_atomically
from sharpfit._core.threads import make_slices
from sharpfit._core.validation import check_sample_weight, check_target, require
from sharpfit.columns import NOT_PERIODIC, ColumnEncoder
from sharpfit.neighbors.graphs import Index, Rule, check_graph_memory
from sharpfit.neighbors.metric_transform import NORMS, MetricTransform, canonicalize_rows
from sharpfit.neighbors.precomputed import DistanceIndex, check_distances, compute_row_keys
from sharpfit.regression.folds import compute_prediction_weights
from sharpfit.regression.graph_problem import GraphProblem
from sharpfit.regression.locations import Coordinates, Locations, MatrixColumns
from sharpfit.regression.losses import make_loss
from sharpfit.regression.parameters import check_candidates, check_option, check_positive
from sharpfit.regression.regions import FusedNodes
from sharpfit.regression.sample import SortedSample
from sharpfit.regression.splits import Split, count_repeats, make_splits

if TYPE_CHECKING:
    import pandas as pd

_ROWS_PER_BLOCK = 2**18


@dataclass(frozen=True, eq=False)
class GraphFit:
    """The state that prediction needs. `size` is the number of neighbours, or the index's radius.

    The nodes are in the order of `locations`, since a tree's order may differ between machines.
    """

    locations: Locations
    nodes: FusedNodes
    size: float

    def __post_init__(self) -> None:
        require(len(self.locations) == len(self.nodes.value), "locations must match the nodes")
        require(0 <= self.size < np.inf, f"size must be finite and non-negative; got {self.size}")


class NeighborFusedLasso(RegressorMixin, BaseEstimator, ABC):
    """The base class of `KNNFusedLasso` and `RadiusFusedLasso`, which define the neighbourhood."""

    _rule_type: type[Rule]
    #: The name of the parameter that sets the size of the neighbourhood.
    _size_parameter: str

    alpha: Any
    metric: str
    loss: str
    quantile: float
    delta: float | str
    standardize: bool | str
    periods: Any
    criterion: str
    cv: Any
    noise_level: float | str
    n_jobs: int | None
    verbose: bool
    noise_level_: float | None

    @fit_atomically
    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Fit the model, after tuning every setting that is not a single number.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            Numbers, dates or durations, with no missing values. Dates and durations count in days.
            With `metric="precomputed"`, a dense or sparse square matrix of distances.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. An integer weight is equivalent to a repeated row.
        groups : array-like of shape (n_samples,), optional
            Labels of the rows that must stay in one fold.

        Returns
        -------
        self
            The fitted estimator. If the fit fails, the estimator is unchanged.
        """
        self._check_options()
        alphas = check_candidates(self.alpha, "alpha")
        requested_sizes = self._check_sizes()
        X = X.compute() if is_dask_collection(X) else X
        self.encoder_ = None if self.metric == "precomputed" else self._fit_encoder(X)
        matrix = self._encode_rows(X, reset=True)
        y = check_target(y, matrix.shape[0])
        weight = check_sample_weight(sample_weight, len(y))
        check_graph_memory(len(y), 1, matrix.shape[1] if self.encoder_ else 0)
        with progress.show_progress(self.verbose):
            sample, locations, index = self._index_rows(matrix, y, weight)
            problem = GraphProblem(sample, self._make_rule(index), self.n_jobs)
            sizes = self._list_sizes(problem, locations, requested_sizes)
            get_noise_level = cache(partial(self._get_noise_level, problem))
            loss = make_loss(self, get_noise_level)
            is_fixed = all(it is not None and len(it) == 1 for it in (alphas, requested_sizes))
            result = self.noise_level_ = None
            if not is_fixed and len(locations) > 1:
                is_automatic = requested_sizes is None
                splits = self._make_splits(problem, (X, y, groups))
                self.noise_level_ = noise_level = get_noise_level()
                result = problem.tune(splits, list(sizes), is_automatic, alphas, noise_level, loss)
            size = float(result.size if result else min(sizes))
            self.alpha_ = result.alpha if result else float(0 if alphas is None else alphas[0])
            with progress.track_steps("Fitting", 1):
                nodes, self.dual_gap_ = problem.solve(size, self.alpha_, loss)
        self.model_ = GraphFit(locations, nodes, size)
        self.n_regions_ = int(nodes.label.max()) + 1
        setattr(self, f"{self._size_parameter}_", sizes[size])
        self.alphas_ = result.alphas if result else None
        self.delta_ = loss.delta if loss.name == "huber" else None
        self.loss_path_ = result.loss_path if result else None
        self.cv_loss_ = result.loss if result and self.criterion == "cv" else None
        self.mse_path_ = self.loss_path_ if loss.is_squared else None
        self.cv_mse_ = self.cv_loss_ if loss.is_squared else None
        self._set_row_attributes(matrix, weight, sample)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the weighted mean of the fitted values of each row's neighbours.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)
            With `metric="precomputed"`, the distances to the training rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions. For a Dask collection they are lazy, and a refit does not change them.
        """
        check_is_fitted(self)
        if is_dask_collection(X):
            return map_rows(self.predict, X)
        return self._predict_matrix(self._encode_rows(X, reset=False))

    @property
    def regions_(self) -> pd.DataFrame:
        """A row for each fused region: its size, weight, value, centre and extent."""
        check_is_fitted(self)
        locations = self.model_.locations
        if not isinstance(locations, Coordinates) or not self.encoder_:
            return self.model_.nodes.to_frame({})
        names = self.encoder_.get_display_names()
        metric = locations.metric_transform
        periods = [np.inf, 360.0] if metric.metric == "haversine" else metric.period
        columns = zip(locations.rows.T, periods, strict=True)
        frame = self.model_.nodes.to_frame(dict(zip(names, columns, strict=True)))
        for index, name in enumerate(names):
            # A phase within a period is not a date, so periodic columns stay in days.
            if np.isinf(periods[index]):
                for key in (f"{name}_center", f"{name}_min", f"{name}_max"):
                    frame[key] = self.encoder_.decode_column(frame[key].to_numpy(), index)
        return frame

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.pairwise = inputs.sparse = inputs.positive_only = self.metric == "precomputed"
        return tags

    @abstractmethod
    def _check_sizes(self) -> np.ndarray | None:
        """Return the sorted neighbourhood sizes that the user requested, or None for "auto"."""

    @abstractmethod
    def _list_sizes(
        self, problem: GraphProblem, locations: Locations, requested: np.ndarray | None
    ) -> dict[float, float]:
        """Map each candidate size in the index's units, ascending, to the user's units."""

    def _make_rule(self, index: Index) -> Rule:
        return self._rule_type(index)

    def _is_standardized(self) -> bool:
        return self.standardize is True or self.standardize == self.metric == "auto"

    def _check_options(self) -> None:
        check_option(self.metric, "metric", ("auto", *NORMS, "precomputed"))
        check_option(self.standardize, "standardize", ("auto", True, False))
        check_option(self.criterion, "criterion", ("cv", "sure"))
        is_scalable = self.metric not in ("cosine", "haversine", "precomputed")
        if not is_scalable and (self.periods is not None or self.standardize is True):
            raise ValueError(
                f"periods and standardize do not apply to metric={self.metric!r}; "
                f"got periods={self.periods!r}, standardize={self.standardize!r}."
            )

    def _fit_encoder(self, X: Any) -> ColumnEncoder:
        encoder = ColumnEncoder.fit(X, self, numeric_only=True, periods=self.periods)
        if encoder.georeference and (self.metric == "haversine") != bool(encoder.coordinates):
            expected = 'metric="haversine"' if encoder.coordinates else "a planar metric"
            raise ValueError(
                f"The CRS of X's geometry needs {expected}; got metric={self.metric!r}."
            )
        if self.metric != "haversine":
            return encoder
        count = len(encoder.kinds)
        message = f'metric="haversine" needs two columns, latitude and longitude; got {count}.'
        require(count == 2, message)
        return replace(encoder, coordinates=(0, 1))

    def _encode_rows(self, X: Any, reset: bool) -> Any:
        """Return `X` as a float64 matrix on whose rows the metric is defined."""
        if not self.encoder_:
            X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X
            X = validate_data(self, X, reset=reset, dtype=np.float64, accept_sparse="csr")
            check_distances(X)
            return X
        X = self.encoder_.encode(X, self)
        if self.metric == "cosine" and not (is_nonzero := X.any(axis=1)).all():
            row = np.argmin(is_nonzero)
            raise ValueError(f'Row {row} is all zeros, for which metric="cosine" is undefined.')
        return X

    def _index_rows(
        self, X: Any, y: np.ndarray, weight: np.ndarray
    ) -> tuple[SortedSample, Locations, Index]:
        """Return the sorted rows, their distinct locations, and a neighbour index of those."""
        if not self.encoder_:
            require(X.shape[0] == X.shape[1], f"Precomputed X must be square; got shape {X.shape}.")
            sample = SortedSample.from_rows(compute_row_keys(X, y, weight > 0), y, weight)
            node = np.full(len(y), -1)
            node[sample.source_row] = sample.node
            index = DistanceIndex(X, node, sample.source_row[sample.first_row])
            return sample, MatrixColumns(node), index
        metric = "euclidean" if self.metric == "auto" else self.metric
        period = np.where(self.encoder_.periods == NOT_PERIODIC, np.inf, self.encoder_.periods)
        rows = canonicalize_rows(X, metric, period)
        sample = SortedSample.from_rows(rows, y, weight)
        rows = rows.take(sample.source_row[sample.first_row], axis=0)
        node_weight = np.bincount(sample.node, sample.weight)
        transform = MetricTransform.fit(metric, rows, node_weight, period, self._is_standardized())
        locations = Coordinates(transform, rows)
        return sample, locations, locations.get_index(self.n_jobs)

    def _make_splits(
        self, problem: GraphProblem, data: tuple[Any, np.ndarray, Any]
    ) -> list[Split] | None:
        if self.criterion != "cv":
            return None
        repeats = count_repeats(problem.sample, problem.sample.weight)
        return make_splits(problem.sample, repeats, self.cv, data, units=problem.units)

    def _get_noise_level(self, problem: GraphProblem) -> float:
        if self.noise_level == "auto":
            return problem.estimate_noise_level()
        return check_positive(self.noise_level, "noise_level")

    def _set_row_attributes(self, X: Any, weight: np.ndarray, sample: SortedSample) -> None:
        nodes = self.model_.nodes
        node = np.zeros(len(weight), np.uint32)
        node[sample.source_row] = sample.node
        self.fitted_values_ = nodes.value.take(node)
        self.labels_ = nodes.label.take(node)
        if len(excluded := np.flatnonzero(weight == 0)):
            self.fitted_values_[excluded] = self._predict_matrix(X[excluded])
            index, queries = self.model_.locations.prepare_queries(X[excluded], self.n_jobs)
            nearest = index.find_nearest(queries, 1).renumber_nodes(index.order)
            self.labels_[excluded] = nodes.label[nearest.node[nearest.start[:-1]]]

    def _predict_matrix(self, X: Any) -> np.ndarray:
        model = self.model_
        predictions = np.empty(X.shape[0])
        for rows in make_slices(X.shape[0], _ROWS_PER_BLOCK):
            index, queries = model.locations.prepare_queries(X[rows], self.n_jobs)
            rule = self._rule_type(index)
            for block in rule.make_query_blocks(queries, model.size):
                lists = rule.find_query_neighbors(queries[block], model.size)
                if not lists.counts.all():
                    row = rows.start + block.start + np.argmin(lists.counts)
                    raise ValueError(f"Row {row} of X has no distance to a weighted training row.")
                lists = lists.renumber_nodes(index.order)
                weights = compute_prediction_weights(lists, model.nodes.weight)
                predictions[rows][block] = lists.compute_weighted_sums(model.nodes.value, weights)
        return predictions

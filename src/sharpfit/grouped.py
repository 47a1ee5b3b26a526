"""One model for each group of rows, fitted, saved and applied as one."""

import inspect
from collections.abc import Iterable
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sharpfit._core import progress
from sharpfit._core.dask import compute_first_partition, is_dask_collection, map_parallel, map_rows
from sharpfit._core.state import fit_atomically
from sharpfit._core.text import format_count
from sharpfit._core.threads import get_thread_count, map_threads
from sharpfit._core.validation import check_sample_weight
from sharpfit.columns import encode_groups, encode_labels, find_columns, fold_label, normalize_label
from sharpfit.columns.frames import convert_to_pandas, count_rows, get_column_names
from sharpfit.columns.georeference import GEOMETRY_COLUMNS, is_geo_frame
from sharpfit.columns.rows import index_groups, make_row_selector, merge_rows

#: The array arguments that apply to all rows. Any other array has one value for each row.
_SHARED_ARGUMENTS = (
    "quantiles",
    "barriers",
)
_ROUTED_METHODS = ("fit", "predict", "score")
# A worker process imports for over a second, so it needs several seconds of fits.
_MIN_PROCESS_GROUPS = 200
_MIN_SHARP_PROCESS_GROUPS = 16
# Larger fits spend most of their time in compiled code, which threads run in parallel.
_MAX_PROCESS_ROWS = 5000


def _require_method(name: str) -> Any:
    return available_if(lambda grouped: hasattr(grouped.estimator, name))


def _forward_method(name: str) -> Any:
    """Return a method that calls the row-wise method `name` of each row's model."""

    def method(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        check_is_fitted(self)
        if args:
            signature = inspect.signature(getattr(self.estimator, name))
            kwargs = dict(list(signature.bind(X, *args, **kwargs).arguments.items())[1:])
        arguments = self._route_arguments(name, kwargs)
        if is_dask_collection(X) and name == "predict_distribution":
            from sharpfit.regression.sharp.distribution.lazy import LazyDistribution

            return LazyDistribution(self.predict_distribution, X, **arguments)
        if is_dask_collection(X):
            layout = self._get_result_layout(name, X, arguments)
            return map_rows(partial(self._apply_method, name), X, **layout, **arguments)
        return self._apply_method(name, X, **arguments)

    method.__name__ = name
    method.__qualname__ = f"GroupedModel.{name}"
    method.__doc__ = f"""Call `{name}` of each row's model.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_rows, n_features_in_)
            The rows, with the column `by`. A group with no model raises a ValueError.
        *args, **kwargs
            As for `estimator.{name}`. Arrays with one value for each row are split by group.

        Returns
        -------
        ndarray, tuple of ndarray, DataFrame or PredictiveDistribution
            The models' results, in the order of `X`. They are lazy if `X` is.
        """
    return _require_method(name)(method)


class GroupedModel(MetaEstimatorMixin, BaseEstimator):
    """Fits a clone of `estimator` to each group, and applies to each new row its group's model.

    Parameters
    ----------
    estimator : estimator
        A regressor, a classifier or a density estimator. It receives every column but `by`.
    by : str or int
        The column of X that names each row's group. 3, 3.0 and "3" are one group, and so are
        "Flat" and "FLAT".
    n_jobs : int or None
        How many groups are fitted at a time; None is every core. Many small groups are
        fitted in worker processes, and other groups in threads.
    verbose : bool
        Whether to show a progress bar.

    Attributes
    ----------
    models_ : dict of str to estimator
        The fitted estimator of each group. A group whose weights are all zero has none.
    group_sizes_, group_weights_ : dict of str to number
        The number of rows and the total `sample_weight` of each group.
    fitted_values_, labels_ : ndarray of shape (n_rows,)
        For sharpfit's regressors: each row's fitted value, and its region. Regions are numbered
        through all the groups. A row of a group with no model has NaN and -1.

    Examples
    --------
    >>> import pandas as pd
    >>> from sharpfit import GroupedModel, KNNFusedLasso
    >>> X = pd.DataFrame({"shop": ["a", "a", "b", "b"], "x": [0.0, 1.0, 0.0, 1.0]})
    >>> model = GroupedModel(KNNFusedLasso(1, alpha=0.0), by="shop").fit(X, [1, 2, 10, 20])
    >>> model.predict(pd.DataFrame({"shop": ["b", "a"], "x": [0.9, 0.1]}))
    array([20.,  1.])
    """

    __metadata_request__fit = {"client": UNUSED, "exposure": None, "groups": None}  # noqa: RUF012
    __metadata_request__predict = {"exposure": None}  # noqa: RUF012
    __metadata_request__score = {"exposure": None}  # noqa: RUF012

    predict = _forward_method("predict")
    predict_proba = _forward_method("predict_proba")
    predict_interval = _forward_method("predict_interval")
    predict_quantiles = _forward_method("predict_quantiles")
    predict_distribution = _forward_method("predict_distribution")
    predict_trend = _forward_method("predict_trend")
    predict_jumps = _forward_method("predict_jumps")
    predict_region = _forward_method("predict_region")
    is_outside = _forward_method("is_outside")
    explain = _forward_method("explain")
    pdf = _forward_method("pdf")
    cdf = _forward_method("cdf")
    sf = _forward_method("sf")
    confidence_band = _forward_method("confidence_band")
    score_samples = _forward_method("score_samples")

    def __init__(
        self, estimator: Any, by: str | int, *, n_jobs: int | None = None, verbose: bool = False
    ) -> None:
        self.estimator = estimator
        self.by = by
        self.n_jobs = n_jobs
        self.verbose = verbose

    @fit_atomically
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        client: Any = None,
        **per_row: Any,
    ) -> Self:
        """Fit a model to each group.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
            The rows, with the column `by`.
        y, sample_weight, **per_row : array-like of shape (n_rows,), optional
            Arguments of `estimator.fit`, which are split by group.
        client : distributed.Client, optional
            The Dask cluster that fits the groups.

        Returns
        -------
        GroupedModel
            This estimator.
        """
        row_count = count_rows(X)
        frame = convert_to_pandas(X)
        self._column_names = get_column_names(frame) if _has_names(X) else None
        labels, features = self._split_columns(frame, self._column_names)
        codes, names = encode_groups(labels, f"The column by={self.by!r}")
        arguments = self._route_arguments("fit", {"sample_weight": sample_weight, **per_row})
        weights = check_sample_weight(arguments.get("sample_weight"), row_count)
        totals = dict(zip(names, np.bincount(codes, weights).tolist(), strict=True))
        rows = {name: it for name, it in index_groups(codes, names).items() if totals[name]}
        select_arguments = make_row_selector({"y": y, **arguments}, row_count, _SHARED_ARGUMENTS)
        # The largest groups start first, which balances the workers.
        order = sorted(rows, key=lambda name: -len(rows[name]))
        tasks = [
            _GroupTask(name, features.iloc[rows[name]], select_arguments(rows[name]))
            for name in order
        ]
        with (
            progress.show_progress(self.verbose),
            progress.track_steps("Fitting groups", len(tasks)) as advance,
        ):
            fit_group = partial(_fit_group, clone(self.estimator), get_config())
            models = map_parallel(
                fit_group, tasks, client=client, advance=advance, **self._choose_workers(tasks)
            )
        self._set_groups(dict(zip(order, models, strict=True)), rows, totals, row_count)
        self._set_feature_names(frame.shape[1])
        return self

    @classmethod
    def joined(cls, pieces: Iterable[tuple[Self, ArrayLike]]) -> Self:
        """Combine fitted models that share no group.

        Parameters
        ----------
        pieces : iterable of (GroupedModel, array-like of int)
            Each model, with the indices of its training rows among those of all the models.

        Returns
        -------
        GroupedModel
            A model with the parameters of the first piece and the groups of all.
        """
        if not (pieces := list(pieces)):
            raise ValueError("pieces must hold at least one (model, row indices) pair; got none.")
        first = pieces[0][0]
        models: dict[str, Any] = {}
        rows: dict[str, np.ndarray] = {}
        totals: dict[str, float] = {}
        folded_names: set[str] = set()
        for piece, indices in pieces:
            check_is_fitted(piece)
            if (piece.by, piece._column_names) != (first.by, first._column_names):
                raise ValueError("pieces must have equal `by` and equal columns.")
            if shared := [name for name in piece.models_ if fold_label(name) in folded_names]:
                raise ValueError(f"pieces must share no group; got {shared[0]!r} twice.")
            if len(np.asarray(indices)) != (expected := len(piece._training_order)):
                raise ValueError(f"A piece has {expected} rows, but {np.size(indices)} indices.")
            folded_names.update(map(fold_label, piece.models_))
            models |= piece.models_
            totals |= piece.group_weights_
            ends = np.cumsum(list(piece.group_sizes_.values()))
            parts = np.split(np.asarray(indices)[piece._training_order], ends)
            rows |= zip(piece.models_, parts[:-1], strict=True)
        all_indices = np.sort(np.concatenate([indices for _, indices in pieces]))
        if not np.array_equal(all_indices, np.arange(len(all_indices))):
            raise ValueError(f"The row indices must cover 0 to {len(all_indices) - 1} once each.")
        result = clone(first)
        result._column_names = first._column_names
        result._set_groups(models, dict(sorted(rows.items())), totals, len(all_indices))
        result._set_feature_names(first.n_features_in_)
        return result

    def in_training_order(self, attribute: str) -> np.ndarray:
        """Collect a per-row attribute of the groups' models.

        Parameters
        ----------
        attribute : str
            Its name, such as "fitted_trend_".

        Returns
        -------
        ndarray of shape (n_rows, ...)
            The values in the order of the training rows.
        """
        check_is_fitted(self)
        parts = [getattr(model, attribute) for model in self.models_.values()]
        return merge_rows(parts, self._training_order)

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels of all the groups' classifiers."""
        return np.unique(np.concatenate([model.classes_ for model in self.models_.values()]))

    @property
    def fitted_values_(self) -> np.ndarray:
        """The fitted value of each training row."""
        return self.in_training_order("fitted_values_")

    @property
    def labels_(self) -> np.ndarray:
        """The region of each training row."""
        offsets = self._get_region_offsets()
        parts = [model.labels_ + offsets[name] for name, model in self.models_.items()]
        return merge_rows(parts, self._training_order)

    @property
    def n_regions_(self) -> int:
        """The number of regions in all the groups."""
        return sum(model.n_regions_ for model in self.models_.values())

    @property
    def regions_(self) -> pd.DataFrame:
        """The regions of all the groups, with the group in the first column."""
        tables = []
        for name, offset in self._get_region_offsets().items():
            table = self.models_[name].regions_.copy()
            table.index = table.index + offset
            table.insert(0, self.by, name, allow_duplicates=True)
            tables.append(table)
        return pd.concat(tables)

    def score(
        self, X: Any, y: ArrayLike | None = None, sample_weight: Any = None, **per_row: Any
    ) -> float:
        """Score the rows of all the groups together.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features_in_)
            The rows, with the column `by`.
        y, sample_weight : array-like of shape (n_rows,), optional
            A regressor's targets, and the rows' weights.
        **per_row : array-like of shape (n_rows,)
            Arguments of `predict`, such as `exposure`.

        Returns
        -------
        float
            R² for a regressor; accuracy for a classifier; the total log-likelihood for a density.
        """
        from sklearn.metrics import accuracy_score, r2_score

        arguments = self._route_arguments("score", {"sample_weight": sample_weight, **per_row})
        weights = arguments.pop("sample_weight", None)
        if not hasattr(self, "score_samples") or hasattr(self, "predict"):
            metric = accuracy_score if is_classifier(self) else r2_score
            return float(metric(y, self.predict(X, **arguments), sample_weight=weights))
        scores = np.asarray(self.score_samples(X, **arguments))
        weights = check_sample_weight(weights, len(scores))
        return float((weights[weights > 0] * scores[weights > 0]).sum())

    @_require_method("sample")
    def sample(self, n_samples: int = 1, random_state: Any = None) -> pd.DataFrame:
        """Draw rows, choosing each group in proportion to its training weight.

        Parameters
        ----------
        n_samples : int
            The number of rows, at least 1.
        random_state : int, Generator or None
            The seed.

        Returns
        -------
        DataFrame of shape (n_samples, n_features_in_)
            The rows, with their group's name in the column `by`.
        """
        check_is_fitted(self)
        if n_samples < 1:
            raise ValueError(f"n_samples must be at least 1; got {n_samples}.")
        generator = np.random.default_rng(random_state)
        weights = np.array(list(self.group_weights_.values()))
        counts = generator.multinomial(n_samples, weights / weights.sum())
        draws = [
            model.sample(int(count), random_state=int(generator.integers(2**32)))
            for model, count in zip(self.models_.values(), counts, strict=True)
            if count
        ]
        names = list(self._column_names or range(self.n_features_in_))
        index = find_columns(self.by, "by", names, len(names))[0]
        by_name = names.pop(index)
        frame = pd.DataFrame(np.concatenate(draws), columns=names)
        frame.insert(index, by_name, np.repeat(list(self.models_), counts))
        return frame.iloc[generator.permutation(n_samples)].reset_index(drop=True)

    @_require_method("ppf")
    def ppf(self, q: ArrayLike) -> pd.DataFrame:
        """Compute each group's quantiles, for densities of one column.

        Parameters
        ----------
        q : float or array-like of shape (n,)
            Probabilities from 0 to 1.

        Returns
        -------
        DataFrame of shape (n_groups, n)
            One row for each group, and one column for each of `q`.
        """
        check_is_fitted(self)
        levels = np.ravel(q)
        quantiles = [model.ppf(levels) for model in self.models_.values()]
        return pd.DataFrame(quantiles, pd.Index(list(self.models_), name=self.by), levels)

    def split(self, X: Any) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        """Separate the rows by group.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features_in_)
            The rows, with the column `by`.

        Returns
        -------
        features : DataFrame of shape (n_rows, n_features_in_ - 1)
            The columns that the groups' models receive.
        rows : dict of str to ndarray
            The row indices of each group that has a model and occurs in `X`.
        """
        labels, features = self._read_input(X)
        return features, self._find_rows(labels)

    def get_metadata_routing(self) -> Any:
        """Return the requests set on this estimator or, if there are none, on `estimator`."""
        if "_metadata_request" in vars(self):
            return super().get_metadata_routing()
        mapping = MethodMapping()
        for method in _ROUTED_METHODS:
            mapping.add(caller=method, callee=method)
        return MetadataRouter(owner=self).add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator)
        tags.estimator_type = inner.estimator_type
        tags.classifier_tags = inner.classifier_tags
        tags.regressor_tags = inner.regressor_tags
        tags.target_tags = inner.target_tags
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        tags.input_tags.string = True
        return tags

    def _set_groups(
        self,
        models: dict[str, Any],
        rows: dict[str, np.ndarray],
        totals: dict[str, float],
        row_count: int,
    ) -> None:
        self.models_ = {name: models[name] for name in rows}
        self.group_sizes_ = {name: len(indices) for name, indices in rows.items()}
        self.group_weights_ = {name: totals[name] for name in rows}
        # The rows of each group in turn, then those of the groups with no model.
        fitted = np.concatenate(list(rows.values()))
        unfitted = np.flatnonzero(np.bincount(fitted, minlength=row_count) == 0)
        self._training_order = np.concatenate([fitted, unfitted])

    def _set_feature_names(self, column_count: int) -> None:
        self.n_features_in_ = column_count
        self.__dict__.pop("feature_names_in_", None)
        if self._column_names and all(isinstance(name, str) for name in self._column_names):
            self.feature_names_in_ = np.array(self._column_names, object)

    def _choose_workers(self, tasks: list[_GroupTask]) -> dict[str, Any]:
        """Return the arguments of `map_parallel` that suit `tasks`, which are largest first."""
        if len(tasks[len(tasks) // 2].features) > _MAX_PROCESS_ROWS:
            # A second round of too few groups would leave cores idle.
            runs_all = self.n_jobs is None and len(tasks) < 2 * get_thread_count(None)
            return {"n_jobs": len(tasks) if runs_all else self.n_jobs}
        module = type(self.estimator).__module__
        is_sharp = module.startswith("sharpfit.regression.sharp.")
        min_groups = _MIN_SHARP_PROCESS_GROUPS if is_sharp else _MIN_PROCESS_GROUPS
        # Another library's estimator might not be picklable.
        use_processes = module.startswith("sharpfit.") and len(tasks) >= min_groups
        return {"n_jobs": self.n_jobs, "use_processes": use_processes}

    def _get_region_offsets(self) -> dict[str, int]:
        counts = [model.n_regions_ for model in self.models_.values()]
        return dict(zip(self.models_, np.cumsum([0, *counts[:-1]]).tolist(), strict=True))

    def _route_arguments(self, method: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Drop the arguments that are None, and resolve the aliases that `estimator` requests."""
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if not arguments or method not in _ROUTED_METHODS:
            return arguments
        if isinstance(router := self.get_metadata_routing(), MetadataRouter):
            requested = {name: arguments.pop(name) for name in router.consumes(method, arguments)}
            arguments |= router.route_params(caller=method, params=requested).estimator[method]
        return arguments

    def _split_columns(self, frame: pd.DataFrame, names: Any) -> tuple[pd.Series, pd.DataFrame]:
        """Return the column `by` and the other columns. `names` is None for an array."""
        indices = list(range(frame.shape[1]))
        index = indices.pop(find_columns([self.by], "by", names, len(indices))[0])
        features = frame.iloc[:, indices]
        # scikit-learn rejects a mixture of string and integer names.
        if names is None or len({type(names[index]) for index in indices}) > 1:
            features = features.set_axis(range(len(indices)), axis=1)
        return frame.iloc[:, index], features

    def _read_input(self, X: Any) -> tuple[pd.Series, pd.DataFrame]:
        check_is_fitted(self)
        count_rows(X)
        frame = convert_to_pandas(X)
        names = get_column_names(frame) if _has_names(X) else None
        expected = self._column_names
        # A geometry stands for two columns, so only the groups' models can check the names.
        if names and self.by in names and (is_geo_frame(X) or GEOMETRY_COLUMNS[0] in names):
            return self._split_columns(frame, names)
        if frame.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {frame.shape[1]} features, but GroupedModel is expecting "
                f"{self.n_features_in_} features as input, with by={self.by!r}."
            )
        if expected and not names:
            frame = frame.set_axis(list(expected), axis=1)
        if names and expected and names != expected and set(names) == set(expected):
            return self._split_columns(frame.iloc[:, list(map(names.index, expected))], expected)
        return self._split_columns(frame, names or expected)

    def _find_rows(self, labels: pd.Series) -> dict[str, np.ndarray]:
        names = list(self.models_)
        return index_groups(np.nan_to_num(encode_labels(labels, names), nan=-1), names)

    def _apply_method(self, method: str, X: Any, /, **arguments: Any) -> Any:
        labels, features = self._read_input(X)
        rows = self._find_rows(labels)
        order = np.concatenate([np.empty(0, int), *rows.values()])
        if len(order) < len(labels):
            encode_groups(labels, f"The column by={self.by!r}")  # raises for a missing label
            unseen = normalize_label(labels.iloc[np.setdiff1d(range(len(labels)), order)[0]])
            raise ValueError(f"Column {self.by!r} has groups with no model, such as {unseen!r}.")
        select_arguments = make_row_selector(arguments, len(labels), _SHARED_ARGUMENTS)
        offsets = self._get_region_offsets() if method == "predict_region" else {}
        classes = self.classes_ if is_classifier(self) else None

        def apply_model(name: str) -> Any:
            function = getattr(self.models_[name], method)
            result = function(features.iloc[rows[name]], **select_arguments(rows[name]))
            if method == "predict_proba" and classes is not None:
                # A group may lack some classes, which then have probability zero.
                return result @ (self.models_[name].classes_[:, None] == classes)
            return np.where(result < 0, result, result + offsets[name]) if offsets else result

        parts = map_threads(apply_model, rows, self.n_jobs)
        if method == "predict_distribution":
            return parts[0].concatenate(parts)[np.argsort(order)]
        result = merge_rows(parts, order)
        return result.set_axis(labels.index) if isinstance(result, pd.DataFrame) else result

    def _get_result_layout(self, method: str, X: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments of `map_rows` that describe the result of `method`."""
        match method:
            case "predict" if arguments.get("return_std"):
                return {"columns": 2, "as_tuple": True}
            case "predict" if is_classifier(self):
                return {
                    "dtype": object if self.classes_.dtype.kind in "US" else self.classes_.dtype
                }
            case "predict_proba" if is_classifier(self):
                return {"columns": len(self.classes_)}
            case "is_outside":
                return {"dtype": bool}
            case "predict_interval" | "predict_proba" | "confidence_band":
                return {"columns": 2}
            case "predict_quantiles":
                return {"columns": np.size(arguments["quantiles"])}
            case "predict_region":
                return {"dtype": np.int64}
            case "explain":
                _, row = self._read_input(compute_first_partition(X)[:1])
                parts = [model.explain(row) for model in self.models_.values()]
                return {"columns": list(pd.concat(parts).columns)}
        return {}


class _GroupTask(NamedTuple):
    name: str
    features: pd.DataFrame
    arguments: dict[str, Any]


def _fit_group(estimator: Any, config: dict[str, Any], task: _GroupTask) -> Any:
    try:
        with config_context(**config):
            # In an empty context the fit draws no progress bars of its own.
            return Context().run(clone(estimator).fit, task.features, **task.arguments)
    except ValueError as error:
        size = format_count(len(task.features), "row")
        raise ValueError(f"Group {task.name!r} ({size}): {error}") from None


def _has_names(X: Any) -> bool:
    return hasattr(X, "columns")

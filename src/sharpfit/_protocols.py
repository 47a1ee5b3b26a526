"""The optional capabilities of fitted estimators, for `isinstance` checks.

A `GroupedModel` has the capabilities of its members, so test `get_estimators(model)[0]`.
"""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from sharpfit.columns import ColumnEncoder


@runtime_checkable
class Grouped(Protocol):
    by: str | int
    models_: dict[str, Any]
    group_sizes_: dict[str, int]
    n_jobs: int | None

    def split(self, X: Any) -> tuple[Any, dict[str, np.ndarray]]: ...


@runtime_checkable
class DensityEstimator(Protocol):
    def pdf(self, X: Any) -> np.ndarray: ...


@runtime_checkable
class Predictor(Protocol):
    def predict(self, X: Any) -> np.ndarray: ...


@runtime_checkable
class DistributionRegressor(Protocol):
    def predict_distribution(self, X: Any, exposure: np.ndarray | None) -> Any: ...


@runtime_checkable
class Classifier(Protocol):
    classes_: np.ndarray

    def predict_proba(self, X: Any) -> np.ndarray: ...


@runtime_checkable
class HasRegions(Protocol):
    def predict_region(self, X: Any) -> np.ndarray: ...


@runtime_checkable
class HasFeatureNames(Protocol):
    feature_names_in_: np.ndarray


@runtime_checkable
class HasEncoder(Protocol):
    encoder_: ColumnEncoder | None


@runtime_checkable
class HasTrend(Protocol):
    family: str
    link: str
    has_exposure_: bool
    graph_features_: list[int]
    fitted_trend_: np.ndarray
    fitted_jumps_: np.ndarray

    def trend_terms(self, X: Any, *, return_std: bool = False) -> Any: ...


@runtime_checkable
class HasFittedValues(Protocol):
    fitted_values_: np.ndarray


@runtime_checkable
class HasCrossValidatedPredictions(Protocol):
    cv_predictions_: np.ndarray


@runtime_checkable
class HasTuningPath(Protocol):
    alphas_: Any
    mse_path_: np.ndarray | None


def get_encoder(estimator: Any) -> ColumnEncoder | None:
    """Return the column encoder, or None if there is none, as for precomputed distances."""
    return estimator.encoder_ if isinstance(estimator, HasEncoder) else None


def get_estimators(model: Any) -> list[Any]:
    """Return the estimator of each group, or `[model]` if it has no groups."""
    return list(model.models_.values()) if isinstance(model, Grouped) else [model]

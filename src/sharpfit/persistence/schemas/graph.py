"""The record types of `KNNFusedLasso`, `RadiusFusedLasso` and `GraphFusedLasso`."""

from typing import Any

import numpy as np

from sharpfit._core.validation import require
from sharpfit.persistence.field_types import (
    ESTIMATOR_FIELDS,
    INTEGER,
    MATRIX,
    NONE,
    NUMBER,
    TEXT,
    VECTOR,
    FieldType,
    Schema,
    array_of,
    record_of,
)


def _check_estimator(model: Any) -> None:
    from sharpfit.regression.locations import Coordinates

    locations = model.model_.locations
    column_count = locations.rows.shape[1] if isinstance(locations, Coordinates) else 0
    encoded_count = len(model.encoder_.kinds) if model.encoder_ else 0
    require(encoded_count == column_count, "encoder_ must have the columns of model_")


def _check_signal(model: Any) -> None:
    require(model.fitted_values_.shape == model.labels_.shape, "labels_ must match fitted_values_")


def _signal_of(dtype: type) -> FieldType:
    return FieldType(
        f"a {dtype.__name__} array",
        lambda value: isinstance(value, np.ndarray) and np.issubdtype(value.dtype, dtype),
    )


_GRAPH_FIELDS = ESTIMATOR_FIELDS | {
    "encoder_": record_of("ColumnEncoder") | NONE,
    "model_": record_of("GraphFit"),
    "noise_level_": NUMBER | NONE,
    "alpha_": NUMBER,
    "dual_gap_": NUMBER,
    "n_regions_": INTEGER,
    "alphas_": VECTOR | NONE,
    "mse_path_": MATRIX | NONE,
    "loss_path_": MATRIX | NONE,
    **dict.fromkeys(["cv_mse_", "cv_loss_", "delta_"], NUMBER | NONE),
    "fitted_values_": VECTOR,
    "labels_": array_of(np.integer),
}
SCHEMAS = {
    "KNNFusedLasso": Schema(
        "sharpfit.regression.paper:KNNFusedLasso",
        _GRAPH_FIELDS | {"n_neighbors_": INTEGER},
        check=_check_estimator,
    ),
    "RadiusFusedLasso": Schema(
        "sharpfit.regression.paper:RadiusFusedLasso",
        _GRAPH_FIELDS | {"radius_": NUMBER},
        check=_check_estimator,
    ),
    "GraphFusedLasso": Schema(
        "sharpfit.regression.denoising:GraphFusedLasso",
        {
            **dict.fromkeys(["n_features_in_", "n_regions_"], INTEGER),
            **dict.fromkeys(["alpha_", "dual_gap_", "noise_level_"], NUMBER),
            "delta_": NUMBER | NONE,
            "alphas_": VECTOR | NONE,
            "loss_path_": MATRIX | NONE,
            "fitted_values_": _signal_of(np.float64),
            "labels_": _signal_of(np.integer),
        },
        check=_check_signal,
    ),
    "GraphFit": Schema(
        "sharpfit.regression.graph_estimator:GraphFit",
        {
            "places": record_of("Coordinates", "MatrixColumns"),
            "nodes": record_of("FusedNodes"),
            "size": NUMBER,
        },
        attributes={"places": "locations"},
    ),
    "Coordinates": Schema(
        "sharpfit.regression.locations:Coordinates",
        {"space": record_of("Space"), "rows": MATRIX},
        attributes={"space": "metric_transform"},
    ),
    "MatrixColumns": Schema(
        "sharpfit.regression.locations:MatrixColumns", {"node": array_of(np.int64)}
    ),
    "Space": Schema(
        "sharpfit.neighbors.metric_transform:MetricTransform",
        {"metric": TEXT, "center": VECTOR, "scale": VECTOR, "unit": NUMBER, "period": VECTOR},
    ),
    "FusedNodes": Schema(
        "sharpfit.regression.regions:FusedNodes",
        {
            "value": VECTOR,
            "weight": VECTOR,
            "count": array_of(np.integer),
            "label": array_of(np.integer),
        },
    ),
}

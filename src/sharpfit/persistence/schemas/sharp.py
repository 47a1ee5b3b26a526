"""The record types of `SharpRegressor`."""

from typing import Any

import numpy as np

from sharpfit._core.validation import require
from sharpfit.persistence.field_types import (
    BOOLEAN,
    ESTIMATOR_FIELDS,
    INTEGER,
    MATRIX,
    NONE,
    NUMBER,
    TEXT,
    VECTOR,
    Schema,
    array_of,
    dict_of,
    record_of,
    sequence_of,
)


def _check_regressor(model: Any) -> None:
    counts = {model.n_features_in_, len(model.encoder_.kinds), len(model.model_.additive.offsets)}
    require(len(counts) == 1, "the encoder and the trend have different column counts")
    by_row = (model.fitted_values_, model.fitted_trend_, model.fitted_jumps_, model.labels_)
    if continuous := model.uncertainty_.continuous:
        scale = continuous.scale
        columns = [term.feature for term in scale.terms]
        for transform in scale.local.metric.transforms if scale.local else ():
            columns += transform.columns
        require(max(columns, default=0) < model.n_features_in_, "a scale's column is out of range")
    require(len(set(map(len, by_row))) == 1, "the fitted attributes have different lengths")


_PACKAGE = "sharpfit.regression.sharp"
_TRANSFORMS = f"{_PACKAGE}.preprocessing.transforms"
_BASES = f"{_PACKAGE}.trend.basis"
_INTEGERS = sequence_of(INTEGER)
_NUMBERS = sequence_of(NUMBER)
# Each record type of the predictive distribution: its module, and its fields.
_DISTRIBUTION_RECORDS = {
    "UncertaintyModel": (
        "model",
        {
            "continuous": record_of("ContinuousModel") | NONE,
            "counts": record_of("CountModel") | NONE,
        },
    ),
    "ContinuousModel": (
        "model",
        {
            "domain": record_of("TargetDomain"),
            "scale": record_of("ScaleModel"),
            "shape": record_of("ResidualShape"),
            "calibration": record_of("Calibration"),
            "exposure_range": _NUMBERS,
        },
    ),
    "CountModel": (
        "model",
        {
            "is_binomial": BOOLEAN,
            "coefficients": VECTOR,
            "calibration": record_of("Calibration"),
            "default_trials": NUMBER,
        },
    ),
    "TargetDomain": (
        "model",
        {
            "is_logarithmic": BOOLEAN,
            "limits": _NUMBERS,
            "heaps": _NUMBERS,
            "heap_margin": NUMBER,
            "knee": NUMBER,
            "origin": NUMBER,
            "step": NUMBER,
            "is_count": BOOLEAN,
        },
    ),
    "ScaleModel": (
        "scale",
        {
            "predictions": VECTOR,
            "sizes": VECTOR,
            "variance_slope": NUMBER,
            "terms": sequence_of(record_of("ScaleTerm")),
            "local": record_of("LocalScale") | NONE,
            "remote_variances": _NUMBERS,
            "remote_size": NUMBER,
            "remote_exponents": _NUMBERS,
        },
    ),
    "ScaleTerm": (
        "scale",
        {"feature": INTEGER, "is_category": BOOLEAN, "knots": VECTOR, "values": VECTOR},
    ),
    "LocalScale": (
        "scale",
        {
            "metric": record_of("Metric"),
            "points": MATRIX,
            "ratios": VECTOR,
            "weight": VECTOR,
            "neighbor_counts": _INTEGERS,
            "exponents": VECTOR,
        },
    ),
    "ResidualShape": ("continuous", {"logits": VECTOR, "centers": VECTOR, "quantiles": MATRIX}),
    "Calibration": ("calibration", {"scores": VECTOR, "ranks": VECTOR}),
}
_TRANSFORM_FIELDS = {
    "NumericTransform": {
        "knots": VECTOR,
        "curvature": NUMBER,
        "center": NUMBER,
        "scale": NUMBER,
        "outside_slopes": VECTOR,
        "distinct_count": INTEGER,
    },
    "PeriodicTransform": {"period": NUMBER, "scale": NUMBER},
    "LevelTransform": {"embedding": MATRIX},
    "MissingTransform": {},
    "CoordinateTransform": {"is_geographic": BOOLEAN, "center": VECTOR, "scale": NUMBER},
}
_BASIS_FIELDS = {
    "LinearBasis": {"center": NUMBER, "scale": NUMBER, "low": NUMBER, "high": NUMBER},
    "DeskewedBasis": {"transform": record_of("NumericTransform")},
    "FeatureBasis": {"transform": record_of("PeriodicTransform", "MissingTransform")},
    "LevelBasis": {"level_count": INTEGER},
    "SplineBasis": {
        "transform": record_of("NumericTransform", "PeriodicTransform"),
        "segment_count": INTEGER,
    },
}
_REGRESSOR_FIELDS = {
    "encoder_": record_of("ColumnEncoder"),
    "model_": record_of("SharpModel"),
    "report_": record_of("RegionReport"),
    "uncertainty_": record_of("UncertaintyModel"),
    "trend_errors_": record_of("TrendErrors") | NONE,
    "feature_kinds_": sequence_of(TEXT),
    "graph_features_": _INTEGERS,
    "trend_": TEXT,
    "has_exposure_": BOOLEAN,
    "mse_path_": MATRIX | NONE,
    "alphas_": VECTOR | NONE,
    **dict.fromkeys(
        ["fitted_trend_", "fitted_jumps_", "fitted_values_", "cv_predictions_"], VECTOR
    ),
    **dict.fromkeys(["feature_scales_", "feature_importances_"], VECTOR),
    **dict.fromkeys(["labels_", "outliers_"], array_of(np.integer)),
    **dict.fromkeys(["n_regions_", "n_neighbors_"], INTEGER),
    **dict.fromkeys(["dual_gap_", "refit_", "alpha_", "interaction_weight_"], NUMBER),
    **dict.fromkeys(["cv_loss_", "cv_mse_", "block_cv_mse_"], NUMBER | NONE),
    **dict.fromkeys(["coef_", "coef_standard_errors_"], dict_of(NUMBER) | NONE),
}
SCHEMAS = {
    **{
        name: Schema(f"{_TRANSFORMS}:{name}", {"columns": _INTEGERS, **fields})
        for name, fields in _TRANSFORM_FIELDS.items()
    },
    **{
        name: Schema(f"{_BASES}:{name}", {"column": INTEGER, **fields})
        for name, fields in _BASIS_FIELDS.items()
    },
    "SharpRegressor": Schema(
        f"{_PACKAGE}.estimator:SharpRegressor",
        ESTIMATOR_FIELDS | _REGRESSOR_FIELDS,
        check=_check_regressor,
    ),
    "SharpModel": Schema(
        f"{_PACKAGE}.model:SharpModel",
        {
            "target": record_of("TargetScale"),
            "additive": record_of("AdditiveTrend"),
            "trees": record_of("TreeEnsemble"),
            "replaced_fraction": NUMBER,
            "min_field_ratio": NUMBER,
            "regions": record_of("RegionMap"),
            "field": record_of("Field"),
            "support": record_of("Support"),
        },
    ),
    "TargetScale": Schema(
        f"{_PACKAGE}.preprocessing.target:TargetScale",
        {
            "family": TEXT,
            "is_logarithmic": BOOLEAN,
            "center": NUMBER,
            "scale": NUMBER,
            "floor": NUMBER,
        },
    ),
    "AdditiveTrend": Schema(
        f"{_PACKAGE}.trend.additive:AdditiveTrend",
        {
            "bases": sequence_of(record_of(*_BASIS_FIELDS)),
            "coefficients": VECTOR,
            "offsets": VECTOR,
            "intercept": NUMBER,
        },
    ),
    "TrendErrors": Schema(
        f"{_PACKAGE}.trend.additive:TrendErrors",
        {"variances": VECTOR, "blocks": sequence_of(MATRIX)},
    ),
    "TreeEnsemble": Schema(
        f"{_PACKAGE}.trend.interactions:TreeEnsemble",
        {
            "features": sequence_of(record_of("BinnedFeature")),
            "roots": array_of(np.int32),
            "splits": array_of(np.int32, 2),
            "values": VECTOR,
        },
    ),
    "BinnedFeature": Schema(
        f"{_PACKAGE}.trend.interactions:BinnedFeature",
        {"column": INTEGER, "period": NUMBER, "level_scores": VECTOR, "thresholds": VECTOR},
    ),
    "Metric": Schema(
        f"{_PACKAGE}.metric.metric:Metric",
        {"transforms": sequence_of(record_of(*_TRANSFORM_FIELDS)), "matrix": MATRIX},
    ),
    "RegionMap": Schema(
        f"{_PACKAGE}.regions.region_map:RegionMap",
        {
            "metric": record_of("Metric"),
            "points": MATRIX,
            "labels": array_of(np.int64),
            "values": VECTOR,
            "neighbor_count": INTEGER,
            "visibility": record_of("Visibility") | NONE,
        },
        optional=("visibility",),
    ),
    "Field": Schema(
        f"{_PACKAGE}.field.field:Field",
        {
            "metric": record_of("Metric"),
            "covariance": VECTOR,
            "points": MATRIX,
            "values": VECTOR,
            "weight": VECTOR,
            "neighbor_count": INTEGER,
            "gap_neighbor_count": INTEGER,
            "gap_distance": NUMBER,
            "visibility": record_of("Visibility") | NONE,
        },
        optional=("visibility",),
    ),
    "Support": Schema(
        f"{_PACKAGE}.support:Support",
        {
            "low": VECTOR,
            "high": VECTOR,
            "margin": NUMBER,
            "max_distance": NUMBER,
            "outside_variance": NUMBER,
        },
    ),
    "RegionReport": Schema(
        f"{_PACKAGE}.report:RegionReport",
        {
            "rows": record_of("FusedNodes"),
            "standard_errors": VECTOR,
            "locations": MATRIX,
            "columns": _INTEGERS,
            "periods": sequence_of(NUMBER),
        },
    ),
    **{
        name: Schema(f"{_PACKAGE}.distribution.{module}:{name}", fields)
        for name, (module, fields) in _DISTRIBUTION_RECORDS.items()
    },
}

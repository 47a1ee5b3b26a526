"""Migrations from format version 1 for SharpRegressor.

Version 1 kriged the values of its fused lasso. That is a model of version 2 whose field holds those
values, whose regions have labels but no values of their own, and which has no interactions.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from sharpfit._core.validation import require
from sharpfit.persistence.migrations.v1_columns import make_encoder_record
from sharpfit.persistence.records import Record

# What version 1 left to the constants of its code.
_METRIC_LEVELS = 12
_KRIGING_NEIGHBORS = 32
_MAX_SPLINES = 100
_MIN_RATIO = 1e-3
_MAX_LEVEL_CODE = 2**27


def _migrate_regressor(record: Record) -> Record:
    fields = record.fields
    fit = fields["model_"].fields
    report = fields["report_"].fields
    jumps = fit["jumps"].fields
    old_metric = jumps["metric"].fields
    axes = [axis.fields for axis in old_metric["axes"]]
    coordinates = next((axis["columns"] for axis in axes if axis["kind"] == "sphere"), ())
    metric = Record(
        "Metric", {"transforms": tuple(map(_make_transform, axes)), "matrix": old_metric["matrix"]}
    )
    nugget, rough, constant = (old_metric[name] for name in ("nugget", "rough", "constant"))
    nodes = {"metric": metric, "points": jumps["points"]}
    field = nodes | {
        "covariance": np.array([nugget, rough, 1 - rough, constant, 1.0, 1.0, 0.0]),
        "values": jumps["value"],
        "weight": jumps["weight"],
        "neighbor_count": _KRIGING_NEIGHBORS,
        "gap_neighbor_count": _KRIGING_NEIGHBORS,
        "gap_distance": np.inf,
    }
    labels = _label_nodes(fit, report["rows"].fields)
    regions = nodes | {"labels": labels, "values": np.zeros(len(labels)), "neighbor_count": 1}
    target = {name: fit[name] for name in ("family", "center", "scale")}
    unbounded = np.full(len(fit["trend"].fields["offsets"]), np.inf)
    support = {
        "low": -unbounded,
        "high": unbounded,
        "margin": 1.0,
        "max_distance": np.inf,
        "outside_variance": 0.0,
    }
    trees = {
        "features": (),
        "roots": np.empty(0, np.int32),
        "splits": np.empty((0, 5), np.int32),
        "values": np.empty(0),
    }
    model = {
        "target": Record("TargetScale", target | {"is_logarithmic": False, "floor": -np.inf}),
        "additive": _migrate_trend(fit["trend"].fields),
        "trees": Record("TreeEnsemble", trees),
        "replaced_fraction": 0.0,
        "min_field_ratio": _MIN_RATIO,
        "regions": Record("RegionMap", regions),
        "field": Record("Field", field),
        "support": Record("Support", support),
    }
    uncertainty = _migrate_calibration(report.pop("calibration").fields, fit["family"])
    report["locations"] = report.pop("places")
    report["standard_errors"] = np.full(len(np.unique(report["rows"].fields["label"])), np.nan)
    fields |= {
        "encoder_": make_encoder_record(record, fit["reader"], coordinates=coordinates),
        "model_": Record("SharpModel", model),
        "report_": Record("RegionReport", report),
        "uncertainty_": uncertainty,
        "has_exposure_": False,
        "interaction_weight_": 0.0,
        "outliers_": np.empty(0, np.int64),
        **dict.fromkeys(["trend_errors_", "coef_standard_errors_", "block_cv_mse_"]),
    }
    return record


def _migrate_calibration(old: dict[str, Any], family: str) -> Record:
    """Return a location-scale model whose shape has the old scores at their conformal levels."""
    scores = old["scores"]
    limit = np.log(2 * len(scores) + 2)
    logits = np.linspace(-limit, limit, 33)
    quantiles = logits
    if len(scores):
        quantiles = np.interp(expit(logits), old["ranks"], scores) + 1e-4 * logits
        quantiles[[0, -1]] = scores[[0, -1]] + 1e-4 * logits[[0, -1]]
    limits = (-np.inf if family == "gaussian" else 0.0, 1.0 if family == "binomial" else np.inf)
    domain = {"is_logarithmic": False, "limits": limits, "heaps": limits, "heap_margin": 0.0}
    recording = {"knee": 0.0, "origin": 0.0, "step": 0.0, "is_count": False}
    scale = {"predictions": old["predictions"], "sizes": old["sizes"], "variance_slope": 0.0}
    remote = {"remote_variances": (), "remote_size": 1.0, "remote_exponents": (1.0, 1.0)}
    shape = {"logits": logits, "centers": np.zeros(1), "quantiles": np.array([quantiles] * 2)}
    calibration = {"scores": np.interp(scores, quantiles, logits), "ranks": old["ranks"]}
    continuous = {
        "domain": Record("TargetDomain", domain | recording),
        "scale": Record("ScaleModel", scale | remote | {"terms": (), "local": None}),
        "shape": Record("ResidualShape", shape),
        "calibration": Record("Calibration", calibration),
        "exposure_range": (1e-300, np.inf),
    }
    fields = {"continuous": Record("ContinuousModel", continuous), "counts": None}
    return Record("UncertaintyModel", fields)


def _get_level_codes(axis: dict[str, Any]) -> np.ndarray:
    require(0 <= axis["knots"].min() <= axis["knots"].max() < _MAX_LEVEL_CODE, "bad level code")
    return axis["knots"].astype(np.int64)


def _make_transform(axis: dict[str, Any]) -> Record:
    columns = {"columns": axis["columns"]}
    scaled = columns | {"scale": axis["scale"]}
    match axis["kind"]:
        case "line":
            shape = {"knots": axis["knots"], "curvature": axis["bend"], "center": axis["center"]}
            extent = {"outside_slopes": np.zeros(2), "distinct_count": axis["n_values"]}
            return Record("NumericTransform", scaled | shape | extent)
        case "circle":
            return Record("PeriodicTransform", scaled | {"period": float(axis["knots"][0])})
        case "sphere":
            return Record(
                "CoordinateTransform", scaled | {"is_geographic": True, "center": axis["knots"]}
            )
        case "levels":
            codes = _get_level_codes(axis)[:_METRIC_LEVELS]
            embedding = 1.0 * (np.arange(codes.max() + 1)[:, None] == codes)
            return Record("LevelTransform", columns | {"embedding": embedding})
    require(axis["kind"] == "missing", f"an axis has the unknown kind {axis['kind']!r}")
    return Record("MissingTransform", columns)


def _migrate_trend(trend: dict[str, Any]) -> Record:
    bases = []
    coefficients = [np.empty(0)]
    remaining = trend["coefficients"]
    for name, fields, indices in _list_bases(trend):
        bases.append(Record(name, fields))
        coefficients.append(np.zeros(indices.max() + 1))
        coefficients[-1][indices] = remaining[: len(indices)]
        remaining = remaining[len(indices) :]
    require(not len(remaining), "the trend has too many coefficients")
    fields = {"bases": tuple(bases), "coefficients": np.concatenate(coefficients)}
    return Record(
        "AdditiveTrend", fields | {name: trend[name] for name in ("offsets", "intercept")}
    )


def _list_bases(trend: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], np.ndarray]]:
    """Yield each basis's type and fields, and the index in it of each of its old coefficients."""
    axes = [axis.fields for axis in trend["axes"]]
    has_spline = [axis["kind"] == "circle" or axis["n_values"] > 2 for axis in axes]
    segment_count = min(max(240 // max(sum(has_spline), 1), 6), 24)
    is_curved = not trend["is_linear"] and sum(has_spline) <= _MAX_SPLINES
    for axis, is_spline in zip(axes, has_spline, strict=True):
        column = {"column": axis["columns"][0]}
        fields = column | {"transform": _make_transform(axis)}
        is_line = axis["kind"] == "line"
        if axis["kind"] == "levels":
            codes = _get_level_codes(axis)
            yield "LevelBasis", column | {"level_count": int(codes.max()) + 1}, codes
        elif is_line and trend["is_linear"]:
            knots = axis["knots"]
            line = {"center": float(knots[len(knots) // 2]), "scale": float(np.ptp(knots))}
            yield "LinearBasis", column | line | {"low": -np.inf, "high": np.inf}, np.arange(1)
        else:
            size = 2 if axis["kind"] == "circle" else 1
            yield "DeskewedBasis" if is_line else "FeatureBasis", fields, np.arange(size)
        if is_curved and is_spline:
            count = min(segment_count, axis["n_values"]) if is_line else segment_count
            yield "SplineBasis", fields | {"segment_count": count}, np.arange(count + 3 * is_line)


def _label_nodes(fit: dict[str, Any], rows: dict[str, Any]) -> np.ndarray:
    """Return each node's region, which version 1 stored only by row; -1 if it is ambiguous.

    A node belongs to the region whose jump equals its own.
    """
    value = fit["jumps"].fields["value"]
    jump = fit["scale"] * value
    if fit["family"] != "gaussian":
        rate = expit(fit["trend"].fields["intercept"]) if fit["family"] == "binomial" else 0.0
        ratios = np.maximum([1 + (1 - rate) * value, 1 - rate * value], _MIN_RATIO)
        jump = np.log(ratios[0] / ratios[1])
    labels, first_row = np.unique(rows["label"], return_index=True)
    jumps, index, counts = np.unique(
        rows["value"][first_row], return_index=True, return_counts=True
    )
    nearest = np.searchsorted((jumps[1:] + jumps[:-1]) / 2, jump)
    return np.where(counts == 1, labels[index], -1)[nearest].astype(np.int64)


MIGRATIONS: dict[str, Callable[[Record], Record]] = {"SharpRegressor": _migrate_regressor}

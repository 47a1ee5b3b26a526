"""The record types of the density estimators."""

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
    Schema,
    array_of,
    record_of,
    sequence_of,
)


def _check_columns(model: Any) -> None:
    counts = {model.n_features_in_, len(model.encoder_.kinds), len(model.density_.periods)}
    require(len(counts) == 1, f"n_features_in_, encoder_ and density_ have the widths {counts}")


def _check_embedding(model: Any) -> None:
    encoder = model.encoder_
    is_periodic = np.delete(encoder.periods, list(encoder.coordinates)) > 0
    width = model.n_features_in_ + is_periodic.sum() + bool(encoder.coordinates)
    require(len(encoder.kinds) == model.n_features_in_, "encoder_ has the wrong width")
    if model.log_risk_:
        require(len(model.log_risk_.low) == width, f"log_risk_ needs {width} axes")


_DENSITY_FIELDS = ESTIMATOR_FIELDS | {
    "density_": record_of("Density"),
    "encoder_": record_of("ColumnEncoder"),
}
_KDE_FIELDS = _DENSITY_FIELDS | {"bandwidth_": NUMBER | VECTOR}
_FIXED_FIELDS = _KDE_FIELDS | {
    "jitter_": NUMBER | VECTOR,
    "l1_bound_": NUMBER,
    "n_centers_": INTEGER,
    "dual_gap_": NUMBER,
}


def _make_schema(class_path: str, fields: dict[str, Any]) -> Schema:
    return Schema(f"sharpfit.density.estimators.{class_path}", fields, check=_check_columns)


SCHEMAS = {
    "SharpDensity": _make_schema("sharp:SharpDensity", _DENSITY_FIELDS),
    "StandardKDE": _make_schema("kde:StandardKDE", _KDE_FIELDS),
    "VariableKDE": _make_schema("kde:VariableKDE", _KDE_FIELDS),
    "FixedBandwidthKDE": _make_schema("fixed:FixedBandwidthKDE", _FIXED_FIELDS),
    "RelativeRisk": Schema(
        "sharpfit.density.estimators.risk:RelativeRisk",
        ESTIMATOR_FIELDS
        | {
            "encoder_": record_of("ColumnEncoder"),
            "log_risk_": record_of("KernelSum") | NONE,
            "intercept_": NUMBER,
            "p_value_": NUMBER,
        },
        check=_check_embedding,
    ),
    "Density": Schema(
        "sharpfit.density.model.distribution:Density",
        {
            "atoms": record_of("KernelSum"),
            "mass": NUMBER,
            "tail": record_of("Tail"),
            "periods": VECTOR,
            "point_masses": sequence_of(record_of("PointMass")),
            "integer_steps": sequence_of(NUMBER),
            "discrete_columns": sequence_of(INTEGER),
            "boxes": record_of("KernelSum") | NONE,
            "power_tails": sequence_of(record_of("PowerTail")),
            "histograms": sequence_of(record_of("BinCounts")),
        },
        {"atoms": "components", "tail": "background", "power_tails": "tails"},
    ),
    "KernelSum": Schema(
        "sharpfit.density.model.mixture:KernelSum",
        {
            "kernel": TEXT,
            "centers": MATRIX,
            "widths": MATRIX | array_of(np.float64, 3),
            "weights": VECTOR,
            "low": VECTOR,
            "high": VECTOR,
        },
    ),
    "Tail": Schema(
        "sharpfit.density.model.background:Background",
        {"share": NUMBER, "center": VECTOR, "width": VECTOR, "low": VECTOR, "high": VECTOR},
        {"share": "weight"},
    ),
    "PowerTail": Schema(
        "sharpfit.density.model.tail:PowerTail",
        {"threshold": NUMBER, "anchor": NUMBER, "exponent": NUMBER, "mass": NUMBER},
    ),
    "BinCounts": Schema(
        "sharpfit.density.model.confidence:BinCounts", {"edges": VECTOR, "counts": VECTOR}
    ),
    "PointMass": Schema(
        "sharpfit.density.model.recording:PointMass",
        {"column": INTEGER, "value": NUMBER, "mass": NUMBER, "radius": NUMBER},
    ),
}

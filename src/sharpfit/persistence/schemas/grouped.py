"""The record types of `GroupedModel`."""

from typing import Any

import numpy as np

from sharpfit._core.validation import require
from sharpfit.persistence.field_types import (
    ESTIMATOR_FIELDS,
    INTEGER,
    NONE,
    NUMBER,
    TEXT,
    Schema,
    array_of,
    dict_of,
    record_of,
    sequence_of,
)


def _check_groups(model: Any) -> None:
    names = list(model.models_)
    require(names == list(model.group_sizes_) == list(model.group_weights_), "the groups differ")
    order = np.sort(model._training_order)
    require(np.array_equal(order, np.arange(len(order))), "_training_order is no permutation")
    require(0 < sum(model.group_sizes_.values()) <= len(order), "group_sizes_ is out of range")


_ESTIMATOR = record_of(
    "KNNFusedLasso",
    "RadiusFusedLasso",
    "SharpClassifier",
    "SharpRegressor",
    "FixedBandwidthKDE",
    "SharpDensity",
    "StandardKDE",
    "VariableKDE",
    "GroupedModel",
)
SCHEMAS = {
    "GroupedModel": Schema(
        "sharpfit.grouped:GroupedModel",
        ESTIMATOR_FIELDS
        | {
            "models_": dict_of(_ESTIMATOR),
            "group_sizes_": dict_of(INTEGER),
            "group_weights_": dict_of(NUMBER),
            "_column_names": sequence_of(TEXT | INTEGER) | NONE,
            "_training_order": array_of(np.int64),
        },
        check=_check_groups,
    )
}

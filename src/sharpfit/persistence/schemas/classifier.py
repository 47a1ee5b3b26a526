"""The record type of `SharpClassifier`."""

from typing import Any

import numpy as np

from sharpfit._core.validation import require
from sharpfit.persistence.field_types import (
    ESTIMATOR_FIELDS,
    MATRIX,
    NONE,
    NUMBER,
    VECTOR,
    Schema,
    array_of,
    record_of,
    sequence_of,
)


def _check_classifier(model: Any) -> None:
    class_count = len(model.classes_)
    expected = 1 if class_count == 2 else class_count
    require(len(model.estimators_) == expected > 0, "estimators_ does not match classes_")
    counts = {estimator.n_features_in_ for estimator in model.estimators_}
    require(counts == {model.n_features_in_}, "estimators_ have different column counts")
    require(
        model.exponents_.shape == (2,) and np.isfinite(model.exponents_).all(), "bad exponents_"
    )


SCHEMAS = {
    "SharpClassifier": Schema(
        "sharpfit.regression.sharp.classifier:SharpClassifier",
        ESTIMATOR_FIELDS
        | {
            "classes_": array_of(np.generic),
            "estimators_": sequence_of(record_of("SharpRegressor")),
            "exponents_": VECTOR,
            "cv_probabilities_": MATRIX,
            "cv_loss_": NUMBER | NONE,
            "cv_accuracy_": NUMBER | NONE,
            "feature_importances_": VECTOR,
        },
        check=_check_classifier,
    )
}

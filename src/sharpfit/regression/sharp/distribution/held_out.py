"""The held-out predictions from which uncertainty is estimated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sharpfit.regression.sharp.preprocessing.dataset import Dataset
from sharpfit.regression.sharp.preprocessing.target import Target, TargetScale
from sharpfit.regression.sharp.selection.smooth import FoldFit
from sharpfit.regression.sharp.trend.unknown import compute_unknown_variance


class HeldOut(NamedTuple):
    """One entry for each held-out row of each fold."""

    #: The index among the distinct rows.
    row_id: np.ndarray
    #: On the link scale of the scaled target, as is the kriging `variance`.
    link_value: np.ndarray
    variance: np.ndarray
    #: In the user's units, with the exposure and without any clipping of outliers.
    predicted: np.ndarray
    observed: np.ndarray
    exposure: np.ndarray
    #: The relative sample weight, without the exposure.
    weight: np.ndarray

    def compute_mse(self) -> float | None:
        if not len(self.weight):
            return None
        with np.errstate(over="ignore"):
            return float(np.average((self.predicted - self.observed) ** 2, weights=self.weight))


def collect_held_out(
    folds: Sequence[FoldFit],
    link_value: np.ndarray,
    dataset: Dataset,
    target: Target,
    scale: TargetScale,
) -> HeldOut:
    row_id = np.concatenate([np.empty(0, np.int64), *(fold.test.row_id for fold in folds)])
    variances = (
        it.operator.variance + compute_unknown_variance(it.fit.trend, it.test.table) for it in folds
    )
    variance = np.concatenate([np.empty(0), *variances])
    weight = np.concatenate([np.empty(0), *(fold.test.weight for fold in folds)])
    source_row = dataset.source_row[row_id]
    exposure = target.exposure[source_row]
    predicted = exposure * scale.to_user_mean(link_value)
    return HeldOut(
        row_id, link_value, variance, predicted, target.y[source_row], exposure, weight / exposure
    )

"""Measures the error in held-out blocks of a map, which is the error far from the samples."""

from functools import partial

import numpy as np

from sharpfit._core.threads import map_threads
from sharpfit.regression.blocks import assign_blocks, assign_folds
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.metric.metric import make_isotropic_metric
from sharpfit.regression.sharp.preprocessing.rows import Fold, TrainingRows
from sharpfit.regression.sharp.regions.problem import RegionProblem, RegionRequest
from sharpfit.regression.sharp.selection.pipeline import FitResult
from sharpfit.regression.sharp.selection.smooth import FoldFit
from sharpfit.regression.sharp.selection.smooth_validation import fit_fold

_FOLD_COUNT = 5
_MAX_TRAINING_ROWS = 8000
_MAX_TEST_ROWS = 500
_MIN_ROWS = 20


def validate_in_blocks(
    result: FitResult, request: RegionRequest, n_jobs: int | None
) -> list[FoldFit]:
    """Refit the additive trend, the regions and the field without each fold's blocks."""
    rows = result.fit.rows.subsample(_MAX_TRAINING_ROWS)
    if not result.map_columns or len(rows.y) < _MIN_ROWS:
        return []
    transforms = [
        transform
        for transform in result.candidate.structure.metric_transforms
        if transform.columns[0] in result.map_columns
    ]
    block = assign_blocks(
        make_isotropic_metric(transforms).embed(rows.table), CONFIG.spatial_blocks
    )
    fold_index = assign_folds(block, _FOLD_COUNT)
    folds = [
        Fold(
            rows.take(np.flatnonzero(~mask)),
            rows.take(np.flatnonzero(mask)).subsample(_MAX_TEST_ROWS),
        )
        for mask in (fold_index == index for index in range(_FOLD_COUNT))
        if mask.any() and not mask.all()
    ]
    return map_threads(partial(_fit_block_fold, result, request), folds, n_jobs)


def _fit_block_fold(result: FitResult, request: RegionRequest, fold: Fold) -> FoldFit:
    candidate = result.candidate
    regions = result.fit.regions
    if regions.values.any():
        train: TrainingRows = fold.train
        settings = result.region_fit.choice.settings
        link_value = result.fit.trend.predict(train.table)
        problem = RegionProblem(
            train, link_value, candidate.structure, regions.metric, settings, request
        )
        regions = problem.build_map(settings)
    return fit_fold(candidate.structure, (candidate.shape, candidate.state), (fold, regions))[0]

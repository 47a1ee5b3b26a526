"""Cross-validates the smooth model, and chooses the resolution of its field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

import numpy as np

from sharpfit._core.dask import map_parallel
from sharpfit._core.threads import map_threads, serial_blas
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.field.kriging import Covariance
from sharpfit.regression.sharp.metric.learning import FieldShape, Resolution
from sharpfit.regression.sharp.metric.metric import average_metrics
from sharpfit.regression.sharp.preprocessing.rows import (
    Fold,
    ModelStructure,
    TrainingRows,
)
from sharpfit.regression.sharp.regions.region_map import RegionMap
from sharpfit.regression.sharp.selection.smooth import FoldFit, SmoothFit, learn_shape
from sharpfit.regression.sharp.trend.learner import TrendState


@dataclass
class SmoothCandidate:
    """One structure's fits to the folds, and what the fit to all rows starts from."""

    structure: ModelStructure
    shape: FieldShape
    state: TrendState
    folds: list[FoldFit]

    def compute_deviances(self, field_weight: float = 1.0) -> np.ndarray:
        """Return the weighted deviance of every held-out unit."""
        parts = [it.compute_deviance(field_weight * it.field_values) for it in self.folds]
        return np.concatenate([np.empty(0), *parts])

    @property
    def has_strong_field(self) -> bool:
        trend_loss = self.compute_deviances(0.0).sum()
        return bool(self.compute_deviances().sum() < (1 - CONFIG.min_field_gain) * trend_loss)


def validate_smooth_model(
    rows: TrainingRows,
    structure: ModelStructure,
    folds: Sequence[Fold],
    regions: Sequence[RegionMap],
    n_jobs: int | None,
) -> SmoothCandidate:
    """`regions` has a map for each fold, then one for all rows.

    The metric has few parameters, so on many rows one is learned and shared. On few independent
    units it would overfit the held-out ones, so each fold learns its own, and their mean serves the
    final fit.
    """
    feature_count = sum(transform.width for transform in structure.metric_transforms)
    unit_count = len(np.unique(rows.unit))
    is_shared = not folds or unit_count >= CONFIG.min_rows_per_shared_feature * (feature_count + 4)
    is_shared |= len(rows.y) > CONFIG.max_learning_nodes
    shared = (
        learn_shape(rows, structure, regions[-1], CONFIG.shared_schedule) if is_shared else None
    )

    def validate(shared: tuple[FieldShape, TrendState] | None) -> SmoothCandidate:
        tasks = zip(folds, regions, strict=False)
        results = map_parallel(partial(fit_fold, structure, shared), tasks, n_jobs)
        fits = [fit for fit, _ in results]
        shape, state = shared or (_average_shapes([it.fit.shape for it in fits]), results[-1][1])
        return _choose_resolution(SmoothCandidate(structure, shape, state, fits), n_jobs)

    candidate = validate(shared)
    shape = candidate.shape
    if not (shared and shape.is_low_dimensional and shape.resolution.cluster_size > 1):
        return candidate
    gain = 1 - candidate.compute_deviances().sum() / (candidate.compute_deviances(0.0).sum() or 1)
    if gain < CONFIG.min_relearning_gain:
        return candidate
    # Single noisy rows say little about the covariance, so it is learned again on clusters.
    relearned = validate(learn_shape(rows, structure, regions[-1], CONFIG.shared_schedule, shape))
    return min(candidate, relearned, key=lambda it: it.compute_deviances().sum())


def _average_shapes(shapes: list[FieldShape]) -> FieldShape:
    shapes = [shape for shape in shapes if shape.metric.transforms] or shapes
    return FieldShape(
        average_metrics([shape.metric for shape in shapes]),
        Covariance(*np.median([shape.covariance for shape in shapes], axis=0).tolist()),
        bool(np.mean([shape.is_low_dimensional for shape in shapes]) > 0.5),
        float(np.median([shape.spacing for shape in shapes])),
    )


def _choose_resolution(candidate: SmoothCandidate, n_jobs: int | None) -> SmoothCandidate:
    """Merge the field's nodes as far as that lowers the held-out deviance.

    Where noise dominates, the nearest few rows are too few to average. The nearest few clusters
    cover more rows at the same cost. Then take fewer neighbours if they predict as well.
    """
    folds = candidate.folds
    # A cluster could span a barrier, or blur known sites, which held-out sites would not notice.
    if not folds or folds[0].fit.field.visibility or candidate.structure.has_sites:
        return candidate

    def evaluate(resolution: Resolution) -> SmoothCandidate:
        fits = map_threads(methodcaller("with_resolution", resolution), folds, n_jobs)
        return replace(candidate, shape=candidate.shape._replace(resolution=resolution), folds=fits)

    best = candidate
    for size in CONFIG.cluster_sizes:
        fold = best.folds[0]
        is_diffuse = fold.operator.count_effective_neighbors() > CONFIG.min_effective_neighbors
        if not is_diffuse or len(fold.fit.field.values) < 3 * CONFIG.prediction_neighbors:
            break
        merged = evaluate(Resolution(size))
        if merged.compute_deviances().sum() >= best.compute_deviances().sum():
            break
        best = merged
    if len(folds[0].fit.rows.y) < CONFIG.min_reduced_rows or not best.shape.is_low_dimensional:
        return best
    reduced = evaluate(best.shape.resolution._replace(neighbor_count=CONFIG.reduced_neighbors))
    limit = (1 + CONFIG.max_reduction_cost) * best.compute_deviances().sum()
    return reduced if reduced.compute_deviances().sum() <= limit else best


def fit_fold(
    structure: ModelStructure,
    shared: tuple[FieldShape, TrendState] | None,
    task: tuple[Fold, RegionMap],
) -> tuple[FoldFit, TrendState]:
    fold, regions = task
    with serial_blas():
        shape, state = shared or learn_shape(fold.train, structure, regions, CONFIG.fold_schedule)
        return FoldFit(SmoothFit(fold.train, structure, regions, shape, state), fold.test), state

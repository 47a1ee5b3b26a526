"""Searches every candidate space for regions, and fits the best to all rows."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.metric.metric import (
    Metric,
    find_principal_axes,
    make_isotropic_metric,
)
from sharpfit.regression.sharp.preprocessing.rows import TrainingRows
from sharpfit.regression.sharp.preprocessing.transforms import NumericTransform
from sharpfit.regression.sharp.regions.problem import RegionProblem, RegionRequest, RegionSettings
from sharpfit.regression.sharp.regions.region_map import RegionMap
from sharpfit.regression.sharp.selection.region_search import (
    RegionChoice,
    search_regions,
)
from sharpfit.regression.sharp.selection.region_support import compute_z_score, prefers_splines
from sharpfit.regression.sharp.selection.smooth import SmoothFit
from sharpfit.regression.sharp.selection.smooth_validation import (
    SmoothCandidate,
)

MAX_ISOTROPIC_COLUMNS = 2
_MIN_ANISOTROPY = 3.0


class RegionFit(NamedTuple):
    """The regions of all rows, and how they were found."""

    regions: RegionMap
    choice: RegionChoice
    #: The smooth model whose trend the regions were fitted about.
    base: SmoothCandidate
    dual_gap: float = 0.0
    #: The factor by which selection inflates the variance of a region's mean.
    selection_bias: float = 1.0


def remove_offsets(region_fit: RegionFit) -> RegionFit:
    """Keep requested regions as labels only, which then summarise a smooth surface."""
    regions = replace(region_fit.regions, values=np.zeros(len(region_fit.regions.values)))
    settings = region_fit.choice.settings._replace(refit=0.0)
    return region_fit._replace(
        regions=regions, choice=region_fit.choice._replace(settings=settings)
    )


def _compute_axis_lengths(metric: Metric, candidate: SmoothCandidate) -> np.ndarray:
    """Return the decreasing principal lengths of the rows in `metric`."""
    if not candidate.folds:
        return np.ones(1)
    points = metric.embed(candidate.folds[0].fit.rows.subsample(500).table)
    return find_principal_axes(points)[0]


def can_hold_regions(candidate: SmoothCandidate) -> bool:
    """Return whether the learned metric has few dimensions, both locally and overall."""
    scales = _compute_axis_lengths(candidate.shape.metric, candidate)
    dimension = int(np.sum(scales >= CONFIG.dominant_scale * scales.max(initial=0)))
    return candidate.shape.is_low_dimensional and dimension <= CONFIG.max_region_dimension


def _list_region_metrics(base: SmoothCandidate, request: RegionRequest) -> list[list[Metric]]:
    """Return each candidate space as a metric for each fold, then one for all rows."""
    structure = base.structure
    count = len(base.folds) + 1
    learned = [*(fold.fit.shape.metric for fold in base.folds), base.shape.metric]
    transforms = structure.metric_transforms
    if coordinates := structure.coordinate_transform:
        # Regions of a map depend on the coordinates alone, which are the first features.
        transforms = (coordinates,)
        learned = [
            Metric(transforms, it.matrix[: coordinates.width]) for it in learned if it.transforms
        ]
    spaces = []
    column_count = len({column for transform in transforms for column in transform.columns})
    if 0 < column_count <= MAX_ISOTROPIC_COLUMNS:
        # One numeric column is a line, so that its regions are intervals.
        line = [it for it in transforms if isinstance(it, NumericTransform)]
        spaces.append(
            [make_isotropic_metric(line if column_count == len(line) == 1 else transforms)] * count
        )
    if len(learned) < count or not base.folds or structure.topology:
        return spaces
    # A learned metric that is nearly isotropic adds nothing to the first space.
    scales = _compute_axis_lengths(learned[-1], base)
    if spaces:
        # Only the shape counts, not that of the region that the rows cover.
        lengths = _compute_axis_lengths(spaces[0][-1], base)
        scales = scales[: len(lengths)] / (lengths[: len(scales)] + 1e-300)
    is_new = not spaces or len(scales) < 2 or scales[1] < scales[0] / _MIN_ANISOTROPY
    if column_count > 1 and is_new and (can_hold_regions(base) or request.region_count):
        spaces.append(learned)
    return spaces


def _search_spaces(
    base: SmoothCandidate, request: RegionRequest, baseline: np.ndarray, n_jobs: int | None
) -> tuple[RegionChoice, Metric | None]:
    """Return the best regions in any space, and that space's metric for all rows."""
    sizes = (
        [CONFIG.region_neighbors] if request.neighbor_counts is None else request.neighbor_counts
    )
    alpha = 0.0 if request.alphas is None else float(request.alphas[0])
    settings = RegionSettings(int(sizes[0]), alpha, 1 if base.folds else request.region_count or 1)
    best = RegionChoice(settings, baseline, np.empty(0), np.empty((0, 0)), 0.0, [])
    spaces = _list_region_metrics(base, request) if request.region_count != 1 else []
    best_metric = spaces[0][-1] if spaces else None
    if not (spaces and base.folds):
        return best, best_metric

    def is_better(choice: RegionChoice) -> bool:
        # The first space keeps regions compact, so a later one must be clearly better.
        margin = CONFIG.region_z_score if request.region_count else best.settings.region_count > 1
        return (
            choice.settings.region_count > 1
            and compute_z_score(choice.deviances, best.deviances) > margin
        )

    for metrics, size in product(spaces, sizes):
        start = settings._replace(neighbor_count=int(size))
        choice = search_regions(base.folds, metrics, start, request, baseline, n_jobs)
        if not best.problems or is_better(choice):
            best = choice
            best_metric = metrics[-1]
    if base.has_strong_field:
        start = settings._replace(neighbor_count=best.settings.neighbor_count, has_background=True)
        free = request._replace(region_count=None)
        choice = search_regions(base.folds, spaces[-1], start, free, baseline, n_jobs)
        if is_better(choice) and request.region_count in (None, choice.settings.region_count):
            return choice, spaces[-1][-1]
    return best, best_metric


def fit_regions(
    rows: TrainingRows,
    base: SmoothCandidate,
    smooth: SmoothCandidate,
    request: RegionRequest,
    n_jobs: int | None,
) -> RegionFit:
    """Fit regions about the trend of `base`. `smooth` is the best model without regions."""
    baseline = min(base.compute_deviances(), base.compute_deviances(0.0), key=np.sum)
    best, best_metric = _search_spaces(base, request, baseline, n_jobs)
    single = RegionMap.make_single()
    if (
        smooth is not base
        and not request.region_count
        and prefers_splines(best.deviances, smooth.compute_deviances(), baseline)
    ):
        best = best._replace(settings=best.settings._replace(region_count=1))
    if best.settings.region_count == 1 or best_metric is None:
        return RegionFit(single, best._replace(problems=[]), base)
    sample = rows.subsample(CONFIG.max_region_nodes)
    link_value = SmoothFit(sample, base.structure, single, base.shape, base.state).trend_values
    settings = best.settings
    problem = RegionProblem(sample, link_value, base.structure, best_metric, settings, request)
    regions = problem.build_map(settings)
    dual_gap = problem.partitioner.solver.compute_dual_gap()
    signal = best.reliability * problem.partitioner.fit_levels(regions.labels)[0][regions.labels]
    return RegionFit(
        regions, best, base, dual_gap, problem.estimate_selection_bias(settings, signal)
    )

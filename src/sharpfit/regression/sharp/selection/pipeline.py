"""The whole fit on scaled rows: the smooth model, then regions, then interactions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any, NamedTuple

from sharpfit._core import progress
from sharpfit._core.threads import map_threads
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.preprocessing.rows import Fold, ModelStructure, TrainingRows
from sharpfit.regression.sharp.preprocessing.transforms import NumericTransform
from sharpfit.regression.sharp.regions.problem import RegionRequest
from sharpfit.regression.sharp.regions.region_map import RegionMap
from sharpfit.regression.sharp.selection.region_fit import (
    MAX_ISOTROPIC_COLUMNS,
    RegionFit,
    can_hold_regions,
    fit_regions,
    remove_offsets,
)
from sharpfit.regression.sharp.selection.region_support import compute_z_score
from sharpfit.regression.sharp.selection.smooth import SmoothFit
from sharpfit.regression.sharp.selection.smooth_validation import (
    SmoothCandidate,
    validate_smooth_model,
)
from sharpfit.regression.sharp.selection.stacking import Stack, fit_stack


class FitResult(NamedTuple):
    fit: SmoothFit
    candidate: SmoothCandidate
    region_fit: RegionFit
    stack: Stack
    #: The two columns that act as a map, or ().
    map_columns: tuple[int, ...]


def run_pipeline(
    rows: TrainingRows,
    structure: ModelStructure,
    folds: Sequence[Fold],
    request: RegionRequest,
    n_jobs: int | None,
) -> FitResult:
    """Choose the model on `folds`, and fit it to `rows`."""
    single = [RegionMap.make_single()] * (len(folds) + 1)
    with progress.track_steps("Fitting", 4) as advance:
        chosen = validate_smooth_model(rows, structure, folds, single, n_jobs)
        advance()
        base = chosen
        coordinates = structure.coordinate_transform
        map_columns = coordinates.columns if coordinates else ()
        columns = _find_dominant_columns(chosen, request, rows.table.shape[1])
        if columns:
            # Splines of these columns would absorb part of a jump, and extrapolate badly on a map.
            kept = tuple(
                it
                for it in structure.trend_transforms
                if it.columns[0] not in columns or not isinstance(it, NumericTransform)
            )
            reduced = replace(structure, trend_transforms=kept)
            base = validate_smooth_model(rows, reduced, folds, single, n_jobs)
            if structure.trend == "auto":
                chosen = base if _prefers_no_splines(chosen, base) else chosen
                if len(columns) == 2 and (chosen is base or chosen.has_strong_field):
                    map_columns = columns
        has_map_trend = bool(map_columns) and chosen is base
        advance()
        region_fit = fit_regions(rows, base, chosen, request, n_jobs)
        if region_fit.regions.labels.any():
            settings = region_fit.choice.settings
            maps = [problem.build_map(settings) for problem in region_fit.choice.problems]
            final_structure = base.structure if structure.trend == "auto" else structure
            sharp = validate_smooth_model(
                rows, final_structure, folds, [*maps, region_fit.regions], n_jobs
            )
            limit = (1 + CONFIG.max_region_cost) * chosen.compute_deviances().sum()
            if sharp.compute_deviances().sum() > limit and not region_fit.choice.is_supported:
                region_fit = remove_offsets(region_fit)
            else:
                chosen = sharp
        advance()
        interactions = structure.interaction_transforms
        tree_columns = {column for it in interactions for column in it.columns}
        if has_map_trend and tree_columns <= set(map_columns):
            interactions = ()
        stack_structure = replace(structure, interaction_transforms=interactions)
        # A large table has one fold, so its boosting leaves threads free for the final fit.
        tasks: list[Callable[[], Any]] = [
            partial(fit_stack, chosen.folds, stack_structure, has_map_trend, n_jobs),
            partial(
                SmoothFit, rows, chosen.structure, region_fit.regions, chosen.shape, chosen.state
            ),
        ]
        stack, fit = map_threads(call, tasks, n_jobs)
        advance()
    return FitResult(fit, chosen, region_fit, stack, map_columns)


def _find_dominant_columns(
    candidate: SmoothCandidate, request: RegionRequest, column_count: int
) -> tuple[int, ...]:
    """Return the numeric columns of the trend that could instead form a map or hold regions."""
    structure = candidate.structure
    if structure.coordinate_transform or structure.trend in ("linear", "none"):
        return ()
    if not (can_hold_regions(candidate) or (request.region_count or 1) > 1):
        return ()
    columns = [
        it.columns[0] for it in structure.metric_transforms if isinstance(it, NumericTransform)
    ]
    scales = candidate.shape.metric.compute_column_scales(column_count)
    if len(columns) > MAX_ISOTROPIC_COLUMNS:
        columns = [column for column in columns if scales[column] >= CONFIG.dominant_scale]
    return tuple(column for column in columns if column not in structure.extrapolated_columns)


def _prefers_no_splines(full: SmoothCandidate, reduced: SmoothCandidate) -> bool:
    """Return whether the splines harm, or add nothing to a target that is far from additive."""
    deviances = full.compute_deviances()
    other = reduced.compute_deviances()
    z_score = compute_z_score(deviances, other)
    is_worse = z_score > CONFIG.region_z_score and other.sum() > 1.03 * deviances.sum()
    # Splines can also memorise a few sites, and leave the field nothing.
    is_harmful = other.sum() < (1 - CONFIG.min_field_gain / 2) * deviances.sum()
    return bool(is_harmful or (full.has_strong_field and not is_worse))

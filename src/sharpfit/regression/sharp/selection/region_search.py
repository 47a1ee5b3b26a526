"""Chooses the regions by cross-validation, against the smooth model without any."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sharpfit._core.threads import map_threads
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.metric.metric import Metric
from sharpfit.regression.sharp.regions.problem import RegionProblem, RegionRequest, RegionSettings
from sharpfit.regression.sharp.selection.region_support import (
    are_promising,
    are_supported,
    compute_z_score,
    get_best_losses,
    to_robust_loss,
)
from sharpfit.regression.sharp.selection.smooth import FoldFit

_FIELD_WEIGHTS = (0.0, 0.5, 1.0)
_MIN_REGION_RATIO = 1e-9
_RAGGED_BORDER_PENALTY = 0.1
_REFITS = (1.0, 0.7, 0.4, 0.2, 0.1)
_DIFFUSION_STEPS = [0, 1, 3, 8, 24, 80, 256]
# A smaller gain does not justify giving the regions' offsets to the field.
_REFIT_TOLERANCE = 0.01
# The search ends early if this many held-out rows show no gain from any regions.
_SCREENING_ROWS = 1500


class RegionChoice(NamedTuple):
    settings: RegionSettings
    #: The weighted deviance of every held-out unit.
    deviances: np.ndarray
    #: The penalties tried, and their least mean deviance in each fold.
    alphas: np.ndarray
    loss_path: np.ndarray
    #: The held-out regression slope of the residuals on the regions' offsets, from 0 to 1.
    reliability: float
    problems: list[RegionProblem]
    #: Whether the regions would be kept if the user had not asked for them.
    is_supported: bool = False


class _FoldScorer:
    """Scores partitions of one fold's training rows on its held-out rows."""

    def __init__(
        self, fold: FoldFit, metric: Metric, settings: RegionSettings, request: RegionRequest
    ) -> None:
        fit = fold.fit
        self.fold = fold
        self.problem = RegionProblem(
            fit.rows, fit.trend_values, fit.structure, metric, settings, request
        )
        self._neighbors, self._weights = self.problem.empty_map.find_interpolation(fold.test.table)

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", self._weights, values.take(self._neighbors))

    def score_values(self, values: np.ndarray, field_weights: Sequence[float]) -> np.ndarray:
        """Return the deviances, by field weight and unit, of node `values` plus the field."""
        fold = self.fold
        sharp = self.interpolate(values)
        smooth: np.ndarray | float = 0.0
        if any(field_weights):
            row_values = values.take(self.problem.graph.node)
            smooth = fold.field_values - fold.operator.apply(fold.fit.average_rows(row_values))
        return np.array(
            [
                fold.compute_deviance(sharp + it * smooth, None if it else _MIN_REGION_RATIO)
                for it in field_weights
            ]
        )

    def get_node_means(self, label: np.ndarray) -> np.ndarray:
        levels, smooth = self.problem.partitioner.fit_levels(label, self.problem.prior_weight)
        return levels[label] + smooth

    def score_single_region(self, field_weights: Sequence[float]) -> np.ndarray:
        label = np.zeros(len(self.problem.graph.points), np.int64)
        return self.score_values(self.get_node_means(label), field_weights)

    def score_merges(
        self, alphas: np.ndarray, counts: list[int], field_weights: Sequence[float]
    ) -> np.ndarray:
        """Return the deviances by penalty, region count, field weight and unit."""
        partitioner = self.problem.partitioner

        def score_partition(label: np.ndarray) -> list[np.ndarray]:
            # Every count above the number of pieces gives the same partition.
            scores: dict[int, np.ndarray] = {}
            result = []
            for merged in partitioner.merge(label, counts):
                if (key := int(merged.max())) not in scores:
                    scores[key] = self.score_values(self.get_node_means(merged), field_weights)
                result.append(scores[key])
            return result

        partitions = [partitioner.fuse(alpha) for alpha in alphas]
        return np.array(map_threads(score_partition, partitions, self.fold.fit.structure.n_jobs))


def search_regions(
    folds: Sequence[FoldFit],
    metrics: Sequence[Metric],
    settings: RegionSettings,
    request: RegionRequest,
    baseline: np.ndarray,
    n_jobs: int | None,
) -> RegionChoice:
    """Return the best regions in the folds' `metrics`. With no gain, their count is 1."""

    def make_scorer(index: int) -> _FoldScorer:
        return _FoldScorer(folds[index], metrics[index], settings, request)

    scorers = [make_scorer(0)]
    alphas = request.alphas
    if alphas is None:
        relative = CONFIG.relative_alphas[: 1 if settings.has_background else None]
        alphas = scorers[0].problem.partitioner.get_alpha_unit() * np.array(relative)
    counts = [request.region_count] if request.region_count else _list_region_counts(settings)
    # Requested regions should explain as much as they can alone, without the field.
    field_weights = (0.0,) if request.region_count else _FIELD_WEIGHTS

    def score_fold(index: int) -> tuple[_FoldScorer, np.ndarray]:
        scorer = make_scorer(index) if index else scorers[0]
        return scorer, scorer.score_merges(alphas, counts, field_weights)

    row_counts = np.cumsum([len(fold.test.y) for fold in folds])
    screened = min(int(np.searchsorted(row_counts, _SCREENING_ROWS)) + 1, len(folds))
    results = map_threads(score_fold, range(screened), n_jobs)
    errors = to_robust_loss(np.concatenate([scores for _, scores in results], axis=-1), baseline)
    trend_only = np.concatenate([it.score_single_region([0.0])[0] for it, _ in results])
    is_lenient = screened == len(folds) and not settings.has_background
    is_promising = bool(request.region_count) or are_promising(
        errors, counts, baseline, trend_only, is_lenient
    )
    if is_promising:
        results += map_threads(score_fold, range(screened, len(folds)), n_jobs)
        errors = to_robust_loss(
            np.concatenate([scores for _, scores in results], axis=-1), baseline
        )
    scorers = [scorer for scorer, _ in results]
    losses = [
        scores.sum(axis=-1).min(axis=(1, 2)) / it.fold.test.weight.sum() for it, scores in results
    ]
    alpha_index, count_index = _choose_merge(errors)
    settings = settings._replace(alpha=float(alphas[alpha_index]), region_count=counts[count_index])
    problems = [scorer.problem for scorer in scorers]
    choice = RegionChoice(
        settings._replace(region_count=1), baseline, alphas, np.transpose(losses), 0.0, problems
    )
    if not is_promising:
        return choice
    settings, deviances, values = _refine_borders(scorers, settings, field_weights, n_jobs)
    single = np.concatenate([it.score_single_region(field_weights) for it in scorers], axis=-1)
    if not (is_supported := are_supported(deviances, baseline, single, settings.region_count)):
        if not request.region_count:
            return choice
        settings = settings._replace(refit=_choose_refit(scorers, values))
    reliability = _estimate_reliability(scorers, values)
    return choice._replace(
        settings=settings,
        deviances=get_best_losses(deviances),
        reliability=reliability,
        is_supported=is_supported,
    )


def _list_region_counts(settings: RegionSettings) -> list[int]:
    """Many regions leave a background nothing to fit."""
    large = np.geomspace(CONFIG.max_default_regions, 16, 7).astype(int).tolist()
    return [*([] if settings.has_background else large), *range(15, 1, -1)]


def _choose_merge(errors: np.ndarray) -> tuple[int, int]:
    """Return the penalty and the fewest regions within one standard error of the best."""
    totals = errors.sum(axis=-1)
    best = get_best_losses(errors)
    for count_index in reversed(range(totals.shape[1])):
        by_count = totals[:, count_index]
        alpha_index, weight_index = np.unravel_index(np.argmin(by_count), by_count.shape)
        if compute_z_score(best, errors[alpha_index, count_index, weight_index]) <= 1:
            break
    return int(alpha_index), count_index


def _refine_borders(
    scorers: list[_FoldScorer],
    settings: RegionSettings,
    field_weights: Sequence[float],
    n_jobs: int | None,
) -> tuple[RegionSettings, np.ndarray, list[np.ndarray]]:
    """Choose the border cost and the softness.

    Also return the deviances by softness, field weight and unit, and each fold's node values.
    """
    costs = CONFIG.border_costs
    # On a line a neighbourhood is short, so softening a border takes many more steps.
    is_line = scorers[0].problem.graph.points.shape[1] == 1
    step_counts = _DIFFUSION_STEPS if is_line else _DIFFUSION_STEPS[:-2]

    def score_borders(scorer: _FoldScorer) -> tuple[list[list[np.ndarray]], np.ndarray]:
        problem = scorer.problem
        label = problem.find_labels(settings)

        def soften_borders(cost: float) -> list[np.ndarray]:
            means = scorer.get_node_means(problem.partitioner.refine(label, cost))
            return list(problem.diffuse_values(means, step_counts))

        values = map_threads(soften_borders, costs, n_jobs)
        scores = [
            [scorer.score_values(it, field_weights) for it in by_steps] for by_steps in values
        ]
        return values, np.array(scores)

    results = map_threads(score_borders, scorers, n_jobs)
    deviances = np.concatenate([scores for _, scores in results], axis=-1)
    totals = deviances.sum(axis=-1).min(axis=-1)
    if not any(field_weights):
        # Without a border cost, requested regions that the data do not support would be ragged.
        totals[0] *= 1 + _RAGGED_BORDER_PENALTY
    cost, steps = np.unravel_index(np.argmin(totals), totals.shape)
    settings = settings._replace(border_cost=costs[cost], diffusion_steps=step_counts[steps])
    return settings, deviances[cost], [values[cost][steps] for values, _ in results]


def _choose_refit(scorers: list[_FoldScorer], values: list[np.ndarray]) -> float:
    """Return the largest fraction of the regions' offsets that costs almost no accuracy."""
    pairs = list(zip(scorers, values, strict=True))
    totals = np.array(
        [
            sum(it.score_values(refit * part, _FIELD_WEIGHTS).sum(axis=1) for it, part in pairs)
            for refit in _REFITS
        ]
    ).min(axis=1)
    return _REFITS[np.argmax(totals <= (1 + _REFIT_TOLERANCE) * totals.min())]


def _estimate_reliability(scorers: list[_FoldScorer], values: list[np.ndarray]) -> float:
    moments = np.zeros(2)
    for scorer, part in zip(scorers, values, strict=True):
        fold = scorer.fold
        residual, weight = fold.fit.structure.family.linearize(
            fold.test.y, fold.test.weight, fold.trend_values
        )
        predicted = scorer.interpolate(part)
        moments += np.array([residual, predicted]) @ (weight * predicted)
    return float(np.clip(moments[0] / (moments[1] + 1e-300), 0, 1))

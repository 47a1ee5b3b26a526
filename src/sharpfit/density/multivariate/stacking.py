"""SharpDensity on several columns: a stacked average of Gaussian mixtures.

Each fold grows a path of increasingly fine mixtures. Held-out likelihood weights the levels of the
path, and the estimate is that weighted average over all folds.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np

from sharpfit._core import progress
from sharpfit._core.dask import map_parallel
from sharpfit._core.threads import ThreadPool, get_thread_count
from sharpfit.density.config import FOLD_COUNT, MULTIVARIATE
from sharpfit.density.data.chunks import SAMPLE_SIZE, Block, ChunkedRows
from sharpfit.density.data.domain import Domain
from sharpfit.density.data.subsample import Subsample, dequantize_rows
from sharpfit.density.data.ties import Ties
from sharpfit.density.fixed.tuning import get_silverman_factor
from sharpfit.density.model.background import Background
from sharpfit.density.model.mixture import KernelSum, argsort_spatially
from sharpfit.density.multivariate.em import (
    Constraints,
    GaussianMixture,
    PreparedMixture,
    WeightedPoints,
    clip_mixture,
    concatenate_mixtures,
    run_em,
)
from sharpfit.density.multivariate.splitting import fit_single_component, split_components
from sharpfit.density.multivariate.strata import stratify_mixture

# With fewer folds than this, the threads split the points of each fold instead.
_MIN_PARALLEL_FOLDS = 3
# Below this many values a fit is dominated by Python code, which threads slow down.
_VALUES_FOR_THREADS = 10_000


class _Fold(NamedTuple):
    train: WeightedPoints
    held_out: WeightedPoints
    constraints: Constraints
    seed: int


class _Member(NamedTuple):
    """One stacked estimate: a mixture per fold, with covariances times `covariance_factor`.

    Without `mixtures` it is a KDE of that variance. `scores` are its held-out log densities.
    """

    mixtures: Sequence[GaussianMixture]
    covariance_factor: float
    scores: np.ndarray


class _Standardizer(NamedTuple):
    """Converts rows to dequantised points in standard units."""

    origin: np.ndarray
    scale: np.ndarray
    ties: list[Ties]
    unit: float
    background: Background
    support: Domain

    def standardize(self, dequantized: np.ndarray, weights: np.ndarray) -> WeightedPoints:
        background = self.background.compute_log_pdf(dequantized) + np.log(self.scale).sum()
        x = np.ascontiguousarray((dequantized - self.origin) / self.scale)
        return WeightedPoints(x, weights.astype(np.float64), background)

    def make_points(self, dequantized: np.ndarray, weights: np.ndarray) -> WeightedPoints:
        """Like `standardize`, in an order that lets the E-step skip distant components."""
        points = self.standardize(dequantized, weights)
        return points.take(argsort_spatially(points.x)) if len(self.scale) <= 8 else points

    def find_point_masses(self, sample: Subsample) -> tuple[WeightedPoints, np.ndarray, np.ndarray]:
        """Return the points, and the value and radius of each one's point masses, or zeros."""
        radii = np.zeros_like(sample.points)
        for axis, ties in enumerate(self.ties):
            found, rows = ties.find_values(sample.points[:, axis])
            radii[found, axis] = ties.radii[rows] / self.scale[axis]
        values = np.where(radii > 0, (sample.points - self.origin) / self.scale, 0)
        return self.standardize(sample.dequantized, sample.weights), values, radii

    def compute_moments(self, mixtures: list[PreparedMixture], block: Block) -> list[np.ndarray]:
        row_indices = block.start + np.arange(len(block.points), dtype=np.float64)
        dequantized = dequantize_rows(block.points, row_indices, self.ties, self.support)
        points = self.make_points(dequantized, block.get_weights() / self.unit)
        return [mixture.compute_moments(points)[1] for mixture in mixtures]


def fit_multivariate(
    rows: ChunkedRows, sample: Subsample, support: Domain, background: Background
) -> KernelSum:
    """Fit a mixture with positive weights to rows of two or more columns."""
    origin = sample.origin
    scale = sample.scale
    standardizer = _Standardizer(origin, scale, sample.ties, sample.unit, background, support)
    points = standardizer.make_points(sample.dequantized, sample.weights)
    constraints = _make_constraints(rows, sample, support)
    with ThreadPool(get_thread_count(rows.n_jobs)) as workers:
        folds = _make_folds(points, constraints, constraints._replace(workers=workers))
        map_folds: Callable = _map_serially
        if len(folds) >= _MIN_PARALLEL_FOLDS:
            n_jobs = rows.n_jobs if points.x.size >= _VALUES_FOR_THREADS else 1
            map_folds = partial(map_parallel, n_jobs=n_jobs)
        members = _fit_members(folds, map_folds)
        proportions = _compute_stacking_weights(members, _get_held_out_weights(folds))
        members = list(compress(members, proportions))
        steps = MULTIVARIATE.subsample_steps
        refine = partial(run_em, points, constraints=folds[0].constraints, step_count=steps)
        mixtures = map_folds(refine, [it for member in members for it in member.mixtures])
    for _ in range(MULTIVARIATE.full_data_steps if rows.count > SAMPLE_SIZE else 0):
        prepared = [PreparedMixture(mixture, constraints) for mixture in mixtures]
        compute_moments = partial(standardizer.compute_moments, prepared)
        sums = rows.reduce_blocks(compute_moments, "Fitting all rows")
        mixtures = [each.run_m_step(part) for each, part in zip(prepared, sums, strict=True)]

    stacked = _stack_members(members, proportions[proportions > 0], mixtures, points)
    final = PreparedMixture(clip_mixture(stacked, constraints), constraints)
    if any(len(ties.point_values) for ties in sample.ties):
        stratified = stratify_mixture(final, *standardizer.find_point_masses(sample))
        final = PreparedMixture(stratified, constraints)
    centers = origin + scale * final.mixture.means
    widths = scale[:, None] * final.factors
    return KernelSum.from_masses(centers, widths, final.mixture.counts, *support.bounds)


def _stack_members(
    members: list[_Member],
    proportions: np.ndarray,
    mixtures: list[GaussianMixture],
    points: WeightedPoints,
) -> GaussianMixture:
    """Return the weighted average of `members`, whose refined `mixtures` are listed in order."""
    inflation = MULTIVARIATE.predictive_inflation
    remaining = iter(mixtures)
    parts = []
    for member, proportion in zip(members, proportions, strict=True):
        factor = member.covariance_factor
        inflated = [
            each.scale_covariances(factor * (1 + inflation / (each.counts + inflation)))
            for each in islice(remaining, len(member.mixtures))
        ]
        combined = concatenate_mixtures(inflated or [_make_kde_mixture(points, factor)])
        parts.append(combined._replace(counts=proportion * combined.counts / combined.counts.sum()))
    return concatenate_mixtures(parts)


def _make_constraints(rows: ChunkedRows, sample: Subsample, support: Domain) -> Constraints:
    steps = np.array([_get_rounding_step(ties) for ties in sample.ties])
    spans = rows.maximum - rows.minimum
    max_width = np.where(support.periods > 0, 0.6 * support.periods, 2 * spans) / sample.scale
    min_width = np.maximum(steps / np.sqrt(12) / sample.scale, 1e-5)
    domain = support.standardize(sample.origin, sample.scale)
    bounds = np.array(domain.bounds)
    return Constraints(bounds, domain.low, domain.periods, min_width, max_width, ThreadPool(1))


def _get_rounding_step(ties: Ties) -> float:
    """Return the median step of a column's finest grid, or 0 if most rows are not rounded."""
    return float(np.median(ties.get_cell_widths())) if ties.resolutions.any() else 0.0


def _map_serially(function: Callable, items: Iterable[Any]) -> list:
    return [function(item) for item in items]


def _make_folds(points: WeightedPoints, serial: Constraints, threaded: Constraints) -> list[_Fold]:
    """Return five folds of a small subsample, and fewer of a large one."""
    count, dimension = points.x.shape
    ranks = np.random.default_rng(0).permutation(count)
    fold_count = min(FOLD_COUNT, count)
    used = np.clip(MULTIVARIATE.max_total_values // points.x.size, 1, fold_count)
    constraints = serial if used >= _MIN_PARALLEL_FOLDS else threaded
    is_trained = ranks < MULTIVARIATE.max_fold_values // dimension
    labels = ranks % fold_count
    return [
        _Fold(points.take(is_trained & (labels != k)), points.take(labels == k), constraints, k)
        for k in range(used)
    ]


def _get_held_out_weights(folds: list[_Fold]) -> np.ndarray:
    weights = np.concatenate([fold.held_out.weights for fold in folds])
    return weights / weights.sum()


def _make_kde_mixture(points: WeightedPoints, variance: float) -> GaussianMixture:
    covariances = np.tile(variance * np.eye(points.x.shape[1]), (len(points.x), 1, 1))
    return GaussianMixture(points.weights, points.x, covariances, covariances)


def _score_held_out(fold: _Fold, mixture: GaussianMixture) -> np.ndarray:
    prepared = PreparedMixture(clip_mixture(mixture, fold.constraints), fold.constraints)
    return prepared.compute_log_densities(fold.held_out)


def _fit_next_level(level: int, task: tuple[_Fold, GaussianMixture]) -> GaussianMixture:
    (train, _, constraints, seed), mixture = task
    finer = split_components(train, mixture, constraints, np.random.default_rng([seed, level]))
    return run_em(train, finer, constraints, MULTIVARIATE.level_steps)


def _fit_members(folds: list[_Fold], map_folds: Callable) -> list[_Member]:
    """Return the levels of the path, inflated copies of some for the tails, and a plain KDE."""
    weights = _get_held_out_weights(folds)
    count, dimension = folds[0].train.x.shape

    def make_member(mixtures: Sequence[GaussianMixture], covariance_factor: float = 1.0) -> _Member:
        scored = mixtures or [_make_kde_mixture(fold.train, 1.0) for fold in folds]
        scores = [
            _score_held_out(fold, m.scale_covariances(covariance_factor))
            for fold, m in zip(folds, scored, strict=True)
        ]
        return _Member(mixtures, covariance_factor, np.concatenate(scores))

    def get_mean_score(candidate: _Member) -> float:
        return float(np.sum(weights * candidate.scores))

    roots = (
        make_member(
            [fit_single_component(fold.train, fold.constraints, shrinkage) for fold in folds]
        )
        for shrinkage in MULTIVARIATE.root_shrinkages
    )
    # In up to three columns most components are skipped by the cutoff, so their number costs
    # little.
    budget = MULTIVARIATE.max_component_values / (count * dimension) if dimension > 3 else np.inf
    max_components = min(MULTIVARIATE.max_components, count / 3, budget)
    path = [max(roots, key=get_mean_score)]
    best = 0
    with progress.track_steps("Splitting components", MULTIVARIATE.max_levels) as advance:
        for level in range(1, MULTIVARIATE.max_levels):
            tasks = zip(folds, path[-1].mixtures, strict=True)
            path.append(make_member(map_folds(partial(_fit_next_level, level), tasks)))
            advance()
            min_score = get_mean_score(path[best]) + MULTIVARIATE.min_level_gain / len(weights)
            if get_mean_score(path[level]) > min_score:
                best = level
            is_stalled = level >= max(best + MULTIVARIATE.n_iter_no_change, MULTIVARIATE.min_levels)
            if is_stalled or len(path[-1].mixtures[0].counts) > max_components:
                break
    inflated = [(0, 1.5), (0, 4.0), (best, 1 + 1.5 / np.sqrt(dimension)), (best // 2, 4.0)]
    members = path + [
        make_member(path[level].mixtures, covariance_factor)
        for level, covariance_factor in dict.fromkeys(inflated)
    ]
    if count * dimension <= MULTIVARIATE.max_kde_values:
        widths = get_silverman_factor(count, dimension) * 1.5 ** np.arange(1.0, -4, -1)
        members.append(max((make_member([], width**2) for width in widths), key=get_mean_score))
    return members


def _compute_stacking_weights(members: list[_Member], weights: np.ndarray) -> np.ndarray:
    """Return the members' weights that maximise the held-out likelihood.

    A member with a small weight and a negligible contribution is dropped, to save its components.
    """
    scores = np.array([member.scores for member in members])
    densities = np.exp(np.maximum(scores - scores.max(axis=0), -200))
    proportions = np.full(len(scores), 1 / len(scores))
    for _ in range(MULTIVARIATE.stacking_steps):
        proportions *= densities @ (weights / (proportions @ densities))
        proportions[proportions < 1e-12] = 0.0
    for index in np.argsort(proportions)[:-1]:
        without = np.where(np.arange(len(proportions)) == index, 0, proportions)
        without /= without.sum()
        loss = weights @ np.log(proportions @ densities / (without @ densities))
        is_small = proportions[index] < 0.08 and loss < max(2e-4, 0.3 / len(weights))
        if is_small or (not members[index].mixtures and loss < 0.005):
            proportions = without
    return proportions

"""Selects the parameters of the paper's estimator by five-fold L2 loss."""

from functools import partial

import numpy as np

from sharpfit._core import progress
from sharpfit._core.dask import map_parallel
from sharpfit.density.config import FIXED, FOLD_COUNT
from sharpfit.density.data.chunks import SAMPLE_SIZE, Block
from sharpfit.density.data.domain import Domain
from sharpfit.density.fixed import tuning
from sharpfit.density.fixed.binning import bin_points
from sharpfit.density.fixed.problem import Centers, Problem, compute_loo_means, sum_kernels
from sharpfit.density.fixed.solver import solve_path
from sharpfit.density.model.gram import KernelDictionary

# Below these sizes of a fold, threads and cells cost more than they save.
_MIN_BINNED_ROWS = 1000
_CENTERS_FOR_THREADS = 250


def search_parameters(
    problem: Problem,
    bandwidths: list[np.ndarray],
    jitters: list[np.ndarray],
    bounds: np.ndarray,
    stops_early: bool,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the bandwidth, jitter and l1 bound with the lowest held-out loss."""
    sample = problem.sample
    losses = []
    chosen = tuning.select_tuning_rows(sample, SAMPLE_SIZE // len(sample.scale))
    parts = [chosen[fold::FOLD_COUNT] for fold in range(min(FOLD_COUNT, len(chosen)))]
    folds = [Block(sample.dequantized[part], sample.weights[part], 0) for part in parts]
    center_rows = chosen[: FIXED.max_tuning_centers]
    with progress.track_steps("Tuning the bandwidth", len(bandwidths)) as advance:
        for bandwidth in bandwidths:
            curves = []
            for jitter in jitters:
                centers = problem.make_centers(sample.dequantized, center_rows, bandwidth, jitter)
                curves.append(_compute_loss_curve(problem, folds, centers, bandwidth, bounds))
            losses.append(np.array(curves) * np.exp(np.log(bandwidths[0] / bandwidth).sum()))
            advance()
            if stops_early and tuning.is_past_best(bandwidths, [loss.min() for loss in losses]):
                break
    best = np.unravel_index(np.argmin(losses), np.shape(losses))
    return bandwidths[best[0]], jitters[best[1]], float(bounds[best[2]])


def _compute_loss_curve(
    problem: Problem,
    folds: list[Block],
    centers: Centers,
    bandwidth: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    """Return the mean held-out loss for each of `bounds`, excluding centres on held-out rows."""
    sums = partial(_sum_fold_kernels, problem.kernel, centers.points, bandwidth)
    n_jobs = problem.rows.n_jobs
    is_large = len(bandwidth) > 1 and len(folds[0].points) >= _MIN_BINNED_ROWS
    tasks = []
    totals = np.array(map_parallel(sums, folds, n_jobs if is_large else 1))
    weights = np.array([fold.get_weights().sum() for fold in folds])
    for fold in range(len(folds)):
        keep = problem.select_fold_centers(centers, bandwidth, fold, len(folds))
        fold_centers = centers.take(keep)
        others = np.arange(len(folds)) != fold
        trained = totals[others].sum(axis=0)[keep], weights[others].sum()
        h = compute_loo_means(*trained, fold_centers, problem.sample.weights[fold_centers.rows])
        held_out = totals[fold, keep] / weights[fold]
        tasks.append((problem.make_dictionary(fold_centers.points, bandwidth), h, held_out))
    threads = n_jobs if len(keep) >= _CENTERS_FOR_THREADS else 1
    return np.mean(map_parallel(partial(_compute_fold_losses, bounds), tasks, threads), axis=0)


def _sum_fold_kernels(
    kernel: str, centers: np.ndarray, bandwidth: np.ndarray, fold: Block
) -> np.ndarray:
    """Like `sum_kernels`, but binned for a large univariate fold."""
    if kernel != "gaussian" or len(bandwidth) > 1 or len(fold.points) < _MIN_BINNED_ROWS:
        return sum_kernels(kernel, centers, bandwidth, fold)
    weights = fold.get_weights()
    domain = Domain(*np.array([[-np.inf], [np.inf], [0.0]]))
    components = bin_points((fold.points - centers[0]) / bandwidth, weights, np.ones(1), domain, 8)
    return weights.sum() * components.evaluate((centers - centers[0]) / bandwidth)


def _compute_fold_losses(
    bounds: np.ndarray, task: tuple[KernelDictionary, np.ndarray, np.ndarray]
) -> np.ndarray:
    dictionary, h, held_out = task
    losses = np.full(len(bounds), np.inf)
    for step, solution in enumerate(solve_path(dictionary, h, bounds, FIXED.tuning_tolerance)):
        losses[step] = solution.squared_norm - 2 * solution.weights @ held_out[solution.support]
        if len(solution.support) > 30 and step - np.argmin(losses) >= FIXED.n_iter_no_change:
            break
    return losses

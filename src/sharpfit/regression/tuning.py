"""Selects the neighbourhood size and the penalty by local search along warm-started paths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from sharpfit._core import progress
from sharpfit._core.dask import map_parallel
from sharpfit.regression.config import CONFIG

_MIN_THREADED_NODES = 2000


class Fold(Protocol):
    """One way to score settings."""

    n_nodes: int
    #: Its weight in the pooled loss.
    weight: float

    def compute_scores(self, size: float, alphas: np.ndarray) -> np.ndarray:
        """Return the mean losses at the increasing `alphas`."""


@dataclass(frozen=True, eq=False)
class TuningResult:
    """The best setting, with the losses of its path by penalty and fold."""

    size: float
    alpha: float
    loss: float
    alphas: np.ndarray
    loss_path: np.ndarray
    #: False if the loss was still decreasing at the largest penalty that the search allows.
    has_converged: bool = True


def tune_hyperparameters(
    folds: Sequence[Fold],
    sizes: Sequence[float],
    first_size_index: int | None,
    alphas: np.ndarray | None,
    alpha_unit: Callable[[float], float],
    n_jobs: int | None,
) -> TuningResult:
    """Search `sizes` from `first_size_index` while the loss decreases; if None, search all.

    At each size, evaluate `alphas`. If that is None, search from `alpha_unit(size)`.
    """
    if folds[0].n_nodes < _MIN_THREADED_NODES:
        n_jobs = 1
    paths: dict[int, _PenaltyPath] = {}
    offsets = np.array(CONFIG.warm_start_offsets)

    def search_size(size_index: int, steps: np.ndarray) -> _PenaltyPath:
        size = sizes[size_index]
        path = paths[size_index] = _PenaltyPath(folds, size, alpha_unit(size), n_jobs)
        if alphas is None:
            path.search_steps(steps)
        else:
            path.evaluate_alphas(alphas)
        advance()
        return path

    with progress.track_steps("Tuning", len(sizes) + 1) as advance:
        best_index = first_size_index or 0
        best = search_size(best_index, np.array(CONFIG.initial_steps))
        for direction in (1, -1):
            size_index = best_index + direction
            while 0 <= size_index < len(sizes) and size_index not in paths:
                path = search_size(size_index, best.get_best_step() + offsets)
                margin = (
                    CONFIG.tie_tolerance if first_size_index is None else CONFIG.min_improvement
                )
                best_loss = best.get_best_result().loss
                if path.get_best_result().loss < best_loss - margin * abs(best_loss):
                    best = path
                    best_index = size_index
                elif first_size_index is not None:
                    break
                size_index += direction
        if alphas is None:
            best.refine()
    return best.get_best_result()


class _PenaltyPath:
    """The losses evaluated so far at one neighbourhood size."""

    def __init__(self, folds: Sequence[Fold], size: float, unit: float, n_jobs: int | None) -> None:
        self.folds = folds
        self.size = size
        self.unit = unit
        self.n_jobs = n_jobs
        self.losses: dict[float, np.ndarray] = {}
        self.has_converged = True
        self.fold_weights = np.array([fold.weight for fold in folds]) / sum(
            fold.weight for fold in folds
        )

    def evaluate_alphas(self, alphas: np.ndarray) -> None:
        sorted_alphas = np.unique(alphas)
        scores = map_parallel(
            partial(_score_fold, self.size, sorted_alphas), self.folds, self.n_jobs
        )
        self.losses.update(zip(sorted_alphas, np.column_stack(scores), strict=True))

    def evaluate_steps(self, steps: Sequence[int] | np.ndarray) -> None:
        self.evaluate_alphas(self.unit * 2.0 ** (np.asarray(steps) / 2))

    def search_steps(self, steps: np.ndarray) -> None:
        """Evaluate `steps`, then extend the range while the loss decreases at one of its ends."""
        low = min(steps)
        high = max(steps)
        self.evaluate_steps(steps)
        while True:
            losses = self._get_pooled_losses()
            tolerance = CONFIG.min_improvement * abs(losses.min())
            # A flat loss may mean that every penalty so far fuses everything.
            is_lower_better = (
                losses[0] < losses[1:].min() - tolerance or np.ptp(losses) <= tolerance
            )
            is_higher_better = losses[-1] < losses[:-1].min() - tolerance
            if is_lower_better and low > CONFIG.min_step:
                self.evaluate_steps([low - 4, low - 2])
                low -= 4
            elif is_higher_better and high < CONFIG.max_step:
                self.evaluate_steps([high + 2])
                high += 2
            else:
                self.has_converged = not is_higher_better
                return

    def refine(self) -> None:
        """Evaluate a step beside the best, if a parabola through the losses is lowest there."""
        best_index = sorted(self.losses).index(self.get_best_result().alpha)
        if 0 < best_index < len(self.losses) - 1:
            below, best, above = self._get_pooled_losses()[best_index - 1 : best_index + 2]
            if abs(below - above) > max(
                (below + above) / 2 - best, CONFIG.min_improvement * abs(best)
            ):
                self.evaluate_steps([self.get_best_step() + (1 if above < below else -1)])

    def get_best_step(self) -> int:
        return round(2 * np.log2(self.get_best_result().alpha / self.unit or 1))

    def get_best_result(self) -> TuningResult:
        """Return the largest penalty that ties for the lowest loss."""
        alphas = np.array(sorted(self.losses))
        pooled = self._get_pooled_losses()
        ties = pooled <= pooled.min() + CONFIG.tie_tolerance * np.abs(pooled).max()
        row = int(np.flatnonzero(ties)[-1])
        path = np.array([self.losses[alpha] for alpha in alphas])
        return TuningResult(
            self.size, float(alphas[row]), float(pooled[row]), alphas, path, self.has_converged
        )

    def _get_pooled_losses(self) -> np.ndarray:
        return np.array([self.losses[alpha] for alpha in sorted(self.losses)]) @ self.fold_weights


def _score_fold(size: float, alphas: np.ndarray, fold: Fold) -> np.ndarray:
    return fold.compute_scores(size, alphas)

"""Boosts the interactions, and weights them against the field by held-out deviance."""

from collections.abc import Sequence
from itertools import pairwise
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from sharpfit._core.threads import map_threads
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.families import Binomial
from sharpfit.regression.sharp.preprocessing.rows import ModelStructure
from sharpfit.regression.sharp.selection.smooth import FoldFit
from sharpfit.regression.sharp.trend.boosting import Booster
from sharpfit.regression.sharp.trend.interactions import TreeEnsemble, combine_ensembles

_MAX_WEIGHT = 1.5
_SITE_CONVEXITY = 100.0


class StackWeights(NamedTuple):
    """With additive terms a, trees b, regions r and the working residual z about a + r:

    link = intercept + (1 - replaced) a + trees b + r + step(krige(field z - correction (b - a)))
    """

    field: float = 1.0
    trees: float = 0.0
    replaced: float = 0.0
    correction: float = 0.0


_TREES_ALONE = StackWeights(field=0.0, trees=1.0, replaced=1.0)


class Stack(NamedTuple):
    weights: StackWeights
    #: The mean of the folds' trees, before `weights.trees` is applied.
    ensemble: TreeEnsemble
    #: The held-out link value of every row in every fold, and their mean deviance.
    link_values: np.ndarray
    loss: float


class _HeldOutParts:
    """The parts of the held-out predictions, concatenated over the folds."""

    def __init__(self, folds: Sequence[FoldFit], structure: ModelStructure) -> None:
        self._family = structure.family
        self._folds = folds
        self._has_sites = structure.has_sites
        self._y = np.concatenate([fold.test.y for fold in folds])
        self._weight = np.concatenate([fold.test.weight for fold in folds])
        intercepts = [np.full(len(it.test.y), it.fit.trend.intercept) for it in folds]
        self._intercept = np.concatenate(intercepts)
        self._additive = np.concatenate([fold.trend_values for fold in folds]) - self._intercept
        self._base = self._intercept + np.concatenate([fold.region_values for fold in folds])
        self._field = np.concatenate([fold.field_values for fold in folds])
        self._trees = np.zeros(len(self._y))
        self._correction = np.zeros(len(self._y))
        self._flip_rate = np.zeros(len(self._y))
        if isinstance(self._family, Binomial) and not (self._y % 1).any():
            observations = np.concatenate([fold.test.observations for fold in folds])
            outcome = self._y.astype(np.int64)
            self._flip_rate = CONFIG.flipped_rows / np.bincount(outcome, observations)[outcome]

    def set_trees(self, boosters: Sequence[Booster]) -> None:
        self._trees = np.concatenate([booster.test_values for booster in boosters])
        corrections = []
        for fold, booster in zip(self._folds, boosters, strict=True):
            difference = booster.train_values - fold.fit.trend_values + fold.fit.trend.intercept
            corrections.append(fold.operator.apply(fold.fit.average_rows(difference)))
        self._correction = np.concatenate(corrections)

    def predict(self, weights: StackWeights) -> np.ndarray:
        residual = weights.field * self._field - weights.correction * self._correction
        trend = (1 - weights.replaced) * self._additive + weights.trees * self._trees
        return (
            self._base
            + trend
            + self._family.to_link_step(residual, self._intercept, CONFIG.min_field_ratio)
        )

    def compute_loss(self, weights: StackWeights) -> float:
        return self._average_deviance(self._y, self._family.invert_link(self.predict(weights)))

    def compute_smoothed_loss(self, weights: StackWeights) -> float:
        """Return the loss with `_flip_rate` of each binary outcome reversed.

        Separable classes would otherwise reward ever more trees and ever more confidence.
        """
        mean = self._family.invert_link(self.predict(weights))
        loss = self._average_deviance(self._y, mean)
        if self._flip_rate.any():
            deviance = self._family.compute_deviance(1 - self._y, mean)
            loss += float(np.average(self._flip_rate * deviance, weights=self._weight))
        return loss + 1e-300

    def _average_deviance(self, y: np.ndarray, mean: np.ndarray) -> float:
        return float(np.average(self._family.compute_deviance(y, mean), weights=self._weight))

    def fit_weights(self, has_trees: bool, has_correction: bool) -> tuple[StackWeights, float]:
        """Return the weights that minimise the loss under a prior, and that penalised loss."""
        from scipy.optimize import minimize

        # Additive logits of separable classes need a factor of their own.
        is_tied = not isinstance(self._family, Binomial)
        reference = self.compute_smoothed_loss(StackWeights())
        unit_count = sum(fold.unit.max() + 1 for fold in self._folds)
        precision = 1 / (unit_count * CONFIG.stacking_prior_std**2)

        # Held-out sites say nothing of the field at a known site, so they must not shrink it.
        convexity = _SITE_CONVEXITY if self._has_sites else 1.0

        def unpack(free: np.ndarray) -> StackWeights:
            field, trees, replaced, correction = free.tolist()
            return StackWeights(field, trees, trees if is_tied else replaced, correction)

        def compute_objective(free: np.ndarray) -> float:
            field, trees, replaced, correction = weights = unpack(free)
            # The prior favours a convex combination of the smooth model and the trees.
            squares = convexity * (field + trees - correction - 1) ** 2 + (trees - replaced) ** 2
            squares += (trees**2 + correction**2) / 4
            return (
                np.log(self.compute_smoothed_loss(weights) / reference + 1e-12)
                + precision * squares
            )

        lower = [0, 0, 0 if is_tied else -1, 0]
        upper = [_MAX_WEIGHT, has_trees, not is_tied, has_trees and has_correction]
        bounds = np.column_stack([lower, upper]).astype(float)
        result = minimize(compute_objective, [1.0, 0, 0, 0], bounds=bounds, options={"ftol": 1e-6})
        return unpack(np.round(result.x, 3)), float(result.fun)


def fit_stack(
    folds: Sequence[FoldFit], structure: ModelStructure, is_map: bool, n_jobs: int | None
) -> Stack:
    """Add trees to every fold while the combined held-out loss falls.

    On a map the field does not correct the trees. Held-out rows lie near training rows, where that
    correction would hide the errors that trees make in the gaps.
    """
    no_trees = combine_ensembles([], [])
    if not folds:
        return Stack(StackWeights(), no_trees, np.empty(0), np.nan)
    parts = _HeldOutParts(folds, structure)
    weights, best_objective = parts.fit_weights(has_trees=False, has_correction=False)
    best = Stack(weights, no_trees, parts.predict(weights), parts.compute_loss(weights))
    if not structure.interaction_transforms or len(folds[-1].fit.rows.y) < CONFIG.min_boosting_rows:
        return best

    def make_booster(index: int) -> Booster:
        fit = folds[index].fit
        offset = fit.trend.intercept + fit.region_values
        return Booster(structure, fit.rows, offset, folds[index].test, index)

    boosters = map_threads(make_booster, range(len(folds)), n_jobs)
    best_count = 0
    previous_objective = best_objective
    best_objective -= CONFIG.min_boosting_gain
    standalone_loss = parts.compute_smoothed_loss(_TREES_ALONE)
    for previous_count, count in pairwise((0, *CONFIG.tree_counts)):
        map_threads(methodcaller("grow_trees", count), boosters, n_jobs)
        parts.set_trees(boosters)
        weights, objective = parts.fit_weights(has_trees=True, has_correction=not is_map)
        if objective < best_objective:
            best = Stack(weights, no_trees, parts.predict(weights), parts.compute_loss(weights))
            best_objective = objective
            best_count = count
        previous_loss = standalone_loss
        standalone_loss = parts.compute_smoothed_loss(_TREES_ALONE)
        added = count - previous_count
        is_improving = objective < previous_objective - CONFIG.boosting_tol * added
        is_undertrained = np.log(previous_loss / standalone_loss) > CONFIG.standalone_tol * added
        if not (is_improving or is_undertrained):
            break
        previous_objective = objective
    if not best_count:
        return best
    sizes = np.array([fold.fit.rows.weight.sum() for fold in folds])
    ensembles = [booster.get_ensemble(best_count) for booster in boosters]
    return best._replace(ensemble=combine_ensembles(ensembles, sizes / sizes.sum()))

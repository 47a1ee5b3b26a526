"""The fused lasso problem on one set of nodes: its tuning and its final solve."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from sharpfit._core.scaling import floor_to_power_of_two
from sharpfit.fused.losses import Loss
from sharpfit.fused.robust import make_solver
from sharpfit.neighbors.graphs import Rule
from sharpfit.regression import folds, losses, splits
from sharpfit.regression.config import CONFIG
from sharpfit.regression.near_duplicates import label_near_duplicates
from sharpfit.regression.regions import FusedNodes, label_regions_by_weight
from sharpfit.regression.sample import SortedSample, aggregate_by_node, invert_permutation
from sharpfit.regression.tuning import Fold, TuningResult, tune_hyperparameters


class GraphProblem:
    """The sample's distinct locations in the index's order, with their mean targets and weights."""

    def __init__(self, sample: SortedSample, rule: Rule, n_jobs: int | None) -> None:
        self.sample = sample
        self.rule = rule
        self.n_jobs = n_jobs
        self.node_of_location = invert_permutation(rule.index.order)
        node = self.node_of_location.take(sample.node)
        self.means, self.totals = aggregate_by_node(node, sample.y, sample.weight, len(rule.index))

    @cached_property
    def units(self) -> np.ndarray:
        """A label for each sorted row, shared by the copies of one observation."""
        return label_near_duplicates(self.sample, self.rule.index)

    @cached_property
    def _is_original(self) -> np.ndarray:
        """The mask of the nodes that hold the first row of a unit."""
        is_first = np.diff(np.maximum.accumulate(self.units), prepend=-1) > 0
        nodes = self.node_of_location[self.sample.node[is_first]]
        return np.bincount(nodes, minlength=len(self.means)) > 0

    def get_candidate_sizes(self, degrees: tuple[int, ...]) -> np.ndarray:
        """Return the sizes that give about `degrees` neighbours, counting copies once."""
        factor = min(round(1 / self._is_original.mean()), CONFIG.max_copy_factor)
        scaled_degrees = tuple(factor * degree for degree in degrees)
        return self.rule.get_candidate_sizes(self.node_of_location, scaled_degrees)

    def estimate_noise_level(self) -> float:
        """Estimate the noise from the differences between neighbours that are not copies."""
        usable = self._is_original
        order = self.node_of_location[usable[self.node_of_location]]
        differences = folds.compute_neighbor_differences(
            self.rule, self.means, self.totals, order, None if usable.all() else usable
        )
        return folds.estimate_noise_level(differences)

    def tune(
        self,
        row_splits: Sequence[splits.Split] | None,
        sizes: Sequence[float],
        may_stop_early: bool,
        alphas: np.ndarray | None,
        noise_level: float,
        loss: Loss,
    ) -> TuningResult:
        """Tune on `row_splits`, or if that is None by Stein's unbiased risk estimate."""
        sample = self.sample
        rule = self.rule
        rule.cache_neighbors(sizes[-1])
        # Scaling keeps squared errors from overflowing or underflowing.
        scale = floor_to_power_of_two(float(np.ptp(sample.y)))
        noise_level /= scale
        loss = replace(loss, delta=loss.delta / scale)
        scorers: Sequence[Fold]
        if row_splits is None:
            means = self.means / scale
            scorers = [folds.SureFold(rule, means, self.totals, noise_level, self.n_jobs)]
        else:
            rows = (self.node_of_location.take(sample.node), sample.y / scale, sample.weight)
            scorers = [
                folds.HeldOutFold(rule, *rows, split, loss, self.n_jobs) for split in row_splits
            ]
        penalty = losses.compute_penalty_unit(loss, noise_level, self.totals)
        result = tune_hyperparameters(
            scorers,
            sizes,
            min(CONFIG.first_size_index, len(sizes) - 1) if may_stop_early else None,
            None if alphas is None else alphas / loss.get_gradient_scale(scale),
            lambda size: penalty / rule.estimate_degree(size, self.node_of_location),
            self.n_jobs,
        )
        return losses.restore_units(result, loss, scale)

    def solve(self, size: float, alpha: float, loss: Loss) -> tuple[FusedNodes, float]:
        """Return the solution in the order of the locations, and its duality gap."""
        network = folds.build_neighbor_network(self.rule, size)
        rows = (self.node_of_location.take(self.sample.node), self.sample.y, self.sample.weight)
        solver = make_solver(network, loss, *rows, n_jobs=self.n_jobs)
        theta, gap = solver.solve_certified(alpha)
        theta = theta.take(self.node_of_location)
        region = solver.region.take(self.node_of_location)
        del solver, network
        weight = self.totals.take(self.node_of_location)
        label = label_regions_by_weight(region, weight)
        return FusedNodes(theta, weight, np.bincount(self.sample.node), label), gap

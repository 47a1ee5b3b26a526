"""Scores settings of the graph estimators on held-out rows, or by Stein's risk estimate."""

from dataclasses import dataclass

import numpy as np

from sharpfit.fused.losses import Loss
from sharpfit.fused.network import Network, build_network
from sharpfit.fused.robust import make_solver
from sharpfit.fused.solver import Solver
from sharpfit.neighbors.graphs import Rule
from sharpfit.neighbors.lists import NeighborLists
from sharpfit.regression.config import CONFIG
from sharpfit.regression.losses import clip_outliers
from sharpfit.regression.splits import Split

_MAD_PER_SIGMA = 0.6744897501960817


def build_neighbor_network(rule: Rule, size: float, usable: np.ndarray | None = None) -> Network:
    """Build the graph of the `usable` nodes, renumbered consecutively."""
    nodes = np.arange(len(rule.index)) if usable is None else np.flatnonzero(usable)
    lists = rule.find_node_neighbors(nodes, size, usable)
    if usable is not None:
        lists = lists.renumber_nodes(_compute_ranks(usable))
    endpoints = rule.build_edges(lists)
    del lists
    return build_network(endpoints, len(nodes))[0]


def compute_prediction_weights(lists: NeighborLists, weight: np.ndarray) -> np.ndarray:
    """Return each entry's normalised weight. A neighbour at distance zero gets all of it."""
    row = lists.row
    weights = weight.take(lists.node)
    if (is_exact := lists.distance == 0).any():
        weights *= is_exact | (np.bincount(row, is_exact) == 0)[row]
    return weights / np.bincount(row, weights)[row]


def compute_neighbor_differences(
    rule: Rule,
    y: np.ndarray,
    weight: np.ndarray,
    order: np.ndarray,
    usable: np.ndarray | None = None,
) -> np.ndarray:
    """Return the absolute differences between nearest neighbours, scaled to unit weight."""
    nodes = np.sort(order[:: len(order) // CONFIG.noise_sample_size + 1])
    lists = rule.index.find_nearest(nodes, 1, usable)
    return compute_pair_differences(y, weight, nodes[lists.row], lists.node)


def compute_pair_differences(
    y: np.ndarray, weight: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return the absolute differences between `first` and `second`, scaled to unit weight."""
    return np.abs(y[first] - y[second]) / np.sqrt(1 / weight[first] + 1 / weight[second])


def estimate_noise_level(differences: np.ndarray) -> float:
    """Use the median, which ignores pairs across a jump, unless many `differences` are zero."""
    if not differences.any():
        return 0.0
    if np.mean(differences == 0) < CONFIG.max_zero_fraction:
        return float(np.median(differences) / _MAD_PER_SIGMA)
    return float(differences.max() * np.sqrt(np.mean((differences / differences.max()) ** 2)))


def estimate_risk(
    y: np.ndarray, weight: np.ndarray, theta: np.ndarray, region: np.ndarray, noise_level: float
) -> float:
    """Return Stein's estimate of the weighted mean squared error of `theta` against the truth."""
    # The number of observed regions estimates the degrees of freedom.
    degrees_of_freedom = np.count_nonzero(np.bincount(region, weight))
    optimism = noise_level**2 * (2 * degrees_of_freedom - np.count_nonzero(weight))
    return (np.sum(weight * (theta - y) ** 2) + optimism) / weight.sum()


class HeldOutFold:
    """The loss of predictions for held-out rows."""

    def __init__(
        self,
        rule: Rule,
        node: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        split: Split,
        loss: Loss,
        n_jobs: int | None,
    ) -> None:
        test = np.flatnonzero(split[1])
        train_weight = weight * split[0]
        train = np.flatnonzero(train_weight)
        totals = np.bincount(node, train_weight, len(rule.index))
        self.loss = loss
        self.rule = rule
        self.n_jobs = n_jobs
        self.usable = totals > 0
        self.train_rows = (_compute_ranks(self.usable)[node[train]], y[train], train_weight[train])
        self.totals = totals[self.usable]
        self.test_nodes, self.test_row = np.unique(node[test], return_inverse=True)
        self.test_y = clip_outliers(y[test], loss)
        self.test_weight = weight[test] * split[1][test]
        self.n_nodes = len(self.totals)
        self.weight = float(self.test_weight.sum())
        self._prepared: tuple[float, Network, NeighborLists, np.ndarray] | None = None

    def compute_scores(self, size: float, alphas: np.ndarray) -> np.ndarray:
        rank = _compute_ranks(self.usable)
        if self._prepared is None or self._prepared[0] != size:
            self._prepared = None
            lists = self.rule.find_query_neighbors(
                self.test_nodes, size, self.usable
            ).renumber_nodes(rank)
            network = build_neighbor_network(self.rule, size, self.usable)
            self._prepared = size, network, lists, compute_prediction_weights(lists, self.totals)
        _, network, lists, weights = self._prepared
        solver = make_solver(network.copy(), self.loss, *self.train_rows, n_jobs=self.n_jobs)
        is_known = self.usable[self.test_nodes]
        is_isolated = lists.counts == 0
        losses = []
        for alpha in alphas:
            theta = solver.solve(alpha)
            predictions = lists.compute_weighted_sums(theta, weights)
            predictions[is_isolated] = np.average(theta, weights=self.totals)
            predictions[is_known] = theta[rank[self.test_nodes[is_known]]]
            errors = self.loss.compute_values(self.test_y - predictions[self.test_row])
            losses.append(np.average(errors, weights=self.test_weight))
        return np.array(losses)


@dataclass
class SureFold:
    """An unbiased estimate of the error against the noiseless truth, at the training points."""

    rule: Rule
    means: np.ndarray
    totals: np.ndarray
    noise_level: float
    n_jobs: int | None
    weight: float = 1.0

    def __post_init__(self) -> None:
        self.n_nodes = len(self.means)

    def compute_scores(self, size: float, alphas: np.ndarray) -> np.ndarray:
        network = build_neighbor_network(self.rule, size)
        solver = Solver(network, self.means, self.totals, n_jobs=self.n_jobs)
        risks = []
        for alpha in alphas:
            theta = solver.solve(alpha)
            risk = estimate_risk(self.means, self.totals, theta, solver.region, self.noise_level)
            risks.append(risk)
        return np.array(risks)


def _compute_ranks(usable: np.ndarray) -> np.ndarray:
    return np.cumsum(usable, dtype=np.uint32) - np.uint32(1)

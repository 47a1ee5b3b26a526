"""Partitions a graph: the fused lasso, greedy merging, then minimum cuts along the borders."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dtrtri
from scipy.sparse.csgraph import dijkstra

from sharpfit.fused.certificate import renumber_regions
from sharpfit.fused.network import build_network
from sharpfit.fused.solver import Solver
from sharpfit.regression.sharp.regions.graph import RegionGraph, label_components

# One round of merging removes at most this fraction of the regions.
_MERGE_FRACTION = 0.2
_SEQUENTIAL_REGIONS = 40
_REFINEMENT_PASSES = 2


class Partitioner:
    """Finds connected regions of nearly constant `means` on `graph`.

    `sizes` counts what each node adds to a region's size, of which `min_size` is the floor. With
    an (n_nodes, m) `basis`, the regions are constant about a combination of its columns, whose
    coefficients have a standard normal prior.
    """

    def __init__(
        self,
        graph: RegionGraph,
        means: np.ndarray,
        weight: np.ndarray,
        sizes: np.ndarray,
        min_size: float,
        n_jobs: int | None = 1,
        basis: np.ndarray | None = None,
    ) -> None:
        self.graph = graph
        self.means = means
        self.weight = weight
        self.sizes = sizes
        self.min_size = min_size
        self._tail = graph.network.tail
        self._head = graph.network.head
        self.solver = Solver(graph.network.copy(), means, weight, graph.edge_weight, n_jobs)
        differences = means[self._tail] - means[self._head]
        scaled = differences**2 / (1 / weight[self._tail] + 1 / weight[self._head])
        #: The noise variance at unit weight, from the differences between neighbours.
        self.noise_variance = float(np.mean(scaled)) + 1e-12 if len(scaled) else 1.0
        self._basis = np.empty((len(means), 0)) if basis is None else basis
        self._weighted = weight[:, None] * np.column_stack([means, self._basis])
        self._moments = self._basis.T @ self._weighted
        # The second term keeps the matrix positive definite if there is no noise.
        ridge = self.noise_variance + 1e-10 * np.diag(self._moments[:, 1:])
        self._moments[:, 1:] += np.diag(ridge)

    def get_alpha_unit(self) -> float:
        """Return a penalty that fuses some, but not all, neighbours that differ only by noise."""
        return 4 * (self.noise_variance * float(self.weight.mean())) ** 0.5 / self.graph.degree

    def fuse(self, alpha: float) -> np.ndarray:
        """Return the regions of the fused lasso."""
        self.solver.solve(alpha)
        return renumber_regions(self.solver.region)

    def fit_levels(
        self, label: np.ndarray, prior_weight: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each region's level, and the part of each node's mean that the basis fits."""
        totals = np.bincount(label, self.weight) + prior_weight
        levels, coefficients, _ = self._solve_levels(totals, _sum_rows(label, self._weighted))
        return levels, self._basis @ coefficients

    def _solve_levels(
        self, totals: np.ndarray, sums: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the levels, the basis's coefficients, and the variance that those add to levels.

        The last is a matrix R, such that R Rᵀ is the added covariance at unit noise.
        """
        means = sums / totals[:, None]
        if not len(self._moments):
            return means[:, 0], np.empty(0), means[:, 1:]
        within = self._moments - sums[:, 1:].T @ means
        root = dtrtri(np.linalg.cholesky(within[:, 1:]), lower=True)[0].T
        coefficients = root @ (within[:, 0] @ root)
        return means[:, 0] - means[:, 1:] @ coefficients, coefficients, means[:, 1:] @ root

    def merge(self, label: np.ndarray, counts: Iterable[int]) -> Iterator[np.ndarray]:
        """Yield the labels for each of the decreasing `counts`; with fewer regions if it must be.

        Regions below the size floor merge first. Otherwise the adjacent pair that least increases
        the squared error does, as in Ward's method.
        """
        is_border = label[self._tail] != label[self._head]
        first = label[self._tail[is_border]]
        second = label[self._head[is_border]]
        totals = np.bincount(label, self.weight)
        sums = _sum_rows(label, self._weighted)
        sizes = np.bincount(label, self.sizes)
        merged = np.arange(len(totals))
        for count in counts:
            while len(totals) > 1 and (len(totals) > count or sizes.min() < self.min_size):
                keys = np.unique(
                    np.minimum(first, second) * np.int64(len(totals)) + np.maximum(first, second)
                )
                first, second = np.divmod(keys, len(totals))
                is_border = first != second
                first = first[is_border]
                second = second[is_border]
                # Barriers can leave a region with no neighbour to merge with.
                is_isolated = np.bincount(np.append(first, second), minlength=len(totals)) == 0
                sizes[is_isolated] = np.inf
                if is_isolated.all() or (len(totals) <= count and sizes.min() >= self.min_size):
                    break
                chosen = self._choose_merges(first, second, totals, sums, sizes, count)
                parent = _find_parents(first[chosen], second[chosen], len(totals))
                totals, sizes = (np.bincount(parent, it) for it in (totals, sizes))
                sums = _sum_rows(parent, sums)
                first, second, merged = (parent[it] for it in (first, second, merged))
            yield merged[label]

    def refine(self, label: np.ndarray, border_cost: float) -> np.ndarray:
        """Move the borders to minimise the squared error plus a cost for each border edge."""
        count = int(label.max()) + 1
        for _ in range(_REFINEMENT_PASSES if border_cost and count > 1 else 0):
            moved = self.graph.split_components(self._cut_borders(label, border_cost))
            (moved,) = self.merge(moved, [count])
            if moved.max() + 1 < count:
                break
            label = moved
        return label

    def split_evenly(self, count: int) -> np.ndarray:
        """Return `count` compact regions of similar size, or fewer if some are below the floor."""
        points = self.graph.points
        cells = np.zeros(len(points), np.int64)
        pending = [(np.arange(len(points)), 0, min(count, len(points)))]
        while pending:
            nodes, first, cell_count = pending.pop()
            cells[nodes] = first
            if half := cell_count // 2:
                axis = np.ptp(points[nodes], axis=0).argmax()
                nodes = nodes[np.argsort(points[nodes, axis], kind="stable")]
                sizes = np.cumsum(self.sizes[nodes])
                cut = np.searchsorted(sizes, sizes[-1] * half / cell_count, side="right")
                cut = np.clip(cut, half, len(nodes) - cell_count + half)
                pending += [
                    (nodes[:cut], first, half),
                    (nodes[cut:], first + half, cell_count - half),
                ]
        (label,) = self.merge(self.graph.split_components(cells), [count])
        return label

    def merge_similar(self, label: np.ndarray, min_chi_square: float) -> np.ndarray:
        """Merge regions while that adds less than `min_chi_square` noise variances of error."""

        def compute_error(label: np.ndarray) -> float:
            levels, smooth = self.fit_levels(label)
            return float(self.weight @ (self.means - smooth - levels[label]) ** 2)

        error = compute_error(label)
        limit = min_chi_square * error / len(label)
        for merged in self.merge(label, range(int(label.max()), 1, -1)):
            if (merged_error := compute_error(merged)) > error + limit:
                break
            label = merged
            error = merged_error
        return label

    def _choose_merges(
        self,
        first: np.ndarray,
        second: np.ndarray,
        totals: np.ndarray,
        sums: np.ndarray,
        sizes: np.ndarray,
        count: int,
    ) -> np.ndarray:
        levels, _, root = self._solve_levels(totals, sums)
        variance = np.sum((root[first] - root[second]) ** 2, axis=1)
        variance += 1 / totals[first] + 1 / totals[second]
        cost = (levels[first] - levels[second]) ** 2 / variance
        is_small = sizes < self.min_size
        limit = max(1, len(totals) - count)
        if is_small.any():
            limit = -(-int(is_small.sum()) // 2)
            cost[~(is_small[first] | is_small[second])] = np.inf
        if len(totals) <= _SEQUENTIAL_REGIONS or limit == 1:
            return np.argmin(cost, keepdims=True)
        # Only a region's cheapest edge may merge it, so one round builds no long chain.
        best = np.full(len(totals), np.inf)
        np.minimum.at(best, np.where(totals[first] <= totals[second], first, second), cost)
        lighter = np.where(totals[first] <= totals[second], first, second)
        candidates = np.flatnonzero((cost == best[lighter]) & np.isfinite(cost))
        limit = min(limit, int(_MERGE_FRACTION * len(totals)))
        return candidates[np.argsort(cost[candidates], kind="stable")[:limit]]

    def _cut_borders(self, label: np.ndarray, border_cost: float) -> np.ndarray:
        """Let each node choose between its region and the nearest other, by one minimum cut."""
        tail = self._tail
        head = self._head
        is_border = label[tail] != label[head]
        rival = np.full(len(label), -1)
        rival[tail[is_border]] = label[head[is_border]]
        rival[head[is_border]] = label[tail[is_border]]
        inside = (np.ones(len(tail) - is_border.sum()), (tail[~is_border], head[~is_border]))
        adjacency = sparse.csr_array(inside, (len(label), len(label)))
        if not len(sources := np.flatnonzero(rival >= 0)):
            return label
        nearest = dijkstra(adjacency, False, sources, return_predecessors=True, min_only=True)[2]
        rival = np.where(nearest < 0, label, rival[np.maximum(nearest, 0)])
        lower = np.minimum(label, rival)
        upper = np.maximum(label, rival)
        levels, smooth = self.fit_levels(label)
        means = self.means - smooth
        gain = self.weight * ((means - levels[lower]) ** 2 - (means - levels[upper]) ** 2)
        # Differences between neighbours would overstate the noise beside large jumps.
        noise_variance = np.mean(self.weight * (means - levels[label]) ** 2) + 1e-12
        cost = border_cost * min(noise_variance, self.noise_variance) * self.graph.edge_weight
        cost *= 2 * (12 / self.graph.degree) ** 1.5
        # The set where the fused lasso of `gain` is positive is the minimum cut.
        is_kept = (lower[tail] == lower[head]) & (upper[tail] == upper[head])
        network, source = build_network(np.column_stack([tail, head])[is_kept], len(label))
        solver = Solver(network, gain, np.ones(len(label)), cost[is_kept][source])
        return np.where(solver.solve(1.0) > 0, upper, lower)


def _sum_rows(label: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the sum of the rows of `values` for each value of `label`."""
    width = values.shape[1]
    cells = label[:, None].astype(np.int64) * width + np.arange(width)
    return np.bincount(cells.ravel(), values.ravel()).reshape(-1, width)


def _find_parents(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    if len(first) > 1:
        return label_components(first, second, count)
    parent = np.arange(count) - (np.arange(count) > second[0])
    parent[second[0]] = first[0]
    return parent

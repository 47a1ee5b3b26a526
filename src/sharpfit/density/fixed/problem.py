"""Sets up the paper's quadratic program: the centres, and the mean kernel value `h` of each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sharpfit.density.config import FIXED
from sharpfit.density.data.chunks import Block, ChunkedRows
from sharpfit.density.data.subsample import Subsample
from sharpfit.density.model.gram import KernelDictionary, make_dictionary
from sharpfit.density.model.kernels import KERNELS
from sharpfit.density.model.mixture import KernelSum


class Centers(NamedTuple):
    """Kernel centres (k, d), the row that each leaves out of `h`, and its value at that row."""

    points: np.ndarray
    rows: np.ndarray
    own_heights: np.ndarray

    def take(self, chosen: np.ndarray) -> Centers:
        return Centers(*(part[chosen] for part in self))


@dataclass(frozen=True)
class Problem:
    """The inputs that are constant during the parameter search, in the units of X.

    The centres are rows, jittered by multiples of `noise` (k, d). The solver measures lengths in
    bandwidths, so that its values stay near 1.
    """

    kernel: str
    rows: ChunkedRows
    sample: Subsample
    noise: np.ndarray
    max_centers: int

    @property
    def center_count(self) -> int:
        """An upper bound on the number of centres."""
        return len(self.noise)

    def make_centers(
        self, points: np.ndarray, rows: np.ndarray, bandwidth: np.ndarray, jitter: np.ndarray
    ) -> Centers:
        """Return jittered copies of the first `rows` of `points`, reflected at the bounds."""
        rows = rows[: len(self.noise)]
        low, high = self.rows.domain.bounds
        moved = points[rows] + jitter * self.noise[: len(rows)]
        moved = np.select([moved < low, moved > high], [2 * low - moved, 2 * high - moved], moved)
        moved = np.clip(moved, low, high)
        origin = Block(np.zeros((1, len(bandwidth))), None, 0)
        own_heights = sum_kernels(self.kernel, (moved - points[rows]) / bandwidth, 1.0, origin)
        return Centers(moved, rows, own_heights)

    def select_fold_centers(
        self, centers: Centers, bandwidth: np.ndarray, fold: int, fold_count: int
    ) -> np.ndarray:
        """Return the indices of the centres on the training rows of `fold`, thinned on a line."""
        kept = np.flatnonzero(np.arange(len(centers.rows)) % fold_count != fold)
        if len(bandwidth) > 1:
            return kept
        positions = (centers.points[kept, 0] - self.sample.origin) / bandwidth
        cells = np.round(positions * FIXED.tuning_centers_per_bandwidth)
        return kept[np.unique(cells, return_index=True)[1]]

    def filter_bandwidths(self, bandwidths: list[np.ndarray]) -> list[np.ndarray]:
        """Return the decreasing `bandwidths` that need at most `max_centers` centres."""
        return bandwidths

    def make_dictionary(self, centers: np.ndarray, bandwidth: np.ndarray) -> KernelDictionary:
        centers, low, high = (
            (x - self.sample.origin) / bandwidth for x in (centers, *self.rows.domain.bounds)
        )
        return make_dictionary(KERNELS[self.kernel].code, centers, np.ones_like(centers), low, high)


class GridProblem(Problem):
    """The problem of the box kernel, whose centres lie on a grid and belong to no row."""

    @property
    def center_count(self) -> int:
        return self.max_centers

    def make_centers(
        self, points: np.ndarray, rows: np.ndarray, bandwidth: np.ndarray, jitter: np.ndarray
    ) -> Centers:
        grid = self._make_grid(bandwidth)
        return Centers(grid, np.zeros(len(grid), np.int64), np.zeros(len(grid)))

    def select_fold_centers(
        self, centers: Centers, bandwidth: np.ndarray, fold: int, fold_count: int
    ) -> np.ndarray:
        return np.arange(len(centers.rows))

    def filter_bandwidths(self, bandwidths: list[np.ndarray]) -> list[np.ndarray]:
        feasible = [it for it in bandwidths if self._count_points(it).prod() <= self.max_centers]
        return feasible or bandwidths[:1]

    def _get_box(self) -> np.ndarray:
        """Return the bounds (2, d), with the rows' range on each open side."""
        bounds = self.rows.domain.bounds
        return np.where(np.isinf(bounds), [self.rows.minimum, self.rows.maximum], bounds)

    def _count_points(self, bandwidth: np.ndarray, steps: Any = 1) -> np.ndarray:
        """Return the number of centres along each axis, with `steps` centres per box width."""
        low, high = self._get_box()
        return np.ceil((high - low) / (2 * bandwidth) * steps - 1e-9) + steps - 1

    def _make_grid(self, bandwidth: np.ndarray) -> np.ndarray:
        """Return the centre of every box that meets the domain, as in the proof of Theorem 3."""
        if (min_count := self._count_points(bandwidth).prod()) > self.max_centers:
            raise ValueError(
                f"The box kernel's grid needs {min_count:,.0f} centres, but max_centers is "
                f"{self.max_centers:,}. Use a wider bandwidth or another kernel."
            )
        max_steps = np.ceil(self.rows.size ** (1 / (2 * len(bandwidth) + 2)))
        min_spacing = np.maximum(self.sample.get_resolution(), 2 * bandwidth / max_steps)
        steps = np.maximum(np.floor(2 * bandwidth / min_spacing + 1e-9), 1)
        while (counts := self._count_points(bandwidth, steps)).prod() > self.max_centers:
            steps = np.maximum(steps - 1, 1)
        cells = np.indices(counts.astype(int).tolist()).reshape(len(bandwidth), -1).T
        spacing = 2 * bandwidth / steps
        return np.ascontiguousarray(self._get_box()[0] - bandwidth + (cells + 1) * spacing)


def sum_kernels(kernel: str, centers: np.ndarray, bandwidth: Any, block: Block) -> np.ndarray:
    """Return each centre's weighted kernel sum over a block of rows, in units of the bandwidth."""
    points = (block.points - centers[0]) / bandwidth
    weights = block.get_weights()
    infinity = np.full(centers.shape[1], np.inf)
    rows = KernelSum(kernel, points, np.ones_like(points), weights, -infinity, infinity)
    return rows.evaluate((centers - centers[0]) / bandwidth)


def compute_loo_means(
    totals: np.ndarray, total_weight: float, centers: Centers, own_weights: np.ndarray
) -> np.ndarray:
    """Return `h`: each centre's kernel sum in `totals` as a mean, without the centre's own row."""
    own_weights = own_weights * (centers.own_heights > 0)
    others = totals - own_weights * centers.own_heights
    others = np.where(others > 1e-12 * totals, others, 0.0)
    return others / np.maximum(total_weight - own_weights, 1e-300)

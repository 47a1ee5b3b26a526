"""The fixed-bandwidth kernel density estimator of Cruz Cortés and Scott."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from sharpfit._core.memory import check_memory
from sharpfit.density.config import FIXED
from sharpfit.density.data.chunks import SAMPLE_SIZE, ChunkedRows
from sharpfit.density.data.subsample import Subsample
from sharpfit.density.estimators.base import make_generator
from sharpfit.density.estimators.queries import QueryableDensity
from sharpfit.density.fixed import tuning
from sharpfit.density.fixed.binning import bin_rows
from sharpfit.density.fixed.problem import GridProblem, Problem, compute_loo_means, sum_kernels
from sharpfit.density.fixed.search import search_parameters
from sharpfit.density.fixed.solver import solve_path
from sharpfit.density.model.confidence import count_in_quantile_bins
from sharpfit.density.model.curve import PositivePart
from sharpfit.density.model.distribution import Density, make_normalized_density
from sharpfit.density.model.kernels import KERNELS
from sharpfit.density.model.mixture import KernelSum


class FixedBandwidthKDE(QueryableDensity):
    """Kernels of one bandwidth, with signed weights that minimise the L2 loss in an l1 ball.

    Parameters
    ----------
    bandwidth : "auto", float or list, default="auto"
        The kernel's width in the units of `X`. A list is searched, and each of its entries may give
        one value per column.
    l1_bound : "auto", float or list, default="auto"
        The bound R on the sum of the absolute weights.
    jitter : "auto", float or list, default="auto"
        The standard deviation of the Gaussian noise added to each centre.
    kernel : {"gaussian", "cauchy", "box"}, default="gaussian"
        Box kernels are centred on a grid, not on jittered rows.
    bounds : list of (low, high) or dict by column, default=None
        Limits of the values, with None for an open side.
    tuning : {"cv", "rule"}, default="cv"
        How "auto" is resolved: by five-fold L2 loss, or by the paper's rules of thumb.
    max_centers : int, default=2000
        With more rows, the centres are a random subset. Every row still enters the loss.
    random_state : int, Generator or None, default=0
        The seed of the jitter and of that subset.
    n_jobs : int, default=None
        The number of threads. None is every core that no outer pool has claimed.
    verbose : bool, default=False
        Whether to draw progress bars.

    Attributes
    ----------
    bandwidth_, jitter_ : float or ndarray of shape (n_features,)
        The values used.
    l1_bound_ : float
        The bound used.
    n_centers_ : int
        The number of candidate centres.
    dual_gap_ : float
        A bound on the objective's distance from its minimum, in the units of `l2_loss`.

    References
    ----------
    .. [1] E. Cruz Cortés and C. Scott (2017). Consistent Kernel Density Estimation with
       Non-Vanishing Bandwidth. https://arxiv.org/abs/1705.08921

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 1))
    >>> model = FixedBandwidthKDE(bandwidth=0.5, l1_bound=2).fit(X)
    >>> model.dual_gap_ < 1e-9
    True
    """

    def __init__(
        self,
        bandwidth: Any = "auto",
        l1_bound: Any = "auto",
        jitter: Any = "auto",
        kernel: str = "gaussian",
        bounds: Any = None,
        tuning: str = "cv",
        *,
        max_centers: int = 2000,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.bandwidth = bandwidth
        self.l1_bound = l1_bound
        self.jitter = jitter
        self.kernel = kernel
        self.bounds = bounds
        self.tuning = tuning
        self.max_centers = max_centers
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit_density(self, rows: ChunkedRows, sample: Subsample) -> Density:
        if self.kernel not in tuple(KERNELS):
            raise ValueError(f"kernel must be one of {', '.join(KERNELS)}; got {self.kernel!r}.")
        if not isinstance(self.max_centers, Integral) or self.max_centers < 1:
            raise ValueError(f"max_centers must be a positive integer; got {self.max_centers!r}.")
        rng = make_generator(self.random_state)
        low, high = rows.domain.bounds
        order = rng.permutation(len(sample.points))[: self.max_centers]
        noise = rng.standard_normal((len(order), len(low)))
        problem_class = GridProblem if self.kernel == "box" else Problem
        problem = problem_class(self.kernel, rows, sample, noise, self.max_centers)
        count = problem.center_count
        check_memory(16.0 * count**2, f"Solving for {count:,} centres", "Lower max_centers.")
        bandwidth, jitter, bound = self._select_parameters(problem)

        centers = problem.make_centers(sample.points, order, bandwidth, jitter)
        if self.kernel == "gaussian" and len(low) == 1 and rows.count > SAMPLE_SIZE:
            unbounded = rows.domain.drop_bounds()
            binned = bin_rows(rows, sample.origin, bandwidth, unbounded, FIXED.cells_per_bandwidth)
            totals = rows.total_weight * bandwidth * binned.evaluate(centers.points, self.n_jobs)
        else:
            sums = partial(sum_kernels, self.kernel, centers.points, bandwidth)
            totals = rows.reduce_blocks(sums, "Summing kernels")
        own_weights = sample.unit * sample.weights[centers.rows]
        h = compute_loo_means(totals, rows.total_weight, centers, own_weights)
        (solution,) = solve_path(problem.make_dictionary(centers.points, bandwidth), h, [bound])
        self.bandwidth_ = tuning.unwrap_scalar(bandwidth)
        if not (solution.weights > 0).any():
            raise ValueError(
                f"bandwidth={self.bandwidth_} is too narrow: no kernel covers a second row."
            )
        self.jitter_ = tuning.unwrap_scalar(jitter)
        self.l1_bound_ = bound
        self.n_centers_ = len(h)
        self.dual_gap_ = float(solution.dual_gap * np.exp(-np.log(bandwidth).sum()))
        widths = np.tile(bandwidth, (len(solution.support), 1))
        used = centers.points[solution.support]
        components = KernelSum(self.kernel, used, widths, solution.weights, low, high)
        background = sample.make_background(rows, 1 / (rows.size + 2))
        boxes = _make_uncovered_boxes(components, sample) if len(low) == 1 else None
        return make_normalized_density(components, background, rows.domain.periods, boxes=boxes)

    def _select_parameters(self, problem: Problem) -> tuple[np.ndarray, np.ndarray, float]:
        sample = problem.sample
        size = problem.rows.size
        use_cv = tuning.is_cross_validated(self.tuning)
        dimension = len(sample.scale)
        bandwidths = tuning.parse_candidates(self.bandwidth, "bandwidth", dimension)
        jitters = tuning.parse_candidates(self.jitter, "jitter", dimension, zero_allowed=True)
        given_bounds = tuning.parse_candidates(self.l1_bound, "l1_bound", 1)
        if bandwidths is None and use_cv:
            bandwidths = tuning.make_bandwidth_grid(
                sample, min(size, SAMPLE_SIZE), FIXED.max_bandwidth_factor, 2**0.5
            )
            bandwidths = problem.filter_bandwidths(bandwidths)
        elif bandwidths is None:
            bandwidths = [tuning.get_silverman_factor(size, dimension) * sample.std]
        if self.kernel == "box":
            jitters = [np.zeros(dimension)]
        elif jitters is None and use_cv:
            # In many columns the fifth neighbour is so far that the rule's centres miss the data.
            jitters = [_compute_rule_jitter(sample, sample.scale) / dimension]
        elif jitters is None:
            jitters = [_compute_rule_jitter(sample, sample.std)]
        if given_bounds is not None:
            bounds = np.unique(given_bounds)
        elif use_cv:
            bounds = np.array([bound for bound in FIXED.l1_bounds if bound <= 2 * np.sqrt(size)])
        else:
            power = 1 / 3 if dimension <= 4 else 1 / 2 - 2 / dimension
            bounds = np.array([(size / np.log(max(size, 2))) ** power])
        if len(bandwidths) == len(jitters) == len(bounds) == 1:
            return bandwidths[0], jitters[0], float(bounds[0])
        stops_early = isinstance(self.bandwidth, str)
        return search_parameters(problem, bandwidths, jitters, bounds, stops_early)


def _compute_rule_jitter(sample: Subsample, scale: np.ndarray) -> np.ndarray:
    """Return the median distance to the fifth neighbour, on columns divided by `scale`."""
    from scipy.spatial import cKDTree

    points = (sample.dequantized - sample.origin) / scale
    queries = points[:: 1 + (len(points) - 1) // (2000 if points.shape[1] < 8 else 500)]
    tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
    return np.median(tree.query(queries, [min(6, len(points))])[0]) * scale


def _make_uncovered_boxes(components: KernelSum, sample: Subsample) -> KernelSum | None:
    """Return a histogram of the rows that the kernels miss, or None if those are few.

    The L2 loss ignores a long tail of low density. Normalising would move its mass to the peak.
    """
    bins = count_in_quantile_bins(sample.dequantized[:, 0], sample.weights)
    observed = bins.counts / bins.counts.sum()
    positive_part = PositivePart(components)
    fitted = np.diff(positive_part.integrate(bins.edges))
    # A bin narrower than a kernel can lack mass by chance, and its box would be a spike.
    is_wide = np.diff(bins.edges) > 2 * components.widths[0, 0]
    missing = np.where(is_wide & (fitted < observed / 4), observed - fitted, 0)
    total = min(missing.sum(), 1 - positive_part.mass)
    if total < FIXED.min_uncovered_fraction:
        return None
    is_used = missing > 0
    radii = np.diff(bins.edges)[is_used, None] / 2
    centers = bins.edges[:-1][is_used, None] + radii
    masses = missing[is_used] * total / missing.sum()
    return KernelSum.from_masses(centers, radii, masses, components.low, components.high, "box")

"""The two kernel density estimators that the paper compares itself with."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sharpfit._core import progress
from sharpfit._core.dask import get_parallel_width, map_parallel
from sharpfit._core.memory import check_memory
from sharpfit._core.threads import make_slices
from sharpfit.density.config import FOLD_COUNT, KDE
from sharpfit.density.data.chunks import SAMPLE_SIZE, ChunkedRows
from sharpfit.density.data.domain import Domain
from sharpfit.density.data.subsample import Subsample, merge_equal_rows
from sharpfit.density.estimators.queries import QueryableDensity
from sharpfit.density.fixed import tuning
from sharpfit.density.fixed.binning import bin_points, bin_rows
from sharpfit.density.model.distribution import Density, make_normalized_density
from sharpfit.density.model.mixture import KernelSum, as_float_buffer

# Tuning uses threads from this many rows: of one column, and of several.
_ROWS_FOR_THREADS = 50_000, 1000


class _GaussianKDE(QueryableDensity):
    """A Gaussian kernel on every row, reflected at the bounds."""

    _grid_ratio: float
    _tuning_limit: int

    def __init__(
        self,
        bandwidth: Any = "auto",
        *,
        bounds: Any = None,
        tuning: str = "cv",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.bandwidth = bandwidth
        self.bounds = bounds
        self.tuning = tuning
        self.n_jobs = n_jobs
        self.verbose = verbose

    @staticmethod
    def _adapt_widths(
        components: KernelSum, bandwidth: np.ndarray, n_jobs: int | None
    ) -> KernelSum:
        return components

    @classmethod
    def _compute_loss(
        cls, points: np.ndarray, weights: np.ndarray, domain: Domain, width: Any
    ) -> float:
        raise NotImplementedError

    def _fit_density(self, rows: ChunkedRows, sample: Subsample) -> Density:
        dimension = len(sample.scale)
        if dimension > 1:
            values_per_row = (8 * dimension + 6) * (1 + np.isfinite(rows.domain.bounds).any())
            check_memory(
                8.0 * rows.count * values_per_row,
                f"{type(self).__name__}, with a kernel on each of {rows.count:,} rows,",
                "SharpDensity and FixedBandwidthKDE need only a few passes over the rows.",
            )
        bandwidth = self._select_bandwidth(rows, sample)
        self.bandwidth_ = tuning.unwrap_scalar(bandwidth)
        if dimension == 1 and rows.size > KDE.max_unbinned_rows:
            components = bin_rows(
                rows, sample.origin, bandwidth, rows.domain, KDE.cells_per_bandwidth
            )
        else:
            points, weights = merge_equal_rows(*rows.take_sample(rows.count))
            components = _make_row_components(points, weights, bandwidth, rows.domain)
        components = _reflect_at_bounds(self._adapt_widths(components, bandwidth, self.n_jobs))
        background = sample.make_background(rows, KDE.background_weight)
        return make_normalized_density(components, background, rows.domain.periods)

    def _select_bandwidth(self, rows: ChunkedRows, sample: Subsample) -> np.ndarray:
        dimension = len(sample.scale)
        use_cv = tuning.is_cross_validated(self.tuning)
        candidates = tuning.parse_candidates(self.bandwidth, "bandwidth", dimension)
        if candidates is not None and len(candidates) == 1:
            return candidates[0]
        if candidates is None and not use_cv:
            return tuning.get_silverman_factor(rows.size, dimension) * sample.std
        max_rows = SAMPLE_SIZE if dimension == 1 else self._tuning_limit
        chosen = tuning.select_tuning_rows(sample, max_rows)
        # A bandwidth tuned on a subset is scaled to all rows at the rate n ** (-1 / (d + 4)).
        part = len(chosen) / len(sample.points) * sample.weights.sum() * sample.unit
        growth = (rows.total_weight / part) ** (1 / (dimension + 4))
        size = rows.total_weight / sample.unit
        grid = candidates or tuning.make_bandwidth_grid(
            sample, size, KDE.max_bandwidth_factor, self._grid_ratio
        )
        points = (sample.dequantized[chosen] - sample.origin) / sample.scale
        domain = rows.domain.standardize(sample.origin, sample.scale)
        loss = partial(self._compute_loss, points, sample.weights[chosen], domain)
        losses: list[float] = []
        n_jobs = self.n_jobs if len(chosen) >= _ROWS_FOR_THREADS[dimension > 1] else 1
        # Each batch occupies every thread. Losses past the stopping point are ignored, so the
        # result does not depend on the batch size.
        batches = make_slices(len(grid), get_parallel_width(n_jobs))
        with progress.track_steps("Tuning the bandwidth", len(batches)) as advance:
            for batch in batches:
                widths = [growth * width / sample.scale for width in grid[batch]]
                for value in map_parallel(loss, widths, n_jobs):
                    losses.append(value)
                    if candidates is None and tuning.is_past_best(grid, losses):
                        return grid[int(np.argmin(losses))]
                advance()
        return grid[int(np.argmin(losses))]


class StandardKDE(_GaussianKDE):
    """The textbook Gaussian kernel density estimate, with one bandwidth.

    Parameters
    ----------
    bandwidth : "auto", float or list, default="auto"
        The kernel's standard deviation in the units of `X`. A list is searched, and each of its
        entries may give one value per column.
    bounds : list of (low, high) or dict by column, default=None
        Limits of the values, with None for an open side.
    tuning : {"cv", "rule"}, default="cv"
        How "auto" is resolved: by leave-one-out L2 loss, or by Silverman's rule.
    n_jobs : int, default=None
        The number of threads. None is every core that no outer pool has claimed.
    verbose : bool, default=False
        Whether to draw progress bars.

    Attributes
    ----------
    bandwidth_ : float or ndarray of shape (n_features,)
        The bandwidth used.

    References
    ----------
    .. [1] E. Parzen (1962). On Estimation of a Probability Density Function and Mode.
       https://doi.org/10.1214/aoms/1177704472

    Examples
    --------
    >>> StandardKDE(bandwidth=1).fit([[-1.0], [1.0]]).pdf([0.0]).round(3)
    array([0.242])
    """

    _grid_ratio = 2**0.25
    _tuning_limit = 4000

    @classmethod
    def _compute_loss(
        cls, points: np.ndarray, weights: np.ndarray, domain: Domain, width: Any
    ) -> float:
        """Return the leave-one-out L2 loss. Two kernels convolve to one sqrt(2) times as wide."""
        cells = KDE.cells_per_bandwidth
        components = _make_tuning_components(points, weights, width, domain, cells)
        binning_variance = 2 * (components.weights @ components.widths**2 - width**2)
        diagonal_weight = np.square(weights / weights.sum()).sum()
        means = []
        for widths in np.sqrt([2 * width**2 + binning_variance, width**2 + binning_variance]):
            tiled_widths = np.tile(widths, (len(components.weights), 1))
            pairs = _reflect_at_bounds(replace(components, widths=tiled_widths))
            means.append(components.weights @ pairs.evaluate(components.centers))
        squared_norm, mean_height = means
        distances = np.minimum(components.centers - domain.low, domain.high - components.centers)
        reflections = (1 + np.exp(-2 * np.minimum(distances / widths, 30) ** 2)).prod(axis=1)
        diagonal_height = np.exp(pairs.log_unit) * components.weights @ reflections
        left_out_height = (mean_height - diagonal_weight * diagonal_height) / (1 - diagonal_weight)
        return float(squared_norm - 2 * left_out_height)


class VariableKDE(_GaussianKDE):
    """A Gaussian kernel estimate whose bandwidths are proportional to a pilot density ** -0.5.

    Parameters
    ----------
    bandwidth : "auto", float or list, default="auto"
        The pilot's bandwidth, and the geometric mean of the rows' bandwidths.
    bounds, tuning, n_jobs, verbose
        As in `StandardKDE`, except that "cv" minimises the five-fold L2 loss.

    Attributes
    ----------
    bandwidth_ : float or ndarray of shape (n_features,)
        The pilot bandwidth used.

    References
    ----------
    .. [1] I. S. Abramson (1982). On Bandwidth Variation in Kernel Estimates: A Square Root Law.
       https://doi.org/10.1214/aos/1176345986

    Examples
    --------
    >>> VariableKDE(bandwidth=1).fit([[0.0], [0.1], [5.0]]).widths_.ravel().round(1)
    array([0.9, 0.9, 1.3])
    """

    _grid_ratio = 2**0.5
    _tuning_limit = 1500

    @staticmethod
    def _adapt_widths(
        components: KernelSum, bandwidth: np.ndarray, n_jobs: int | None
    ) -> KernelSum:
        pilot = components
        if len(components.weights) > KDE.max_pilot_components and len(bandwidth) > 1:
            order = np.random.default_rng(0).permutation(len(components.weights))
            pilot = components.take(order[: KDE.max_pilot_components])
        heights = _reflect_at_bounds(pilot).evaluate_relative(components.centers, n_jobs)
        logs = np.log(np.maximum(heights / pilot.weights.sum(), components.weights))
        factors = np.exp((components.weights @ logs - logs) / 2)[:, None]
        binning_variance = np.maximum((components.widths / bandwidth) ** 2 - 1, 0)
        return replace(components, widths=bandwidth * np.sqrt(factors**2 + binning_variance))

    @classmethod
    def _compute_loss(
        cls, points: np.ndarray, weights: np.ndarray, domain: Domain, width: Any
    ) -> float:
        if points.shape[1] > 1:
            # The squared norm of reflected components would cost 100 times more.
            domain = domain.drop_bounds()
        total = 0.0
        for fold in range(min(FOLD_COUNT, len(points))):
            held_out = slice(fold, None, FOLD_COUNT)
            others = np.delete(points, held_out, axis=0)
            train_weights = np.delete(weights, held_out)
            components = _make_tuning_components(
                others, train_weights, width, domain, KDE.cells_per_bandwidth // 2
            )
            components = _reflect_at_bounds(cls._adapt_widths(components, width, 1))
            mean = np.average(components.evaluate(points[held_out]), weights=weights[held_out])
            total += weights[held_out].sum() * (components.compute_squared_norm() - 2 * mean)
        return total


def _make_row_components(
    points: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, domain: Domain
) -> KernelSum:
    widths = np.tile(bandwidth, (len(points), 1))
    probabilities = weights / weights.sum()
    return KernelSum("gaussian", as_float_buffer(points), widths, probabilities, *domain.bounds)


def _make_tuning_components(
    points: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, domain: Domain, cells: int
) -> KernelSum:
    if points.shape[1] > 1:
        return _make_row_components(points, weights, bandwidth, domain)
    return bin_points(points, weights, bandwidth, domain, cells)


def _reflect_at_bounds(components: KernelSum) -> KernelSum:
    """Add the components' mirror images at the bounds, which removes the boundary bias.

    Images multiply with each column. Past a budget they are omitted, and the weights are
    renormalised.
    """
    if not components.is_bounded:
        return components
    count = len(components.weights)
    images = components
    budget = min(9 * count, 2 * count + 20_000)
    for axis in range(len(components.low)):
        parts = [(images.centers, images.widths, images.weights)]
        for bound in (components.low[axis], components.high[axis]):
            near = np.abs(images.centers[:, axis] - bound) < 5 * images.widths[:, axis]
            centers = images.centers[near]
            centers[:, axis] = 2 * bound - centers[:, axis]
            parts.append((centers, images.widths[near], images.weights[near]))
        centers, widths, weights = map(np.concatenate, zip(*parts, strict=True))
        if len(weights) <= budget:
            images = replace(components, centers=centers, widths=widths, weights=weights)
    return replace(images, weights=images.weights / images.masses.sum())

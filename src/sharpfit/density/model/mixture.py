"""The representation that every density estimator shares: a weighted sum of kernels in a box."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from sharpfit._core.threads import make_slices, map_threads
from sharpfit._core.validation import require
from sharpfit.density.model.evaluation import BLOCK_SIZE, accumulate_kernels, sum_kernel_cdfs
from sharpfit.density.model.gram import make_dictionary, sum_gram_rows
from sharpfit.density.model.kernels import (
    KERNELS,
    compute_box_probabilities,
    get_marginal_stds,
    sample_truncated_normal,
)
from sharpfit.density.multivariate.linalg import multiply_component_pairs, transform_normal_draws

_PAIRS_PER_TASK = 2**23
_COMPONENTS_PER_TASK = 2**15
# A small mixture is evaluated in small batches, one per thread; a large one in large sorted
# batches.
_MAX_SMALL_MIXTURE = 1024
_SMALL_BATCH = 2**13
_LARGE_BATCH = 2**18
_NO_WHITENING = np.empty((0, 1, 1))


def require_floats(name: str, values: object, *shapes: tuple[int, ...]) -> None:
    """Raise a ValueError unless `values` is a float64 array of one of the `shapes`, without NaN."""
    require(
        isinstance(values, np.ndarray)
        and values.dtype == np.float64
        and values.shape in shapes
        and not np.isnan(values).any(),
        f"{name} must be an array of floats of shape {shapes[0]}, without NaN.",
    )


def argsort_spatially(points: np.ndarray) -> np.ndarray:
    """Return a row order that makes each block of `points` compact, so most components skip it.

    The points are sorted into slabs along the first axis, and each slab recursively along the next.
    """
    order = np.argsort(points[:, 0])
    count, dimension = points.shape
    if dimension > 1 and count > BLOCK_SIZE:
        blocks_per_slab = int(np.ceil((count / BLOCK_SIZE) ** (1 - 1 / dimension)))
        for slab in make_slices(count, BLOCK_SIZE * blocks_per_slab):
            order[slab] = order[slab][argsort_spatially(points.take(order[slab], axis=0)[:, 1:])]
    return order


@dataclass(frozen=True, eq=False)
class KernelSum:
    """The function sum_i weights[i] * k_i(x) between `low` and `high`, and zero outside.

    Each k_i integrates to 1 over all of space. `centers` is (k, d). `widths` is (k, d) for axis-
    aligned kernels, or (k, d, d) Cholesky factors for full-covariance Gaussians.
    """

    kernel: str
    centers: np.ndarray
    widths: np.ndarray
    weights: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __post_init__(self) -> None:
        require(self.kernel in KERNELS, f"kernel must be in {list(KERNELS)}; got {self.kernel!r}.")
        count = np.size(self.weights)
        dimension = np.size(self.low)
        factor_shapes = [(count, dimension, dimension)] if self.kernel == "gaussian" else []
        require_floats("weights", self.weights, (count,))
        require_floats("centers", self.centers, (count, dimension))
        require_floats("widths", self.widths, (count, dimension), *factor_shapes)
        require_floats("low", self.low, (dimension,))
        require_floats("high", self.high, (dimension,))
        require(count and dimension, f"centers must not be empty; got shape {self.centers.shape}.")
        if not (self.low < self.high).all():
            raise ValueError(f"low must be below high; got {self.low}, {self.high}.")
        for name in ("centers", "widths", "weights"):
            require(np.isfinite(getattr(self, name)).all(), f"{name} must be finite.")
        require((self._diagonal > 0).all(), "widths must be positive.")

    @classmethod
    def from_masses(
        cls,
        centers: np.ndarray,
        widths: np.ndarray,
        masses: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        kernel: str = "gaussian",
    ) -> KernelSum:
        """Return components that integrate to `masses` inside the box."""
        unit = cls(kernel, centers, widths, np.ones(len(masses)), low, high)
        components = replace(unit, weights=masses / np.maximum(unit.masses, 1e-100))
        # Fill the cached property to avoid a second integration.
        vars(components)["masses"] = masses
        return components

    @property
    def is_full_covariance(self) -> bool:
        return self.widths.ndim == 3

    @property
    def _diagonal(self) -> np.ndarray:
        return np.linalg.diagonal(self.widths) if self.is_full_covariance else self.widths

    @cached_property
    def marginal_widths(self) -> np.ndarray:
        """The width of each component along each axis, of shape (k, d)."""
        return get_marginal_stds(self.widths) if self.is_full_covariance else self.widths

    @cached_property
    def _reference_widths(self) -> np.ndarray:
        """The diagonal of the kernel with the highest peak."""
        runs = make_slices(len(self.weights), _COMPONENTS_PER_TASK)
        parts = (self._diagonal[run] for run in runs)  # bounds the temporary arrays
        candidates = np.array([part[np.log(part).sum(axis=1).argmin()] for part in parts])
        return candidates[np.log(candidates).sum(axis=1).argmin()]

    @cached_property
    def log_unit(self) -> float:
        """The log of the unit of `evaluate_relative`, which is the highest peak of any kernel."""
        return float(np.log(KERNELS[self.kernel].peak / self._reference_widths).sum())

    @cached_property
    def _kernel_arguments(self) -> list[tuple]:
        """The arguments of `accumulate_kernels` for each slice of components, without copies."""
        gaussian_cutoff = 9.0 if len(self.low) <= 3 else 1000.0**0.5
        cutoff = {"gaussian": gaussian_cutoff, "cauchy": np.inf, "box": 1 + 1e-9}[self.kernel]
        whitening = _NO_WHITENING
        weights = self.weights
        if self.is_full_covariance:
            whitening = np.linalg.inv(self.widths)
            weights = weights * np.exp(np.log(self._reference_widths / self._diagonal).sum(axis=1))
        parts = self.centers, self.marginal_widths, whitening, weights
        arrays = list(map(as_float_buffer, parts))
        common = KERNELS[self.kernel].code, self._reference_widths, cutoff
        runs = make_slices(len(weights), _COMPONENTS_PER_TASK)
        return [(*(array[run] for array in arrays), *common) for run in runs]

    def map_batches(
        self,
        function: Callable[[np.ndarray, int | None], np.ndarray],
        points: np.ndarray,
        n_jobs: int | None,
    ) -> np.ndarray:
        """Apply a row-wise `function(batch, n_jobs)` to `points`, in bounded memory.

        For a small mixture the batches run in parallel. Otherwise `function` uses the threads.
        """
        if len(points) <= _SMALL_BATCH:
            return function(as_float_buffer(points), n_jobs)
        is_small = len(self.weights) <= _MAX_SMALL_MIXTURE
        values = np.empty(len(points))

        def fill_batch(part: slice) -> None:
            values[part] = function(as_float_buffer(points[part]), n_jobs)

        batches = make_slices(len(points), _SMALL_BATCH if is_small else _LARGE_BATCH)
        map_threads(fill_batch, batches, n_jobs if is_small else 1)
        return values

    def evaluate_batch(self, points: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return `evaluate_relative` at a float buffer of points, ignoring the box."""
        count, dimension = self.centers.shape
        sums = np.zeros(len(points))
        if len(points) <= BLOCK_SIZE and count <= _COMPONENTS_PER_TASK:
            accumulate_kernels(points, *self._kernel_arguments[0], sums)
            return sums
        should_sort = count > 50 * dimension**2 and dimension <= 3 and self.kernel != "cauchy"
        order = argsort_spatially(points) if should_sort else slice(None)
        ordered = points[order]

        def run_task(task: tuple[tuple, slice]) -> np.ndarray:
            arguments, part = task
            partial_sums = np.zeros(part.stop - part.start)
            accumulate_kernels(ordered[part], *arguments, partial_sums)
            return partial_sums

        pairs_per_block = BLOCK_SIZE * min(count, _COMPONENTS_PER_TASK) * dimension
        parts = make_slices(len(points), BLOCK_SIZE * (1 + _PAIRS_PER_TASK // pairs_per_block))
        tasks = list(product(self._kernel_arguments, parts))
        for group in make_slices(len(tasks), 1024):
            results = map_threads(run_task, tasks[group], n_jobs)
            for (_, part), result in zip(tasks[group], results, strict=True):
                sums[part] += result
        sums[order] = sums.copy()
        return sums

    def evaluate_relative(self, points: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """Return the sum at each point over exp(`log_unit`), which avoids underflow."""

        def evaluate_in_box(batch: np.ndarray, n_jobs: int | None) -> np.ndarray:
            sums = self.evaluate_batch(batch, n_jobs)
            if self.is_bounded:
                sums[is_outside(batch, self.low, self.high)] = 0.0
            return sums

        return self.map_batches(evaluate_in_box, points, n_jobs)

    def evaluate(self, points: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """Return the sum at each row of `points`."""
        return self.evaluate_relative(points, n_jobs) * np.exp(self.log_unit)

    @cached_property
    def _cdf_arguments(self) -> tuple:
        parts = self.centers[:, 0], self.marginal_widths[:, 0], self.weights
        box = float(self.low[0]), float(self.high[0])
        return KERNELS[self.kernel].code, *map(as_float_buffer, parts), *box

    def evaluate_antiderivative(self, x: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """Return an antiderivative of a univariate sum at `x`."""
        x = as_float_buffer(x)
        sums = np.empty(len(x))
        arguments = self._cdf_arguments
        size = 1 + 2**20 // len(self.weights)
        if len(x) <= size:
            sum_kernel_cdfs(x, *arguments, sums)
        else:
            tasks = make_slices(len(x), size)
            map_threads(
                lambda task: sum_kernel_cdfs(x[task], *arguments, sums[task]), tasks, n_jobs
            )
        return sums

    @cached_property
    def _cdf_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The probability (k, d) below and inside the box, for axis-aligned components."""
        cdf = KERNELS[self.kernel].cdf
        below = cdf((self.low - self.centers) / self.widths)
        return below, cdf((self.high - self.centers) / self.widths) - below

    @cached_property
    def masses(self) -> np.ndarray:
        """The integral of each weighted component over the box."""
        if not self.is_bounded:
            return self.weights
        if self.is_full_covariance:
            box = self.low, self.high
            return self.weights * compute_box_probabilities(self.centers, self.widths, *box, 2048)
        return self.weights * self._cdf_range[1].prod(axis=1)

    @cached_property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def take(self, keep: np.ndarray) -> KernelSum:
        parts = {name: getattr(self, name)[keep] for name in ("centers", "widths", "weights")}
        return replace(self, **parts)

    def transform_uniform(self, components: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Map `uniform` (n, d) to draws from the axis-aligned `components` (n,)."""
        if self.is_bounded:
            below, inside = (part.take(components, axis=0) for part in self._cdf_range)
            uniform = below + uniform * inside
        points = KERNELS[self.kernel].ppf(uniform)
        points *= self.widths.take(components, axis=0)
        points += self.centers.take(components, axis=0)
        return np.minimum(np.maximum(points, self.low), self.high)

    def draw(self, attempts: int, rng: np.random.Generator) -> np.ndarray:
        """Return at most `attempts` draws of a sum with positive weights, ordered by component."""
        max_weights, probabilities = self._proposal
        counts = rng.multinomial(attempts, probabilities / probabilities.sum())
        shape = (attempts, len(self.low))
        if not self.is_full_covariance and (self.is_bounded or self.kernel != "gaussian"):
            components = np.repeat(np.arange(len(counts)), counts)
            return self.transform_uniform(components, rng.random(shape))
        if self.is_full_covariance and not self.is_bounded:
            points = rng.standard_normal(shape)
            centers, factors = map(as_float_buffer, (self.centers, self.widths))
            transform_normal_draws(centers, factors, counts, points)
            return points
        centers, widths = (np.repeat(part, counts, axis=0) for part in (self.centers, self.widths))
        if not self.is_full_covariance:
            return centers + widths * rng.standard_normal(shape)
        box = self.low, self.high
        uniform = rng.random(shape)[:, None]
        standard, weights = sample_truncated_normal(centers, widths, *box, uniform)
        points = np.clip(centers + np.einsum("nij,nj->ni", widths, standard[:, :, 0]), *box)
        return points[rng.random(attempts) * np.repeat(max_weights, counts) < weights[:, 0]]

    @property
    def attempts_per_mass(self) -> float:
        """The expected attempts of `draw` per accepted draw, times the total mass."""
        return float(self._proposal[1].sum())

    @cached_property
    def _proposal(self) -> tuple[np.ndarray, np.ndarray]:
        """Each component's bound on the importance weights, and its proportion of the attempts.

        The bound 1 always holds, but would reject most draws of a component with little mass in the
        box.
        """
        inside = self.masses / self.weights
        max_weights = np.minimum(50 * inside, 1) if self.is_full_covariance else inside
        return max_weights, self.weights * max_weights

    def compute_squared_norm(self, n_jobs: int | None = 1) -> float:
        """Return the integral of the squared sum over the box."""
        count = len(self.weights)
        if self.is_full_covariance:
            return self._compute_full_squared_norm(n_jobs)
        code = KERNELS[self.kernel].code
        weights = as_float_buffer(self.weights)
        dictionary = make_dictionary(code, self.centers, self.widths, self.low, self.high)
        terms = map_threads(
            lambda task: sum_gram_rows(dictionary, weights, task.start, task.stop),
            make_slices(count, 1 + 2**21 // count),
            n_jobs,
        )
        return float(sum(terms))

    def _compute_full_squared_norm(self, n_jobs: int | None) -> float:
        unit = np.exp(np.log(self._diagonal).mean(axis=0))
        factors = self.widths / unit[:, None]
        centers = (self.centers - self.centers[0]) / unit
        components = as_float_buffer(self.weights), as_float_buffer(centers), factors @ factors.mT
        bounded_axes = np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high))
        box = [((bound - self.centers[0]) / unit)[bounded_axes] for bound in (self.low, self.high)]

        def sum_pairs(task: slice) -> float:
            terms, means, products = multiply_component_pairs(
                *components, bounded_axes, task.start, task.stop
            )
            return np.sum(terms * compute_box_probabilities(means, products, box[0], box[1], 128))

        tasks = make_slices(len(centers), 1 + 2**20 // (len(centers) * len(unit) ** 2))
        return float(sum(map_threads(sum_pairs, tasks, n_jobs)) * np.exp(-np.log(unit).sum()))


def is_outside(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return whether each row of `points` lies outside the box."""
    beyond = np.zeros(len(points), bool)
    for axis in np.flatnonzero(np.isfinite(low) | np.isfinite(high)):
        beyond |= (points[:, axis] < low[axis]) | (points[:, axis] > high[axis])
    return beyond


def as_float_buffer(values: np.ndarray) -> np.ndarray:
    """Return `values` as a writable C-contiguous float64 array, the only compiled signature."""
    flags = values.flags
    is_buffer = flags.c_contiguous and flags.writeable and values.dtype == np.float64
    return values if is_buffer else np.array(values, np.float64, order="C")

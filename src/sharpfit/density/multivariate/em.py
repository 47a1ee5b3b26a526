"""Mixtures of full-covariance Gaussians, fitted to weighted points by expectation-maximisation."""

from typing import NamedTuple

import numpy as np

from sharpfit._core.threads import ThreadPool, make_slices
from sharpfit.density.config import MULTIVARIATE
from sharpfit.density.model.evaluation import BLOCK_SIZE, run_e_step
from sharpfit.density.model.kernels import make_periodic_images
from sharpfit.density.multivariate.linalg import clip_parameters, prepare_components, run_m_step

# Work is points * components * columns. The split into tasks does not depend on the thread count.
_WORK_PER_TASK = 2**21
_MAX_TASKS = 32
_NO_FLOATS = np.empty(0)
_NO_LABELS = np.empty(0, np.int64)
_NO_MOMENTS = np.empty((0, 0, 0))


class Constraints(NamedTuple):
    """The `bounds` (2, d), the periods and their `starts`, the width limits and the threads."""

    bounds: np.ndarray
    starts: np.ndarray
    periods: np.ndarray
    min_width: np.ndarray
    max_width: np.ndarray
    workers: ThreadPool

    def clip_parameters(self, means: np.ndarray, covariances: np.ndarray) -> None:
        """Clip `means` (k, d) and `covariances` (k, d, d) in place."""
        clip_parameters(means, covariances, self.bounds, self.min_width, self.max_width)


class WeightedPoints(NamedTuple):
    """Points (n, d), their weights, and the log density of the outlier `background` at each."""

    x: np.ndarray
    weights: np.ndarray
    background: np.ndarray

    def take(self, rows: np.ndarray) -> WeightedPoints:
        return WeightedPoints(*(part[rows] for part in self))


class GaussianMixture(NamedTuple):
    """Each component's count of points inside the bounds, mean, covariance and prior covariance."""

    counts: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    priors: np.ndarray

    def take(self, components: np.ndarray) -> GaussianMixture:
        return GaussianMixture(*(part[components] for part in self))

    def scale_covariances(self, factor: float | np.ndarray) -> GaussianMixture:
        return self._replace(covariances=self.covariances * np.reshape(factor, (-1, 1, 1)))


def concatenate_mixtures(mixtures: list[GaussianMixture]) -> GaussianMixture:
    return GaussianMixture(*map(np.concatenate, zip(*mixtures, strict=True)))


class PreparedMixture:
    """A mixture as `run_e_step` takes it: whitened, truncated and with periodic images."""

    def __init__(
        self,
        mixture: GaussianMixture,
        constraints: Constraints,
        proportions: np.ndarray | None = None,
    ) -> None:
        self.mixture = mixture
        self.constraints = constraints
        proportions = mixture.counts / mixture.counts.sum() if proportions is None else proportions
        widths, whitening, log_heights, self.factors, self._sites = prepare_components(
            proportions, mixture.means, mixture.covariances, constraints.bounds
        )
        parts = [widths, whitening, log_heights]
        self.parents = np.arange(len(proportions))
        self.centers = mixture.means
        if np.count_nonzero(constraints.periods):
            self.parents, self.centers = make_periodic_images(
                mixture.means, 4 * widths, constraints.starts, constraints.periods
            )
            parts = [part[self.parents] for part in parts]
        self._components = (self.centers, *parts)

    def compute_log_densities(self, points: WeightedPoints) -> np.ndarray:
        result = np.empty(len(points.x))
        self._run_e_step(points, log_densities=result)
        return result

    def draw_images(self, points: WeightedPoints, rng: np.random.Generator) -> np.ndarray:
        """Draw an index into `centers` per point by responsibility, or -1 for the background."""
        labels = np.empty(len(points.x), np.int64)
        self._run_e_step(points, uniform=rng.random(len(labels)), labels=labels)
        return labels

    def compute_moments(self, points: WeightedPoints) -> tuple[float, np.ndarray]:
        """Return the log-likelihood, and each component's moments about its own mean."""
        results = self._run_e_step(points, with_moments=True)
        score, sums = results[0]
        for part_score, part_sums in results[1:]:
            score = score + part_score
            sums = sums + part_sums
        if len(sums) > len(self.factors):
            sums = np.add.reduceat(sums, np.flatnonzero(np.diff(self.parents, prepend=-1)))
        return score, sums

    def compute_group_moments(
        self, points: WeightedPoints, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `compute_moments`, for the separate mixtures in the `groups` of `run_e_step`."""
        sums = self._allocate_moments()
        outputs = (_NO_FLOATS, _NO_FLOATS, sums, _NO_LABELS)
        tasks = min(1 + 64 * points.x.size // _WORK_PER_TASK, _MAX_TASKS)
        scores = self.constraints.workers.map(
            lambda part: run_e_step(*points, groups[part], *self._components, *outputs),
            make_slices(len(groups), -(-len(groups) // tasks)),
        )
        return np.concatenate(scores), sums

    def _allocate_moments(self) -> np.ndarray:
        count, dimension = self.centers.shape
        return np.zeros((count, dimension + 1, dimension + 1))

    def _run_e_step(
        self,
        points: WeightedPoints,
        uniform: np.ndarray = _NO_FLOATS,
        log_densities: np.ndarray = _NO_FLOATS,
        labels: np.ndarray = _NO_LABELS,
        with_moments: bool = False,
    ) -> list[tuple[float, np.ndarray]]:
        def run_task(part: slice) -> tuple[float, np.ndarray]:
            group = np.array([[part.start, part.stop, 0, len(self.centers)]])
            sums = self._allocate_moments() if with_moments else _NO_MOMENTS
            scores = run_e_step(
                *points, group, *self._components, uniform, log_densities, sums, labels
            )
            return scores[0], sums

        count = len(points.x)
        size = max(_WORK_PER_TASK // (self.centers.size + 32), count // _MAX_TASKS)
        if count <= size:
            return [run_task(slice(0, count))]
        parts = make_slices(count, BLOCK_SIZE * (1 + size // BLOCK_SIZE))
        return self.constraints.workers.map(run_task, parts)

    def run_m_step(self, sums: np.ndarray) -> GaussianMixture:
        """Return the mixture after the M-step, from the components' moments."""
        means = self.mixture.means.copy()
        covariances = self.mixture.covariances.copy()
        priors = self.mixture.priors
        counts = np.empty(len(means))
        strength = MULTIVARIATE.prior_strength * (means.shape[1] + 2)
        bounds = self.constraints.bounds
        run_m_step(sums, self._sites, priors, strength, bounds, counts, means, covariances)
        self.constraints.clip_parameters(means, covariances)
        return GaussianMixture(counts, means, covariances, priors)


def run_em(
    points: WeightedPoints, mixture: GaussianMixture, constraints: Constraints, step_count: int
) -> GaussianMixture:
    """Run at most `step_count` EM steps, and drop components with less than half a point."""
    log_likelihood = -np.inf
    for _ in range(step_count):
        prepared = PreparedMixture(mixture, constraints)
        previous = log_likelihood
        log_likelihood, sums = prepared.compute_moments(points)
        mixture = prepared.run_m_step(sums)
        if mixture.counts.min() < 0.5:
            mixture = mixture.take(mixture.counts >= min(0.5, mixture.counts.max()))
        if log_likelihood - previous < MULTIVARIATE.min_gain_per_component * len(mixture.counts):
            break
    return mixture


def clip_mixture(mixture: GaussianMixture, constraints: Constraints) -> GaussianMixture:
    """Return the mixture with its means and covariances clipped to `constraints`."""
    means = mixture.means.copy()
    covariances = mixture.covariances.copy()
    constraints.clip_parameters(means, covariances)
    return mixture._replace(means=means, covariances=covariances)

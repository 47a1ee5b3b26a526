"""Grows a Gaussian mixture from one component, by splitting those that gain most likelihood."""

import numpy as np

from sharpfit.density.config import MULTIVARIATE
from sharpfit.density.multivariate.em import (
    Constraints,
    GaussianMixture,
    PreparedMixture,
    WeightedPoints,
    clip_mixture,
    concatenate_mixtures,
)


def fit_single_component(
    points: WeightedPoints, constraints: Constraints, shrinkage: float
) -> GaussianMixture:
    """Fit one Gaussian to `points`, with its correlations multiplied by 1 - `shrinkage`."""
    # Distant outliers would dominate the moments.
    x = np.clip(points.x, -1e3, 1e3)
    proportions = points.weights / points.weights.sum()
    for axis in np.flatnonzero(constraints.periods):
        frequency = 2 * np.pi / constraints.periods[axis]
        phases = np.exp(1j * frequency * x[:, axis])
        mean_angle = np.angle(np.sum(proportions * phases))
        x[:, axis] = (mean_angle + np.angle(phases * np.exp(-1j * mean_angle))) / frequency
    mean = np.einsum("n,ni->i", proportions, x)
    covariance = np.einsum("ni,nj->ij", (x - mean) * proportions[:, None], x - mean)
    covariance *= np.maximum(np.eye(len(mean)), 1 - shrinkage)
    covariance += np.diag(np.diag(covariance) == 0)
    parts = (points.weights.sum(), mean, covariance, covariance)
    component = clip_mixture(GaussianMixture(*(part[None] for part in parts)), constraints)
    return component._replace(priors=component.covariances)


def split_components(
    points: WeightedPoints,
    mixture: GaussianMixture,
    constraints: Constraints,
    rng: np.random.Generator,
) -> GaussianMixture:
    """Fit several split proposals of every component on its own points, and keep the best."""
    count = len(mixture.counts)
    prepared = PreparedMixture(mixture, constraints)
    assigned, labels = _assign_points(points, prepared, rng)
    starts = np.searchsorted(labels, np.arange(count + 1))
    unwrapped = constraints._replace(periods=0 * constraints.periods)

    # All proposals are fitted at once. A group is two children, or at the end the unsplit
    # component.
    halves = _propose_splits(prepared, rng)
    proposals = concatenate_mixtures([halves, mixture])
    proposal_count = len(halves.counts) // (2 * count)
    sizes = np.repeat([2, 1], [proposal_count * count, count])
    ends = np.cumsum(sizes)
    ranges = np.tile([starts[:-1], starts[1:]], proposal_count + 1)
    groups = np.column_stack([*ranges, ends - sizes, ends])
    for _ in range(MULTIVARIATE.proposal_steps):
        group_counts = np.repeat(np.add.reduceat(proposals.counts, ends - sizes), sizes)
        step = PreparedMixture(proposals, unwrapped, proposals.counts / group_counts)
        scores, sums = step.compute_group_moments(assigned, groups)
        proposals = step.run_m_step(sums)
    scores = scores.reshape(proposal_count + 1, count)
    gains = scores[:-1].max(axis=0) - scores[-1]
    split_fraction = MULTIVARIATE.split_fractions[points.x.shape[1] > 3]
    parents = np.argsort(-gains)[: max(1, round(split_fraction * count))]
    pairs = 2 * (count * scores[:-1].argmax(axis=0)[parents] + parents)
    children = proposals.take(np.concatenate([pairs, pairs + 1]))
    others = mixture.take(np.delete(np.arange(count), parents))
    return concatenate_mixtures([others, children._replace(priors=children.covariances)])


def _assign_points(
    points: WeightedPoints, prepared: PreparedMixture, rng: np.random.Generator
) -> tuple[WeightedPoints, np.ndarray]:
    """Return a bounded number of points per component, unwrapped and sorted, with their labels.

    Labels are drawn by responsibility, because the most likely label would truncate each component.
    """
    images = prepared.draw_images(points, rng)
    labels = np.where(images < 0, -1, prepared.parents[images])
    max_rows = MULTIVARIATE.proposal_rows_per_column * points.x.shape[1]
    keep_probability = np.minimum(max_rows / np.maximum(np.bincount(labels + 1), 1), 1)[labels + 1]
    rows = np.flatnonzero((labels >= 0) & (rng.random(len(labels)) < keep_probability))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    shifts = (prepared.mixture.means[prepared.parents] - prepared.centers)[images[rows]]
    x, weights, background = points.take(rows)
    return WeightedPoints(x + shifts, weights / keep_probability[rows], background), labels[rows]


def _propose_splits(prepared: PreparedMixture, rng: np.random.Generator) -> GaussianMixture:
    """Split each component by scale, and along its principal axis, a column and a random vector."""
    mixture = prepared.mixture
    count, dimension = mixture.means.shape
    values, vectors = np.linalg.eigh(mixture.covariances)
    components = np.arange(count)
    column = rng.integers(dimension, size=count)
    along_column = mixture.covariances[components, column]
    standard = rng.standard_normal((count, dimension, 1))
    directions = [
        vectors[:, :, -1] * np.sqrt(values[:, -1:]),
        along_column / np.sqrt(along_column[components, column])[:, None],
        (prepared.factors @ (standard / np.linalg.norm(standard, axis=1, keepdims=True)))[:, :, 0],
    ]
    children = mixture.take(np.repeat(components, 2))
    sides = np.tile([-1.0, 1.0], count)[:, None]
    children = children._replace(counts=children.counts / 2)
    proposals = [children.scale_covariances(np.exp(sides / np.sqrt(dimension)))]
    for direction in directions:
        offsets = 0.75 * sides * np.repeat(direction, 2, axis=0)
        covariances = children.covariances - offsets[:, :, None] * offsets[:, None, :]
        proposals.append(children._replace(means=children.means + offsets, covariances=covariances))
    halves = clip_mixture(concatenate_mixtures(proposals), prepared.constraints)
    return halves._replace(priors=halves.covariances)

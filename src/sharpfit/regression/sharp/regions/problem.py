"""The region problem of one set of rows: from settings to a `RegionMap`, and its selection bias."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sharpfit._core.threads import map_threads
from sharpfit.regression.regions import label_regions_by_weight
from sharpfit.regression.sample import aggregate_by_node
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.metric.metric import Metric, find_principal_axes
from sharpfit.regression.sharp.preprocessing.rows import ModelStructure, TrainingRows
from sharpfit.regression.sharp.regions.graph import RegionGraph
from sharpfit.regression.sharp.regions.partition import Partitioner
from sharpfit.regression.sharp.regions.region_map import RegionMap

_INTERPOLATION_NEIGHBORS = 16
_BOOTSTRAP_REGIONS = 32
_BOOTSTRAP_NODES = 40_000
# The ridge penalty on a region's log rate or log odds, in observed events.
_PRIOR_EVENTS = 0.1


class RegionSettings(NamedTuple):
    neighbor_count: int
    #: The fused-lasso penalty, for the scaled target.
    alpha: float
    region_count: int
    border_cost: float = 0.0
    #: How many times the values are averaged over neighbours, which softens the borders.
    diffusion_steps: int = 0
    #: The fraction of each region's offset that is kept. The field models the remainder.
    refit: float = 1.0
    #: Whether the regions are constant about a broad smooth surface that is fitted with them.
    has_background: bool = False


class RegionRequest(NamedTuple):
    """The user's parameters. None leaves one to the search."""

    neighbor_counts: np.ndarray | None
    alphas: np.ndarray | None
    region_count: int | None
    #: As a fraction of all rows, so that it applies to a fold too.
    min_size_fraction: float | None


class RegionProblem:
    """The working residuals of `rows` about `link_value`, on the neighbour graph of `metric`."""

    def __init__(
        self,
        rows: TrainingRows,
        link_value: np.ndarray,
        structure: ModelStructure,
        metric: Metric,
        settings: RegionSettings,
        request: RegionRequest,
    ) -> None:
        self._rows = rows
        self._link_value = link_value
        self._structure = structure
        self.prior_weight = _PRIOR_EVENTS * structure.min_dispersion
        self._is_count_required = request.region_count is not None
        points = metric.embed(rows.table)
        topology = structure.topology
        self.graph = graph = (
            topology.build_graph(points, settings.neighbor_count, rows.table)
            if topology
            else RegionGraph(points, settings.neighbor_count)
        )
        count = len(graph.points)
        self.residual, weight = structure.family.linearize(rows.y, rows.weight, link_value)
        means, totals = aggregate_by_node(graph.node, self.residual, weight, count)
        if request.min_size_fraction is not None:
            sizes = np.bincount(graph.node, rows.multiplicity)
            min_size = request.min_size_fraction * float(sizes.sum()) * (1 - 1e-9)
        else:
            # Rows at one site share its own effect, so they count as two at most.
            sizes = np.minimum(
                np.bincount(graph.node, rows.observations), 2 / np.bincount(graph.site)[graph.site]
            )
            min_size = max(CONFIG.min_region_nodes, CONFIG.min_region_fraction * sizes.sum())
            if request.region_count:
                mean_size = sizes.sum() / request.region_count
                min_size = min(max(min_size, mean_size / 10), mean_size / 4)
        self._has_default_floor = request.min_size_fraction is None
        basis = None
        if settings.has_background:
            std = np.sqrt(np.average(means**2, weights=totals))
            # A term of the trend may have absorbed part of a jump, so its size is fitted again.
            trend = aggregate_by_node(graph.node, link_value - link_value.mean(), weight, count)[0]
            basis = np.column_stack([std * _make_smooth_basis(graph.points), trend])
        self.partitioner = Partitioner(
            graph, means, totals + 1e-30, sizes, min_size, structure.n_jobs, basis
        )
        zeros = np.zeros(count)
        visibility = topology.find_visibility(rows.table, graph.node) if topology else None
        self.empty_map = RegionMap(
            metric,
            graph.points,
            zeros.astype(np.int64),
            zeros,
            _INTERPOLATION_NEIGHBORS,
            visibility,
        )

    def find_labels(
        self, settings: RegionSettings, partitioner: Partitioner | None = None
    ) -> np.ndarray:
        """Return each node's region."""
        partitioner = partitioner or self.partitioner
        count = settings.region_count
        # A required count needs enough pieces, so the penalty and then a default floor give way.
        for alpha in settings.alpha * np.array([1, 0.25, 0.05, 0]):
            (label,) = partitioner.merge(partitioner.fuse(alpha), [count])
            if label.max() + 1 == count or not self._is_count_required:
                break
        else:
            if self._has_default_floor and partitioner.min_size:
                partitioner.min_size = 0
                return self.find_labels(settings, partitioner)
            label = partitioner.split_evenly(count)
        return partitioner.refine(label, settings.border_cost)

    def diffuse_values(self, values: np.ndarray, step_counts: list[int]) -> Iterator[np.ndarray]:
        """Yield `values` after each of the increasing numbers of diffusion steps."""
        for steps in np.diff([0, *step_counts]):
            for _ in range(steps):
                values = self.graph.diffusion @ values
            yield values

    def build_map(self, settings: RegionSettings) -> RegionMap:
        rows = self._rows
        node = self.graph.node
        label = self.find_labels(settings)
        if not self._is_count_required:
            # Other rows chose the count, so these may have a border with no jump.
            label = self.partitioner.merge_similar(
                label, CONFIG.border_penalty * np.log(len(label))
            )
        label = label_regions_by_weight(label.astype(np.uint32), np.bincount(node, rows.weight))
        family = self._structure.family
        center = float(np.average(self._link_value, weights=rows.weight))
        smooth = self.partitioner.fit_levels(label)[1][node]
        smooth -= np.average(smooth, weights=rows.weight)
        link_value = self._link_value + family.to_link_step(smooth, center, CONFIG.min_field_ratio)
        offsets = family.fit_offsets(
            rows.y, rows.weight, link_value, label[node], self.prior_weight
        )
        # A row near a border may belong to either side, so means are blended, not link values.
        means = family.invert_link(center + settings.refit * offsets[label])
        (means,) = self.diffuse_values(means, [settings.diffusion_steps])
        values = family.apply_link(means) - center
        return replace(self.empty_map, labels=label, values=values)

    def estimate_selection_bias(self, settings: RegionSettings, signal: np.ndarray) -> float:
        """Return the factor by which choosing regions from the data inflates their means' variance.

        It is a parametric bootstrap: regions are found again in `signal` plus new noise, and the
        mean of that noise in each is compared with its variance in a region fixed beforehand.
        """
        original = self.partitioner
        weight = original.weight
        rng = np.random.default_rng(0)
        count = min(_BOOTSTRAP_REGIONS // settings.region_count, _BOOTSTRAP_NODES // len(weight))

        def compute_squares(noise: np.ndarray) -> np.ndarray:
            means = signal + original.noise_variance**0.5 * noise
            replicate = Partitioner(self.graph, means, weight, original.sizes, original.min_size)
            label = self.find_labels(settings, replicate)
            return np.bincount(label, weight * noise) ** 2 / np.bincount(label, weight)

        noises = rng.normal(size=(max(count, 2), len(weight))) / np.sqrt(weight)
        squares = map_threads(compute_squares, noises, self._structure.n_jobs)
        return max(1.0, float(np.concatenate(squares).mean()))


def _make_smooth_basis(points: np.ndarray) -> np.ndarray:
    """Return Nyström's features of a broad Gaussian kernel. `points` must be in spatial order."""
    from scipy.spatial.distance import cdist

    lengths, axes = find_principal_axes(points)
    points = points @ axes.T / (np.maximum(lengths, lengths[:2].min()) + 1e-300)
    count = CONFIG.background_centers[points.shape[1] > 1]
    centers = points[(np.arange(1, 2 * count, 2) * len(points)) // (2 * count)]
    squares = cdist(centers, centers, "sqeuclidean")
    width = CONFIG.background_width**2 * np.median(np.sort(squares)[:, 1]) + 1e-300
    eigenvalues, vectors = np.linalg.eigh(np.exp(-squares / width / 2))
    kernel = np.exp(-cdist(points, centers, "sqeuclidean") / width / 2)
    return kernel @ (vectors / np.sqrt(eigenvalues + 1e-6))

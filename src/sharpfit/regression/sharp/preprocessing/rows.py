"""The rows that a stage of the fit learns from, and the structure that all stages share."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sharpfit._core.threads import make_slices
from sharpfit.neighbors.index import PointIndex
from sharpfit.regression.sample import SortedSample
from sharpfit.regression.sharp.families import Family
from sharpfit.regression.sharp.preprocessing.transforms import (
    CoordinateTransform,
    FeatureTransform,
)

if TYPE_CHECKING:
    from sharpfit.regression.sharp.spatial.topology import Topology

_BLOCK_QUERIES = 2048


class TrainingRows(NamedTuple):
    """Distinct rows in sorted order. The target and the weights are scaled to about one."""

    table: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    #: The number of independent observations behind each row.
    observations: np.ndarray
    #: The number of the user's rows behind each row.
    multiplicity: np.ndarray
    #: Each row's index among all distinct rows.
    row_id: np.ndarray
    #: Rows with the same label are not independent, and share a fold.
    unit: np.ndarray

    def take(self, indices: np.ndarray) -> TrainingRows:
        return TrainingRows(*(array[indices] for array in self))

    def take_fraction(self, fraction: np.ndarray) -> TrainingRows:
        """Keep `fraction` of each row's weight, and drop the rows that keep none."""
        indices = np.flatnonzero(fraction)
        rows = self.take(indices)
        kept = fraction[indices]
        return rows._replace(
            weight=rows.weight * kept,
            observations=rows.observations * kept,
            multiplicity=rows.multiplicity * kept,
        )

    def subsample(self, max_rows: int) -> TrainingRows:
        return self.take(subsample_indices(len(self.y), max_rows))


class Fold(NamedTuple):
    train: TrainingRows
    test: TrainingRows


@dataclass(frozen=True, eq=False)
class ModelStructure:
    """Which columns enter which part of the model, and under which constraints."""

    family: Family
    #: The `trend` parameter.
    trend: str
    metric_transforms: tuple[FeatureTransform, ...]
    trend_transforms: tuple[FeatureTransform, ...]
    interaction_transforms: tuple[FeatureTransform, ...]
    #: For each column: 1 or -1 if the prediction must rise or fall with it, otherwise 0.
    monotonic: np.ndarray
    extrapolated_columns: tuple[int, ...]
    #: A lower bound on the noise variance at unit weight that the family implies.
    min_dispersion: float
    #: The number of distinct rows in the whole table.
    row_count: int
    n_jobs: int | None
    #: The map's areas and barriers, if it has any.
    topology: Topology | None = None
    #: Whether folds hold out whole sites of several rows, although new rows may be at known sites.
    has_sites: bool = False
    #: The oblique directions found so far, by a hash of their rows. Copies of a structure share it.
    direction_cache: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def coordinate_transform(self) -> CoordinateTransform | None:
        matches = (it for it in self.metric_transforms if isinstance(it, CoordinateTransform))
        return next(matches, None)


def subsample_indices(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` sorted indices below `count`, drawn with a fixed seed."""
    if count <= max_count:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, max_count, replace=False))


def merge_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct points in a seeded random order, and each row's index among them.

    Every prefix of the result is then a random subset.
    """
    ones = np.ones(len(points))
    sample = SortedSample.from_rows(points, ones, ones)
    shuffle = np.random.default_rng(0).permutation(len(sample.first_row)).astype(np.uint32)
    node = np.empty(len(points), np.uint32)
    node[sample.source_row] = shuffle[sample.node]
    source_row = np.empty(len(shuffle), np.int64)
    source_row[shuffle] = sample.source_row[sample.first_row]
    return points[source_row], node


def find_neighbors(index: PointIndex, queries: np.ndarray, count: int) -> np.ndarray:
    """Return the (n_queries, count) nearest points, as indices of the points given to `index`.

    `queries` are points, or nodes of `index`. There are fewer columns if the index is too small.
    """
    lists = index.find_nearest(queries, count)
    count = min(count, len(index) - (queries.ndim == 1))
    nodes = lists.node[lists.start[:-1, None] + np.arange(count)]
    return index.order.take(nodes).astype(np.uint32, copy=False)


def group_nearby_queries(index: PointIndex, queries: np.ndarray) -> list[np.ndarray]:
    """Return the indices of blocks of nearby `queries`, which are searched faster together."""
    order = index.argsort_by_leaf(queries)
    return [order[block] for block in make_slices(len(order), _BLOCK_QUERIES)]

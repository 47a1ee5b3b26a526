"""Turns the user's rows into distinct, sorted rows, and assigns those to folds."""

from typing import Any

import numpy as np

from sharpfit.neighbors.duplicates import mark_run_starts
from sharpfit.regression.sample import SortedSample
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.metric.metric import make_isotropic_metric
from sharpfit.regression.sharp.preprocessing.rows import (
    Fold,
    ModelStructure,
    TrainingRows,
    subsample_indices,
)
from sharpfit.regression.sharp.preprocessing.target import Target
from sharpfit.regression.sharp.preprocessing.transforms import (
    CoordinateTransform,
    NumericTransform,
)
from sharpfit.regression.sharp.regions.graph import RegionGraph
from sharpfit.regression.splits import count_repeats, make_splits, number_groups, subsample_split

# Values count as equal if they differ by less than this fraction of the rows' spacing in a plane.
_TIE_TOLERANCE = 1e-4
_SITE_NEIGHBORS = 5
_MAX_SITE_ROWS = 200_000


class Dataset:
    """The rows of positive weight, sorted, with identical ones merged.

    Attributes
    ----------
    rows : TrainingRows
        `y` is the unscaled rate, and `weight` has mean 1.
    source_row : ndarray
        The user's first row for each of `rows`.
    """

    def __init__(self, table: np.ndarray, target: Target) -> None:
        self._target = target
        keys = np.where(np.isnan(table), np.inf, table)
        self._sample = sample = SortedSample.from_rows(keys, target.rate, target.weight)
        del keys
        exposure = target.exposure[sample.source_row]
        is_first = mark_run_starts(sample.node, sample.y, exposure)
        self._first = np.flatnonzero(is_first)
        self._distinct_index = np.cumsum(is_first) - 1
        self.source_row = sample.source_row[self._first]
        self.weight = weight = np.add.reduceat(sample.weight, self._first)
        self.weight_unit = float(weight.mean())
        self._repeats = count_repeats(sample, sample.weight / exposure)
        observations = np.ones(len(weight))
        if self._repeats is not None:
            equal = (np.cumsum(mark_run_starts(sample.node, sample.y)) - 1)[self._first]
            observations = (self._repeats / np.bincount(equal))[equal]
        # Single precision makes the relative weights identical in any units.
        weight = np.maximum((weight / self.weight_unit).astype(np.float32), 1e-30).astype(float)
        multiplicity = np.diff(np.append(self._first, len(is_first))).astype(float)
        row_id = np.arange(len(weight))
        self.rows = TrainingRows(
            table[self.source_row],
            sample.y[self._first],
            weight,
            observations,
            multiplicity,
            row_id,
            row_id,
        )

    def to_user_rows(self, values: np.ndarray, fill_value: Any) -> np.ndarray:
        """Expand a value for each distinct row to the user's rows."""
        result = np.full(len(self._target.y), fill_value)
        result[self._sample.source_row] = values[self._distinct_index]
        return result

    def split_rows(
        self, units: np.ndarray, cv: Any, X: Any, groups: Any
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the fraction of each distinct row that each fold trains on and holds out."""
        sample = self._sample
        units = units[self._distinct_index]
        data = (X, self._target.y, groups)
        splits = make_splits(sample, self._repeats, cv, data, CONFIG.max_held_out_rows, units)
        result = []
        for split in splits:
            train, test = (
                (np.add.reduceat(part * sample.weight, self._first) / self.weight).astype(
                    np.float32
                )
                for part in subsample_split(split, sample, CONFIG.max_fold_nodes)
            )
            result.append((train, test))
        return result

    def label_units(self, structure: ModelStructure, groups: np.ndarray | None) -> np.ndarray:
        """Label the rows that must share a fold: a group, a site, or near-identical features.

        If no column is continuous, new rows repeat the features of old ones, so rows are dealt
        singly.
        """
        if groups is not None:
            return number_groups(groups, len(self._target.y))[self.source_row]
        if self._repeats is not None:
            return self.rows.row_id
        keys = np.where(np.isnan(self.rows.table), np.inf, self.rows.table)
        is_continuous = False
        for transform in {*structure.metric_transforms, *structure.trend_transforms}:
            for column in (
                transform.columns
                if isinstance(transform, NumericTransform | CoordinateTransform)
                else ()
            ):
                distinct, index = np.unique(keys[:, column], return_inverse=True)
                quartiles = np.quantile(distinct[np.isfinite(distinct)], [0.25, 0.75])
                is_new = (
                    np.diff(distinct) > _TIE_TOLERANCE * np.ptp(quartiles) / len(distinct) ** 0.5
                )
                keys[:, column] = np.append(0, np.cumsum(is_new))[index]
                is_continuous |= is_new.sum() >= CONFIG.max_discrete_values
        if not is_continuous:
            return self.rows.row_id
        sample = SortedSample.from_rows(keys, self.rows.weight, self.rows.weight)
        units = np.empty(len(keys), np.int64)
        units[sample.source_row] = sample.node
        sites = self._label_sites(structure)
        return sites if sites.max() < units.max() / 2 else units

    def _label_sites(self, structure: ModelStructure) -> np.ndarray:
        """Label the tight clusters of a map. Rows are their own sites if they form none."""
        transforms = [
            it
            for it in structure.metric_transforms
            if isinstance(it, NumericTransform) and it.distinct_count > CONFIG.max_discrete_values
        ]
        coordinates = structure.coordinate_transform
        if not (coordinates or 2 <= len(transforms) <= 3) or len(self.weight) > _MAX_SITE_ROWS:
            return self.rows.row_id
        metric = make_isotropic_metric([coordinates] if coordinates else transforms)
        graph = RegionGraph(metric.embed(self.rows.table), _SITE_NEIGHBORS)
        if graph.site.max() < len(graph.site):
            return self.rows.row_id
        return np.unique(graph.site, return_inverse=True)[1][graph.node]


def make_folds(rows: TrainingRows, splits: list[tuple[np.ndarray, np.ndarray]]) -> list[Fold]:
    folds = []
    for train, test in splits:
        held_out = np.flatnonzero(test)
        kept = held_out[subsample_indices(len(held_out), 4 * CONFIG.max_held_out_rows)]
        folds.append(Fold(rows.take_fraction(train), rows.take(kept).take_fraction(test[kept])))
    return folds

"""The fitted interactions: an ensemble of regression trees, stored as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sharpfit._core.jit import jit
from sharpfit._core.threads import make_slices, map_threads
from sharpfit._core.validation import require
from sharpfit.neighbors.metric_transform import compute_phase

#: The bin of a missing value or an unseen level.
MISSING_BIN = 255
_MAX_TREE_NODES = 256
_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class BinnedFeature:
    """Maps one column to bins numbered from 0."""

    column: int
    #: A positive period replaces the column with its phase.
    period: float
    #: If not empty, the column holds codes, and each code is replaced with its entry.
    level_scores: np.ndarray
    #: The increasing bounds between the bins.
    thresholds: np.ndarray

    def __post_init__(self) -> None:
        require(
            len(self.thresholds) < MISSING_BIN and 0 <= self.period < np.inf,
            "invalid binned feature",
        )

    def extract_values(self, table: np.ndarray) -> np.ndarray:
        values = table[:, self.column]
        if len(self.level_scores):
            is_known = (values >= 0) & (values < len(self.level_scores))
            return self.level_scores[np.where(is_known, values, 0).astype(np.int64)] * is_known
        return compute_phase(values, self.period) if self.period else values

    def assign_bins(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), MISSING_BIN, np.searchsorted(self.thresholds, values))


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """Trees in one array of nodes. A tree's value is that of its leaf minus that of its root."""

    features: tuple[BinnedFeature, ...]
    roots: np.ndarray
    #: Shape (n_nodes, 5): the feature, the last bin that goes left, the left child, the right
    #: child, and the child for `MISSING_BIN`. Children follow their parent; a leaf's are 0.
    splits: np.ndarray
    #: The weighted mean of the leaves below each node.
    values: np.ndarray

    def __post_init__(self) -> None:
        count = len(self.values)
        require(self.splits.shape == (count, 5), "the trees' `splits` has the wrong shape")
        require(np.isfinite(self.values).all(), "the trees' `values` are not finite")
        bounds = np.append(self.roots, count).astype(np.int64)
        sizes = np.diff(bounds)
        is_valid = bounds[0] == 0 and ((sizes > 0) & (sizes <= _MAX_TREE_NODES)).all()
        require(is_valid, "`roots` is out of range")
        is_split = self.splits[:, 2] != 0
        children = self.splits[is_split, 2:]
        is_later = children > np.flatnonzero(is_split)[:, None]
        is_inside = children < np.repeat(bounds[1:], sizes)[is_split, None]
        require((is_later & is_inside).all(), "a tree's child is out of range")
        feature = self.splits[is_split, 0]
        require(((feature >= 0) & (feature < len(self.features))).all(), "bad split feature")

    def predict(self, table: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        result = np.zeros(len(table))
        if not len(self.roots):
            return result

        def predict_block(rows: slice) -> None:
            bins = bin_table(self.features, table[rows])
            add_tree_values(bins, self.roots, self.splits, self.values, result[rows])

        map_threads(predict_block, make_slices(len(table), _BLOCK_ROWS), n_jobs)
        return result

    def compute_terms(self, table: np.ndarray) -> np.ndarray:
        """Attribute the change of value at each split to the split's column (Saabas, 2014)."""
        terms = np.zeros(table.shape)
        columns = np.array([feature.column for feature in self.features], np.int64)
        for rows in make_slices(len(table), _BLOCK_ROWS) if len(self.roots) else []:
            bins = bin_table(self.features, table[rows])
            _add_path_terms(bins, self.roots, self.splits, self.values, columns, terms[rows])
        return terms


def combine_ensembles(ensembles: Sequence[TreeEnsemble], factors: Sequence[float]) -> TreeEnsemble:
    """Return the sum of `ensembles`, each multiplied by its factor."""
    features: list[BinnedFeature] = []
    roots = [np.empty(0, np.int32)]
    splits = [np.empty((0, 5), np.int32)]
    values = [np.empty(0)]
    for ensemble, factor in zip(ensembles, factors, strict=True):
        start = sum(map(len, values))
        shift = np.array([len(features), 0, start, start, start], np.int32)
        splits.append(ensemble.splits + shift * (ensemble.splits[:, 2:3] != 0))
        roots.append(ensemble.roots + np.int32(start))
        values.append(factor * ensemble.values)
        features += ensemble.features
    return TreeEnsemble((*features,), np.concatenate(roots), np.vstack(splits), np.hstack(values))


def bin_table(features: Sequence[BinnedFeature], table: np.ndarray) -> np.ndarray:
    """Return the (n_features, n_rows) bins."""
    bins = np.empty((len(features), len(table)), np.uint8)
    for index, feature in enumerate(features):
        bins[index] = feature.assign_bins(feature.extract_values(table))
    return bins


def add_tree_values(
    bins: np.ndarray, roots: np.ndarray, splits: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """Add the trees' values to `out`, for the rows of `bins`."""
    _add_leaf_values(bins, roots, splits, values, np.empty(len(out), np.uint8), out)


@jit(_nrt=False)
def _add_leaf_values(
    bins: np.ndarray,
    roots: np.ndarray,
    splits: np.ndarray,
    values: np.ndarray,
    node: np.ndarray,
    out: np.ndarray,
) -> None:
    """Shapes: bins (p, n), roots (t,), splits (m, 5), values (m,), node and out (n,).

    Every split visits all rows. A row's node within its tree takes one byte, so this vectorises.
    """
    for tree in range(len(roots)):
        root = roots[tree]
        for row in range(len(out)):
            node[row] = 0
        for parent in range(root, roots[tree + 1] if tree + 1 < len(roots) else len(values)):
            if not splits[parent, 2]:
                continue
            column = bins[splits[parent, 0]]
            current = np.uint8(parent - root)
            threshold = np.uint8(splits[parent, 1])
            left = np.uint8(splits[parent, 2] - root)
            right = np.uint8(splits[parent, 3] - root)
            missing = np.uint8(splits[parent, 4] - root)
            for row in range(len(out)):
                child = right if column[row] > threshold else left
                child = missing if column[row] == MISSING_BIN else child
                node[row] = child if node[row] == current else node[row]
        leaves = values[root:]
        for row in range(len(out)):
            out[row] += leaves[node[row]] - leaves[0]


@jit(_nrt=False)
def _add_path_terms(
    bins: np.ndarray,
    roots: np.ndarray,
    splits: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Shapes as in `_add_leaf_values`, with columns (p,) and out (n, n_columns)."""
    for root in roots:
        for row in range(len(out)):
            node = root
            while splits[node, 2]:
                value = bins[splits[node, 0], row]
                child = splits[node, 2 + (value > splits[node, 1]) + (value == MISSING_BIN)]
                out[row, columns[splits[node, 0]]] += values[child] - values[node]
                node = child

"""Boosts scikit-learn's histogram trees on what the other parts of the model leave.

Its tree grower is called directly, because `HistGradientBoostingRegressor` takes no offset. The
grower runs on one thread, so OpenMP starts no pool that a fork could break.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sharpfit.columns import NOT_PERIODIC
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.preprocessing.rows import ModelStructure, TrainingRows
from sharpfit.regression.sharp.preprocessing.transforms import (
    LevelTransform,
    PeriodicTransform,
)
from sharpfit.regression.sharp.trend.interactions import (
    MISSING_BIN,
    BinnedFeature,
    TreeEnsemble,
    add_tree_values,
    bin_table,
)

_ENCODING_FOLDS = 5
_ENCODING_PRIOR_ROWS = 5.0
_MAX_LEAF_STEP = 1.0


class Booster:
    """Grows trees on `train`, starting from `train_offset`, and tracks their sum on `test`."""

    def __init__(
        self,
        structure: ModelStructure,
        train: TrainingRows,
        train_offset: np.ndarray,
        test: TrainingRows,
        seed: int,
    ) -> None:
        self._family = structure.family
        self._train = train
        self._rng = np.random.default_rng(seed)
        self._bin_count = int(np.clip(len(train.y) ** 0.5, 24, MISSING_BIN - 1))
        self._features, bins = _make_features(structure, train, self._bin_count, self._rng)
        self._train_bins = bins
        self._last_bins = np.array([len(it.thresholds) for it in self._features])
        self._has_missing = (bins == MISSING_BIN).any(axis=1)
        self._monotonic = structure.monotonic[[it.column for it in self._features]]
        self._test_bins = bin_table(self._features, test.table)
        self._train_offset = train_offset
        #: The sum of the trees at the training rows and at the held-out rows.
        self.train_values = np.zeros(len(train.y))
        self.test_values = np.zeros(len(test.y))
        weight = self._family.linearize(train.y, train.weight, train_offset)[1]
        self._weight_unit = float(
            train.weight.mean() if structure.family.is_linear else weight.mean()
        )
        self._leaf_count = int(np.clip(len(train.y) ** 0.5 / 4, *CONFIG.leaf_count_range))
        self._trees: list[tuple[np.ndarray, np.ndarray]] = []

    def grow_trees(self, total_count: int) -> None:
        root = np.zeros(1, np.int32)
        while len(self._trees) < total_count:
            link_value = self._train_offset + self.train_values
            residual, weight = self._family.linearize(self._train.y, self._train.weight, link_value)
            splits, values = self._grow_tree(residual, weight / self._weight_unit)
            values *= CONFIG.learning_rate
            if not self._family.is_linear:
                values = np.clip(values, -_MAX_LEAF_STEP, _MAX_LEAF_STEP)
            self._trees.append((splits, values))
            add_tree_values(self._train_bins, root, splits, values, self.train_values)
            add_tree_values(self._test_bins, root, splits, values, self.test_values)

    def _grow_tree(self, residual: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit one tree on bins that are merged at random, so that the trees' sum is smoother.

        Bin b becomes (b * `factor` + `shift`) // 256.
        """
        from sklearn.ensemble._hist_gradient_boosting.grower import TreeGrower

        rng = self._rng
        features = np.sort(rng.permutation(len(self._features))[: CONFIG.max_tree_features])
        count = np.exp(rng.uniform(np.log(CONFIG.min_tree_bins), np.log(self._bin_count)))
        factor = np.minimum(256 * count / (self._last_bins[features] + 1), 256).astype(np.uint16)
        shift = rng.integers(257 - factor, dtype=np.uint16)
        last_bins = (self._last_bins[features] * factor + shift) >> 8
        fine_bins = self._train_bins[features]
        bins = ((fine_bins * factor[:, None] + shift[:, None]) >> 8).astype(np.uint8)
        # The grower expects missing values in its last bin.
        missing_bin = int(last_bins.max()) + 1
        if self._has_missing.any():
            bins[fine_bins == MISSING_BIN] = missing_bin
        hessians = weight.astype(np.float32)
        grower = TreeGrower(
            bins.T,
            (-residual * weight).astype(np.float32),
            hessians[:1] if (hessians == 1).all() else hessians,
            max_leaf_nodes=self._leaf_count,
            min_samples_leaf=CONFIG.min_samples_leaf,
            n_bins=missing_bin + 1,
            n_bins_non_missing=last_bins + 1,
            has_missing_values=self._has_missing[features],
            monotonic_cst=self._monotonic[features],
            l2_regularization=CONFIG.l2_regularization,
            n_threads=1,
        )
        grower.grow()
        splits, values = _export_tree(grower.root)
        is_split = splits[:, 2] != 0
        index, threshold = splits[is_split, :2].T
        splits[is_split, 0] = features[index]
        threshold = (256 * threshold + 255 - shift[index]) // factor[index]
        splits[is_split, 1] = np.minimum(threshold, MISSING_BIN - 1)
        return splits, values

    def get_ensemble(self, tree_count: int) -> TreeEnsemble:
        """Return the first `tree_count` trees."""
        trees = self._trees[:tree_count]
        sizes = [len(values) for _, values in trees]
        roots = np.cumsum([0, *sizes], dtype=np.int32)[:-1]
        splits = np.vstack([np.empty((0, 5), np.int32), *(splits for splits, _ in trees)])
        splits[:, 2:] += np.repeat(roots, sizes)[:, None] * (splits[:, 2:] != 0)
        values = np.concatenate([np.empty(0), *(values for _, values in trees)])
        return TreeEnsemble(self._features, roots, splits, values)


def _export_tree(root: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the `splits` and `values` of a `TreeEnsemble` for one grown tree."""
    nodes = [root]
    splits = []
    for node in nodes:
        if node.is_leaf:
            splits.append((0, 0, 0, 0, 0))
            continue
        split = node.split_info
        left = len(nodes)
        missing = left + (not split.missing_go_to_left)
        splits.append((split.feature_idx, split.bin_idx, left, left + 1, missing))
        nodes += [node.left_child, node.right_child]
    values = [node.value for node in nodes]
    for index in reversed(range(len(nodes))):
        if left := splits[index][2]:
            fraction = nodes[left].sum_hessians / nodes[index].sum_hessians
            values[index] = fraction * values[left] + (1 - fraction) * values[left + 1]
    return np.array(splits, np.int32), np.array(values, float)


def _make_features(
    structure: ModelStructure, rows: TrainingRows, bin_count: int, rng: np.random.Generator
) -> tuple[tuple[BinnedFeature, ...], np.ndarray]:
    """Return the features, and the (n_features, n_rows) bins of the training rows."""
    features = []
    bins = []
    empty = np.empty(0)
    pairs = [(it, column) for it in structure.interaction_transforms for column in it.columns]
    for transform, column in pairs:
        feature = BinnedFeature(column, NOT_PERIODIC, empty, empty)
        if isinstance(transform, PeriodicTransform):
            feature = replace(feature, period=transform.period)
        values = feature.extract_values(rows.table)
        if isinstance(transform, LevelTransform):
            scores, values = _encode_levels(values, len(transform.embedding), rows, rng)
            feature = replace(feature, level_scores=scores)
        features.append(replace(feature, thresholds=_choose_thresholds(values, bin_count, rng)))
        bins.append(features[-1].assign_bins(values))
    return tuple(features), np.array(bins, np.uint8)


def _choose_thresholds(values: np.ndarray, bin_count: int, rng: np.random.Generator) -> np.ndarray:
    """Cut between distinct values, at quantiles that differ from one ensemble to the next."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    gaps = np.arange(max(len(distinct) - 1, 0))
    if len(distinct) > bin_count:
        # Half the bins follow the rows and half the distinct values, so ties do not waste them.
        position = (np.cumsum(counts) / counts.sum() + np.linspace(0, 1, len(counts))) / 2
        levels = (np.arange(bin_count - 1) + rng.uniform(0.01, 0.99)) / (bin_count - 1)
        gaps = np.unique(np.minimum(np.searchsorted(position, levels), len(distinct) - 2))
    # An irrational fraction keeps new values on a decimal grid away from the thresholds.
    return distinct[gaps] + 0.5**1.001 * (distinct[gaps + 1] - distinct[gaps])


def _encode_levels(
    codes: np.ndarray, level_count: int, rows: TrainingRows, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each level's shrunken mean target, and each row's score without its own target."""
    codes = codes.astype(np.int64)
    deviation = rows.y - np.average(rows.y, weights=rows.weight)
    fold = rng.integers(_ENCODING_FOLDS, size=len(codes))
    shape = (_ENCODING_FOLDS, level_count)
    sums, totals = (
        np.bincount(fold * level_count + codes, part, np.prod(shape)).reshape(shape)
        for part in (rows.weight * deviation, rows.weight)
    )
    scores = sums.sum(axis=0) / (totals.sum(axis=0) + _ENCODING_PRIOR_ROWS)
    if level_count <= CONFIG.max_dense_levels:
        return scores, scores[codes]
    held_out = (sums.sum(axis=0) - sums) / (totals.sum(axis=0) - totals + _ENCODING_PRIOR_ROWS)
    return scores, held_out[fold, codes]

"""Assigns the sorted rows to folds, such that integer weights act as repeated rows."""

from numbers import Integral
from typing import Any

import numpy as np

from sharpfit._core.validation import require
from sharpfit.columns import encode_groups
from sharpfit.neighbors.duplicates import mark_run_starts
from sharpfit.regression.config import CONFIG
from sharpfit.regression.sample import SortedSample

#: The fraction of each sorted row's weight to train on, and the fraction to hold out.
Split = tuple[np.ndarray, np.ndarray]


def make_splits(
    sample: SortedSample,
    repeats: np.ndarray | None,
    cv: Any,
    data: tuple[Any, np.ndarray, Any],
    max_held_out: int = CONFIG.max_held_out,
    units: np.ndarray | None = None,
) -> list[Split]:
    """Return the splits for `cv`, a fold count or a splitter. `data` is the user's X, y and groups.

    With a fold count, each fold keeps the groups whole, or else the `units`: labels of the sorted
    rows, by default those of `label_identical_rows`. `repeats` is the result of `count_repeats`.
    """
    _, y, groups = data
    if groups is not None:
        groups = number_groups(groups, len(y))[sample.source_row]
    if not isinstance(cv, Integral):
        return _run_splitter(cv, data, sample.source_row)
    if (n_folds := int(cv)) < 2:
        raise ValueError(f"cv must be at least 2 folds; got {cv}.")
    n_used = min(n_folds, -(-max_held_out * n_folds // len(sample.first_row)))
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        require(groups.any(), "groups must have at least two groups of positive weight; got 1.")
        return _split_units(groups, n_folds, n_used)
    if repeats is not None:
        return _split_repeats(repeats, _label_equal_rows(sample), n_folds, n_used)
    return _split_units(label_identical_rows(sample) if units is None else units, n_folds, n_used)


def label_identical_rows(sample: SortedSample) -> np.ndarray:
    """Label the sorted rows such that equal rows, which act as one weighted row, share a label.

    With a discrete target that would separate a node's high and low values, so nodes are labels.
    """
    return (
        sample.node.astype(np.int64) if _has_discrete_target(sample) else _label_equal_rows(sample)
    )


def subsample_split(split: Split, sample: SortedSample, max_nodes: int) -> Split:
    """Return `split` with its training rows reduced to `max_nodes` random whole nodes."""
    training_nodes = np.flatnonzero(np.bincount(sample.node, split[0]))
    if len(training_nodes) <= max_nodes:
        return split
    is_kept = np.zeros(len(sample.first_row), bool)
    is_kept[np.random.default_rng(0).choice(training_nodes, max_nodes, replace=False)] = True
    return split[0] * is_kept[sample.node], split[1]


def count_repeats(sample: SortedSample, weight: np.ndarray) -> np.ndarray | None:
    """Return the size of each set of equal rows if they are separate observations, or else None.

    Equal rows are usually copies, which would leak between folds. But a discrete target that is
    observed many times at each node repeats by chance, and holding out whole nodes would then
    hide the differences between nodes from the validation.
    """
    if len(sample.first_row) == len(
        sample.y
    ) > CONFIG.small_table_nodes or not _has_discrete_target(sample):
        return None
    equal = _label_equal_rows(sample)
    rounded_weight = np.rint(weight)
    are_counts = rounded_weight.sum() < 2**53 and np.allclose(
        weight, rounded_weight, rtol=1e-12, atol=0
    )
    repeats = np.bincount(equal, rounded_weight if are_counts else None).astype(np.int64)
    node = sample.node[mark_run_starts(equal)]
    row_counts = np.bincount(node, repeats)
    is_mixed = np.bincount(node) > 1
    is_often_mixed = (
        row_counts[is_mixed].sum() > CONFIG.min_mixed_fraction * row_counts[row_counts > 1].sum()
    )
    is_small_table = (
        len(row_counts) <= CONFIG.small_table_nodes
        and row_counts.min() >= CONFIG.small_table_repeats
    )
    return repeats if is_often_mixed or is_small_table else None


def _label_equal_rows(sample: SortedSample) -> np.ndarray:
    return np.cumsum(mark_run_starts(sample.node, sample.y)) - 1


def _has_discrete_target(sample: SortedSample) -> bool:
    counts = np.unique(sample.y[mark_run_starts(sample.node, sample.y)], return_counts=True)[1]
    return bool(np.sum((counts / counts.sum()) ** 2) >= CONFIG.min_discrete_tie_probability)


def _split_units(units: np.ndarray, n_folds: int, n_used: int) -> list[Split]:
    n_units = int(units.max()) + 1
    if n_units < 2:
        return []
    n_folds = min(n_folds, n_units)
    fold = np.random.default_rng(0).permutation(np.arange(n_units) % n_folds)[units]
    return [(fold != held_out, fold == held_out) for held_out in range(min(n_used, n_folds))]


def _split_repeats(
    repeats: np.ndarray, equal: np.ndarray, n_folds: int, n_used: int
) -> list[Split]:
    # Random assignment: an even one would give every fold the same noise.
    held_out = (
        np.random.default_rng(0).multinomial(repeats, np.full(n_folds, 1 / n_folds)).T / repeats
    )
    fractions = [
        fraction[equal] for fraction in held_out[:n_used] if fraction.any() and fraction.min() < 1
    ]
    return [(1 - fraction, fraction) for fraction in fractions]


def number_groups(groups: Any, n_rows: int) -> np.ndarray:
    """Return each row's group, numbered from 0. A missing label raises a ValueError."""
    if np.shape(groups) != (n_rows,):
        raise ValueError(f"groups has shape {np.shape(groups)}, but there are {n_rows} rows.")
    labels = np.asanyarray(groups)
    if labels.dtype.kind not in "iu" or np.ma.is_masked(labels):
        labels = encode_groups(groups)[0]
    return np.unique(labels, return_inverse=True)[1]


def _run_splitter(cv: Any, data: tuple[Any, np.ndarray, Any], source: np.ndarray) -> list[Split]:
    from sklearn.model_selection import check_cv

    splits = []
    for indices in check_cv(cv).split(*data):
        masks = np.zeros((2, len(data[1])), bool)
        masks[0, indices[0]] = masks[1, indices[1]] = True
        train, test = masks[:, source]
        if train.any() and test.any():
            splits.append((train, test))
    if not splits:
        raise ValueError(f"cv={cv!r} gave no split with rows of positive weight on both sides.")
    return splits

"""Partitions points into compact blocks, and blocks into folds, for spatial cross-validation."""

import heapq

import numpy as np

from sharpfit.neighbors.duplicates import argsort_rows, mark_run_starts

_AXIS_SAMPLE_SIZE = 4096
#: The fraction of a block, nearest its median, that determines its principal axis.
_INLIER_FRACTION = 0.9
#: The minimum fraction of a block's points on each side of a cut.
_MIN_SIDE_FRACTION = 0.25


def assign_blocks(points: np.ndarray, n_blocks: int) -> np.ndarray:
    """Partition points into compact, convex blocks with similar numbers of distinct points.

    The largest block is bisected across its principal axis until there are `n_blocks`. The result
    does not depend on the order of the rows or on how often a point is repeated.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_dimensions)
        Finite Euclidean coordinates. Convert latitude and longitude to unit vectors first.
    n_blocks : int
        The number of blocks. With fewer distinct points than this, each is a block.

    Returns
    -------
    ndarray of int, of shape (n_points,)
        Each point's block, numbered from 0 without gaps.
    """
    order = argsort_rows(list(points.T))
    points = points.take(order, axis=0)
    is_first = mark_run_starts(points)
    points = points[is_first]
    blocks = [np.arange(len(points))]
    while len(blocks) < min(n_blocks, len(points)):
        members = blocks.pop(int(np.argmax([len(block) for block in blocks])))
        is_upper = _bisect_points(points.take(members, axis=0))
        blocks += [members[~is_upper], members[is_upper]]
    block_of_point = np.empty(len(points), np.int64)
    for number, members in enumerate(blocks):
        block_of_point[members] = number
    block_of_row = np.empty(len(order), np.int64)
    block_of_row[order] = block_of_point[np.cumsum(is_first) - 1]
    return block_of_row


def assign_folds(block: np.ndarray, n_folds: int) -> np.ndarray:
    """Assign whole blocks to folds: the largest block first, each to the smallest fold.

    Parameters
    ----------
    block : ndarray of int, of shape (n_rows,)
        Each row's block, numbered from 0.
    n_folds : int
        The number of folds. No fold is empty unless there are fewer blocks than folds.

    Returns
    -------
    ndarray of int, of shape (n_rows,)
        Each row's fold, numbered from 0.
    """
    sizes = np.bincount(block)
    fold_of_block = np.empty(len(sizes), np.int64)
    heap = [(0, fold) for fold in range(n_folds)]
    for number in np.argsort(-sizes, kind="stable"):
        row_count, fold = heap[0]
        fold_of_block[number] = fold
        heapq.heapreplace(heap, (row_count + sizes[number], fold))
    return fold_of_block[block]


def _bisect_points(points: np.ndarray) -> np.ndarray:
    """Return the mask of one side of a cut of two or more sorted, distinct (n, d) `points`.

    The cut minimises the within-side variance along the axis, so it prefers gaps between clusters.
    """
    count = len(points)
    sample = points[:: count // _AXIS_SAMPLE_SIZE + 1]
    center = np.median(sample, axis=0)
    distance = np.hypot.reduce(sample - center, axis=1, initial=0)
    inliers = sample[distance <= np.quantile(distance, _INLIER_FRACTION, method="higher")] - center
    axis = np.linalg.svd(inliers - inliers.mean(axis=0), full_matrices=False).Vh[0]
    # The sign of a singular vector depends on the LAPACK build.
    axis /= axis[np.argmax(np.abs(axis))] * np.abs(inliers).max()
    # Rounding keeps the rows of a lattice, which tie in exact arithmetic, on one side.
    position = np.round((points - center) @ axis, 9)
    ordered = np.sort(position)
    margin = max(1, int(_MIN_SIDE_FRACTION * count))
    lower_count = margin + np.flatnonzero(np.diff(ordered[margin - 1 : count - margin + 1]))
    if not len(lower_count):
        return np.arange(count) >= count // 2
    lower_sum = np.cumsum(ordered - ordered.mean())[lower_count - 1]
    best = np.argmax(lower_sum**2 / (lower_count * (count - lower_count)))
    return position >= ordered[lower_count[best]]

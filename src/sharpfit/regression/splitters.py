"""scikit-learn splitters for data with spatial or temporal dependence."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from sharpfit._core.dask import is_dask_collection
from sharpfit._core.validation import check_vector, require
from sharpfit.columns import ColumnEncoder, check_degrees
from sharpfit.columns.frames import read_table
from sharpfit.neighbors.metric_transform import canonicalize_degrees, to_unit_vectors
from sharpfit.regression.blocks import assign_blocks, assign_folds
from sharpfit.regression.splits import number_groups

_BLOCKS_PER_FOLD = 5


class _ColumnSplitter(BaseCrossValidator):
    n_splits: int

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return `n_splits`. The arguments are ignored."""
        return self.n_splits


class SpatialBlockSplit(_ColumnSplitter):
    """Cross-validation that holds out compact blocks of a map [1]_.

    The map is bisected into blocks with similar numbers of distinct locations, and whole blocks
    are assigned to folds of similar size. The folds do not depend on the order of the rows, and
    rows at one location share a fold.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds, at least 2.
    coordinates : pair of str or int, optional
        The columns of latitude and longitude in degrees, by name or position.
    projected_coordinates : pair of str or int, optional
        The columns of planar x and y, in the same unit. Exactly one of the two pairs is required.
    n_blocks : int, optional
        The number of blocks, at least `n_splits`; by default `5 * n_splits`. Fewer blocks measure
        the error farther from the training rows.

    References
    ----------
    .. [1] Roberts et al. (2017). Cross-validation strategies for data with temporal, spatial,
       hierarchical, or phylogenetic structure. Ecography 40(8). https://doi.org/10.1111/ecog.02881

    Examples
    --------
    >>> X = [[0, 179.9], [0, 20.0], [0, -179.9], [0, 20.1]]
    >>> cv = SpatialBlockSplit(2, coordinates=(0, 1), n_blocks=2)
    >>> sorted(test.tolist() for train, test in cv.split(X))
    [[0, 2], [1, 3]]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        coordinates: Any = None,
        projected_coordinates: Any = None,
        n_blocks: int | None = None,
    ) -> None:
        _check_count(n_splits, "n_splits", 2)
        if n_blocks is not None:
            _check_count(n_blocks, "n_blocks", n_splits)
        if (coordinates is None) == (projected_coordinates is None):
            raise ValueError(
                "Exactly one of coordinates=(latitude, longitude) and projected_coordinates=(x, y) "
                f"is required; got {coordinates!r} and {projected_coordinates!r}."
            )
        self.n_splits = n_splits
        self.coordinates = coordinates
        self.projected_coordinates = projected_coordinates
        self.n_blocks = n_blocks

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Generate the row indices of each split.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The rows, which include the coordinate columns.
        y : object
            Ignored.
        groups : array-like of shape (n_samples,), optional
            Labels of the rows that must share a fold. A group lies at the centre of its extent.

        Yields
        ------
        train, test : ndarray of int
            The indices of the training rows and of the held-out rows.
        """
        if self.coordinates is None:
            columns = _read_columns(X, self.projected_coordinates, "projected_coordinates", 2)
            points = np.column_stack(columns)
        else:
            latitude, longitude = _read_columns(X, self.coordinates, "coordinates", 2)
            check_degrees(latitude, longitude)
            points = to_unit_vectors(*canonicalize_degrees(latitude, longitude))
        if groups is not None:
            group = number_groups(groups, len(points))
            low, high = np.full((2, group.max() + 1, points.shape[1]), np.nan)
            np.fmin.at(low, group, points)
            np.fmax.at(high, group, points)
            points = (low / 2 + high / 2)[group]
        block = assign_blocks(points, self.n_blocks or _BLOCKS_PER_FOLD * self.n_splits)
        count = block.max() + 1
        message = f"n_splits={self.n_splits} needs that many distinct locations; got {count}."
        require(count >= self.n_splits, message)
        fold = assign_folds(block, self.n_splits)
        for number in range(self.n_splits):
            yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)


class ForwardTimeSplit(_ColumnSplitter):
    """Cross-validation that trains only on rows earlier than the held-out rows.

    The rows, in any order, are divided by time into `n_splits + 1` periods of similar row count.
    Each split holds out one period and trains on all earlier ones. Equal times share a period.

    Parameters
    ----------
    n_splits : int, default=5
        The number of splits, at least 1.
    time_column : str or int
        The name or position of a column of dates, durations or numbers.

    Examples
    --------
    >>> X = [[2022], [2020], [2021], [2021]]
    >>> for train, test in ForwardTimeSplit(2, time_column=0).split(X):
    ...     print(train, test)
    [1] [2 3]
    [1 2 3] [0]
    """

    def __init__(self, n_splits: int = 5, *, time_column: str | int) -> None:
        _check_count(n_splits, "n_splits", 1)
        self.n_splits = n_splits
        self.time_column = time_column

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Generate the row indices of each split, earliest first.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The rows, which include the time column.
        y, groups : object
            Ignored.

        Yields
        ------
        train, test : ndarray of int
            The indices of the training rows and of the held-out rows.
        """
        (time,) = _read_columns(X, self.time_column, "time_column", 1)
        distinct, counts = np.unique(time, return_counts=True)
        spare_count = len(distinct) - self.n_splits - 1
        if spare_count < 0:
            raise ValueError(
                f"n_splits={self.n_splits} needs {self.n_splits + 1} distinct times, but "
                f"time_column={self.time_column!r} has {len(distinct)}."
            )
        period = np.arange(1, self.n_splits + 1)
        midpoints = np.cumsum(counts) - counts / 2
        first = np.searchsorted(midpoints, period * len(time) / (self.n_splits + 1))
        # Every period needs at least one distinct time, however the ties fall.
        first = np.maximum.accumulate(np.clip(first - period, 0, spare_count)) + period
        period_of_row = np.searchsorted(distinct[first], time, side="right")
        for number in period:
            yield np.flatnonzero(period_of_row < number), np.flatnonzero(period_of_row == number)


def _check_count(value: Any, parameter: str, minimum: int) -> None:
    is_valid = isinstance(value, Integral) and int(value) >= minimum
    require(is_valid, f"{parameter} must be an integer of at least {minimum}; got {value!r}.")


def _read_columns(X: Any, references: Any, parameter: str, count: int) -> list[np.ndarray]:
    """Return the `count` columns of `X` that `references` names, as finite float64 vectors."""
    X = X.compute() if is_dask_collection(X) else X
    encoder = ColumnEncoder.fit(X, numeric_only=True)
    # Local clock time runs backwards when daylight saving time ends.
    encoder = replace(encoder, time_zones=("UTC",) * len(encoder.kinds))
    indices = encoder.find_columns(references, parameter)
    message = f"{parameter} must name {count} distinct column(s); got {references!r}."
    require(len(indices) == len(set(indices)) == count, message)
    columns = read_table(encoder.replace_geometry(X))[0]
    return [
        check_vector(encoder.encode_column(columns[index], index), encoder.describe_column(index))
        for index in indices
    ]

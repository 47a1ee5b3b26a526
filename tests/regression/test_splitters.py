import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

from sharpfit import (
    ForwardTimeSplit,
    KNNFusedLasso,
    RadiusFusedLasso,
    SharpRegressor,
    SpatialBlockSplit,
)
from sharpfit.regression.blocks import assign_blocks

PLANAR = SpatialBlockSplit(projected_coordinates=(0, 1))


def get_folds(cv, X, groups=None):
    """Return each row's fold, and assert that the splits partition the rows."""
    fold = np.full(len(X), -1)
    for number, (train, test) in enumerate(cv.split(X, groups=groups)):
        assert np.all(fold[test] == -1)
        assert_array_equal(np.sort([*train, *test]), np.arange(len(X)))
        fold[test] = number
    assert set(fold) == set(range(cv.get_n_splits()))
    return fold


def make_frame(row_count=240):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(40, 41, (row_count, 2)), columns=["lat", "lon"])
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(40, size=row_count), "D")
    return X, (X["lat"] > 40.5).to_numpy() + rng.normal(0, 0.2, row_count)


@given(
    seed=st.integers(0, 2**32),
    level_count=st.integers(1, 30),
    dimension=st.integers(1, 3),
    block_count=st.integers(1, 40),
    scale=st.sampled_from([1e-200, 1, 1e200]),
)
def test_blocks_are_independent_of_row_order_and_repeats(
    seed, level_count, dimension, block_count, scale
):
    rng = np.random.default_rng(seed)
    points = rng.integers(level_count, size=(80, dimension)) * float(scale)
    block = assign_blocks(points, block_count)
    assert set(block) == set(range(min(block_count, len(np.unique(points, axis=0)))))
    rows = rng.permutation(np.r_[:80, rng.integers(80, size=50)])
    assert_array_equal(assign_blocks(points[rows], block_count), block[rows])


@pytest.mark.parametrize("outlier_count", [0, 20])
def test_blocks_are_compact_and_folds_are_balanced(outlier_count):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.random((5000, 2)) * [4, 1], rng.normal(0, 1e4, (outlier_count, 2))])
    block = assign_blocks(X, 25)[:5000]
    # A square of a block's mean area, 0.16, has a total variance of 0.16 / 6.
    assert max(X[:5000][block == number].var(axis=0).sum() for number in range(25)) < 3 * 0.16 / 6
    assert_allclose(np.bincount(get_folds(PLANAR, X)), len(X) / 5, rtol=0.1)


def test_blocks_keep_clustered_sites_whole():
    rng = np.random.default_rng(0)
    X = rng.random((60, 2)).repeat(15, axis=0) + rng.normal(0, 1e-3, (900, 2))
    assert not np.ptp(get_folds(PLANAR, X).reshape(60, 15), axis=1).any()


def test_blocks_cross_the_date_line():
    X = np.random.default_rng(0).uniform([-5, -20], [5, 20], (2000, 2))
    cv = SpatialBlockSplit(3, coordinates=(0, 1), n_blocks=3)
    expected = get_folds(cv, X)
    X[:, 1] += 180
    assert_array_equal(get_folds(cv, X), expected)
    X[X[:, 1] > 180, 1] -= 360
    assert_array_equal(get_folds(cv, X), expected)


def test_blocks_keep_groups_whole():
    rng = np.random.default_rng(0)
    X = rng.random((300, 2))
    groups = np.arange(50).repeat(6).astype(str)
    assert not np.ptp(get_folds(PLANAR, X, groups).reshape(50, 6), axis=1).any()


@given(times=st.lists(st.integers(0, 12), min_size=1, max_size=60), split_count=st.integers(1, 6))
def test_forward_splits_train_on_all_earlier_rows_only(times, split_count):
    time = np.array(times)
    splits = ForwardTimeSplit(split_count, time_column=0).split(time[:, None])
    if len(set(times)) <= split_count:
        with pytest.raises(ValueError, match="distinct times"):
            next(splits)
        return
    splits = list(splits)
    assert len(splits) == split_count
    for train, test in splits:
        assert time[train].max() < time[test].min()
        assert_array_equal(np.sort([*train, *test]), np.flatnonzero(time <= time[test].max()))
    assert sorted(np.concatenate([splits[0][0], *(test for _, test in splits)])) == [
        *range(len(time))
    ]


def test_forward_periods_have_similar_row_counts():
    time = np.random.default_rng(0).exponential(size=(600, 1))
    assert [len(test) for _, test in ForwardTimeSplit(time_column=0).split(time)] == [100] * 5


def test_forward_splits_order_instants_across_a_clock_change():
    time = pd.date_range("2024-11-03 05:00", periods=12, freq="10min", tz="UTC")
    X = pd.DataFrame({"time": time.tz_convert("America/New_York")})
    splits = ForwardTimeSplit(11, time_column="time").split(X)
    assert [test.tolist() for _, test in splits] == [[row] for row in range(1, 12)]


@pytest.mark.parametrize(
    "cv", [SpatialBlockSplit(coordinates=("lat", "lon")), ForwardTimeSplit(time_column="day")]
)
def test_splits_are_equal_for_every_frame_type(cv):
    X = make_frame()[0].assign(town=["Graz", None] * 120)
    expected = [test.tolist() for _, test in cv.split(X)]
    for frame in (pl.from_pandas(X), pl.from_pandas(X).to_arrow(), X.astype({"day": str})):
        assert [test.tolist() for _, test in cv.split(frame)] == expected


@pytest.mark.parametrize("estimator_class", [KNNFusedLasso, RadiusFusedLasso, SharpRegressor])
@pytest.mark.parametrize(
    ("cv", "is_frame"),
    [
        (SpatialBlockSplit(3, coordinates=("lat", "lon")), True),
        (SpatialBlockSplit(3, projected_coordinates=(0, 1)), False),
        (ForwardTimeSplit(3, time_column="day"), True),
        (ForwardTimeSplit(3, time_column=-1), False),
    ],
)
def test_splitters_tune_every_regressor(estimator_class, cv, is_frame):
    X, y = make_frame()
    X = X if is_frame else X.assign(day=X["day"].dt.day_of_year).to_numpy()
    assert 0.03 < estimator_class(cv=cv).fit(X, y).cv_mse_ < 0.7 * y.var()


@pytest.mark.parametrize(
    "cv", [SpatialBlockSplit(coordinates=("lat", "lon")), ForwardTimeSplit(time_column="day")]
)
def test_tuning_error_matches_cross_val_score(cv):
    X, y = make_frame()
    model = KNNFusedLasso(5, [0.1, 0.3], "euclidean", cv=cv).fit(X, y)
    fixed = KNNFusedLasso(5, 0.3, "euclidean")
    scores = cross_val_score(fixed, X, y, cv=cv, scoring="neg_mean_squared_error")
    assert_allclose(model.mse_path_[1], -scores)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({}, "Exactly one of"),
        ({"coordinates": ("a", "b"), "projected_coordinates": ("a", "b")}, "Exactly one of"),
        ({"coordinates": ("a", "b"), "n_splits": 1}, "n_splits must be an integer of at least 2"),
        ({"coordinates": ("a", "b"), "n_blocks": 4}, "n_blocks must be an integer of at least 5"),
        ({"coordinates": ("a", "a")}, "2 distinct column"),
        ({"coordinates": ("a", "z")}, "names the column 'z'"),
        ({"coordinates": ("b", "a")}, "latitude in row 2 is 100"),
        ({"coordinates": ("a", "missing")}, "'missing' contains NaN at position 1"),
        ({"coordinates": ("a", "text")}, "'text' must hold numbers"),
        ({"coordinates": ("a", "b")}, "distinct locations; got 3"),
    ],
)
def test_invalid_input_error_names_its_cause(parameters, cause):
    X = pd.DataFrame({"a": [0, 1, 2], "b": [0, 1, 100], "missing": [0, None, 2], "text": "x"})
    with pytest.raises(ValueError, match=cause):
        next(SpatialBlockSplit(**parameters).split(X))

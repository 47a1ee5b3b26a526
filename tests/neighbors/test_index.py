import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sharpfit.neighbors.duplicates import argsort_rows
from sharpfit.neighbors.graphs import NearestRule
from sharpfit.neighbors.index import PointIndex
from sharpfit.neighbors.lists import MAX_TIES
from sharpfit.neighbors.precomputed import DistanceIndex
from sharpfit.neighbors.tree import CHEBYSHEV, EUCLIDEAN, MANHATTAN


def compute_distances(queries, points, period, norm):
    differences = np.abs(queries[:, None] - points)
    return np.linalg.norm(np.minimum(differences, period - differences), norm or np.inf, axis=2)


def to_sets(lists):
    return [set(nodes) for nodes in np.split(lists.node, lists.start[1:-1])]


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(1, 300),
    d=st.sampled_from([1, 2, 5, 13, 24]),
    k=st.sampled_from([1, 5, 31, 40]),
    norm=st.sampled_from([EUCLIDEAN, EUCLIDEAN, MANHATTAN, CHEBYSHEV]),
    is_periodic=st.booleans(),
    is_rounded=st.booleans(),
    queries_are_nodes=st.booleans(),
)
def test_agrees_with_brute_force(seed, n, d, k, norm, is_periodic, is_rounded, queries_are_nodes):
    rng = np.random.default_rng(seed)
    points, queries = (
        (rng.integers(16, size=(2, n, d)) / 16) if is_rounded else rng.random((2, n, d))
    )
    period = np.where(is_periodic & (rng.random(d) < 0.5), 1.0, np.inf)
    index = PointIndex.build(points, period, norm)
    points = points[index.order]
    usable = rng.random(n) < 0.8
    nodes = rng.permutation(n)
    distances = compute_distances(
        points[nodes] if queries_are_nodes else queries, points, period, norm
    )
    distances[:, ~usable] = np.inf
    if queries_are_nodes:
        queries = nodes
        distances[np.arange(n), nodes] = np.inf
    lists = index.find_nearest(queries, k, usable)
    assert_allclose(lists.distance, distances[lists.row, lists.node])
    for row, found in zip(distances, np.split(lists.distance, lists.start[1:-1]), strict=True):
        finite = np.sort(row[np.isfinite(row)])
        expected = finite[finite <= finite[:k].max(initial=0) * (1 + 1e-12)][: k + MAX_TIES]
        assert_allclose(found, expected)
    radius = np.quantile(np.minimum(distances, 9), 0.2) + 1e-7
    bounded = index.find_nearest(queries, k, usable, radius)
    assert_array_equal(bounded.node, lists.node[lists.distance < radius])
    assert to_sets(index.find_within(queries, radius, usable)) == [
        set(np.flatnonzero(row < radius)) for row in distances
    ]


@pytest.mark.parametrize("distance", [1e4, 1e9, 1e60])
def test_float32_prefilter_keeps_every_neighbor(distance):
    rng = np.random.default_rng(0)
    points = rng.random((600, 16)) + np.minimum(distance, 1e9) * rng.integers(3, size=(600, 1))
    queries = np.vstack([points[:300] + rng.normal(size=(300, 16)) / 9, np.full(16, distance)])
    index = PointIndex.build(points)
    lists = index.find_nearest(queries, 3)
    nearest = np.sort(compute_distances(queries, points, np.inf, EUCLIDEAN))[:, 2]
    assert_allclose(lists.distance[lists.start[:-1] + 2], nearest, rtol=1e-9)


def test_cached_neighbors_match_a_new_search_in_every_fold():
    rng = np.random.default_rng(1)
    index = PointIndex.build(rng.integers(6, size=(700, 6)) + rng.integers(2, size=(700, 6)) / 8)
    rule = NearestRule(index)
    nodes = np.arange(700)
    rule.cache_neighbors(5)
    for usable in (rng.random(700) < 0.8, nodes > 500):
        assert to_sets(rule.find_node_neighbors(nodes, 5, usable)) == to_sets(
            index.find_nearest(nodes, 5, usable)
        )


@given(seed=st.integers(0, 2**32), n=st.integers(1, 60), levels=st.integers(1, 9))
def test_rows_sort_lexicographically(seed, n, levels):
    rows = np.random.default_rng(seed).integers(levels, size=(n, 4)).astype(float)
    assert_array_equal(rows[argsort_rows(list(rows.T))], rows[np.lexsort(rows.T[::-1])])


@pytest.mark.parametrize("make_matrix", [np.array, sparse.csr_array])
def test_precomputed_lists_hold_each_node_once_and_in_order(make_matrix):
    rng = np.random.default_rng(0)
    node_of_column = rng.permutation(np.r_[-1, np.arange(200), rng.integers(200, size=99)])
    to_nodes = rng.integers(1, 40, (20, 200)).astype(float)
    lists = DistanceIndex(make_matrix(to_nodes[:, node_of_column]), node_of_column).find_within(
        np.arange(20), 30
    )
    for row, distances in enumerate(to_nodes):
        expected = sorted(
            (distance, node) for node, distance in enumerate(distances) if distance < 30
        )
        found = lists.take_rows(np.array([row]))
        assert list(zip(found.distance, found.node, strict=True)) == expected

"""Adjacency of polygons, fits on a given graph, and barriers."""

import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score

import sharpfit
from sharpfit import SharpRegressor, geo
from sharpfit.regression.sharp.spatial.barriers import Barriers


@given(st.integers(0, 1000))
@settings(max_examples=10)
def test_adjacency_has_touching_pairs_and_each_nearest_neighbor(seed):
    x, y = np.random.default_rng(seed).uniform(0, 8, (2, 30))
    polygons = shapely.box(x, y, x + 1, y + 0.7)
    matrix = geo.build_adjacency(polygons).toarray()
    distance = shapely.distance(polygons[:, None], polygons) + np.diag(np.full(30, np.inf))
    assert matrix[distance == 0].all()
    assert matrix[np.arange(30), distance.argmin(axis=1)].all()
    assert connected_components(matrix)[0] == 1
    assert matrix[distance > 1e-3].sum() <= 2 * (connected_components(distance == 0)[0] - 1)


def test_polygons_touch_across_the_date_line():
    west = np.arange(-180, 180, 30)
    matrix = geo.build_adjacency(gpd.GeoSeries(shapely.box(west, 0, west + 30, 9), crs=4326))
    assert matrix.sum(axis=1).tolist() == [2] * 12


def test_counts_on_areas_give_regions_of_whole_polygons(districts, tmp_path):
    model = SharpRegressor(family="poisson", n_regions=2)
    model.fit(districts[["geometry"]], districts["cases"], exposure=districts["population"])
    sharpfit.save(model, tmp_path / "model.npz")
    model = sharpfit.load(tmp_path / "model.npz")
    assert (model.labels_ == districts["is_high"]).all()
    regions = geo.build_region_polygons(model)
    np.testing.assert_allclose(regions["value"], [0.01, 0.03], rtol=0.05)
    assert regions.area.tolist() == [140e6, 57e6]
    corners = gpd.GeoSeries(shapely.points(districts.bounds.to_numpy()[:, :2] + 1), crs=28992)
    predicted = model.predict(corners.to_frame("geometry"), districts["population"])
    np.testing.assert_allclose(predicted, model.fitted_values_)


def make_interleaved_chains(count=150):
    """Return two chains whose nodes alternate along a line, joined only at one end."""
    nodes = np.arange(2 * count)
    adjacency = 1.0 * (np.abs(nodes[:, None] - nodes) == 2)
    adjacency[0, 1] = 1
    return adjacency, 5.0 * (nodes % 2) + np.random.default_rng(0).normal(0, 0.5, len(nodes))


def test_regions_follow_the_adjacency_and_not_the_distances():
    adjacency, y = make_interleaved_chains()
    X = np.column_stack([np.arange(len(y)), np.zeros(len(y))])
    model = SharpRegressor(projected_coordinates=[0, 1], n_regions=2).fit(X, y, adjacency=adjacency)
    assert adjusted_rand_score(model.labels_, np.arange(len(y)) % 2) == 1


def test_adjacency_needs_no_coordinates(tmp_path):
    adjacency, y = make_interleaved_chains()
    X = np.random.default_rng(1).normal(size=(len(y), 1))
    model = SharpRegressor(covariates=[0]).fit(X, y + 2 * X[:, 0], adjacency=adjacency)
    sharpfit.save(model, tmp_path / "model.npz")
    model = sharpfit.load(tmp_path / "model.npz")
    assert adjusted_rand_score(model.labels_, np.arange(len(y)) % 2) == 1
    np.testing.assert_allclose(model.predict(X), model.fitted_values_)
    with pytest.raises(ValueError, match="one row for each of its 300 nodes"):
        model.predict(X[:5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"adjacency": np.ones((3, 3))}, r"got shape \(3, 3\)"),
        ({"adjacency": -np.ones((4, 4))}, "non-negative; got -1"),
        ({"adjacency": np.eye(4)}, "no edges"),
        ({"barriers": shapely.LineString([(0, 0), (1, 1)])}, "barriers needs a map"),
    ],
)
def test_invalid_map_arguments_are_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        SharpRegressor().fit(np.eye(4), np.arange(4), **arguments)


@given(st.integers(0, 1000), st.integers(1, 40))
@settings(max_examples=15)
def test_blocked_pairs_are_those_that_shapely_finds(seed, segment_count):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(size=(segment_count, 2))
    segments = np.hstack([starts, starts + rng.normal(0, 0.1, starts.shape)])
    points = rng.uniform(size=(40, 2))
    neighbors = (np.arange(40)[:, None] + rng.integers(1, 40, (40, 3))) % 40
    is_blocked = Barriers(segments, (0, 1), None, 0).mark_blocked(points, points, neighbors)
    pairs = np.stack(np.broadcast_arrays(points[:, None], points[neighbors]), axis=2)
    barriers = shapely.MultiLineString(list(segments.reshape(-1, 2, 2)))
    assert (is_blocked == shapely.intersects(shapely.linestrings(pairs), barriers)).all()


@pytest.mark.parametrize("n_regions", [None, 1])
def test_nothing_crosses_a_barrier(houses, n_regions, tmp_path):
    fault = gpd.GeoSeries([shapely.LineString([(154_000, 459_000), (154_000, 471_000)])], crs=28992)
    model = SharpRegressor(covariates="area", n_regions=n_regions)
    model.fit(houses[["area", "geometry"]], houses["price"], barriers=fault.to_crs(4326))
    sharpfit.save(model, tmp_path / "model.npz")
    model = sharpfit.load(tmp_path / "model.npz")
    y = np.linspace(460_500, 469_500, 50)
    for x, expected in ((153_990, 125), (154_010, 175)):
        rows = gpd.GeoDataFrame({"area": [100] * 50}, geometry=shapely.points(x, y), crs=28992)
        np.testing.assert_allclose(model.predict(rows), expected, atol=9)
    if n_regions is None:
        regions = geo.build_region_polygons(model, shapely.box(150e3, 460e3, 160e3, 470e3))
        np.testing.assert_allclose(regions.area, [60e6, 40e6], rtol=1e-3)


def test_barriers_may_enclose_a_few_rows(houses):
    rings = houses.geometry[:5].buffer(300)
    model = SharpRegressor(covariates="area", n_regions=7)
    model.fit(houses[["area", "geometry"]], houses["price"], barriers=rings)
    assert model.cv_mse_ < 0.2 * houses["price"].var()
    for ring in rings:
        is_inside = houses.within(ring)
        assert not set(model.labels_[is_inside]) & set(model.labels_[~is_inside])

"""Polygons, rasters and contours, read back with GDAL."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.neighbors import KNeighborsClassifier

from sharpfit import KNNFusedLasso, SharpClassifier, SharpDensity, geo
from sharpfit.geo.voronoi import LabeledVoronoi

BOUNDS = {
    "plane": (0, 0, 1000, 300),
    "date line": (170, -25, 195, -10),
    "pole": (-180, 75, 180, 89.9),
    "globe": (-180, -85, 180, 85),
}


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("name", BOUNDS)
@given(seed=st.integers(0, 1000), is_lattice=st.booleans())
@settings(max_examples=4)
def test_regions_tile_the_footprint_as_nearest_neighbors_do(name, seed, is_lattice):
    rng = np.random.default_rng(seed)
    low, high = np.reshape(BOUNDS[name], (2, 2))
    is_planar = name == "plane"
    fractions = rng.uniform(size=(1200, 2))
    if is_lattice:
        fractions[:200] = (np.mgrid[0:20, 0:10].reshape(2, -1).T + 0.5) / [20, 10]
    points = low + (high - low) * fractions
    if not is_planar:
        points[:, 0] = (points[:, 0] + 180) % 360 - 180
    layer = gpd.GeoDataFrame(geometry=shapely.points(points), crs=None if is_planar else 4326)
    metric = "euclidean" if is_planar else "haversine"
    model = KNNFusedLasso(4, alpha=0.2, metric=metric).fit(layer[:200], rng.normal(size=200))
    regions = geo.build_region_polygons(model)
    (footprint,) = geo.build_footprint(model)
    polygons = regions.geometry.to_numpy()
    assert len(regions) == model.n_regions_ > 5
    assert regions.is_valid.all()
    assert shapely.coverage_is_valid(polygons)
    assert shapely.area(polygons).sum() == pytest.approx(footprint.area)
    assert layer[:200].within(footprint).all()
    assert is_planar or -180 <= regions.total_bounds[0] <= regions.total_bounds[2] <= 180
    features = points if is_planar else np.radians(points[:, ::-1])
    nearest = KNeighborsClassifier(1, metric=metric).fit(features[:200], model.labels_)
    row, region = shapely.STRtree(polygons).query(layer.geometry, "within")
    assert np.mean(nearest.predict(features[row]) == region) > 0.995


@pytest.mark.parametrize("decimals", [1, 12])  # A lattice has repeated and cocircular points.
def test_dropping_interior_points_changes_no_label(decimals):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(20_000, 2)).round(decimals)
    labels = (points[:, 0] > np.sin(3 * points[:, 1])).astype(int)
    labels[(points[:, None] == points[:5]).all(axis=2).any(axis=1)] = 2
    voronoi = LabeledVoronoi(points, labels, None)
    queries = np.vstack([points[:5], rng.normal(0, 1.5, (5000, 2))])
    expected = KNeighborsClassifier(1).fit(points, labels).predict(queries)
    assert len(voronoi._points) < 0.3 * len(np.unique(points, axis=0))
    assert (voronoi.find_labels(queries) == expected).all()


def test_footprint_leaves_out_a_lake_and_covers_a_transect():
    points = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    points = points[np.hypot(*points.T) > 0.4]
    model = KNNFusedLasso(3, alpha=1.0).fit(points, points[:, 0])
    (footprint,) = geo.build_footprint(model)
    assert not footprint.intersects(shapely.Point(0, 0).buffer(0.3))
    assert footprint.area == pytest.approx(4 - np.pi * 0.16, rel=0.1)
    line = np.repeat(np.arange(20.0), 2).reshape(-1, 2)
    regions = geo.build_region_polygons(KNNFusedLasso(2, alpha=0.1).fit(line, line[:, 0] > 9))
    assert [shapely.contains_xy(it, line).sum() for it in regions.geometry] == [10, 10]


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", 28992), ("a.geojson", 4326)])
def test_written_regions_fill_the_boundary(house_model, tmp_path, name, crs):
    boundary = gpd.GeoSeries([shapely.Point(155_000, 465_000).buffer(9000)], crs=28992)
    geo.write_layer(geo.build_region_polygons(house_model, boundary.to_crs(4326)), tmp_path / name)
    regions = gpd.read_file(tmp_path / name)
    assert regions.crs == crs
    assert regions.is_valid.all()
    assert regions.to_crs(28992).area.sum() == pytest.approx(boundary.area[0], rel=1e-5)
    columns = ["value", "standard_error"]
    np.testing.assert_allclose(regions[columns], house_model.regions_[columns])
    with pytest.raises(ValueError, match="holds none of the data"):
        geo.build_region_polygons(house_model, shapely.box(0, 0, 1, 1))


def test_write_layer_takes_a_series_and_columns_without_a_field_type(houses, house_model, tmp_path):
    footprint = geo.build_footprint(house_model)
    geo.write_layer(footprint, tmp_path / "a.gpkg")
    assert gpd.read_file(tmp_path / "a.gpkg").geom_equals(footprint).all()
    layer = houses[:2].assign(lag=np.timedelta64(90, "m"), entrance=houses.geometry[:2])
    geo.write_layer(layer, tmp_path / "a.gpkg")
    written = gpd.read_file(tmp_path / "a.gpkg")
    assert written["lag"].tolist() == ["1:30:00"] * 2
    assert shapely.equals(shapely.from_wkt(written["entrance"]), layer.geometry.to_numpy()).all()


def test_raster_holds_the_predictions_at_cell_centers(house_model, tmp_path):
    path = tmp_path / "map.tif"
    triangle = shapely.Polygon([(150e3, 460e3), (153e3, 470e3), (156e3, 460e3)])
    arguments = {"quantiles": [0.9], "exceed": [150], "boundary": triangle, "at": {"area": 60}}
    geo.write_raster(house_model, path, 140, **arguments)
    with rasterio.open(path) as raster:
        assert raster.crs == "EPSG:28992"
        assert raster.shape == (140, 84)
        assert raster.descriptions == ("prediction", "std", "quantile_0.9", "exceed_150")
        values = raster.read(masked=True).reshape(4, -1)
        x, y = raster.xy(*np.indices(raster.shape).reshape(2, -1))
    is_inside = shapely.contains_xy(triangle, x, y)
    assert (values.mask == ~is_inside).all()
    rows = gpd.GeoDataFrame({"area": np.full(len(x), 60)}, geometry=shapely.points(x, y))[is_inside]
    expected = [
        *house_model.predict(rows, return_std=True),
        house_model.predict_quantiles(rows, [0.9])[:, 0],
        house_model.predict_distribution(rows).sf(150),
    ]
    np.testing.assert_allclose(values[:, is_inside], expected, rtol=1e-5, atol=1e-7)


def test_failed_raster_keeps_the_old_file(house_model, tmp_path):
    path = tmp_path / "map.tif"
    path.write_text("old")
    with pytest.raises(ValueError, match="must hold numbers"):
        geo.write_raster(house_model, path, 10, at={"area": "large"})
    assert [it.read_text() for it in tmp_path.iterdir()] == ["old"]


def test_classifier_raster_has_a_probability_for_each_class(houses, tmp_path):
    model = SharpClassifier().fit(
        houses[["geometry"]], np.where(houses.geometry.x > 154e3, "e", "w")
    )
    geo.write_raster(model, tmp_path / "map.tif", 20)
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert raster.descriptions == ("probability_e", "probability_w")
        samples = list(raster.sample([(151e3, 465e3), (158e3, 465e3)]))
    np.testing.assert_allclose(samples, [[0, 1], [1, 0]], atol=0.05)


def test_density_across_the_date_line_has_the_contours_of_a_gaussian(tmp_path):
    x, y = np.random.default_rng(0).normal(0, 0.5, (2, 3000))
    frame = pd.DataFrame({"lat": y, "lon": x % 360 - 180})
    model = SharpDensity(coordinates=["lat", "lon"]).fit(frame)
    geo.write_layer(geo.build_contours(model, [0.5, 0.9], 150), tmp_path / "contours.gpkg")
    contours = gpd.read_file(tmp_path / "contours.gpkg")
    expected = np.pi * 0.25 * stats.chi2.ppf(contours["probability"], 2)
    np.testing.assert_allclose(shapely.area(contours.geometry.to_numpy()), expected, rtol=0.1)
    assert contours.total_bounds[[0, 2]].tolist() == [-180, 180]
    cell_size = geo.write_raster(model, tmp_path / "density.tif", 80)["cell_size"]
    with rasterio.open(tmp_path / "density.tif") as raster:
        assert raster.read(masked=True).sum() * (111.195 * cell_size) ** 2 == pytest.approx(1, 0.02)


def test_raster_omits_a_remote_point_but_polygons_cover_it(houses, tmp_path):
    layer = houses[["geometry"]].copy()
    layer.loc[0, "geometry"] = shapely.Point(250_000, 560_000)
    model = KNNFusedLasso(5, alpha=5.0, metric="euclidean").fit(layer, houses["price"])
    with pytest.warns(UserWarning, match="omits 1 point far"):
        assert geo.write_raster(model, tmp_path / "a.tif", 20)["cell_size"] < 600
    assert geo.build_region_polygons(model).intersects(layer.geometry[0]).any()

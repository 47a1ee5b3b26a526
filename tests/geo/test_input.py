"""GeoDataFrames as the input of estimators, and their coordinate reference systems."""

import subprocess
import sys

import geopandas as gpd
import numpy as np
import pytest
import shapely
from sklearn.model_selection import cross_val_score

import sharpfit
from sharpfit import GroupedModel, KNNFusedLasso, SharpRegressor, geo
from sharpfit.columns import ColumnEncoder


def make_points(x, y, crs):
    return gpd.GeoDataFrame(geometry=shapely.points(x, y), crs=crs)


def test_geometry_gives_the_fit_of_its_coordinates(houses, house_model):
    plain = houses[["area"]].assign(x=houses.geometry.x, y=houses.geometry.y)
    expected = SharpRegressor(covariates="area", n_regions=2, projected_coordinates=["x", "y"])
    expected.fit(plain, houses["price"])
    np.testing.assert_allclose(house_model.fitted_values_, expected.fitted_values_)
    layer = houses[["area", "geometry"]].to_crs(4326)
    with pytest.raises(ValueError, match="model has no CRS"):
        expected.predict(layer)
    with pytest.raises(ValueError, match="planar x and y"):
        geo.set_crs(expected, 4326)
    predicted = geo.set_crs(expected, 28992).predict(layer)
    np.testing.assert_allclose(predicted, expected.fitted_values_, rtol=1e-4)


def test_saved_model_reprojects_new_rows(houses, house_model, tmp_path):
    sharpfit.save(house_model, tmp_path / "model.npz")
    layer = houses[["geometry", "area"]].to_crs(3857)
    predicted = sharpfit.load(tmp_path / "model.npz").predict(layer)
    np.testing.assert_allclose(predicted, house_model.fitted_values_, rtol=1e-4)


def test_groups_and_splitters_take_a_layer(houses):
    X = houses[["geometry"]].assign(shop=np.arange(len(houses)) % 2)
    estimator = KNNFusedLasso(5, alpha=5.0, metric="euclidean")
    model = GroupedModel(estimator, by="shop").fit(X, houses["price"])
    moved = X.set_geometry(X.translate(50, 50))
    np.testing.assert_allclose(model.predict(moved.to_crs(4326)), model.predict(moved), rtol=0.01)
    assert geo.build_region_polygons(model).index.equals(model.regions_.index)
    cv = sharpfit.SpatialBlockSplit(3, projected_coordinates=["geometry_x", "geometry_y"])
    assert cross_val_score(estimator, X[["geometry"]], houses["price"], cv=cv).mean() > 0.5


def test_geographic_crs_means_degrees():
    layer = make_points([2.0, 3.0], [50.0, 51.0], 4326)
    encoder = ColumnEncoder.fit(layer)
    assert encoder.encode(layer)[:, encoder.coordinates].tolist() == [[50, 2], [51, 3]]
    in_grads = layer.to_crs(4807)
    np.testing.assert_allclose(ColumnEncoder.fit(in_grads).encode(in_grads), [[50, 2], [51, 3]])
    with pytest.raises(ValueError, match='needs metric="haversine"'):
        KNNFusedLasso(1, alpha=0.0).fit(layer, [1, 2])


@pytest.mark.parametrize(
    ("x", "y", "crs", "message"),
    [
        (155_000, 463_000, 4326, "projected or swapped"),
        (47.6, -122.3, 4326, "projected or swapped"),
        (5.4, 52.1, 28992, "look like degrees"),
        (5.4, 52.1, 3857, "look like degrees"),
        (500_000, 5_800_000, 28992, "far outside the area"),
        (5.4, 52.1, None, "has no CRS"),
        (1, 1, 4978, "geographic or projected"),
    ],
)
def test_implausible_crs_is_an_error(x, y, crs, message):
    with pytest.raises(ValueError, match=message):
        ColumnEncoder.fit(make_points([x, x + 0.1], [y, y + 0.1], crs))


@pytest.mark.parametrize(
    ("wkt", "message"),
    [
        (["POINT (0 0)", "POLYGON ((0 0, 1 0, 1 1, 0 0))"], "feature 1 is a Point among polygons"),
        (["POINT (0 0)", "LINESTRING (0 0, 1 1)"], "feature 2 is a LineString"),
        (["MULTIPOINT (0 0, 1 1)"], "feature 1 is a MultiPoint"),
    ],
)
def test_mixed_geometries_are_an_error(wkt, message):
    with pytest.raises(ValueError, match=message):
        ColumnEncoder.fit(gpd.GeoDataFrame(geometry=shapely.from_wkt(wkt)))


def test_odd_geometries_get_an_interior_point_or_none():
    wkt = [
        "POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))",
        "POLYGON Z ((179 0 5, -179 0 5, -179 2 5, 179 2 5, 179 0 5))",
        "POLYGON EMPTY",
        None,
    ]
    layer = gpd.GeoDataFrame(geometry=shapely.from_wkt(wkt), crs=4326)
    latitude, longitude = ColumnEncoder.fit(layer).encode(layer).T
    assert shapely.contains_xy(shapely.make_valid(layer.geometry[0]), longitude[0], latitude[0])
    assert (longitude[1], latitude[1]) == (180, 1)
    assert np.isnan(longitude[2:]).all()


def test_missing_extra_gives_one_line(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\n1,2,3\n")
    code = (
        "import sys; sys.modules['shapely'] = None; from sharpfit.cli.app import run; "
        "sys.exit(run('regress a.csv --target z --x x --y y -o a.gpkg'.split()))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    (line,) = result.stderr.splitlines()
    assert line.endswith('pip install ".[geo]"')
    assert result.returncode == 1

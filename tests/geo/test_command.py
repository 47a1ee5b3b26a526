"""Map layers through the commands."""

import json
import zipfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

import sharpfit

KNN = "--target price --method knn --neighbors 5 --alpha 5"


def write_input(houses, name):
    plain = houses.to_wkt(rounding_precision=-1)
    match name:
        case "a.parquet":
            houses.to_parquet(name)
        case "wkt.csv":
            plain.to_csv(name, index=False)
        case "ewkt.csv":
            plain.assign(geometry="SRID=28992;" + plain["geometry"]).to_csv(name, index=False)
        case "plain.csv":
            houses[["price"]].join(houses.get_coordinates()).to_csv(name, index=False)
        case "a.zip":
            houses.to_file("b.shp")
            with zipfile.ZipFile(name, "w") as archive:
                for path in Path().glob("b.*"):
                    archive.write(path, f"layer/{path}")
        case _:
            houses.to_file(name)


@pytest.mark.parametrize(
    "source",
    [
        "a.gpkg",
        "a.geojson",
        "a.shp",
        "a.zip",
        "a.parquet",
        "ewkt.csv",
        "wkt.csv --crs EPSG:28992",
        "plain.csv --x x --y y --crs 28992",
    ],
)
def test_every_format_gives_the_same_layers(run_command, houses, source):
    write_input(houses, source.split()[0])
    run_command(f"regress {source} {KNN} -o fitted.gpkg --region-table regions.gpkg")
    expected = sharpfit.KNNFusedLasso(5, alpha=5.0, metric="euclidean")
    expected.fit(houses[["geometry"]], houses["price"])
    fitted = gpd.read_file("fitted.gpkg")
    regions = gpd.read_file("regions.gpkg")
    assert fitted.crs == regions.crs == houses.crs
    assert fitted.geom_equals_exact(houses, 1e-6).all()
    np.testing.assert_allclose(fitted["fitted"], expected.fitted_values_)
    assert fitted.within(regions.geometry[fitted["region"]], align=False).all()


def test_outputs_keep_the_geometry_and_conflicting_columns(run_command, houses):
    layer = houses.assign(fid="a", GEOM=pd.Timestamp("2024-02-01"), note="=1+1", Fitted=0)
    layer.loc[0, "geometry"] = None
    layer.to_parquet("a.parquet")
    for name in ("b.parquet", "b.csv", "b.gpkg", "b.geojson"):
        summary = run_command(f"regress a.parquet {KNN} -o {name} --json").summary
    assert summary["left_out"] == {"no geometry": 1}
    assert gpd.read_parquet("b.parquet").geometry.equals(layer.geometry)
    text = pd.read_csv("b.csv")["geometry"][1:]
    assert gpd.GeoSeries.from_wkt(text, crs=28992).equals(layer.geometry[1:])
    for written in map(gpd.read_file, ("b.gpkg", "b.geojson")):
        assert written[["fid", "note"]].iloc[0].tolist() == ["a", "=1+1"]
        assert written["fitted_2"].isna().tolist() == written.geometry.isna().tolist()
        assert written[1:].to_crs(28992).geom_equals_exact(layer[1:], 0.01).all()


def test_declared_crs_replaces_a_wrong_one_in_the_output(run_command, houses):
    houses.set_crs(4326, allow_override=True).to_parquet("a.parquet")
    run_command(f"regress a.parquet {KNN} --crs EPSG:28992 -o b.parquet")
    assert gpd.read_parquet("b.parquet").crs == houses.crs


def test_predict_reprojects_layers_and_columns(
    run_command, run_failing_command, houses, house_model
):
    sharpfit.save(house_model, "model.npz")
    degrees = houses.to_crs(4326)
    degrees.to_file("new.geojson")
    houses[["area"]].join(degrees.get_coordinates()).to_csv("degrees.csv", index=False)
    houses[["area"]].join(houses.to_crs(3857).get_coordinates()).to_csv("web.csv", index=False)
    for source in ("new.geojson", "degrees.csv --lat y --lon x", "web.csv --x x --y y --crs 3857"):
        predicted = run_command(f"predict model.npz {source}").table["prediction"]
        np.testing.assert_allclose(predicted, house_model.fitted_values_, rtol=1e-4)
    assert "--lat and --lon" in run_failing_command("predict model.npz degrees.csv")
    assert "look like degrees" in run_failing_command("predict model.npz degrees.csv --x x --y y")
    summary = run_command("predict model.npz --grid 30 --exceed 150 -o a.tif --json").summary
    assert summary["at"] == {"area": str(houses["area"].quantile(0.5, interpolation="lower"))}
    run_command("predict model.npz --grid 30 --at AREA=40 -o b.tif")
    with rasterio.open("b.tif") as raster:
        assert next(raster.sample([(151e3, 465e3)]))[0] == pytest.approx(110, abs=2)


def test_areas_with_a_barrier_and_a_boundary(run_command, districts):
    districts.to_file("map.gpkg", layer="districts")
    river = shapely.LineString([(154e3, 450e3), (154e3, 480e3)])
    gpd.GeoSeries([river], crs=28992).to_file("map.gpkg", layer="river")
    gpd.GeoSeries([shapely.box(150e3, 460.5e3, 164e3, 474e3)], crs=28992).to_file("clip.shp")
    run_command(
        "regress map.gpkg --layer districts --target cases --family poisson --exposure population "
        "--barriers map.gpkg:river --boundary clip.shp --region-table regions.gpkg --plot map.png "
        "--regions 3"
    )
    assert sorted(gpd.read_file("regions.gpkg").area / 1e6) == [54, 56, 79]


def test_density_writes_a_raster_and_contours(run_command, houses):
    houses.to_file("a.gpkg")
    run_command("density a.gpkg --grid 60 -o a.tif --contours b.geojson --levels 0.5 --model m.npz")
    with rasterio.open("a.tif") as raster:
        assert raster.crs == "EPSG:28992"
        assert raster.read(masked=True).sum() * raster.res[0] ** 2 == pytest.approx(1, abs=0.04)
    assert gpd.read_file("b.geojson")["probability"].tolist() == [0.5]
    run_command("sample m.npz --rows 50 -o draws.gpkg")
    assert gpd.read_file("draws.gpkg").within(houses.union_all().convex_hull.buffer(2000)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("two.gpkg", "Choose one with --layer"),
        ("a.gpkg --crs 4326", "projected or swapped"),
        ("a.gpkg --crs nowhere", "'nowhere' is not a CRS"),
        ("cut.gpkg", "cannot be read as a map layer"),
        ("alone.shp", ".dbf file is not beside it"),
        ("linked.geojson", "links to its CRS"),
        ("invalid.csv", "row 3, column 'geometry'"),
        ("wkt.csv --region-table r.geojson", "needs the data's --crs"),
        ("wkt.csv -o r.geojson --model m.npz", "need a CRS"),
        ("a.gpkg --geometry none --region-table r.gpkg", "needs a map"),
        ("a.gpkg --boundary a.gpkg --region-table r.gpkg", "must hold polygons"),
        ("a.gpkg --by area --plot a.html", "--at area=LABEL"),
        ("a.gpkg --plot a.html --at area=1,area=2", "two values for 'area'"),
        ("a.gpkg -o a.tif", "needs --grid"),
        ("a.gpkg --plot a.html --basemap nothing --model m.npz", "tile provider"),
    ],
)
def test_invalid_input_names_its_cause(run_failing_command, houses, arguments, message):
    houses = houses[:30]
    for name in ("a.gpkg", "two.gpkg", "wkt.csv", "alone.shp"):
        write_input(houses, name)
    houses.to_file("two.gpkg", layer="second")
    Path("alone.dbf").unlink()
    Path("cut.gpkg").write_bytes(Path("a.gpkg").read_bytes()[:5000])
    Path("invalid.csv").write_text("price,geometry\n1,POINT (1 2)\n2,POINT (1\n3,POINT (2 2)\n")
    linked = {"type": "link", "properties": {"href": "crs.wkt"}}
    Path("linked.geojson").write_text(json.dumps(houses.__geo_interface__ | {"crs": linked}))
    assert message in run_failing_command(f"regress {arguments} {KNN}")


def test_static_map_has_a_true_scale_bar_and_no_empty_cell(houses, house_model):
    X = houses[["area", "geometry"]]
    figure = sharpfit.plot.overview(house_model, X, houses["price"], figure=Figure())
    ax = figure.axes[0]
    (bar,) = (it for it in ax.artists if isinstance(it, AnchoredSizeBar))
    assert bar.txt_label.get_text() == "2 km"
    assert bar.size_bar.get_children()[0].get_width() == 2000
    assert ax.get_aspect() == 1
    specs = [spec for it in figure.axes if (spec := it.get_subplotspec())]
    grid = specs[0].get_topmost_subplotspec().get_gridspec()
    cells = [it.get_topmost_subplotspec() for it in specs]
    covered = {(row, column) for it in cells for row in it.rowspan for column in it.colspan}
    assert len(covered) == grid.nrows * grid.ncols


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"type": "Featur"}, "its \"type\" must be 'Feature'; got 'Featur'"),
        ({"type": "feature"}, "its \"type\" must be 'Feature'; got 'feature'"),
        ({"type": None}, "its \"type\" must be 'Feature'; got none"),
        ({"geometry": {"type": "Pont", "coordinates": [5, 52]}}, "its geometry is not valid"),
        ({"geometry": {"type": "Point", "coordinates": ["5", "52"]}}, "its geometry is not valid"),
    ],
)
@pytest.mark.filterwarnings("ignore:Unsupported geometry type")
def test_invalid_geojson_feature_is_named(run_failing_command, houses, members, message):
    collection = houses[:30].to_crs(4326).to_geo_dict()
    collection["features"][2] |= members
    Path("a.geojson").write_text(json.dumps(collection))
    assert f"a.geojson, feature 3: {message}" in run_failing_command(f"regress a.geojson {KNN}")


@pytest.mark.parametrize(("encoding", "option"), [("cp1252", ""), ("cp1251", "--encoding cp1251")])
def test_geojson_in_another_encoding_keeps_its_text(run_command, houses, encoding, option):
    town = "Zürich" if encoding == "cp1252" else "Сочи"
    text = houses[:30].assign(town=town).to_json(to_wgs84=True, ensure_ascii=False)
    Path("a.geojson").write_text(text, encoding=encoding)
    result = run_command(f"regress a.geojson {KNN} -o - {option}")
    assert (result.table["town"] == town).all()
    assert ("read as Windows-1252" in result.stderr) == (not option)


def test_geojson_features_without_coordinates_are_counted(run_command, houses):
    collection = houses[:30].to_crs(4326).to_geo_dict()
    collection["features"][0]["geometry"] = None
    collection["features"][1]["geometry"]["coordinates"] = []
    collection["features"][2]["geometry"]["coordinates"] = [None, None]
    collection["features"][3]["properties"]["type"] = "flat"
    Path("a.geojson").write_text(json.dumps(collection), encoding="utf-8-sig")
    assert run_command(f"regress a.geojson {KNN} --json").summary["left_out"] == {"no geometry": 3}


def test_invalid_geojson_is_not_read_as_a_table(run_failing_command, houses):
    Path("a.geojson").write_text(f"// a comment\n{houses.to_json()}")
    assert "a.geojson is not a valid GeoJSON" in run_failing_command(f"regress a.geojson {KNN}")

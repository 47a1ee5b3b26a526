import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import sharpfit


def write_cases(longitude, odds_ratio):
    """Write cases.csv, whose odds are multiplied within 0.4 degrees of (`longitude`, 10)."""
    rng = np.random.default_rng(0)
    east, north = rng.uniform(-1, 1, (2, 100)).repeat(20, axis=1)
    odds = np.where(np.hypot(east, north) < 0.4, odds_ratio, 1) / 10
    frame = pd.DataFrame({"lat": 10 + north, "lon": (longitude + east + 180) % 360 - 180})
    frame.assign(ill=1 * (rng.random(2000) < odds / (1 + odds))).to_csv("cases.csv", index=False)


@pytest.mark.parametrize("columns", ["--lat lat --lon lon", "--columns lon,lat"])
def test_maps_show_the_predicted_risk(run_command, columns):
    is_geographic = "--lat" in columns
    longitude = 180 if is_geographic else 20
    write_cases(longitude, 10)
    run_command(
        f"density cases.csv {columns} --cases ill --grid 40 -o a.tif --contours a.gpkg "
        "--levels 2,1000 --model a.npz"
    )
    run_command("predict a.npz --grid 40 -o b.tif")
    model = sharpfit.load("a.npz")
    contours = gpd.read_file("a.gpkg")
    assert contours["relative_risk"].tolist() == [2]
    for name in ("a.tif", "b.tif"):
        with rasterio.open(name) as raster:
            assert raster.descriptions == ("relative_risk",)
            assert raster.res[0] < 0.1
            values = raster.read(1)
            x, y = raster.xy(*np.nonzero(is_known := ~np.isnan(values)))
        cells = pd.DataFrame({"lat": y, "lon": (x + 180) % 360 - 180})
        expected = model.predict(cells[model.feature_names_in_])
        np.testing.assert_allclose(values[is_known], expected, rtol=1e-5)
        is_inside = shapely.contains_xy(contours.geometry[0], cells["lon"], cells["lat"])
        assert is_inside[expected > 2.05].all()
        assert not is_inside[expected < 1.95].any()
        assert 0.03 < is_inside.mean() < 0.3


def test_constant_risk_has_no_contours(run_command, run_failing_command):
    write_cases(180, 1)
    run_command(
        "density cases.csv --lat lat --lon lon --cases ill --grid 20 -o a.tif --contours a.gpkg "
        "--plot a.html --model a.npz"
    )
    assert gpd.read_file("a.gpkg").empty
    with rasterio.open("a.tif") as raster:
        assert raster.res[0] < 0.2
        assert (raster.read(1, masked=True).compressed() == 1).all()
    assert "--boundary" in run_failing_command("predict a.npz --grid 20 -o b.tif")

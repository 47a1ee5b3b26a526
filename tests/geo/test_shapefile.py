import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from sharpfit import geo
from sharpfit.geo.shapefile import shorten_names

KNN = "--target price --method knn --neighbors 5 --alpha 5"


@pytest.mark.parametrize("suffix", [".shp", ".shx", ".dbf"])
def test_truncated_shapefile_is_rejected(run_failing_command, houses, suffix):
    Path("layer").mkdir()
    houses[:40].to_file("layer/a.shp")
    file = Path(f"layer/a{suffix}")
    file.write_bytes(file.read_bytes()[:-30])
    shutil.make_archive("a", "zip", "layer")
    for name in ("layer/a.shp", "a.zip"):
        assert f"its {suffix} file is truncated" in run_failing_command(f"regress {name} {KNN}")


def test_zipped_layers_of_one_name_stay_apart(run_command, run_failing_command, houses):
    for year, row_count in ((2023, 30), (2024, 40)):
        Path(f"years/{year}").mkdir(parents=True)
        houses[:row_count].to_file(f"years/{year}/sales.shp")
    shutil.make_archive("a", "zip", "years")
    assert "'2023_sales'" in run_failing_command(f"regress a.zip {KNN}")
    assert run_command(f"regress a.zip {KNN} --layer 2023_sales --json").summary["rows"] == 30


def test_shapefile_with_the_rows_of_another_is_rejected(run_failing_command, houses):
    houses[:40].to_file("a.shp")
    houses[:30].to_file("b.shp")
    Path("b.dbf").replace("a.dbf")
    assert "40 shapes and its .dbf file has 30 rows" in run_failing_command(f"regress a.shp {KNN}")


def test_command_writes_shapefiles(run_command, houses):
    houses.assign(municipality="'s-Hertogenbosch 東").to_file("a.gpkg")
    result = run_command(f"regress a.gpkg {KNN} -o fitted.shp --region-table regions.shp")
    assert "'municipality' is 'municipali'" in result.stderr
    run_command(f"regress a.gpkg {KNN} -o fitted.gpkg --region-table regions.gpkg")
    for name in ("fitted", "regions"):
        actual, expected = (gpd.read_file(name + suffix) for suffix in (".shp", ".gpkg"))
        assert actual.crs == expected.crs
        assert actual.geom_equals(expected).all()
        pd.testing.assert_frame_equal(
            pd.DataFrame(actual.iloc[:, :-1]).set_axis(expected.columns[:-1], axis=1),
            pd.DataFrame(expected.iloc[:, :-1]),
            check_dtype=False,
        )


def test_short_names_are_distinct_and_keep_their_last_word():
    names = ["quantile_0.1", "quantile_0.9", "populationA", "population", "面積面積面積", "x"]
    assert shorten_names(names) == [
        "quanti_0.1",
        "quanti_0.9",
        "populati_2",
        "population",
        "面積面",
        "x",
    ]


@pytest.mark.filterwarnings("ignore:.crs. was not provided")
def test_replacing_a_shapefile_removes_its_stale_files(houses, tmp_path):
    geo.write_layer(houses, tmp_path / "a.shp")
    (tmp_path / "a.qix").touch()
    geo.write_layer(houses.set_crs(None, allow_override=True), tmp_path / "a.shp")
    assert {path.suffix for path in tmp_path.iterdir()} == {".shp", ".shx", ".dbf", ".cpg"}


@pytest.mark.parametrize("value", ["é" * 128, 1e-12, 1e30, np.inf, b"\0"])
def test_values_that_would_change_are_rejected(houses, tmp_path, value):
    with pytest.raises(ValueError, match=r"a Shapefile cannot hold .*'extra'"):
        geo.write_layer(houses.assign(extra=value), tmp_path / "a.shp")
    assert not list(tmp_path.iterdir())


def test_late_failure_keeps_every_file_of_a_shapefile(run_failing_command, houses):
    houses.assign(long_text="x" * 300).to_file("a.gpkg")
    Path("regions.dbf").write_text("earlier")
    assert "254 bytes" in run_failing_command(
        f"regress a.gpkg {KNN} --region-table regions.shp -o fitted.shp"
    )

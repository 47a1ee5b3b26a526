"""Generated points in a square of 50 km, with four zones and a slope. Each time is one run on every
core. `KNNFusedLasso` has fixed settings, which makes it the fastest fit to compare with.
"""

import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely

from benchmarks.measure import Table, best_time
from sharpfit import ExtrapolationWarning, KNNFusedLasso, SharpRegressor, geo

time_once = partial(best_time, repeats=1)


def make_layer(row_count):
    """Return points in a square of 50 km, and a target with four zones and a slope."""
    rng = np.random.default_rng(0)
    east, north = rng.uniform(-1, 1, (2, row_count))
    zones = (north > 0.35 * np.sin(2.5 * east)) + 2 * (np.hypot(east + 0.4, north - 0.45) < 0.3)
    zones = zones + (np.abs(east - 0.45) + np.abs(north + 0.55) < 0.3)
    points = shapely.points(155e3 + 25e3 * east, 463e3 + 25e3 * north)
    y = zones + 0.2 * east + rng.normal(0, 0.5, row_count)
    return gpd.GeoDataFrame(geometry=points, crs=28992), y


def measure_regions(directory, row_count):
    table = Table(
        "Regions as polygons and as a web map, seconds",
        ["model", "points", "regions", "fit", "polygons", "polygons / fit", "web map", "page, MB"],
    )
    path = directory / "map.html"
    for model, count in (
        (SharpRegressor(), row_count // 10),
        (KNNFusedLasso(8, alpha=0.4, metric="euclidean"), row_count // 10),
        (KNNFusedLasso(8, alpha=2.0, metric="euclidean"), row_count),
    ):
        geo.write_web_map(model.fit(*make_layer(2000)), path)  # loads the compiled code
        fit_time, _ = time_once(partial(model.fit, *make_layer(count)))
        polygon_time, regions = time_once(partial(geo.build_region_polygons, model))
        page_time, _ = time_once(partial(geo.write_web_map, model, path))
        times = (fit_time, polygon_time, polygon_time / fit_time, page_time)
        name = f"`{type(model).__name__}`"
        table.add(name, count, len(regions), *times, path.stat().st_size / 1e6)
    return table


def measure_raster(directory, sizes):
    table = Table(
        "A GeoTIFF of the prediction and its standard deviation, from 10,000 points, seconds",
        ["size", "predictions alone", "raster", "ratio"],
    )
    model = SharpRegressor().fit(*make_layer(10_000))
    path = directory / "map.tif"
    geo.write_raster(model, path, 50)
    for size in sizes:
        raster_time, _ = time_once(partial(geo.write_raster, model, path, size))
        with rasterio.open(path) as raster:
            x, y = raster.xy(*np.nonzero(raster.read_masks(1)))
        cells = pd.DataFrame({"geometry_x": x, "geometry_y": y})
        with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
            predict_time, _ = time_once(partial(model.predict, cells, return_std=True))
        table.add(size, predict_time, raster_time, raster_time / predict_time)
    return table


def run(quick):
    with TemporaryDirectory() as directory:
        yield measure_regions(Path(directory), 10**5 if quick else 10**6)
        yield measure_raster(Path(directory), [200] if quick else [200, 2000])

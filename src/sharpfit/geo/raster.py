"""Writes a model's map as a GeoTIFF."""

import os
import shutil
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from rasterio.io import MemoryFile
from rasterio.windows import Window

from sharpfit._core import progress
from sharpfit._core.atomic import write_atomically
from sharpfit._core.memory import check_memory
from sharpfit._core.threads import make_slices
from sharpfit.geo.grid import Bands, Grid
from sharpfit.geo.map_model import MapModel

_TILE_CELLS = 128
_BYTES_PER_VALUE = 4
_CREATION_OPTIONS = {
    "driver": "GTiff",
    "dtype": "float32",
    "nodata": np.nan,
    "tiled": True,
    "blockxsize": _TILE_CELLS,
    "blockysize": _TILE_CELLS,
    "interleave": "band",
    "compress": "deflate",
    "zlevel": 1,
    "predictor": 3,
    "bigtiff": "if_safer",
}


def write_raster(
    model: Any,
    path: str | os.PathLike[str],
    size: int = 500,
    *,
    quantiles: ArrayLike = (),
    exceed: ArrayLike = (),
    boundary: Any = None,
    at: Mapping[Any, Any] | None = None,
) -> dict[str, Any]:
    """Write a GeoTIFF of the prediction and its uncertainty, or of a density.

    Parameters
    ----------
    model : fitted estimator
    path : path-like
        The file, which is replaced whole or not at all.
    size : int, default=500
        The number of square cells along the longer side, at most 20,000.
    quantiles, exceed : array-like of float, optional
        For a `SharpRegressor`: add a band for each quantile, and one for the probability of
        exceeding each value.
    boundary : GeoDataFrame, GeoSeries or Shapely polygon, optional
        Cells outside it have no data. By default, `build_footprint(model)`.
    at : dict, optional
        The value of other columns over the whole map; by default the median or the commonest
        level. For a `GroupedModel` it also names the group.

    Returns
    -------
    dict
        The raster's "width", "height", "cell_size" and "bands", and the constant values, as "at".

    Examples
    --------
    >>> from sharpfit import StandardKDE
    >>> model = StandardKDE(0.5).fit(np.random.default_rng(0).normal(size=(300, 2)))
    >>> write_raster(model, "density.tif", size=50)["bands"]
    ['density']
    """
    view = MapModel(model, at=at)
    bands = Bands(view, quantiles, exceed)
    footprint = view.build_footprint(boundary, for_grid=True)
    grid = Grid.from_bounds(footprint.bounds, size)
    constants = view.describe_constants()
    required_bytes = grid.width * grid.height * len(bands.names) * _BYTES_PER_VALUE
    check_memory(required_bytes, f"A raster of size {size:,}", "Give a smaller size.")
    profile = _CREATION_OPTIONS | {
        "width": grid.width,
        "height": grid.height,
        "count": len(bands.names),
        "crs": view.crs and view.crs.to_wkt(),
        "transform": grid.transform,
    }
    blocks = make_slices(grid.height, _TILE_CELLS)
    # GDAL does not report every failed write, so Python writes the compressed file.
    with write_atomically(path) as temporary_path, MemoryFile() as memory:
        with (
            memory.open(**profile) as raster,
            progress.track_steps("Predicting the raster", len(blocks)) as advance,
        ):
            raster.descriptions = bands.names
            raster.update_tags(**{f"at_{name}": value for name, value in constants.items()})
            for rows in blocks:
                block = grid.take_rows(rows)
                values = bands.evaluate_grid(*block.get_centers(), block.mark_inside(footprint))
                raster.write(values, window=Window(0, rows.start, block.width, block.height))
                advance()
        with temporary_path.open("wb") as stream:
            shutil.copyfileobj(memory, stream)
    return {
        "width": grid.width,
        "height": grid.height,
        "cell_size": grid.cell_size,
        "bands": bands.names,
        "at": constants,
    }

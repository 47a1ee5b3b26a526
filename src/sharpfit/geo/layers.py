"""Reads and writes vector files with GDAL."""

import io
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from sharpfit._core.atomic import FileTransaction
from sharpfit.columns.georeference import is_geo_frame
from sharpfit.geo import shapefile
from sharpfit.geo.crs import format_crs, parse_crs
from sharpfit.tables.cells import cast_to_text, unwrap_extension
from sharpfit.tables.table import make_unique_name

_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".shp": "ESRI Shapefile"}
_GEOJSON_DECIMALS = 12


def write_layer(frame: gpd.GeoDataFrame | gpd.GeoSeries, path: str | os.PathLike[str]) -> None:
    """Write a GeoDataFrame to a file, which is replaced whole or not at all.

    Parameters
    ----------
    frame : geopandas.GeoDataFrame or geopandas.GeoSeries
        A named index becomes a column. Durations, categories and further geometries become text.
    path : path-like
        A GeoPackage (.gpkg); a GeoJSON file (.geojson), which is converted to WGS 84; or a
        Shapefile (.shp), for which a warning lists the column names that were shortened.

    Examples
    --------
    >>> write_layer(gpd.GeoSeries([shapely.Point(5, 52)], crs=4326), "site.gpkg")
    >>> gpd.read_file("site.gpkg").geometry[0]
    <POINT (5 52)>
    """
    path = Path(path)
    if path.suffix.lower() not in _DRIVERS:
        raise ValueError(f"path must end in {', '.join(_DRIVERS)}; got {str(path)!r}.")
    if not is_geo_frame(frame):
        raise ValueError(f"frame must have an active geometry; got a {type(frame).__name__}.")
    frame = gpd.GeoDataFrame(geometry=frame) if isinstance(frame, gpd.GeoSeries) else frame
    frame = frame.reset_index(drop=not any(frame.index.names))
    attributes = gpd.GeoDataFrame(frame.drop(columns=frame.geometry.name))
    cells = pa.Table.from_pandas(attributes.to_wkt(rounding_precision=-1), preserve_index=False)
    with FileTransaction() as transaction:
        for note in stage_layer(cells, frame.geometry.to_numpy(), frame.crs, path, transaction):
            warnings.warn(note, stacklevel=2)


def stage_layer(
    cells: pa.Table, geometries: np.ndarray, crs: Any, path: Path, transaction: FileTransaction
) -> list[str]:
    """Add the files of `path`, whose name gives the format and the layer, and return notes."""
    driver = _DRIVERS[path.suffix.lower()]
    cells = pa.table(list(map(_convert_column, cells.columns)), cells.column_names)
    crs = parse_crs(crs)
    names: list[str] = []
    for name in cells.column_names:  # GDAL ignores the case of names
        names.append(make_unique_name(name or "field", names))
    geometry_name = make_unique_name("geom", names)
    options = {"FID": make_unique_name("fid", names), "GEOMETRY_NAME": geometry_name}
    if driver == "GeoJSON":
        if crs is None or crs.is_engineering:
            raise ValueError(
                f"{path.name}: GeoJSON is in degrees, so the data need a CRS to convert from. "
                "Declare one with --crs, or write a .gpkg file."
            )
        # With this option GDAL converts to WGS 84, and cuts polygons at the date line.
        options = {"RFC7946": "YES", "COORDINATE_PRECISION": str(_GEOJSON_DECIMALS)}
    renames = []
    type_ids, first = np.unique(shapely.get_type_id(geometries), return_index=True)
    types = [it.geom_type for it in geometries[first[type_ids >= 0]]]
    if is_shapefile := path.suffix.lower() == ".shp":
        shapefile.check_cells(cells, path)
        short_names = shapefile.shorten_names(names)
        renames = [
            f"{old!r} is {new!r}" for old, new in zip(names, short_names, strict=True) if old != new
        ]
        names = short_names
        options = {"ENCODING": "UTF-8", "RESIZE": "YES"}
    suffix = " Z" * bool(shapely.has_z(geometries).any())
    wkb = pa.array(shapely.to_wkb(geometries), pa.binary())
    write_dataset = partial(
        pyogrio.write_arrow,
        pa.table([*cells.columns, wkb], names=[*names, geometry_name]),
        driver=driver,
        geometry_name=geometry_name,
        geometry_type=types[0] + suffix if len(types) == 1 else "Unknown",
        crs=format_crs(crs),
        layer_options=options,
    )
    try:
        if is_shapefile:
            contents = shapefile.encode_files(write_dataset, path)
        else:  # GDAL does not report every failed write, so Python writes the file.
            stream = io.BytesIO()
            layer = path.stem.replace("gpkg", "layer").replace("sqlite_", "layer_")
            write_dataset(stream, layer=layer)
            contents = {path: stream.getvalue()}
    except (DataSourceError, DataLayerError) as error:
        raise ValueError(f"{path.name} cannot be written: {error}") from None
    for file, content in contents.items():
        if content is None:
            transaction.obsolete_paths.append(file)
        else:
            with transaction.stage_file(file) as temporary_path:
                temporary_path.write_bytes(content)
    return [f"In {path.name}, {', '.join(renames)}."] if renames else []


def _convert_column(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert the types that GDAL has no field for to text."""
    checks = (pa.types.is_duration, pa.types.is_null, pa.types.is_dictionary)
    is_extension = isinstance(cells.type, pa.BaseExtensionType)
    return cast_to_text(cells) if is_extension or any(it(cells.type) for it in checks) else cells


def read_layer(
    file: str, source: str, layer: str | None, encoding: str | None
) -> tuple[pa.Table, str, Any]:
    """Return a layer's cells, the name of their WKB column, and its CRS or None."""
    try:
        names = [name for name, kind in pyogrio.list_layers(file) if kind is not None]
        if layer not in names and (layer is not None or len(names) != 1):
            found = ", ".join(map(repr, names))
            raise ValueError(
                f"{source} has the layers {found}. Choose one with --layer."
                if names
                else f"{source} has no layer with geometry."
            )
        metadata, cells = pyogrio.read_arrow(file, layer=layer or names[0], encoding=encoding)
        cells.validate(full=True)
    except (DataSourceError, DataLayerError, pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} cannot be read as a map layer: {error}") from None
    name = make_unique_name("geometry", cells.column_names[:-1])
    wkb = unwrap_extension(cells.columns[-1])
    cells = pa.table([*cells.columns[:-1], wkb], names=[*cells.column_names[:-1], name])
    return cells, name, metadata["crs"]

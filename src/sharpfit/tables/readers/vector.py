"""Reads a layer of a GeoPackage, a GeoJSON file or a Shapefile."""

import io
import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sharpfit.tables.geometry import mark_geometry
from sharpfit.tables.limits import check_column_count
from sharpfit.tables.options import ReadOptions
from sharpfit.tables.readers.content import ZIP_SIGNATURE, list_shapefile_members
from sharpfit.tables.readers.parquet import wrap_cells
from sharpfit.tables.readers.text import decode_text
from sharpfit.tables.table import Table, quote_text

_GEOPACKAGE_SIGNATURE = b"SQLite format 3\0"
_SHAPEFILE_SIGNATURE = b"\0\0\x27\x0a"
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_GEOJSON_TYPE = re.compile(
    rb'"type"\s*:\s*"(?:Feature|FeatureCollection|Polygon|MultiPolygon|LineString|MultiLineString)"'
)
_MISSING_COORDINATES: tuple[Any, ...] = (None, [], [None, None], ["", ""])
# GDAL would download a CRS of these types.
_LINKED_CRS = re.compile(rb'(?i)"crs"\s*:\s*\{(?:[^{}]|\{[^{}]*\})*?"type"\s*:\s*"(?:link|url)')


def is_vector_file(content: bytes) -> bool:
    if content.startswith(ZIP_SIGNATURE):
        return bool(list_shapefile_members(zipfile.ZipFile(io.BytesIO(content))))
    if _JSON_START.match(content):
        return bool(_GEOJSON_TYPE.search(content))
    return content.startswith((_GEOPACKAGE_SIGNATURE, _SHAPEFILE_SIGNATURE))


def read_vector_file(content: bytes, path: Path, source: str, options: ReadOptions) -> Table:
    """Read the layer in `content`, which came from `path`."""
    from sharpfit.geo.layers import read_layer

    notes: tuple[str, ...] = ()
    has_geometry = None
    if _JSON_START.match(content):
        content, _, notes = decode_text(content, source, options.encoding)
        has_geometry = _inspect_features(content, source)
    is_shapefile = content.startswith((ZIP_SIGNATURE, _SHAPEFILE_SIGNATURE))
    encoding = options.encoding if is_shapefile else None
    with TemporaryDirectory() as directory:
        file = _locate_dataset(content, path, source, Path(directory))
        cells, name, crs = read_layer(file, source, options.layer, encoding)
    if has_geometry is not None and (is_lost := has_geometry & cells[name].is_null()).any():
        raise ValueError(
            f"{source}, feature {np.argmax(is_lost) + 1}: its geometry is not valid GeoJSON. "
            'Check its "type" and its "coordinates".'
        )
    check_column_count(cells.num_columns, source)
    return replace(wrap_cells(source, mark_geometry(cells, name, crs), options), notes=notes)


def _inspect_features(content: bytes, source: str) -> np.ndarray | None:
    """Return which features of a collection have coordinates, or None for a lone object.

    Without an error, GDAL omits an entry that is not a feature, and nulls an invalid geometry.
    """

    def summarize_object(members: dict[str, Any]) -> dict[str, Any]:
        """Drop the coordinates and the properties, which would fill the memory."""
        members.pop("properties", None)
        parts = members.pop("coordinates", members.pop("geometries", "absent"))
        members["is_empty"] = parts in _MISSING_COORDINATES
        return members

    try:
        root = json.loads(content, object_hook=summarize_object, strict=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source} is not a valid GeoJSON file: {error}.") from None
    if not isinstance(features := root.get("features"), list):
        return None
    _check_type(root, "FeatureCollection", source)
    has_geometry = np.zeros(len(features), bool)
    for index, feature in enumerate(features):
        _check_type(feature, "Feature", f"{source}, feature {index + 1}")
        if geometry := feature.get("geometry"):
            has_geometry[index] = not (isinstance(geometry, dict) and geometry["is_empty"])
    return has_geometry


def _check_type(node: Any, expected: str, location: str) -> None:
    if (type_name := node.get("type") if isinstance(node, dict) else None) != expected:
        found = "none" if type_name is None else quote_text(str(type_name))
        raise ValueError(f'{location}: its "type" must be {expected!r}; got {found}.')


def _locate_dataset(content: bytes, path: Path, source: str, directory: Path) -> str:
    """Return the name under which GDAL opens the data with the driver that `content` calls for."""
    from sharpfit.geo.shapefile import check_files

    if content.startswith(ZIP_SIGNATURE):
        archive = zipfile.ZipFile(io.BytesIO(content))
        members = list_shapefile_members(archive)
        # Layers of one name in several directories are named by their paths, as 2024_sales.
        has_repeats = len({Path(member).name.casefold() for member in members}) < len(members)
        for member in members:
            name = Path(member.replace("/", "_") if has_repeats else member).name
            (directory / name).write_bytes(archive.read(member))
        for file in directory.glob("*.shp", case_sensitive=False):
            check_files(file, f"{file.name} in {source}")
        return str(directory)
    if content.startswith(_SHAPEFILE_SIGNATURE):
        check_files(path, source)
        return str(path.absolute())
    if content.startswith(_GEOPACKAGE_SIGNATURE):
        # While a GIS has the file open, the latest edits are in its write-ahead log.
        if Path(f"{path}-wal").exists():
            return str(path.absolute())
        (file := directory / "layer.gpkg").write_bytes(content)
        return str(file)
    if _LINKED_CRS.search(content):
        raise ValueError(f"{source} links to its CRS. Remove its crs member, and give --crs.")
    (file := directory / "layer.geojson").write_bytes(content)
    return f"GeoJSON:{file}"

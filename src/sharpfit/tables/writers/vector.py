"""Writes a table that has geometry as a GeoPackage, GeoJSON or a Shapefile."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from sharpfit._core.atomic import FileTransaction
from sharpfit.tables.cells import cast_to_text
from sharpfit.tables.geometry import find_geometry, read_geometry
from sharpfit.tables.table import Table
from sharpfit.tables.writers.types import convert_numeric_text

VECTOR_FORMATS = (".gpkg", ".geojson", ".shp")


def write_vector_file(
    parts: Iterable[Table], path: Path, transaction: FileTransaction
) -> list[str]:
    """Add the concatenated `parts` to `transaction` as the layer `path`, and return notes."""
    from sharpfit.geo.layers import stage_layer

    attributes = []
    geometries = []
    for table in parts:
        geometries.append(read_geometry(table))
        cells = convert_numeric_text(table)
        if found := find_geometry(table):
            cells = cells.remove_column(found.position)
        columns = [cast_to_text(it) if pa.types.is_nested(it.type) else it for it in cells.columns]
        attributes.append(pa.table(columns, cells.column_names))
    cells = pa.concat_tables(attributes, promote_options="permissive")
    shapes = np.concatenate([series.to_numpy() for series in geometries])
    return stage_layer(cells, shapes, geometries[0].crs, path, transaction)

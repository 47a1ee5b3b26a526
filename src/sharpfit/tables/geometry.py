"""A table's geometry: a WKB column that GeoParquet metadata describes, or a column of WKT.

Only the functions that parse geometry import the extra `geo`.
"""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from sharpfit.columns.coordinates import WGS84
from sharpfit.tables.cells import clean_text, is_binary, is_text, match_pattern, unwrap_extension
from sharpfit.tables.table import Table, make_unique_name, normalize_name

if TYPE_CHECKING:
    import geopandas as gpd

_METADATA_KEY = b"geo"
_WKT_NAMES = ("geometry", "geom", "thegeom", "wkt", "wktgeom", "shape")
_WKT_START = r"(?i)^(?:SRID=\d+;)?(?:MULTI)?(?:POINT|POLYGON|LINESTRING) ?Z?M? ?(?:\(|EMPTY)"
_SRID_PREFIX = r"(?i)^SRID=(\d+);"


class GeometryColumn(NamedTuple):
    position: int
    #: What the file declares: anything that pyproj accepts, or None.
    crs: Any


def find_geometry(table: Table) -> GeometryColumn | None:
    """Return the column that --geometry names, or that the file's metadata or a name marks."""
    metadata = read_geo_metadata(table.cells.schema)
    name = table.options.geometry
    if name is None or name == "none":
        name = metadata.get("primary_column")
    if name is not None:
        column = table.find_column(name)
        # In GeoParquet an absent CRS is WGS 84, and a null one is unknown.
        descriptions = metadata.get("columns", {})
        description = descriptions.get(table.cells.column_names[column], {"crs": None})
        return GeometryColumn(column, description.get("crs", WGS84))
    for column, name in enumerate(table.names):
        if normalize_name(name) in _WKT_NAMES and is_text(table.cells.column(column)):
            matches = match_pattern(table.sample_text(column), _WKT_START)
            if len(matches) and matches.mean() > 0.5:
                return GeometryColumn(column, None)
    return None


def read_geometry(table: Table) -> gpd.GeoSeries:
    """Parse the geometry. --crs replaces the file's CRS."""
    from sharpfit.geo.crs import parse_crs  # first, since it checks for the extra

    import geopandas as gpd  # isort: skip
    import shapely  # isort: skip

    if (found := find_geometry(table)) is None:
        raise ValueError(f"{table.source} has no geometry. Name a column of WKT with --geometry.")
    column, crs = found
    cells = unwrap_extension(table.cells.column(column))
    if is_text(cells):
        text = clean_text(cells).to_pandas()
        if match_pattern(table.sample_text(column), _SRID_PREFIX).any():
            codes = text.str.extract(_SRID_PREFIX)[0].dropna()
            differs = text.index.isin(codes.index[codes != codes.iloc[0]])
            table.reject_cells(column, differs, "has another SRID than the rows above.")
            crs = f"EPSG:{codes.iloc[0]}"
            text = text.str.replace(_SRID_PREFIX, "", regex=True)
        values = text.to_numpy(object, na_value=None)
        geometries = shapely.from_wkt(values, on_invalid="ignore")
    elif is_binary(cells):
        values = cells.to_numpy()
        geometries = shapely.from_wkb(values, on_invalid="fix")
    else:
        raise ValueError(
            f"{table.source}: column {table.names[column]!r} must be WKT or WKB; got {cells.type}."
        )
    is_invalid = shapely.is_missing(geometries) & values.astype(bool)
    table.reject_cells(column, is_invalid, "is not a geometry, or is cut short.")
    crs = parse_crs(table.options.crs or crs)
    return gpd.GeoSeries(gpd.array.from_shapely(geometries), crs=crs)


def mark_geometry(cells: pa.Table, name: str, crs: Any) -> pa.Table:
    """Return `cells` with the GeoParquet metadata of the WKB column `name`."""
    from sharpfit.geo.crs import parse_crs

    parsed = parse_crs(crs)
    projjson = parsed and parsed.to_json_dict()
    description: dict[str, Any] = {"encoding": "WKB", "geometry_types": [], "crs": projjson}
    metadata = {"version": "1.1.0", "primary_column": name, "columns": {name: description}}
    others = cells.schema.metadata or {}
    return cells.replace_schema_metadata(others | {_METADATA_KEY: json.dumps(metadata)})


def apply_declared_crs(table: Table) -> Table:
    """Write --crs into the GeoParquet metadata, which a Parquet output inherits."""
    if table.options.crs is None or not (metadata := read_geo_metadata(table.cells.schema)):
        return table
    from sharpfit.geo.crs import parse_crs

    crs: Any = parse_crs(table.options.crs)
    metadata["columns"][metadata["primary_column"]]["crs"] = crs.to_json_dict()
    entries = table.cells.schema.metadata | {_METADATA_KEY: json.dumps(metadata)}
    return replace(table, cells=table.cells.replace_schema_metadata(entries))


def append_geometry(table: Table, geometries: gpd.GeoSeries) -> Table:
    """Add `geometries` as the table's geometry."""
    name = make_unique_name("geometry", table.cells.column_names)
    cells = table.cells.append_column(name, pa.array(geometries.to_wkb(), pa.binary()))
    options = replace(table.options, geometry=None, crs=None)
    return replace(table, cells=mark_geometry(cells, name, geometries.crs), options=options)


def convert_geometry_to_text(table: Table) -> Table:
    """Replace a WKB column with WKT, for the formats that hold only text and numbers."""
    primary = replace(table, options=replace(table.options, geometry=None))
    found = find_geometry(primary) if read_geo_metadata(table.cells.schema) else None
    if found is None or pa.types.is_nested(unwrap_extension(table.cells[found.position]).type):
        return table
    wkt = read_geometry(primary).to_wkt(rounding_precision=-1)
    text = pa.array(wkt.to_numpy(object, na_value=None), pa.string())
    name = table.cells.column_names[found.position]
    return replace(table, cells=table.cells.set_column(found.position, name, text))


def read_geo_metadata(schema: pa.Schema) -> dict[str, Any]:
    """Return the GeoParquet metadata, or {} if there is none."""
    return json.loads((schema.metadata or {}).get(_METADATA_KEY, "{}"))

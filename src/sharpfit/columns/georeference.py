"""Where a model's rows lie on a map, and the conversion of a GeoDataFrame to plain columns.

Only the functions that receive geometry import the extra `geo`.
"""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sharpfit._core.validation import require
from sharpfit.columns.frames import convert_to_pandas

if TYPE_CHECKING:
    import pandas as pd

    from sharpfit.geo.adjacency import PolygonIndex

#: The names of the columns that replace a geometry.
GEOMETRY_COLUMNS = ("geometry_x", "geometry_y")


@dataclass(frozen=True, eq=False)
class Areas:
    """The training polygons. A row inside one takes the coordinates of its representative point."""

    #: A geometry collection, as the bytes of its WKB.
    wkb: np.ndarray
    #: Shape (n_polygons, 2): x and y.
    points: np.ndarray
    is_geographic: bool

    def __post_init__(self) -> None:
        is_valid = self.points.shape[1] == 2 and np.isfinite(self.points).all()
        require(is_valid, f"points must be finite pairs; got shape {self.points.shape}")

    @cached_property
    def index(self) -> PolygonIndex:
        from sharpfit.geo.adjacency import PolygonIndex

        index = PolygonIndex(self.wkb.tobytes(), self.is_geographic)
        require(len(index.polygons) == len(self.points), "the areas' `wkb` and `points` disagree")
        return index

    def snap_points(self, points: np.ndarray) -> np.ndarray:
        """Return (n, 2) `points`, with those inside a polygon moved to its representative point."""
        polygon = self.index.find_polygons(*points.T)
        # Where polygons overlap, a representative point stays with its own.
        is_kept = (polygon < 0) | np.isin(points @ [1, 1j], self.points @ [1, 1j])
        return np.where(is_kept[:, None], points, self.points[polygon])


@dataclass(frozen=True, eq=False)
class Georeference:
    """The map of a model.

    Attributes
    ----------
    columns : tuple of int
        The indices of x and y, or of longitude and latitude.
    crs : str or None
        An authority's code, or WKT.
    typical_row : ndarray of shape (n_columns,), or None
        Each encoded column's median or commonest level, at which a raster holds it.
    areas : Areas or None
    layout : ndarray of shape (n_training_rows, 2), or None
        For a fit on an adjacency matrix alone, the coordinates that stand in for a map.
    """

    columns: tuple[int, ...]
    crs: str | None
    typical_row: np.ndarray | None = None
    areas: Areas | None = None
    layout: np.ndarray | None = None

    def __post_init__(self) -> None:
        require(len(self.columns) == len(set(self.columns)) == 2, "a map needs two `columns`")
        require(self.layout is None or self.layout.shape[1] == 2, "`layout` must have two columns")


def is_geo_frame(X: Any) -> bool:
    """Return whether `X` is a GeoDataFrame with an active geometry, or a GeoSeries."""
    gpd = sys.modules.get("geopandas")
    if gpd and isinstance(X, gpd.GeoDataFrame):
        return X.active_geometry_name in X.columns
    return bool(gpd) and isinstance(X, gpd.GeoSeries)  # type: ignore[union-attr]


def drop_geometry(X: Any) -> pd.DataFrame:
    """Return the columns of a GeoDataFrame or a GeoSeries that are not geometries."""
    import pandas as pd

    frame = pd.DataFrame(X)
    return frame.loc[:, [dtype.name != "geometry" for dtype in frame.dtypes]]


def expand_geometry(X: Any) -> tuple[pd.DataFrame, Georeference, bool]:
    """Replace the geometry with `GEOMETRY_COLUMNS`. Also return whether those are degrees."""
    from sharpfit.geo.crs import format_crs
    from sharpfit.geo.geometries import locate_geometries

    frame = drop_geometry(X)
    if taken := [name for name in GEOMETRY_COLUMNS if name in frame.columns]:
        raise ValueError(f"The column name {taken[0]!r} is reserved for the geometry. Rename it.")
    x, y, crs, _ = locate_geometries(X.geometry)
    is_geographic = bool(crs and crs.is_geographic)
    # Latitude precedes longitude, as the haversine metric requires.
    count = frame.shape[1]
    columns = (count + 1, count) if is_geographic else (count, count + 1)
    frame = _insert_columns(frame, columns, GEOMETRY_COLUMNS, (x, y))
    return frame, Georeference(columns, format_crs(crs)), is_geographic


def insert_coordinates(X: Any, georeference: Georeference, names: Any) -> pd.DataFrame:
    """Replace the geometry with a model's coordinate columns, in the model's CRS."""
    from sharpfit.geo.crs import parse_crs, transform_points
    from sharpfit.geo.geometries import locate_geometries

    x, y, crs, _ = locate_geometries(X.geometry, georeference.crs)
    values = transform_points(x, y, crs, parse_crs(georeference.crs))
    labels = [names[index] for index in georeference.columns] if names else GEOMETRY_COLUMNS
    return _insert_columns(drop_geometry(X), georeference.columns, labels, values)


def append_layout(X: Any, layout: np.ndarray) -> pd.DataFrame:
    """Return `X` with the two columns of `layout`. Row i of `X` is node i of the graph."""
    frame = convert_to_pandas(X).copy(deep=False)
    if len(frame) != len(layout):
        raise ValueError(
            f"The model was fitted on an adjacency matrix without coordinates, so X must have one "
            f"row for each of its {len(layout)} nodes, in their order; got {len(frame)} rows."
        )
    indices = (frame.shape[1], frame.shape[1] + 1)
    has_names = all(isinstance(name, str) for name in frame.columns)
    return _insert_columns(frame, indices, GEOMETRY_COLUMNS if has_names else indices, layout.T)


def _insert_columns(frame: pd.DataFrame, indices: Any, names: Any, values: Any) -> pd.DataFrame:
    for index, name, column in sorted(zip(indices, names, values, strict=True)):
        frame.insert(index, name, column, allow_duplicates=True)
    return frame

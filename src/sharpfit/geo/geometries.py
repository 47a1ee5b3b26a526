"""Checks and repairs users' geometries, and reduces them to coordinates."""

from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS
from shapely.affinity import translate

from sharpfit.geo.crs import (
    check_coordinates,
    choose_model_crs,
    parse_crs,
    transform_geometries,
    transform_points,
)

_POLYGON_DIMENSION = 2


class Locations(NamedTuple):
    """One point for each row, which is NaN if the row has no geometry."""

    x: np.ndarray
    y: np.ndarray
    crs: CRS | None
    #: The valid polygon of each row, or None for a layer of points.
    polygons: np.ndarray | None

    def to_crs(self, crs: CRS | None) -> Locations:
        polygons = self.polygons
        if polygons is not None and crs != self.crs:
            polygons = repair_polygons(transform_geometries(polygons, self.crs, crs))
        return Locations(*transform_points(self.x, self.y, self.crs, crs), crs, polygons)


def locate_geometries(series: gpd.GeoSeries, default_crs: Any = None) -> Locations:
    """Reduce a layer of points or of polygons to points. `default_crs` replaces a missing CRS."""
    crs = parse_crs(series.crs or default_crs)
    geometries: np.ndarray = series.to_numpy().copy()
    geometries[shapely.is_empty(geometries)] = None
    dimension = shapely.get_dimensions(geometries)
    has_polygons = (dimension == _POLYGON_DIMENSION).any()
    is_unusable = (dimension >= 0) & (dimension != _POLYGON_DIMENSION * has_polygons)
    if not has_polygons:
        is_unusable |= shapely.get_num_geometries(geometries) > 1
    if is_unusable.any():
        row = int(np.argmax(is_unusable))
        raise ValueError(
            "The geometries must be all single points or all polygons, but feature "
            f"{row + 1} is a {geometries[row].geom_type}{' among polygons' * bool(has_polygons)}."
        )
    if has_polygons:
        if crs is not None and crs.is_geographic:
            geometries = _unwrap_polygons(geometries)
        geometries = repair_polygons(geometries)
    x, y = find_interior_points(geometries) if has_polygons else shapely.bounds(geometries).T[:2]
    check_coordinates(crs, x, y)
    locations = Locations(x, y, crs, geometries if has_polygons else None)
    return locations if (target := choose_model_crs(crs)) is crs else locations.to_crs(target)


def find_interior_points(polygons: np.ndarray) -> np.ndarray:
    """Return x and y of each centroid, or of another interior point if that lies outside."""
    points = shapely.centroid(polygons)
    is_outside = ~shapely.contains(polygons, points)
    points[is_outside] = shapely.point_on_surface(polygons[is_outside])
    return shapely.bounds(points).T[:2]


def repair_polygons(geometries: np.ndarray) -> np.ndarray:
    """Return valid polygons and multipolygons, without any parts of lower dimension."""
    result = geometries.copy()
    is_invalid = ~shapely.is_valid(result)
    result[is_invalid] = shapely.make_valid(
        result[is_invalid], method="structure", keep_collapsed=False
    )
    is_mixed = shapely.get_type_id(result) == shapely.GeometryType.GEOMETRYCOLLECTION
    for index in np.flatnonzero(is_mixed):
        parts = shapely.get_parts(result[index])
        result[index] = shapely.union_all(parts[shapely.area(parts) > 0])
    result[(shapely.area(result) == 0)] = shapely.Polygon()
    return result


def wrap_polygons(polygons: np.ndarray, center: float) -> np.ndarray:
    """Cut and shift polygons in degrees, so that their longitudes are within 180 of `center`."""
    result = polygons.copy()
    west, _, east, _ = shapely.bounds(polygons).T
    window = shapely.box(center - 180, -90, center + 180, 90)
    for index in np.flatnonzero((west < center - 180) | (east > center + 180)):
        copies = np.array([translate(polygons[index], it) for it in (-360, 0, 360)])
        copies = repair_polygons(copies)
        result[index] = shapely.union_all(repair_polygons(shapely.intersection(copies, window)))
    return result


def create_points(x: np.ndarray, y: np.ndarray, crs: Any) -> gpd.GeoSeries:
    """Return points, with None where a coordinate is NaN."""
    return gpd.GeoSeries(np.where(np.isnan(x + y), None, shapely.points(x, y)), crs=parse_crs(crs))


def convert_to_series(layer: Any, parameter: str) -> gpd.GeoSeries:
    try:
        return layer.geometry if isinstance(layer, gpd.GeoDataFrame) else gpd.GeoSeries(layer)
    except TypeError:
        raise ValueError(
            f"{parameter} must be a GeoDataFrame, a GeoSeries or Shapely geometries; "
            f"got {type(layer).__name__}."
        ) from None


def convert_geometries(layer: Any, crs: CRS | None, parameter: str) -> np.ndarray:
    """Return the non-empty geometries of a GeoDataFrame, GeoSeries or Shapely object in `crs`."""
    series = convert_to_series(layer, parameter)
    geometries = series.to_numpy()[shapely.get_num_coordinates(series.to_numpy()) > 0]
    if not len(geometries):
        raise ValueError(f"{parameter} holds no geometry.")
    source = parse_crs(series.crs)
    if source is not None:
        check_coordinates(source, *shapely.get_coordinates(geometries).T)
        # A long edge is straight only in its own CRS.
        if source != crs and (step := np.ptp(shapely.get_coordinates(geometries), axis=0).max()):
            geometries = shapely.segmentize(geometries, step / 200)
    return transform_geometries(geometries, source, crs)


def convert_boundary(boundary: Any, crs: CRS | None, center: float | None) -> Any:
    """Return the union of a layer's polygons in `crs`, within 180 degrees of any `center`."""
    geometries = convert_geometries(boundary, crs, "boundary")
    if (is_other := shapely.get_dimensions(geometries) != _POLYGON_DIMENSION).any():
        raise ValueError(f"boundary must hold polygons; got a {geometries[is_other][0].geom_type}.")
    if center is None:
        return shapely.union_all(repair_polygons(geometries))
    return shapely.union_all(wrap_polygons(repair_polygons(_unwrap_polygons(geometries)), center))


def convert_barriers(barriers: Any, crs: Any) -> np.ndarray:
    """Return the segments of lines and of polygons' outlines, as (n, 2, 2) coordinates in `crs`."""
    geometries = convert_geometries(barriers, parse_crs(crs), "barriers")
    parts = shapely.get_parts(shapely.get_parts(geometries))
    dimension = shapely.get_dimensions(parts)
    if not dimension.all():
        raise ValueError("barriers must hold lines or polygons; got a Point.")
    lines = np.concatenate([parts[dimension == 1], shapely.get_rings(parts)])
    vertices, line = shapely.get_coordinates(lines, return_index=True)
    return np.stack([vertices[:-1], vertices[1:]], axis=1)[line[:-1] == line[1:]]


def _unwrap_polygons(polygons: np.ndarray) -> np.ndarray:
    """Use longitudes from 0 to 360 for a polygon whose edge jumps across the date line."""
    result = polygons.copy()
    west, _, east, _ = shapely.bounds(polygons).T
    for index in np.flatnonzero((east - west > 180) & (west > -180) & (east < 180)):
        vertices = shapely.get_coordinates(polygons[index])
        shifted = np.column_stack([vertices[:, 0] % 360, vertices[:, 1]])
        if np.abs(np.diff(vertices[:, 0])).max() > 180 > np.ptp(shifted[:, 0]):
            result[index] = shapely.set_coordinates(polygons[index], shifted)
    return result

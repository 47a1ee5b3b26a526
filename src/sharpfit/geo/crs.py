"""Coordinate reference systems: parsing, plausibility checks and reprojection.

Coordinates are always x then y, which is longitude then latitude.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import shapely
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from sharpfit.columns.coordinates import LATITUDE_LIMITS, LONGITUDE_LIMITS, WGS84, wrap_longitudes

_LOCAL_CRS = 'LOCAL_CS["local",UNIT["metre",1]]'
_HINT = "Declare the right CRS with --crs, or with set_crs in Python."
# Data this many degrees beyond the area of use of a projection are taken to be in another CRS.
_AREA_MARGIN_DEGREES = 15.0
# Small coordinates that come this near to (0, 0) are a local grid, and not degrees.
_ORIGIN_RADIUS = 2.0


def parse_crs(value: Any) -> CRS | None:
    """Return the horizontal CRS for anything that pyproj accepts, or for "local"."""
    if value is None:
        return None
    try:
        crs = CRS(_LOCAL_CRS if isinstance(value, str) and value == "local" else value)
    except ProjError:
        raise ValueError(f"{value!r} is not a CRS. Give a code such as EPSG:28992.") from None
    if not (crs.is_geographic or crs.is_projected or crs.is_engineering):
        raise ValueError(f"The CRS must be geographic or projected; got {crs.name!r}.")
    return crs.to_2d() if len(crs.axis_info) > 2 else crs


def format_crs(crs: CRS | None) -> str | None:
    """Return the code of `crs`, or its WKT if it has none."""
    if crs is None:
        return None
    authority = crs.to_authority(min_confidence=100)
    return ":".join(authority) if authority else crs.to_wkt()


def choose_model_crs(crs: CRS | None) -> CRS | None:
    """Return `crs`, or WGS 84 if its angles are not in degrees."""
    if crs is not None and crs.is_geographic:
        is_degrees = np.isclose(crs.axis_info[0].unit_conversion_factor, np.radians(1))
        return crs if is_degrees else CRS(WGS84)
    return crs


def check_coordinates(crs: CRS | None, x: np.ndarray, y: np.ndarray) -> None:
    """Raise a ValueError if the coordinates cannot plausibly be in `crs`. NaN is ignored."""
    is_known = ~np.isnan(x + y)
    if not is_known.any() or (crs is not None and crs.is_engineering):
        return
    x = x[is_known]
    y = y[is_known]
    extent = f"x from {x.min():.7g} to {x.max():.7g} and y from {y.min():.7g} to {y.max():.7g}"
    fits_degrees = _is_within(x, LONGITUDE_LIMITS) and _is_within(y, LATITUDE_LIMITS)
    looks_like_degrees = fits_degrees and max(np.abs(x).min(), np.abs(y).min()) > _ORIGIN_RADIUS
    if crs is None:
        if looks_like_degrees:
            raise ValueError(
                f"The geometry has no CRS, and {extent} could be degrees. Declare EPSG:4326 "
                "or, for a planar grid, local: with --crs, or with set_crs in Python."
            )
    elif crs.is_geographic:
        if not fits_degrees and choose_model_crs(crs) is crs:
            raise ValueError(
                f"The CRS {crs.name!r} is in degrees, but the data have {extent}, so they are "
                f"projected or swapped. {_HINT}"
            )
    elif crs.area_of_use:
        center = (float(np.median(x)), float(np.median(y)))
        if looks_like_degrees and _is_in_area_of_use(crs, *center):
            raise ValueError(
                f"The CRS {crs.name!r} is projected, but {extent} look like degrees. {_HINT}"
            )
        if not _is_in_area_of_use(crs, *_get_transformer(crs, CRS(WGS84)).transform(*center)):
            raise ValueError(
                f"With {extent}, the data lie far outside the area of the CRS {crs.name!r}. {_HINT}"
            )


def transform_points(
    x: np.ndarray, y: np.ndarray, source: CRS | None, target: CRS | None
) -> tuple[np.ndarray, np.ndarray]:
    """Reproject from `source` to `target`. Coordinates with no CRS are already in `target`."""
    if source is None or (target is not None and source.equals(target, ignore_axis_order=True)):
        return x, y
    if target is None:
        raise ValueError(
            f"The layer is in {source.name!r}, but the model has no CRS to convert it to. Fit with "
            "--crs, or call sharpfit.geo.set_crs."
        )
    is_known = ~np.isnan(x + y)
    result = np.full((2, len(x)), np.nan)
    result[:, is_known] = _get_transformer(source, target).transform(x[is_known], y[is_known])
    if (is_lost := is_known & ~np.isfinite(result).all(axis=0)).any():
        row = np.argmax(is_lost)
        raise ValueError(
            f"The point ({x[row]:.7g}, {y[row]:.7g}) in {source.name!r} has no position in "
            f"{target.name!r}."
        )
    return result[0], result[1]


def transform_geometries(geometries: Any, source: CRS | None, target: CRS | None) -> Any:
    """Reproject a Shapely geometry or an array of them, and drop their heights."""

    def transform_vertices(vertices: np.ndarray) -> np.ndarray:
        return np.column_stack(transform_points(vertices[:, 0], vertices[:, 1], source, target))

    return shapely.transform(geometries, transform_vertices)


def _is_within(values: np.ndarray, limits: tuple[float, float]) -> bool:
    return bool(limits[0] <= values.min() and values.max() <= limits[1])


def _is_in_area_of_use(crs: Any, longitude: float, latitude: float) -> bool:
    west, south, east, north = crs.area_of_use.bounds
    half_width = ((east - west) % 360 or 360) / 2
    center = west + half_width
    return bool(
        south - _AREA_MARGIN_DEGREES <= latitude <= north + _AREA_MARGIN_DEGREES
        and abs(wrap_longitudes(longitude, center) - center) <= half_width + _AREA_MARGIN_DEGREES
    )


@lru_cache(maxsize=16)
def _get_transformer(source: CRS, target: CRS) -> Transformer:
    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError:
        raise ValueError(
            f"Coordinates in {source.name!r} cannot be converted to {target.name!r}."
        ) from None

"""The highest-density regions of a density, or the areas of high relative risk, as polygons."""

from collections.abc import Mapping
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from contourpy import contour_generator
from numpy.typing import ArrayLike

from sharpfit.geo.geometries import repair_polygons
from sharpfit.geo.grid import Bands, Grid
from sharpfit.geo.map_model import MapModel
from sharpfit.geo.regions import convert_to_multipolygons, split_at_date_line

DEFAULT_PROBABILITIES = (0.5, 0.8, 0.95)
DEFAULT_RISKS = (1.25, 1.5, 2.0, 4.0)
# Contours are interpolated on the logarithm, which stops this far below the lowest level.
_MIN_RELATIVE_DENSITY = 1e-3


def build_contours(
    model: Any,
    probabilities: ArrayLike = DEFAULT_PROBABILITIES,
    size: int = 500,
    *,
    risks: ArrayLike = DEFAULT_RISKS,
    boundary: Any = None,
    at: Mapping[Any, Any] | None = None,
) -> gpd.GeoDataFrame:
    """Outline the smallest areas that hold given fractions of a density, or where a risk is high.

    Parameters
    ----------
    model : fitted density estimator or RelativeRisk of two coordinates
    probabilities : array-like of float, default=(0.5, 0.8, 0.95)
    size : int, default=500
        The number of cells along the longer side of the grid on which the outlines are traced.
    risks : array-like of float, default=(1.25, 1.5, 2.0, 4.0)
        For a `RelativeRisk`, in place of `probabilities`: the lowest risk in each area.
    boundary : GeoDataFrame, GeoSeries or Shapely polygon, optional
        The area to which the outlines are clipped.
    at : dict, optional
        For a `GroupedModel`, the group, as {column: label}.

    Returns
    -------
    geopandas.GeoDataFrame
        The "probability", the "density" on the outline and a multipolygon, for each area that is
        not empty. The largest is first, and holds the others. A `RelativeRisk` has the column
        "relative_risk" in place of the first two.

    Examples
    --------
    >>> from sharpfit import StandardKDE
    >>> model = StandardKDE(0.5).fit(np.random.default_rng(0).normal(size=(300, 2)))
    >>> build_contours(model, [0.5, 0.9], size=50)["probability"].tolist()
    [0.9, 0.5]
    """
    view = MapModel(model, at=at)
    footprint = view.build_footprint(boundary, for_grid=True)
    frame = trace_contours(view, footprint, size, probabilities, risks)
    polygons = split_at_date_line(frame.geometry.to_numpy(), view)
    return frame.set_geometry(convert_to_multipolygons(polygons), crs=view.crs)


def trace_contours(
    view: MapModel,
    footprint: Any,
    size: int,
    probabilities: ArrayLike = DEFAULT_PROBABILITIES,
    risks: ArrayLike = DEFAULT_RISKS,
) -> gpd.GeoDataFrame:
    """Return the contours within `footprint`, without cutting them at the date line."""
    if view.is_risk:
        levels = np.unique(risks).astype(float)
        if not (len(levels) and np.isfinite(levels).all() and levels[0] > 0):
            raise ValueError(f"risks must be positive numbers; got {risks!r}.")
        columns = {"relative_risk": levels}
    elif view.is_density:
        if not np.size(probabilities):
            raise ValueError(f"probabilities must not be empty; got {probabilities!r}.")
        probabilities = np.unique(probabilities)[::-1]
        levels = view.estimator.contour_levels(probabilities)
        columns = {"probability": probabilities, "density": levels}
    else:
        raise ValueError(f"Contours need a density; got a {type(view.estimator).__name__}.")
    grid = Grid.from_bounds(footprint.bounds, size)
    west, south, east, north = footprint.bounds
    x = np.linspace(west, east, grid.width + 1)
    y = np.linspace(south, north, grid.height + 1)
    (density,) = Bands(view).evaluate_grid(x, y, np.ones((len(y), len(x)), bool))
    floor = _MIN_RELATIVE_DENSITY * levels.min()
    log_density = np.log(np.clip(density, floor, np.finfo(np.float32).max))
    generator = contour_generator(x, y, log_density, fill_type="OuterOffset")
    polygons = []
    for level in levels:
        outlines = zip(*generator.filled(np.log(level), np.inf), strict=True)
        rings = (np.split(vertices, offsets[1:-1]) for vertices, offsets in outlines)
        polygons.append(shapely.MultiPolygon([(shell, holes) for shell, *holes in rings]))
    clipped = repair_polygons(shapely.intersection(repair_polygons(np.array(polygons)), footprint))
    frame = gpd.GeoDataFrame(columns, geometry=clipped)
    return frame[~frame.is_empty].reset_index(drop=True)

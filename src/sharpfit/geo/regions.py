"""A regressor's regions and its footprint as polygons."""

from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from scipy.spatial import KDTree

from sharpfit._protocols import get_estimators
from sharpfit.columns.coordinates import wrap_longitudes
from sharpfit.geo.geometries import repair_polygons, wrap_polygons
from sharpfit.geo.map_model import MapModel
from sharpfit.geo.voronoi import LabeledVoronoi
from sharpfit.regression.sharp.estimator import SharpRegressor

# Vertices are rounded to this fraction of the map's width, so that near-equal ones coincide.
_RELATIVE_PRECISION = 2.0**-30


def build_footprint(model: Any) -> gpd.GeoSeries:
    """Outline the area that a model's data cover.

    Parameters
    ----------
    model : fitted estimator

    Returns
    -------
    geopandas.GeoSeries
        One polygon or multipolygon: the union of the training polygons, the outline of the
        training points, or a box around nearly all of a density.

    Examples
    --------
    >>> from sharpfit import KNNFusedLasso
    >>> points = np.random.default_rng(0).random((300, 2))
    >>> footprint = build_footprint(KNNFusedLasso(5, alpha=1.0).fit(points, points[:, 0]))[0]
    >>> bool(shapely.contains_xy(footprint, points).all()), footprint.area < 1.2
    (True, True)
    """
    views = [MapModel(estimator) for estimator in get_estimators(model)]
    parts = [split_at_date_line(np.array([view.build_footprint()]), view) for view in views]
    return gpd.GeoSeries([shapely.union_all(parts)], crs=views[0].crs)


def build_region_polygons(model: Any, boundary: Any = None) -> gpd.GeoDataFrame:
    """Convert a regressor's regions to polygons that tile its map with no gap or overlap.

    Parameters
    ----------
    model : fitted regressor
        The regions of a `GroupedModel` tile each group's map separately.
    boundary : GeoDataFrame, GeoSeries or Shapely polygon, optional
        The area to tile. By default, `build_footprint(model)`.

    Returns
    -------
    geopandas.GeoDataFrame
        `regions_` with a valid multipolygon in each row. A region wholly outside `boundary` has no
        row.

    Examples
    --------
    >>> import geopandas as gpd, numpy as np, shapely
    >>> from sharpfit import SharpRegressor
    >>> from sharpfit.geo import build_region_polygons
    >>> x, y = np.mgrid[0:20, 0:20].reshape(2, -1)
    >>> layer = gpd.GeoDataFrame(geometry=shapely.points(x, y))
    >>> model = SharpRegressor().fit(layer, (x >= 5) + np.random.default_rng(0).normal(0, 0.1, 400))
    >>> build_region_polygons(model, shapely.box(0, 0, 19, 10)).area.round().tolist()
    [145.0, 45.0]
    """
    views = [MapModel(estimator) for estimator in get_estimators(model)]
    parts = [split_at_date_line(tile_regions(it, it.build_footprint(boundary)), it) for it in views]
    polygons = np.concatenate(parts)
    is_present = ~shapely.is_empty(polygons)
    geometry = convert_to_multipolygons(polygons[is_present])
    return gpd.GeoDataFrame(model.regions_[is_present], geometry=geometry, crs=views[0].crs)


def tile_regions(view: MapModel, footprint: Any) -> np.ndarray:
    """Return each region's part of `footprint`, which may be empty."""
    if view.is_density or view.is_risk or view.is_classifier:
        raise ValueError(f"Regions need a regressor; got a {type(view.estimator).__name__}.")
    if (count := view.estimator.n_regions_) == 1:
        return np.array([footprint])
    faces, labels = (_tile_points if view.polygons is None else _tile_areas)(view, footprint)
    order = np.argsort(labels, kind="stable")
    groups = np.split(faces[order], np.cumsum(np.bincount(labels, minlength=count))[:-1])
    return repair_polygons(np.array([shapely.union_all(group) for group in groups]))


def split_at_date_line(polygons: np.ndarray, view: MapModel) -> np.ndarray:
    """Return polygons with longitudes from -180 to 180, as vector formats expect."""
    return wrap_polygons(polygons, 0.0) if view.is_geographic else polygons


def convert_to_multipolygons(polygons: np.ndarray) -> np.ndarray:
    """Give non-empty polygons one geometry type, as a GeoPackage layer has."""
    parts, index = shapely.get_parts(polygons, return_index=True)
    return shapely.multipolygons(parts, indices=index)


def _tile_points(view: MapModel, footprint: Any) -> tuple[np.ndarray, np.ndarray]:
    """Cut `footprint` along the borders into faces, and label each by an interior point."""
    voronoi = LabeledVoronoi(view.points, view.labels, view.center)
    bounds = footprint.bounds
    width = max(bounds[2] - bounds[0], bounds[3] - bounds[1])
    frame = np.add(bounds, np.array([-1, -1, 1, 1]) * width / 100)
    lines = voronoi.build_borders(bounds)
    regions = view.estimator.model_.regions if isinstance(view.estimator, SharpRegressor) else None
    if visibility := regions and regions.visibility:
        segments = visibility.barriers.segments.reshape(-1, 2, 2)
        lines = np.append(lines, shapely.linestrings(segments))
    # Long lines are much faster to node and to polygonize than their segments.
    merged = shapely.line_merge(shapely.multilinestrings(lines))
    lines = shapely.clip_by_rect(shapely.get_parts(merged), *frame)
    grid_size = _RELATIVE_PRECISION * 2.0 ** np.ceil(np.log2(width))
    parts = shapely.get_parts(np.append(lines, footprint.boundary))
    linework = shapely.union_all(shapely.multilinestrings(parts), grid_size=grid_size)
    faces = shapely.get_parts(shapely.polygonize([linework]))
    points = shapely.get_coordinates(shapely.point_on_surface(faces))
    shapely.prepare(footprint)
    is_inside = shapely.contains_xy(footprint, points)
    points = points[is_inside]
    if visibility:
        return faces[is_inside], view.estimator.predict_region(view.make_rows(*points.T))
    return faces[is_inside], voronoi.find_labels(points)


def _tile_areas(view: MapModel, footprint: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the training polygons, clipped and without overlaps, and their labels."""
    areas: Any = view.georeference.areas
    x, y = areas.points.T
    x = x if view.center is None else wrap_longitudes(x, view.center)
    labels = view.labels[KDTree(view.points).query(np.column_stack([x, y]))[1]]
    faces = np.array(view.polygons)
    if not shapely.coverage_is_valid(faces):
        faces = shapely.coverage_clean(faces, merge_strategy="min_area")
    shapely.prepare(footprint)
    is_cut = ~shapely.covers(footprint, faces)
    faces[is_cut] = repair_polygons(shapely.intersection(faces[is_cut], footprint))
    return faces, labels

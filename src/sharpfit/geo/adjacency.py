"""The adjacency graph of polygons, and the lookup of the polygon that holds a point."""

from typing import Any

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import Delaunay
from shapely.affinity import translate

from sharpfit.columns.coordinates import find_central_longitude, wrap_longitudes
from sharpfit.columns.georeference import Areas
from sharpfit.geo.crs import parse_crs
from sharpfit.geo.geometries import (
    convert_to_series,
    find_interior_points,
    locate_geometries,
    wrap_polygons,
)

# Polygons touch if the gap between them is below this fraction of the median polygon's width.
_GAP_TOLERANCE = 1e-3


def build_adjacency(polygons: Any) -> sparse.csr_array:
    """Join the polygons that share a border or a corner, and each island to its nearest neighbour.

    Parameters
    ----------
    polygons : GeoDataFrame, GeoSeries or sequence of Shapely polygons, of length n

    Returns
    -------
    scipy.sparse.csr_array of shape (n, n)
        The symmetric matrix of a connected graph, with 1 for each pair of neighbours.

    Examples
    --------
    >>> from shapely import box
    >>> from sharpfit.geo import build_adjacency
    >>> build_adjacency([box(0, 0, 1, 1), box(1, 0, 2, 1), box(5, 0, 6, 1)]).toarray()
    array([[0., 1., 0.],
           [1., 0., 1.],
           [0., 1., 0.]])
    """
    locations = locate_geometries(convert_to_series(polygons, "polygons"))
    if locations.polygons is None or np.isnan(locations.x).any():
        raise ValueError("polygons must hold a polygon of positive area in every row.")
    return join_polygons(locations.polygons, bool(locations.crs and locations.crs.is_geographic))


def build_areas(
    geometries: Any, crs: str | None, is_geographic: bool
) -> tuple[Areas | None, sparse.csr_array | None]:
    """Return the distinct polygons in `crs` and their adjacency, or None twice for points."""
    series = convert_to_series(geometries, "adjacency")
    if shapely.get_dimensions(series.to_numpy()).max() < 2:
        return None, None
    target = parse_crs(crs or series.crs or "local")
    x, y, _, polygons = locate_geometries(series, target).to_crs(target)
    known = np.flatnonzero(~np.isnan(x))
    if polygons is None or not len(known):
        raise ValueError("No polygon has a positive area.")
    points, first = np.unique(np.column_stack([x, y])[known], axis=0, return_index=True)
    polygons = shapely.force_2d(polygons[known[first]])
    wkb = np.frombuffer(shapely.to_wkb(shapely.geometrycollections(polygons)), np.uint8)
    return Areas(wkb, points, is_geographic), join_polygons(polygons, is_geographic)


def join_polygons(polygons: np.ndarray, is_geographic: bool) -> sparse.csr_array:
    """Return the adjacency matrix of valid, non-empty polygons."""
    count = len(polygons)
    tolerance = _GAP_TOLERANCE * np.sqrt(np.median(shapely.area(polygons)))
    source = np.arange(count)
    queries = polygons
    x, y = find_interior_points(polygons)
    if is_geographic:
        center = find_central_longitude(x)
        polygons = wrap_polygons(polygons, center)
        at_seam = np.flatnonzero(shapely.bounds(polygons)[:, 2] >= center + 180 - tolerance)
        queries = np.array([*polygons, *(translate(it, -360) for it in polygons[at_seam])])
        source = np.concatenate([source, at_seam])
    tree = shapely.STRtree(polygons)
    tail, head = tree.query(queries, "dwithin", tolerance)
    matrix = sparse.coo_array((np.ones(len(tail)), (source[tail], head)), (count, count))
    component = connected_components(matrix, directed=False)[1]
    if component.max():
        if is_geographic:
            scale = np.array([np.cos(np.radians(np.median(y))), 1])
            polygons = shapely.transform(polygons, lambda vertices: vertices * scale)
        matrix = matrix + _link_islands(polygons, component)
    upper = sparse.triu(matrix + matrix.T, 1) > 0
    return sparse.csr_array(upper + upper.T, dtype=np.float64)


def _link_islands(polygons: np.ndarray, component: np.ndarray) -> sparse.coo_array:
    """Return the shortest links that connect the components: their minimum spanning tree."""
    count = len(polygons)
    # The candidates are the neighbours among all vertices of the simplified outlines.
    outlines = shapely.simplify(polygons, np.sqrt(shapely.area(polygons)) / 4)
    vertices, owner = shapely.get_coordinates(outlines, return_index=True)
    triangles = owner[Delaunay(vertices - vertices.mean(axis=0)).simplices]
    pairs = np.column_stack([triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()])
    alone = np.flatnonzero(np.bincount(component)[component] == 1)
    query, nearest = shapely.STRtree(polygons).query_nearest(polygons[alone], exclusive=True)
    pairs = np.vstack([pairs, np.column_stack([alone[query], nearest])])
    pairs = np.unique(np.sort(pairs[np.ptp(component[pairs], axis=1) > 0]), axis=0)
    pairs = pairs[np.argsort(shapely.distance(*polygons[pairs.T]), kind="stable")]
    links, shortest = np.unique(np.sort(component[pairs]), axis=0, return_index=True)
    # A link's weight is its rank by distance, which also identifies its pair.
    graph = sparse.coo_array((shortest + 1.0, links.T), (component.max() + 1,) * 2)
    chosen = pairs[minimum_spanning_tree(graph).data.astype(np.int64) - 1]
    return sparse.coo_array((np.ones(len(chosen)), chosen.T), (count, count))


class PolygonIndex:
    """Finds the polygon that holds each point."""

    def __init__(self, wkb: bytes, is_geographic: bool) -> None:
        self.polygons = polygons = shapely.get_parts(shapely.from_wkb(wkb, on_invalid="ignore"))
        self._is_geographic = is_geographic
        self._tree = shapely.STRtree(wrap_polygons(polygons, 0.0) if is_geographic else polygons)

    def get_bounds(self) -> np.ndarray:
        """Return each polygon's west, south, east and north."""
        return shapely.bounds(self.polygons)

    def find_polygons(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the index of the smallest polygon that holds each point, or -1."""
        points = shapely.points(wrap_longitudes(x, 0.0) if self._is_geographic else x, y)
        polygons = self._tree.geometries
        # With the polygons as the queries, Shapely prepares each once for all its points.
        candidates = np.unique(self._tree.query(points)[1])
        candidates = candidates[np.argsort(-shapely.area(polygons[candidates]), kind="stable")]
        polygon, point = shapely.STRtree(points).query(polygons[candidates], "intersects")
        rank = np.full(len(x), -1)
        np.maximum.at(rank, point, polygon)
        return np.append(candidates, -1)[rank]

"""The outline of a set of points, which follows bays and leaves out large gaps."""

import warnings
from typing import Any

import numpy as np
import shapely
from scipy.spatial import Delaunay, KDTree

from sharpfit._core.text import format_count

# The points are thinned to one in each cell of a grid with this many cells across.
_GRID_CELLS = 128
_NEIGHBOR_RANK = 6
# A gap is filled if it is narrower than this multiple of the neighbourhood radius of sparse rows.
_GAP_RATIO = 2.0
_SPARSE_QUANTILE = 0.95
_SEAM_DEGREES = 30
_CENTRAL_QUANTILES = (0.01, 0.99)


def drop_remote_points(points: np.ndarray) -> np.ndarray:
    """Omit the points that would shrink the others to a few cells of a grid, with a warning."""
    low, high = np.quantile(points[:: len(points) // 20_000 + 1], _CENTRAL_QUANTILES, axis=0)
    width = (high - low).max() or np.inf
    is_remote = ((points < low - width) | (points > high + width)).any(axis=1)
    if count := int(is_remote.sum()):
        warnings.warn(
            f"The map omits {format_count(count, 'point')} far from the rest. To include them, "
            "give --boundary, or boundary= in Python.",
            stacklevel=2,
        )
    return points[~is_remote]


def outline_points(points: np.ndarray, center: float | None) -> Any:
    """Return an alpha shape of (n, 2) `points`, with a margin of about their spacing.

    `center` is the central longitude if the points are in degrees, and otherwise None.
    """
    scale = np.ones(2)
    if center is not None:
        scale[0] = max(np.cos(np.radians(np.median(np.abs(points[:, 1])))), 0.05)
        at_seam = points[np.abs(points[:, 0] - center) > 180 - _SEAM_DEGREES]
        points = np.vstack([points, at_seam - np.sign(at_seam - center) * [360, 0]])
    origin = points[0]
    points = (points - origin) * scale
    sample = points[:: len(points) // 20_000 + 1]
    width = np.ptp(np.quantile(sample, _CENTRAL_QUANTILES, axis=0), axis=0).max()
    width = width or np.ptp(points)
    if not width:
        raise ValueError("The rows are all at one point, so they have no outline. Give a boundary.")
    cell_size = width / _GRID_CELLS
    cells = np.floor(points / cell_size).astype(np.int64)
    points = points[np.unique(cells[:, 0] * 2**32 + cells[:, 1], return_index=True)[1]]
    ranks = [min(rank + 1, len(points)) for rank in (1, _NEIGHBOR_RANK)]
    nearest, farthest = KDTree(points).query(points, ranks)[0].T
    # A thinned point is less than a cell's diagonal from a kept one.
    margin = max(1.6 * cell_size, float(np.median(nearest)))
    max_length = _GAP_RATIO * np.quantile(farthest, _SPARSE_QUANTILE)
    # Four far corners keep collinear points from being degenerate.
    radius = 4 * (np.abs(points).max() + max_length)
    vertices = np.vstack([points, radius * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])])
    mesh = Delaunay(vertices)
    triangles = vertices[mesh.simplices]
    is_kept = np.linalg.norm(triangles - np.roll(triangles, 1, 1), axis=2).max(1) <= max_length
    # Edge k of a triangle is opposite its vertex k.
    triangle, side = np.nonzero(is_kept[:, None] & ~is_kept[mesh.neighbors])
    edges = triangles[triangle[:, None], (side[:, None] + [1, 2]) % 3]
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(edges)))
    inner_points = shapely.get_coordinates(shapely.point_on_surface(faces))
    isolated = points[np.setdiff1d(np.arange(len(points)), mesh.simplices[is_kept])]
    kept_faces = faces[is_kept[mesh.find_simplex(inner_points)]]
    parts = np.concatenate([kept_faces, shapely.points(isolated)])
    outline = shapely.union_all(shapely.buffer(parts, margin, quad_segs=4))
    outline = shapely.transform(outline, lambda vertices: vertices / scale + origin)
    outline = shapely.make_valid(outline, method="structure", keep_collapsed=False)
    return outline if center is None else outline & shapely.box(center - 180, -90, center + 180, 90)

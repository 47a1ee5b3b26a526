"""The borders between the Voronoi cells of differently labelled points, on a plane or a sphere."""

from itertools import product

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import Delaunay, KDTree

from sharpfit.columns.coordinates import (
    convert_to_degrees,
    convert_to_unit_vectors,
    wrap_longitudes,
)
from sharpfit.neighbors.borders import mark_border_points

_CORNERS = np.array([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]])
_MAX_ARC_DEGREES = 0.25


class LabeledVoronoi:
    """Labels each position as its nearest point.

    `center` is the central longitude if the (n, 2) `points` are in degrees, and otherwise None.
    """

    def __init__(self, points: np.ndarray, labels: np.ndarray, center: float | None) -> None:
        self._center = center
        self._origin = np.median(points[:: len(points) // 10_000 + 1], axis=0)
        if center is not None:
            # Rows: east, north, and up at the origin.
            longitude, latitude = self._origin
            axes = np.array([[longitude + 90, longitude, longitude], [0, latitude + 90, latitude]])
            self._basis = convert_to_unit_vectors(*axes).T
        planar = self._project_points(points)
        is_kept = ~pd.Index(planar @ [1, 1j]).duplicated()
        is_kept[is_kept] = mark_border_points(planar[is_kept], labels[is_kept])
        self._points = points[is_kept]
        self._labels = labels[is_kept]
        self._tree = KDTree(self._embed_points(self._points))

    def find_labels(self, points: np.ndarray) -> np.ndarray:
        """Return the label of the nearest point to each of (n, 2) `points`."""
        return self._labels[self._tree.query(self._embed_points(points))[1]]

    def build_borders(self, bounds: tuple[float, ...]) -> np.ndarray:
        """Return the borders as lines, which are complete within `bounds`."""
        planar = self._project_points(self._points)
        west, south, east, north = bounds
        corners = self._project_points(np.array(list(product((west, east), (south, north)))))
        # Four far points bound the cells of the others, and have no cell within `bounds`.
        far_points = 8 * max(np.abs(planar).max(), np.abs(corners).max()) * _CORNERS
        far_points += far_points[::-1] * [1e-3, 2e-3]
        planar = np.vstack([planar, far_points])
        vertices = planar if self._center is None else _invert_stereographic(planar)
        labels = np.concatenate([self._labels, self._labels[self._tree.query(vertices[-4:])[1]]])
        mesh = Delaunay(planar)
        # Edge k of a triangle is opposite its vertex k.
        corner_labels = labels[mesh.simplices]
        is_border = corner_labels[:, [1, 2, 0]] != corner_labels[:, [2, 0, 1]]
        is_first_visit = mesh.neighbors < np.arange(len(is_border))[:, None]
        triangle, side = np.nonzero(is_border & is_first_visit)
        ends = np.column_stack([triangle, mesh.neighbors[triangle, side]])
        triangles = vertices[mesh.simplices]
        if self._center is None:
            segments = _compute_circumcenters(triangles)[ends[ends[:, 1] >= 0]] + self._origin
            return shapely.linestrings(segments)
        # The projection reverses no triangle, so each normal points at its empty cap.
        normals = np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1))
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        return self._draw_arcs(np.vstack([normals, [0, 0, -1]])[ends], self._center)

    def _embed_points(self, points: np.ndarray) -> np.ndarray:
        """Return points whose Euclidean distances have the order of distances on the map."""
        if self._center is None:
            return points - self._origin
        return (self._basis @ convert_to_unit_vectors(*points.T)).T

    def _project_points(self, points: np.ndarray) -> np.ndarray:
        """Return planar points with the same Delaunay triangulation: stereographic on a sphere."""
        vectors = self._embed_points(points)
        if self._center is None:
            return vectors
        return vectors[:, :2] / np.maximum(1 + vectors[:, 2:], 1e-9)

    def _draw_arcs(self, arcs: np.ndarray, center: float) -> np.ndarray:
        """Convert (n, 2, 3) ends of great-circle arcs to short lines in degrees."""
        chords = np.linalg.norm(arcs[:, 0] - arcs[:, 1], axis=1)
        counts = np.ceil(np.degrees(chords) / _MAX_ARC_DEGREES).astype(np.int64)
        arc = np.repeat(np.arange(len(arcs)), counts)
        step = np.arange(len(arc)) - (np.cumsum(counts) - counts)[arc]
        fraction = ((step[:, None] + [0, 1]) / counts[arc, None])[..., None]
        vectors = (1 - fraction) * arcs[arc, :1] + fraction * arcs[arc, 1:]
        longitude, latitude = convert_to_degrees(np.einsum("ijk,kl->lij", vectors, self._basis))
        longitude = wrap_longitudes(longitude, center)
        # A line across the seam is drawn once from each of its ends.
        forward = wrap_longitudes(longitude, longitude[:, :1])
        backward = wrap_longitudes(longitude, longitude[:, 1:])
        is_split = (forward != backward).any(axis=1)
        x = np.vstack([forward, backward[is_split]])
        return shapely.linestrings(x, np.vstack([latitude, latitude[is_split]]))


def _compute_circumcenters(triangles: np.ndarray) -> np.ndarray:
    first, second = (triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1) @ [1, 1j]
    area = 2 * (first.conj() * second).imag
    numerator = 1j * (first * abs(second) ** 2 - second * abs(first) ** 2)
    offset = numerator / np.where(area, area, np.inf)
    return triangles[:, 0] + np.column_stack([offset.real, offset.imag])


def _invert_stereographic(points: np.ndarray) -> np.ndarray:
    squares = np.sum(points**2, axis=1, keepdims=True)
    return np.hstack([2 * points, 1 - squares]) / (1 + squares)

"""Resolves the geometry of `X` and the `adjacency` and `barriers` arguments of `fit`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from sharpfit.columns import ColumnEncoder, count_rows
from sharpfit.columns.coordinates import find_central_longitude, wrap_longitudes
from sharpfit.columns.georeference import Areas, Georeference, is_geo_frame
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.preprocessing.rows import subsample_indices
from sharpfit.regression.sharp.spatial.barriers import Barriers
from sharpfit.regression.sharp.spatial.topology import Topology

_SUMMARY_ROWS = 100_000
_LANDMARKS = 32


class MapArguments:
    """Checks the arguments before the columns are encoded, and resolves them afterwards.

    Attributes
    ----------
    layout : ndarray of shape (n_rows, 2), or None
        Coordinates that stand in for a map, if the rows have only an adjacency matrix.
    """

    def __init__(
        self, X: Any, adjacency: Any, barriers: Any, coordinates: Any, projected_coordinates: Any
    ) -> None:
        has_columns = coordinates is not None or projected_coordinates is not None
        has_polygons = np.ndim(adjacency) == 1
        if not (has_columns or is_geo_frame(X)) and (has_polygons or barriers is not None):
            raise ValueError(
                f"{'adjacency as polygons' if has_polygons else 'barriers'} needs a map: a "
                "GeoDataFrame, coordinates or projected_coordinates."
            )
        self._barriers = barriers
        self._geometry = X.geometry if is_geo_frame(X) and not has_columns else None
        self._polygons = adjacency if has_polygons else None
        self._matrix = None
        self.layout = None
        if adjacency is not None and not has_polygons:
            self._matrix = _check_adjacency(adjacency, count_rows(X))
            if not has_columns and self._geometry is None:
                self.layout = _embed_nodes(self._matrix)

    def resolve(
        self, encoder: ColumnEncoder, coordinates: tuple[int, ...], X: Any, weight: np.ndarray
    ) -> tuple[ColumnEncoder, np.ndarray, Topology | None]:
        """Return `encoder` with its whole georeference, `X` encoded, and any constraints."""
        if not coordinates:
            return encoder, encoder.encode(X), None
        reference = encoder.get_georeference() or Georeference(coordinates, None)
        areas, adjacency = self._build_areas(reference.crs, bool(encoder.coordinates), len(weight))
        reference = replace(reference, areas=areas)
        table = replace(encoder, georeference=reference).encode(X)
        points = areas.points if areas else None
        locations = table[:, reference.columns]
        if self._matrix is not None:
            known = np.flatnonzero(~np.isnan(locations).any(axis=1))
            points, node = np.unique(locations[known], axis=0, return_inverse=True)
            shape = (len(points), len(table))
            members = sparse.csr_array((np.ones(len(known)), (node, known)), shape)
            adjacency = members @ self._matrix @ members.T
        barriers = None
        if self._barriers is not None:
            center = find_central_longitude(locations[:, 0]) if encoder.coordinates else None
            barriers = _read_barriers(self._barriers, reference, locations, center)
        rows = np.flatnonzero(weight)
        sample = table[rows[subsample_indices(len(rows), _SUMMARY_ROWS)]]
        reference = replace(reference, typical_row=_compute_typical_row(sample, encoder))
        topology = None
        if barriers is not None or adjacency is not None:
            topology = Topology(reference.columns, barriers, points, adjacency)
        return replace(encoder, georeference=reference), table, topology

    def _build_areas(
        self, crs: str | None, is_geographic: bool, row_count: int
    ) -> tuple[Areas | None, sparse.csr_array | None]:
        if self._polygons is None and self._geometry is None:
            return None, None
        from sharpfit.geo.adjacency import build_areas

        if self._polygons is None:
            return build_areas(self._geometry, crs, is_geographic)
        areas, adjacency = build_areas(self._polygons, crs, is_geographic)
        if areas is None or len(self._polygons) != row_count:
            raise ValueError(
                f"adjacency must be a matrix, or a polygon for each of {row_count} rows."
            )
        return areas, adjacency


def _check_adjacency(adjacency: Any, row_count: int) -> sparse.csr_array:
    """Return a dense or sparse matrix as a symmetric sparse one."""
    if np.shape(adjacency) != (row_count, row_count):
        raise ValueError(
            f"adjacency must have a row and a column for each of the {row_count} rows of X; "
            f"got shape {np.shape(adjacency)}."
        )
    values = adjacency if sparse.issparse(adjacency) else np.asarray(adjacency, np.float64)
    matrix = sparse.csr_array(values, dtype=np.float64)
    if len(invalid := matrix.data[~(np.isfinite(matrix.data) & (matrix.data >= 0))]):
        raise ValueError(f"adjacency must be finite and non-negative; got {invalid[0]}.")
    matrix = sparse.triu(matrix.maximum(matrix.T), 1, "csr")
    matrix.eliminate_zeros()
    if not matrix.nnz:
        raise ValueError("adjacency has no edges: every entry off its diagonal is 0.")
    return sparse.csr_array(matrix + matrix.T)


def _embed_nodes(adjacency: sparse.csr_array) -> np.ndarray:
    """Return (n_nodes, 2) distinct points whose distances approximate the numbers of edges.

    Each component is laid out by pivot multidimensional scaling, beside the previous one.
    """
    count, component = connected_components(adjacency, directed=False)
    order = np.argsort(component, kind="stable")
    # Nodes with equal neighbours would coincide.
    points = np.random.default_rng(0).uniform(0, 0.1, (len(order), 2))
    offset = 0.0
    for nodes in np.split(order, np.cumsum(np.bincount(component, minlength=count))[:-1]):
        if len(nodes) > 1:
            points[nodes] += _embed_component(adjacency[nodes][:, nodes])
        points[nodes, 0] += offset - points[nodes, 0].min()
        offset = points[nodes, 0].max() + 3
    return points


def _read_barriers(
    barriers: Any, reference: Georeference, locations: np.ndarray, center: float | None
) -> Barriers:
    from sharpfit.geo.geometries import convert_barriers

    segments = convert_barriers(barriers, reference.crs)
    if center is not None:
        segments[:, 0, 0] = wrap_longitudes(segments[:, 0, 0], center)
        segments[:, 1, 0] = wrap_longitudes(segments[:, 1, 0], segments[:, 0, 0])
    result = Barriers(segments.reshape(-1, 4), reference.columns, center, CONFIG.barrier_neighbors)
    x, y = locations.T
    points = np.column_stack([x if center is None else wrap_longitudes(x, center), y])
    low = np.nanmin(points, axis=0)
    high = np.nanmax(points, axis=0)
    if not ((segments.max(axis=1) >= low) & (segments.min(axis=1) <= high)).all(axis=1).any():
        message = f"No barrier lies within the data, which span {low} to {high}. Check its CRS."
        warnings.warn(message, stacklevel=5)
    return result


def _compute_typical_row(table: np.ndarray, encoder: ColumnEncoder) -> np.ndarray:
    row = np.full(table.shape[1], np.nan)
    for index, kind in enumerate(encoder.kinds):
        if len(values := table[:, index][~np.isnan(table[:, index])]):
            is_label = kind == "category"
            row[index] = (
                np.bincount(values.astype(np.int64)).argmax()
                if is_label
                else np.quantile(values, 0.5, method="lower")
            )
    return row


def _embed_component(adjacency: sparse.csr_array) -> np.ndarray:
    distances = [dijkstra(adjacency, indices=0, unweighted=True)]
    nearest = distances[0]
    for _ in range(min(_LANDMARKS, len(nearest)) - 1):
        distances.append(dijkstra(adjacency, indices=nearest.argmax(), unweighted=True))
        nearest = np.minimum(nearest, distances[-1])
    squares = np.square(distances).T
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    vectors, values, _ = np.linalg.svd(squares, full_matrices=False)
    points = vectors[:, :2] * np.sqrt(values[:2])
    tail, head = adjacency.nonzero()
    return points / np.linalg.norm(points[tail] - points[head], axis=1).mean()

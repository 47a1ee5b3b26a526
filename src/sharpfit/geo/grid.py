"""A grid of square cells over a map, and the model's values on it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from rasterio.features import geometry_mask
from rasterio.transform import Affine

from sharpfit._core.threads import make_slices, map_threads
from sharpfit.geo.map_model import MapModel
from sharpfit.regression import ExtrapolationWarning, SharpRegressor

_MAX_SIZE = 20_000
_BLOCK_CELLS = 2**13


@dataclass(frozen=True)
class Grid:
    """Row 0 is at `north`."""

    west: float
    north: float
    cell_size: float
    width: int
    height: int

    @classmethod
    def from_bounds(cls, bounds: Sequence[float], size: int) -> Grid:
        """Cover `bounds` with `size` cells along the longer side."""
        if not isinstance(size, Integral) or not 2 <= size <= _MAX_SIZE:
            raise ValueError(f"A grid's size must be from 2 to {_MAX_SIZE:,} cells; got {size!r}.")
        west, south, east, north = bounds
        extent = np.array([east - west, north - south])
        cell_size = float(extent.max() / size)
        width, height = np.maximum(np.ceil(extent / cell_size - 1e-6), 1).astype(int).tolist()
        return cls(west, north, cell_size, width, height)

    @property
    def transform(self) -> Affine:
        return Affine(self.cell_size, 0, self.west, 0, -self.cell_size, self.north)

    def take_rows(self, rows: slice) -> Grid:
        start, stop, _ = rows.indices(self.height)
        north = self.north - start * self.cell_size
        return Grid(self.west, north, self.cell_size, self.width, stop - start)

    def get_centers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return x of each column and y of each row."""
        x = self.west + (np.arange(self.width) + 0.5) * self.cell_size
        return x, self.north - (np.arange(self.height) + 0.5) * self.cell_size

    def mark_inside(self, polygon: Any) -> np.ndarray:
        """Return the (height, width) mask of the cells whose centre is in `polygon`."""
        return geometry_mask([polygon], (self.height, self.width), self.transform, invert=True)


class Bands:
    """The quantities that a raster holds: the model's value, and its uncertainty if it has any."""

    def __init__(
        self, view: MapModel, quantiles: ArrayLike = (), thresholds: ArrayLike = ()
    ) -> None:
        self._view = view
        self._quantiles = np.ravel(quantiles).astype(float).tolist()
        self._thresholds = np.ravel(thresholds).astype(float).tolist()
        self._has_uncertainty = isinstance(view.estimator, SharpRegressor)
        if (self._quantiles or self._thresholds) and not self._has_uncertainty:
            name = type(view.estimator).__name__
            raise ValueError(f"Quantiles and exceedance need a SharpRegressor; got a {name}.")
        self.names = ["density" if view.is_density else "prediction"]
        if view.is_risk:
            self.names = ["relative_risk"]
        if view.is_classifier:
            self.names = [f"probability_{label}" for label in view.estimator.classes_]
        self.names += ["std"] * self._has_uncertainty
        self.names += [f"quantile_{it:.12g}" for it in self._quantiles]
        self.names += [f"exceed_{it:.12g}" for it in self._thresholds]

    def evaluate_points(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return float32 values of shape (n_bands, n_points) at positions on the map."""
        values = np.empty((len(self.names), len(x)), np.float32)

        def fill_block(block: slice) -> None:
            values[:, block] = self._evaluate_rows(self._view.make_rows(x[block], y[block]))

        with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
            map_threads(fill_block, make_slices(len(x), _BLOCK_CELLS), self._view.estimator.n_jobs)
        return values

    def _evaluate_rows(self, rows: Any) -> list[np.ndarray]:
        estimator = self._view.estimator
        if self._view.is_classifier:
            return list(estimator.predict_proba(rows).T)
        if not self._has_uncertainty:
            return [estimator.pdf(rows) if self._view.is_density else estimator.predict(rows)]
        distribution = estimator.predict_distribution(rows)
        return [
            distribution.prediction,
            distribution.std(),
            *map(distribution.ppf, self._quantiles),
            *map(distribution.sf, self._thresholds),
        ]

    def evaluate_grid(self, x: np.ndarray, y: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
        """Return float32 values of shape (n_bands, len(y), len(x)), with NaN outside the mask."""
        values = np.full((len(self.names), *is_inside.shape), np.nan, np.float32)
        row, column = np.nonzero(is_inside)
        values[:, row, column] = self.evaluate_points(x[column], y[row])
        return values

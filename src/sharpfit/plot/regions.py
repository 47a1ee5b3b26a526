"""The map of a fit over two columns."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from sharpfit._core.text import format_count
from sharpfit._protocols import HasFittedValues, HasTrend, get_encoder
from sharpfit.columns.georeference import GEOMETRY_COLUMNS, Areas
from sharpfit.plot.display import (
    COLORMAP,
    Display,
    add_footnote,
    check_model,
    convert_to_frame,
    convert_to_input,
    find_central_range,
    get_target_name,
    label_axis,
    read_axis_values,
)
from sharpfit.plot.pixels import compute_border_shade, fill_from_nearest, sample_adaptively
from sharpfit.plot.scale_bar import add_scale_bar
from sharpfit.regression import ExtrapolationWarning

#: Maps x, y and the index of the nearest row to the values and the regions at those points.
type Surface = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]]

_MAP_PIXELS = 700
# Beyond this many rows, their own values resolve the map as finely as the model's pixels would.
_MAX_SURFACE_ROWS = 100_000
_MAX_OUTLINED_REGIONS = 300
_LINK_NAMES = {"poisson": "log rate", "binomial": "log odds"}


def get_graph_columns(model: Any) -> list[int]:
    """Return the indices of the columns in which the fit can jump."""
    has_trend = isinstance(model, HasTrend)
    return list(model.graph_features_ if has_trend else range(model.n_features_in_))


def find_map_columns(model: Any) -> list[int]:
    """Return the indices of a map's horizontal and vertical columns, or [] if there is no map."""
    if (encoder := get_encoder(model)) is None:
        return []
    columns = list(encoder.coordinates[::-1]) or _find_projected(model) or get_graph_columns(model)
    is_numeric = all(encoder.kinds[index] not in ("category", "date") for index in columns)
    return columns if len(columns) == 2 and is_numeric else []


def _find_projected(model: Any) -> list[int]:
    reference = model.encoder_.georeference
    return list(reference.columns) if reference and not model.encoder_.coordinates else []


def compute_graph_effect(model: Any, frame: pd.DataFrame, name: str) -> tuple[np.ndarray, str]:
    """Return the fitted values without the covariates' terms or the exposure, and their label."""
    if len(frame) != (row_count := len(model.fitted_values_)):
        raise ValueError(f"X must be the {row_count:,} rows that were fitted; got {len(frame):,}.")
    if len(get_graph_columns(model)) < model.n_features_in_:
        scale_name = _LINK_NAMES.get(model.family, f"log {name}" if model.link == "log" else name)
        effect = model.fitted_jumps_ + _sum_graph_terms(model, frame)
        return effect, f"effect on {scale_name}"
    if isinstance(model, HasTrend) and model.has_exposure_:
        return np.exp(model.fitted_trend_ + model.fitted_jumps_), f"{name} per unit of exposure"
    return model.fitted_values_, f"fitted {name}"


def _sum_graph_terms(model: Any, frame: pd.DataFrame) -> np.ndarray:
    terms = model.trend_terms(convert_to_input(model, frame))
    return terms[:, model.graph_features_].sum(axis=1)


def move_rows(model: Any, rows: pd.DataFrame, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """Return `rows` as an input of `model`, at the map's points `x` and `y`."""
    if model.encoder_.coordinates:
        x = (x + 180) % 360 - 180
        y = np.clip(y, -90, 90)
    moved = convert_to_input(model, rows.reset_index(drop=True))
    for index, values in zip(find_map_columns(model), (x, y), strict=True):
        moved.isetitem(index, values)
    return moved


def _evaluate_model(
    model: Any, frame: pd.DataFrame, x: np.ndarray, y: np.ndarray, nearest_row: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the value of `compute_graph_effect` and the region at each point."""
    X = move_rows(model, frame.iloc[nearest_row], x, y)
    if len(model.graph_features_) < model.n_features_in_:
        return model.predict_jumps(X) + _sum_graph_terms(model, X), model.predict_region(X)
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        return model.predict(X), model.predict_region(X)


def supports_surface(model: Any) -> bool:
    """Return whether the model has a map that `move_rows` can evaluate between the rows."""
    columns = find_map_columns(model) if isinstance(model, HasTrend) else []
    return bool(columns) and all(model.encoder_.kinds[index] == "number" for index in columns)


def describe_map(model: Any, frame: pd.DataFrame, value_name: str) -> dict[str, Any]:
    """Return the fields of a `RegionMapDisplay` that describe its axes."""
    if not (columns := find_map_columns(model)):
        raise ValueError("A map needs coordinates, or a fit on exactly two columns of numbers.")
    horizontal, vertical = (read_axis_values(model, frame, index) for index in columns)
    reference = model.encoder_.georeference
    is_geographic = bool(model.encoder_.coordinates)
    names = (horizontal.name, vertical.name)
    if names == GEOMETRY_COLUMNS:
        names = ("longitude", "latitude") if is_geographic else ("x", "y")
    return {
        "x": horizontal.to_numpy(),
        "y": vertical.to_numpy(),
        "names": (*names, value_name),
        "geographic": is_geographic,
        "projected": bool(_find_projected(model)),
        "crs": reference and reference.crs,
        "areas": reference and reference.areas,
    }


@dataclass
class RegionMapDisplay(Display):
    """A map of the fit at the pixels near the data.

    Parameters
    ----------
    x, y, values : ndarray of shape (n_rows,)
        The rows' coordinates and values.
    labels : ndarray of int, of shape (n_rows,), optional
        The rows' regions, which are outlined if there are at most 300.
    names : tuple of str
        The labels of the two axes and the colour bar.
    geographic : bool
        Whether `x` and `y` are longitude and latitude in degrees.
    limits : tuple of float, optional
        The values at the ends of the colour scale.
    projected : bool
        Whether `x` and `y` are planar coordinates in one unit.
    surface : callable, optional
        Maps the pixels' x, y and nearest row to their values and regions. Without it, each pixel
        shows its nearest row.
    crs : str, optional
        The CRS of planar coordinates, which gives the scale bar its unit.
    areas : Areas, optional
        The polygons of a fit on areas, which are drawn whole.
    """

    x: np.ndarray
    y: np.ndarray
    values: np.ndarray
    labels: np.ndarray | None = None
    names: tuple[str, str, str] = ("x0", "x1", "fitted y")
    geographic: bool = False
    limits: tuple[float, float] | None = None
    projected: bool = False
    surface: Surface | None = None
    crs: str | None = None
    areas: Areas | None = None

    _colormap: ClassVar = COLORMAP
    _surface_pixels: ClassVar = 400
    _fills_gaps: ClassVar = False

    @classmethod
    def from_estimator(cls, model: Any, X: Any, y: Any = None, *, ax: Axes | None = None) -> Self:
        """Draw the map of a fit on coordinates or on two numeric columns.

        Parameters
        ----------
        model : estimator
            A fitted regressor.
        X : array-like or data frame of shape (n_rows, n_features)
            The training rows.
        y : array-like, optional
            The training targets. Only their name is used.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on; by default those of a new figure.

        Returns
        -------
        RegionMapDisplay
            The drawn display.

        Examples
        --------
        >>> import sharpfit
        >>> X, y, _ = sharpfit.datasets.make_scenario(1, 200, random_state=0)
        >>> model = sharpfit.KNNFusedLasso(5, alpha=1.0).fit(X, y)
        >>> sharpfit.plot.RegionMapDisplay.from_estimator(model, X).names
        ('x0', 'x1', 'fitted y')
        """
        check_model(model, HasFittedValues, "a regressor")
        frame = convert_to_frame(model, X)
        values, value_name = compute_graph_effect(model, frame, get_target_name(y))
        has_surface = supports_surface(model) and len(frame) <= _MAX_SURFACE_ROWS
        return cls(
            values=values,
            labels=model.labels_,
            surface=partial(_evaluate_model, model, frame) if has_surface else None,
            **describe_map(model, frame, value_name),
        ).plot(ax)

    def _draw(self, ax: Axes) -> None:
        x = _unwrap_longitudes(self.x) if self.geographic else self.x
        left, right = _pad_range(*find_central_range(x))
        bottom, top = _pad_range(*find_central_range(self.y))
        if self.areas is not None:
            left, right, bottom, top = self._find_area_extent(self.areas, x)
        aspect = self._compute_aspect(right - left, bottom, top)
        height = (top - bottom) / (right - left) * aspect if aspect else 0.8
        shape = np.maximum(2, _MAP_PIXELS * np.minimum(1, [height, 1 / height])).astype(int)
        row = (self.y - bottom) / (top - bottom)
        column = (x - left) / (right - left)
        inside = np.flatnonzero((row >= 0) & (row < 1) & (column >= 0) & (column < 1))
        row_index = np.full(shape, -1)
        pixels = (np.stack([row[inside], column[inside]]) * shape[:, None]).astype(int)
        row_index[tuple(pixels)] = inside
        extent = (left, right, bottom, top)
        if self.areas is None:
            nearest_row = fill_from_nearest(row_index)
        else:
            nearest_row = self._fill_areas(self.areas, extent, row_index.shape)
        values, regions = self._evaluate_pixels(nearest_row, extent)

        scaled_values = values[np.isfinite(values)] if self._fills_gaps else self.values
        low, high = self.limits or self._find_color_limits(scaled_values)
        colors = ScalarMappable(Normalize(low, high), colormaps[self._colormap])
        image = colors.to_rgba(values, bytes=True)
        image[np.isnan(values)] = 255
        if 0 < regions.max() < _MAX_OUTLINED_REGIONS:
            shade = compute_border_shade(regions, values / (high - low))
            image[..., :3] = image[..., :3] * shade[..., None]
        ax.imshow(image, origin="lower", extent=extent, aspect=aspect or "auto")
        if aspect and (self.geographic or self.projected):
            add_scale_bar(ax, self.geographic, self.crs)
        clipped = (scaled_values.min() < low) + 2 * (scaled_values.max() > high)
        self.colorbar_ = ax.figure.colorbar(
            colors,
            ax=ax,
            pad=0.02,
            shrink=min(0.9, max(0.4, 1.2 * height)),
            extend=("neither", "min", "max", "both")[clipped],
        )
        axes = (ax.xaxis, ax.yaxis, self.colorbar_.ax.yaxis)
        for axis, name in zip(axes, self.names, strict=True):
            label_axis(axis, name)
        if height > 1:  # fewer ticks prevent overlapping labels on a narrow map
            ax.locator_params("x", nbins=2)
            ax.tick_params("x", labelrotation=30 if max(-left, right) >= 10_000 else 0)
        else:
            ax.locator_params("x", nbins=3)
        if height < 0.4:
            ax.locator_params("y", nbins=2)
        if hidden_count := len(x) - len(inside):
            add_footnote(ax, f"{format_count(hidden_count, 'row')} not shown")

    def _find_color_limits(self, values: np.ndarray) -> tuple[float, float]:
        """Return the 1st and 99th percentiles, so that outliers do not compress the scale."""
        low, high = np.quantile(values, [0.01, 0.99])
        return (low, high) if low < high else find_central_range(values)

    def _find_area_extent(self, areas: Areas, x: np.ndarray) -> tuple[float, ...]:
        """Return the polygons' left, right, bottom and top, in the convention of `x`."""
        polygon = areas.index.find_polygons(self.x, self.y)
        is_known = polygon >= 0
        west, south, east, north = areas.index.get_bounds()[polygon[is_known]].T
        shift = (x - self.x)[is_known]
        horizontal = _pad_range((west + shift).min(), (east + shift).max())
        return *horizontal, *_pad_range(south.min(), north.max())

    def _fill_areas(self, areas: Areas, extent: tuple[float, ...], shape: Any) -> np.ndarray:
        """Return the image of a row in each pixel's polygon, with -1 outside the polygons."""
        row = np.full(len(areas.points) + 1, -1)
        row[areas.index.find_polygons(self.x, self.y)] = np.arange(len(self.x))
        row[-1] = -1
        y, x = (np.indices(shape).reshape(2, -1) + 0.5) / np.reshape(shape, (2, 1))
        pixels = (np.interp(x, [0, 1], extent[:2]), np.interp(y, [0, 1], extent[2:]))
        return row[areas.index.find_polygons(*pixels)].reshape(shape)

    def _evaluate_pixels(
        self, row_index: np.ndarray, extent: tuple[float, float, float, float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return images of the values and the regions, with NaN and -1 where nothing is drawn."""
        if (surface := self.surface) is None:
            labels = -1 if self.labels is None else self.labels[row_index]
            is_drawn = row_index >= 0
            values = np.where(is_drawn, self.values[row_index], np.nan)
            return values, np.where(is_drawn, labels, -1)
        shape = np.maximum(2, np.array(row_index.shape) * self._surface_pixels // _MAP_PIXELS)
        y, x = ((np.arange(count) + 0.5) / count for count in shape)
        pixels = np.ix_((y * len(row_index)).astype(int), (x * row_index.shape[1]).astype(int))
        nearest_row = row_index[pixels]

        def evaluate_surface(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, Any]:
            values, labels = surface(
                np.interp(x[columns], [0, 1], extent[:2]),
                np.interp(y[rows], [0, 1], extent[2:]),
                nearest_row[rows, columns],
            )
            return values, -1 if labels is None else labels

        is_drawn = (nearest_row >= 0) | (self._fills_gaps and self.areas is None)
        return sample_adaptively(evaluate_surface, is_drawn, nearest_row)

    def _compute_aspect(self, width: float, bottom: float, top: float) -> float | None:
        """Return the aspect ratio of equal distances for degrees or planar names, or None."""
        if self.geographic:
            return 1 / max(np.cos(np.radians((bottom + top) / 2)), 0.1)
        names = {name.casefold() for name in self.names[:2]}
        is_planar = names in ({"x", "y"}, {"x0", "x1"}, {"easting", "northing"})
        return 1.0 if self.projected or (is_planar and 0.1 < (top - bottom) / width < 10) else None


def _pad_range(low: float, high: float) -> tuple[float, float]:
    return low - 0.02 * (high - low), high + 0.02 * (high - low)


def _unwrap_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """Return longitudes that are contiguous across the antimeridian or the prime meridian."""
    candidates = (longitudes % 360, (longitudes + 180) % 360 - 180)
    narrowest = min(candidates, key=_compute_range)
    return narrowest if _compute_range(narrowest) < _compute_range(longitudes) / 2 else longitudes


def _compute_range(values: np.ndarray) -> float:
    return float(np.nanmax(values) - np.nanmin(values))

"""A density of two columns as contours, and a relative risk as a map or a curve."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, NullFormatter

from sharpfit._protocols import DensityEstimator
from sharpfit.columns.georeference import GEOMETRY_COLUMNS
from sharpfit.density import RelativeRisk
from sharpfit.density.estimators.extent import compute_extent
from sharpfit.plot.density import encode_rows
from sharpfit.plot.display import (
    BLUE,
    ORANGE,
    Display,
    add_footnote,
    check_model,
    convert_to_input,
    format_date_axis,
    get_display_names,
    label_axis,
    read_target,
    scatter_rows,
    subsample_rows,
)
from sharpfit.plot.scale_bar import add_scale_bar

_GRID_POINTS = 250
_PROBABILITIES = (0.95, 0.75, 0.5, 0.25)
_RISK_TICKS = (0.01, 0.1, 0.25, 0.5, 1, 2, 4, 10, 100)


class _Plane(NamedTuple):
    """A grid over two columns. `order` gives the columns of the horizontal and vertical axis."""

    x: np.ndarray
    y: np.ndarray
    order: list[int]
    names: tuple[str, ...]
    kinds: tuple[str, ...]
    crs: str | None

    @classmethod
    def from_model(cls, model: Any, points: np.ndarray | None = None) -> _Plane:
        if model.n_features_in_ != 2:
            raise ValueError(f"model must have two columns; got {model.n_features_in_}.")
        encoder = model.encoder_
        order = list(encoder.coordinates[::-1] or (0, 1))
        low, high = compute_extent(model, points)[order].T
        x, y = (np.linspace(low[axis], high[axis], _GRID_POINTS) for axis in (0, 1))
        names = tuple(get_display_names(model)[index] for index in order)
        kinds = ("longitude", "latitude") if encoder.coordinates else encoder.kinds
        crs = encoder.georeference and encoder.georeference.crs
        if names == GEOMETRY_COLUMNS:
            names = kinds if encoder.coordinates else ("x", "y")
        if encoder.georeference and not encoder.coordinates:
            kinds = ("easting", "northing")
        return cls(x, y, order, names, kinds, crs)

    def evaluate_grid(self, model: Any, function: Any) -> np.ndarray:
        """Return a row-wise `function` on the grid, with one row for each of `y`."""
        grid = np.stack(np.meshgrid(self.x, self.y), axis=-1).reshape(-1, 2)[:, self.order]
        return function(convert_to_input(model, grid)).reshape(len(self.y), len(self.x))

    def project_points(self, model: Any, points: np.ndarray) -> np.ndarray:
        """Return `points` in the order of the axes, with periodic columns wrapped onto the grid."""
        periods = model.encoder_.periods[self.order] + [360 * (self.kinds[0] == "longitude"), 0]
        points = points[:, self.order]
        for axis, grid in enumerate((self.x, self.y)):
            if period := periods[axis]:
                start = (grid[0] + grid[-1] - period) / 2
                points[:, axis] = start + (points[:, axis] - start) % period
        return points


def _format_plane(
    ax: Axes,
    x: np.ndarray,
    y: np.ndarray,
    names: tuple[str, ...],
    kinds: tuple[str, ...],
    crs: str | None,
) -> None:
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    for axis, name, kind in zip((ax.xaxis, ax.yaxis), names, kinds, strict=True):
        label_axis(axis, name)
        if kind == "date":
            format_date_axis(axis)
    if kinds[0] in ("longitude", "easting"):
        ax.set_aspect(1)
        add_scale_bar(ax, kinds[0] == "longitude", crs)
    if kinds[0] == "longitude":
        ax.set_aspect(1 / max(np.cos(np.radians(y.mean())), 0.2))
        if x[-1] > 180 > x[0] > 0:
            ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x - 360 * (x > 180):g}"))


@dataclass
class DensityContourDisplay(Display):
    """The smallest regions that hold 25%, 50%, 75% and 95% of a density of two columns.

    Parameters
    ----------
    x, y : ndarray of shape (n_points,)
    density : ndarray of shape (n_points, n_points)
        One row for each of `y`.
    levels : ndarray of shape (4,)
        The density on each contour, from 95% inwards.
    points : ndarray of shape (n_rows, 2), optional
        The rows to draw.
    names, kinds : pair of str
        Each axis's label, and its kind: "number", "date", "longitude", "easting" and so on.
    crs : str, optional
        The CRS of planar coordinates, which gives the scale bar its unit.

    Examples
    --------
    >>> from sharpfit import SharpDensity
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> DensityContourDisplay.from_estimator(SharpDensity().fit(X), X).levels.shape
    (4,)
    """

    x: np.ndarray
    y: np.ndarray
    density: np.ndarray
    levels: np.ndarray
    points: np.ndarray | None = None
    names: tuple[str, ...] = ("x0", "x1")
    kinds: tuple[str, ...] = ("number", "number")
    crs: str | None = None

    @classmethod
    def from_estimator(cls, model: Any, X: Any = None, *, ax: Axes | None = None) -> Self:
        """Draw the highest-density regions. Coordinates are drawn as a map.

        Parameters
        ----------
        model : density estimator of two columns
        X : array-like or data frame of shape (n_rows, 2), optional
            The rows to draw as points.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        DensityContourDisplay
        """
        check_model(model, DensityEstimator, "a density estimator")
        plane = _Plane.from_model(model)
        points = None
        if X is not None:
            points = plane.project_points(model, encode_rows(model, X)[subsample_rows(len(X))])
        density = plane.evaluate_grid(model, model.pdf)
        levels = model.contour_levels(_PROBABILITIES)
        axes = (plane.names, plane.kinds, plane.crs)
        return cls(plane.x, plane.y, density, levels, points, *axes).plot(ax)

    def _draw(self, ax: Axes) -> None:
        if self.points is not None:
            scatter_rows(ax, self.points[:, 0], self.points[:, 1], "0.45", zorder=1.5)
        levels, indices = np.unique(self.levels, return_index=True)
        colors = colormaps["Blues"](np.linspace(0.2, 0.9, len(levels)))
        grid = self.x, self.y, self.density
        ax.contourf(*grid, [*levels, np.inf], colors=colors, alpha=0.75)
        self.contours_ = ax.contour(*grid, levels, colors=BLUE, linewidths=0.6)
        for color, index in zip(colors[::-1], indices[::-1], strict=True):
            ax.fill([], [], color=color, alpha=0.75, label=f"{_PROBABILITIES[index]:.0%}")
        ax.legend(title="mass inside", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        _format_plane(ax, self.x, self.y, self.names, self.kinds, self.crs)


@dataclass
class RelativeRiskDisplay(Display):
    """A relative risk as a curve over one column, or as a map with the cases over two.

    Parameters
    ----------
    axes : tuple of ndarray
        The grid along each column.
    risk : ndarray of shape (n_points,) or (n_points, n_points)
    points : ndarray of shape (n_rows, n_features)
    is_case : ndarray of shape (n_rows,)
    p_value : float
    names, kinds, crs
        As in `DensityContourDisplay`.

    Examples
    --------
    >>> from sharpfit import RelativeRisk
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> y = X[:, 0] > 1
    >>> RelativeRiskDisplay.from_estimator(RelativeRisk().fit(X, y), X, y).p_value
    0.001
    """

    axes: tuple[np.ndarray, ...]
    risk: np.ndarray
    points: np.ndarray
    is_case: np.ndarray
    p_value: float
    names: tuple[str, ...]
    kinds: tuple[str, ...]
    crs: str | None = None

    @classmethod
    def from_estimator(cls, model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Self:
        """Draw the risk over the training rows.

        Parameters
        ----------
        model : RelativeRisk of one or two columns
        X : array-like or data frame of shape (n_rows, n_features_in_)
        y : array-like of shape (n_rows,)
            1 for a case and 0 for a control.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        RelativeRiskDisplay
        """
        check_model(model, RelativeRisk, "a RelativeRisk")
        rows = subsample_rows(len(X))
        points = encode_rows(model, X)[rows]
        is_case = read_target(y, len(X))[rows] == 1
        if model.n_features_in_ == 1:
            ((low, high),) = compute_extent(model, points)
            x = np.linspace(low, high, _GRID_POINTS)
            risk = model.predict(convert_to_input(model, x))
            labels = tuple(get_display_names(model)), model.encoder_.kinds
            return cls((x,), risk, points, is_case, model.p_value_, *labels).plot(ax)
        plane = _Plane.from_model(model, points)
        risk = plane.evaluate_grid(model, model.predict)
        points = plane.project_points(model, points)
        axes = (plane.names, plane.kinds, plane.crs)
        return cls((plane.x, plane.y), risk, points, is_case, model.p_value_, *axes).plot(ax)

    def _draw(self, ax: Axes) -> None:
        limit = max(np.exp(np.abs(np.log(self.risk)).max()), 2)
        ticks = [tick for tick in _RISK_TICKS if 1 / limit <= tick <= limit]
        if len(self.axes) == 1:
            ax.axhline(1, color="0.6", linewidth=0.8)
            ax.plot(self.axes[0], self.risk, color=BLUE)
            ax.set(yscale="log", ylim=(0.9 / limit, 1.1 * limit), ylabel="relative risk")
            risk_axis = ax.yaxis
            label_axis(ax.xaxis, self.names[0])
            if self.kinds[0] == "date":
                format_date_axis(ax.xaxis)
        else:
            x, y = self.axes
            norm = LogNorm(1 / limit, limit)
            image = ax.pcolormesh(x, y, self.risk, cmap="RdBu_r", norm=norm, rasterized=True)
            risk_axis = ax.figure.colorbar(image, ax=ax, label="relative risk").ax.yaxis
            for mask, color, label in (
                (~self.is_case, "0.4", "control"),
                (self.is_case, ORANGE, "case"),
            ):
                scatter_rows(ax, self.points[mask, 0], self.points[mask, 1], color, label=label)
            ax.legend(fontsize="small")
            _format_plane(ax, x, y, self.names, self.kinds, self.crs)
        risk_axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
        risk_axis.set_minor_formatter(NullFormatter())
        add_footnote(ax, f"p = {self.p_value:.3g} for a constant risk")

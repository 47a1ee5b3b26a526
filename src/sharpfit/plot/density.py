"""A density of one column as a curve over a histogram. Curves can share one Axes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from sharpfit._core.text import format_count
from sharpfit._protocols import DensityEstimator
from sharpfit.density import FixedBandwidthKDE, SharpDensity
from sharpfit.density.data.domain import wrap_periodic
from sharpfit.density.estimators.extent import compute_extent
from sharpfit.plot.display import (
    BLUE,
    ORANGE,
    Display,
    add_footnote,
    check_model,
    convert_to_frame,
    convert_to_input,
    escape_label,
    find_column,
    format_date_axis,
    get_display_names,
    label_axis,
    subsample_rows,
)

_CURVE_POINTS = 1500
_STRIP_HEIGHT = 0.2
_MAX_POINT_MASSES = 8
# A positive column gets a logarithmic axis if its 99.5% quantile is this many medians.
_LONG_TAIL_RATIO = 15
_COLORS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
# Matplotlib group ids, by which a later curve finds the artists of earlier ones.
_CURVE_ID = "density-curve"
_STRIP_ID = "density-weights"


@dataclass
class DensityCurveDisplay(Display):
    """One column's density over a histogram, with the components' signed weights beneath.

    Parameters
    ----------
    x, density : ndarray of shape (n_points,)
        The curve, per decade if `log_x`. If `is_discrete`, the values and their probabilities.
    histogram, weights : pair of ndarray, or None
        The bars' heights and edges; the components' centres and weights.
    point_masses : tuple of (value, probability)
    name : str
        The label of the horizontal axis.
    hidden : int
        The number of rows outside the range of `x`.
    band : ndarray of shape (n_points, 2), or None
        The confidence limits of the curve.
    label : str, optional
        The curve's name in the legend.
    log_x, is_discrete, is_date : bool
        Whether the axis is logarithmic, `x` is a list of values, and `x` is days since 1970.

    Examples
    --------
    >>> X = np.random.default_rng(0).lognormal(0, 2, size=(500, 1))
    >>> DensityCurveDisplay.from_estimator(SharpDensity().fit(X), X).ax_.get_xscale()
    'log'
    """

    x: np.ndarray
    density: np.ndarray
    histogram: tuple[np.ndarray, np.ndarray] | None = None
    weights: tuple[np.ndarray, np.ndarray] | None = None
    point_masses: tuple[tuple[float, float], ...] = ()
    name: str = "x0"
    hidden: int = 0
    band: np.ndarray | None = None
    label: str | None = None
    log_x: bool = False
    is_discrete: bool = False
    is_date: bool = False

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any = None,
        *,
        column: str | int = 0,
        sample_weight: Any = None,
        coverage: float | None = None,
        log_x: bool | None = None,
        label: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the density of one column.

        Parameters
        ----------
        model : density estimator
        X : array-like or data frame of shape (n_rows, n_features_in_), optional
            The rows of the histogram.
        column : str or int, default=0
            The column whose marginal density is drawn.
        sample_weight : array-like of shape (n_rows,), optional
            The weights of the histogram.
        coverage : float, optional
            The coverage of a confidence band to draw.
        log_x : bool, optional
            Whether the axis is logarithmic. By default it is for a long tail, or as on `ax`.
        label : str, optional
            The curve's name in the legend.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on, which may hold other curves.

        Returns
        -------
        DensityCurveDisplay
        """
        check_model(model, DensityEstimator, "a density estimator")
        index = find_column(model, column)
        name = get_display_names(model)[index]
        values = None if X is None else encode_rows(model, X)[:, index]
        is_sparse = isinstance(model, SharpDensity | FixedBandwidthKDE)
        has_weights = is_sparse and model.n_features_in_ == 1
        model = model.marginal(model.encoder_.names[index] if model.encoder_.names else index)
        density = model.density_
        is_date = model.encoder_.kinds[0] == "date"
        options: dict[str, Any] = {"name": name, "label": label, "is_date": is_date}
        if density.discrete_columns:
            x, masses = np.transpose(sorted((p.value, p.mass) for p in density.point_masses))
            return cls(x, masses, log_x=bool(log_x), is_discrete=True, **options).plot(ax)
        if log_x is None:
            is_shared = ax is not None and _get_curves(ax)
            log_x = ax.get_xscale() == "log" if ax and is_shared else has_long_tail(model)
        low, high = _find_window(model, log_x)

        centers = model.centers_[:, 0]
        is_shown = (centers >= low) & (centers <= high)
        # The centres are included, so that no narrow peak falls between two points.
        x = (np.geomspace if log_x else np.linspace)(low, high, _CURVE_POINTS)
        x = np.union1d(x, centers[is_shown][:_CURVE_POINTS])
        for point in density.point_masses:
            # A Gaussian spike, unlike a box, extends beyond its cell.
            x = x[abs(x - point.value) > (1.001 if density.boxes else 6) * point.radius]
            is_shown &= centers != point.value
        jacobian = x * np.log(10) if log_x else np.ones(len(x))
        if has_weights:
            options["weights"] = centers[is_shown], model.weights_[is_shown]
        if coverage is not None:
            options["band"] = model.confidence_band(x, coverage) * jacobian[:, None]
        points = sorted(density.point_masses, key=lambda point: -point.mass)
        options["point_masses"] = tuple((point.value, point.mass) for point in points)
        if values is not None:
            values = wrap_periodic(values[:, None], density.low, density.periods)[:, 0]
            weights = np.ones(len(values)) if sample_weight is None else np.asarray(sample_weight)
            is_point = np.isin(values, [point.value for point in points])
            edges = _make_bin_edges(values, low, high, log_x)
            counts = np.histogram(values, edges, weights=weights * ~is_point)[0] / weights.sum()
            options["histogram"] = counts / np.diff(np.log10(edges) if log_x else edges), edges
            options["hidden"] = int(np.sum(((values < low) | (values > high)) & ~is_point))
        return cls(x, model.pdf(x) * jacobian, log_x=log_x, **options).plot(ax)

    def _draw(self, ax: Axes) -> None:
        count = len(_get_curves(ax))
        color = _COLORS[count % len(_COLORS)]
        label = escape_label(self.label or (f"estimate {count + 1}" if count else "estimate"))
        low, high = self.x[[0, -1]]
        top = self.density.max()
        ax.set_xscale("log" if self.log_x else "linear")
        if self.histogram is not None:
            style: dict[str, Any] = {"color": "0.85", "label": "data"}
            style = {"color": color, "alpha": 0.2} if count else style
            ax.stairs(*self.histogram, fill=True, **style)
            top = max(top, min(self.histogram[0].max(), 1.5 * top))
        if self.band is not None:
            ax.fill_between(self.x, *self.band.T, color=color, alpha=0.2, linewidth=0)
            top = max(top, min(self.band.max(), 1.5 * top))
        style = {"linestyle": "--" if count >= len(_COLORS) else "-"}
        if self.is_discrete:
            ax.vlines(self.x, 0, self.density, color=color, linewidth=1)
            style = {"linestyle": "none", "marker": "o", "markersize": 5}
            margin = 0.05 * (high - low) * (not self.log_x)
            low -= margin
            high += margin
        (self.line_,) = ax.plot(
            self.x, self.density, color=color, label=label, gid=_CURVE_ID, **style
        )
        top = 1.08 * top or 1
        for value, mass in self.point_masses[:_MAX_POINT_MASSES]:
            text = f"{mass:.1%} at exactly {value:g}"
            point_color = color if count or self.label else ORANGE
            ax.plot([value] * 2, [0, 0.95 * top], "^:", c=point_color, markevery=[1], label=text)
        if count:
            low = min(low, ax.get_xlim()[0])
            high = max(high, ax.get_xlim()[1])
            top = max(top, ax.get_ylim()[1])
            for artist in [child for child in ax.get_children() if child.get_gid() == _STRIP_ID]:
                artist.remove()
        ax.set(xlim=(low, high), ylim=(0, top))
        label_axis(ax.xaxis, self.name)
        quantity = "density per decade" if self.log_x else "density"
        label_axis(ax.yaxis, "probability" if self.is_discrete else quantity)
        if self.log_x:
            ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        if self.is_date:
            format_date_axis(ax.xaxis)
        if self.weights is not None and len(self.weights[0]) and not count:
            _draw_weights(ax, *self.weights, top)
        if len(ax.get_legend_handles_labels()[0]) > 1:
            ax.legend(frameon=False, fontsize="small")
        if self.hidden:
            add_footnote(ax, f"{format_count(self.hidden, 'row')} beyond the edges")


def encode_rows(model: Any, X: Any) -> np.ndarray:
    """Return `X` as the float matrix that `model` reads."""
    return model.encoder_.encode(convert_to_input(model, convert_to_frame(model, X)))


def has_long_tail(model: Any) -> bool:
    """Return whether a density of one column is positive and better drawn on a logarithmic axis."""
    low, median, high = model.ppf([0.01, 0.5, 0.995])
    return bool(low > 0 and high > _LONG_TAIL_RATIO * median and not model.density_.periods[0])


def _get_curves(ax: Axes) -> list[Any]:
    return [line for line in ax.lines if line.get_gid() == _CURVE_ID]


def _find_window(model: Any, log_x: bool) -> tuple[float, float]:
    """Return the range to draw. On a linear axis, a long tail must not compress the peak."""
    if log_x:
        negative = model.cdf(0)
        if negative > 0.99:
            raise ValueError(f"log_x needs positive values, but {negative:.0%} are at most 0.")
        low, high = model.ppf(negative + (1 - negative) * np.array([0.002, 0.999]))
        margin = (high / low) ** 0.04
        return low / margin, high * margin
    ((low, high),) = compute_extent(model)
    first, third = model.ppf([0.25, 0.75])
    if first < third and not model.density_.periods[0]:
        return max(low, first - 15 * (third - first)), min(high, third + 15 * (third - first))
    return low, high


def _make_bin_edges(values: np.ndarray, low: float, high: float, log_x: bool) -> np.ndarray:
    """Return edges that follow the rounding step of `values`, so the bars show no aliasing."""
    count = int(np.clip(2.5 * np.sqrt(len(values)), 15, 200))
    edges = (np.geomspace if log_x else np.linspace)(low, high, count + 1)
    width = (high - low) / count
    distinct = np.unique(values[subsample_rows(len(values))])
    gaps = np.diff(distinct)
    step = gaps.min() if len(gaps) else width
    is_rounded = np.abs(gaps / step - np.round(gaps / step)).max(initial=0) < 0.01
    start = distinct[0] - step / 2
    if log_x and is_rounded:
        edges = np.unique(start + step * np.round((edges - start) / step))
        return edges[edges > 0]
    if log_x or not is_rounded or step < width / 20:
        return edges
    width = step * max(1, round(width / step))
    return np.arange(start + width * np.floor((low - start) / width), high + width, width)


def _draw_weights(ax: Axes, centers: np.ndarray, weights: np.ndarray, top: float) -> None:
    """Draw the signed weights in a strip below zero, around a baseline of their own."""
    depth = _STRIP_HEIGHT * top
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= top])
    ax.set_ylim(-depth, top)
    ax.axhline(0, color="0.2", linewidth=0.6, gid=_STRIP_ID)
    lowest = min(weights.min(), 0)
    scale = 0.8 * depth / (max(weights.max(), 0) - lowest)
    base = -0.9 * depth - lowest * scale
    ax.axhline(base, color="0.8", linewidth=0.6, gid=_STRIP_ID)
    for mask, color, sign in ((weights > 0, "0.2", "positive"), (weights < 0, ORANGE, "negative")):
        if mask.any():
            ends = base + scale * weights[mask]
            ax.vlines(
                centers[mask], base, ends, color=color, label=f"{sign} weights", gid=_STRIP_ID
            )

"""How uncertain a `SharpRegressor` is over a map, and whether its quantiles hold on new rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sharpfit._protocols import DistributionRegressor
from sharpfit.plot.display import (
    BLUE,
    GREY,
    ORANGE,
    Display,
    check_model,
    convert_to_frame,
    get_target_name,
    label_axis,
    read_target,
    subsample_rows,
)
from sharpfit.plot.regions import RegionMapDisplay, describe_map, move_rows, supports_surface

_MAX_ROWS = 2000
_MASS_TOLERANCE = 1e-5  # of the targets' standard deviation
_MAX_WIDTH_RATIO = 1.5
_PROBABILITIES = np.linspace(0, 1, 51)


def get_interval_kind(model: Any) -> dict[str, str]:
    """Return the arguments of `predict_interval` that bound a probability or a rate, if any."""
    return {"kind": "mean"} if model.family == "binomial" or model.has_exposure_ else {}


def has_intervals(model: Any) -> bool:
    """Return whether the model was cross-validated, and can give `get_interval_kind`."""
    is_version_1 = model.trend_errors_ is None
    return model.cv_mse_ is not None and not (is_version_1 and get_interval_kind(model))


@dataclass
class UncertaintyMapDisplay(RegionMapDisplay):
    """The width of the prediction interval over a map, gaps included.

    The parameters are those of `RegionMapDisplay`.
    """

    _colormap: ClassVar = "magma_r"
    _surface_pixels: ClassVar = 150
    _fills_gaps: ClassVar = True

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, y: Any = None, *, coverage: float = 0.9, ax: Axes | None = None
    ) -> Self:
        """Draw the interval's width for one typical row that is moved over the map.

        For a probability or a rate, the interval bounds the expected value.

        Parameters
        ----------
        model : SharpRegressor
            A model fitted on coordinates or on two numeric columns.
        X : array-like or data frame of shape (n_rows, n_features)
            The rows that set the map's extent and the typical row.
        y : array-like, optional
            The targets. Only their name is used.
        coverage : float, default=0.9
            The interval's probability.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on; by default those of a new figure.

        Returns
        -------
        UncertaintyMapDisplay
            The drawn display.

        Examples
        --------
        >>> import sharpfit
        >>> X, y, _ = sharpfit.datasets.make_scenario(1, 200, random_state=0)
        >>> model = sharpfit.SharpRegressor().fit(X, y)
        >>> sharpfit.plot.UncertaintyMapDisplay.from_estimator(model, X).names[2]
        '90% interval width, y'
        """
        if not supports_surface(model):
            raise ValueError("An uncertainty map needs a SharpRegressor fitted on a map.")
        frame = convert_to_frame(model, X)
        name = f"{100 * coverage:g}% interval width, {get_target_name(y)}"
        axes = describe_map(model, frame, name)
        surface = partial(_compute_widths, model, _select_typical_row(model, frame), coverage)
        rows = subsample_rows(len(frame), _MAX_ROWS)
        widths, _ = surface(axes["x"][rows], axes["y"][rows], rows)
        return cls(values=widths, surface=surface, **axes).plot(ax)

    def _find_color_limits(self, values: np.ndarray) -> tuple[float, float]:
        """Keep the widths far from the data from compressing those at the rows, `self.values`."""
        return super()._find_color_limits(np.minimum(values, _MAX_WIDTH_RATIO * self.values.max()))

    def _draw(self, ax: Axes) -> None:
        super()._draw(ax)
        ax.locator_params("x", nbins=2)  # the overview draws this map small


def _select_typical_row(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Return a row of each column's commonest label or median."""
    sample = frame.iloc[subsample_rows(len(frame), _MAX_ROWS)]
    columns = []
    for index, kind in enumerate(model.encoder_.kinds):
        values = pd.Series(model.encoder_.encode_column(sample.iloc[:, index], index))
        typical = values.mode().min() if kind == "category" else values.median()
        row = np.argmin((values - typical).abs().fillna(np.inf))
        columns.append(sample.iloc[[row], index].reset_index(drop=True))
    return pd.concat(columns, axis=1)


def _compute_widths(
    model: Any, row: pd.DataFrame, coverage: float, x: np.ndarray, y: np.ndarray, _: np.ndarray
) -> tuple[np.ndarray, None]:
    X = move_rows(model, row.iloc[np.zeros(len(x), int)], x, y)
    return np.ptp(model.predict_interval(X, coverage, **get_interval_kind(model)), axis=1), None


@dataclass
class CalibrationDisplay(Display):
    """The fraction of targets below each predicted quantile, which should follow the diagonal.

    Parameters
    ----------
    levels : ndarray of shape (n_rows,)
        Each target's predicted cumulative probability.
    spread : ndarray of shape (n_rows,)
        The width of each row's distribution, which selects the most uncertain fifth of the rows.
    """

    levels: np.ndarray
    spread: np.ndarray

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, y: Any, *, exposure: Any = None, ax: Axes | None = None
    ) -> Self:
        """Draw the calibration on rows that the model was not fitted to.

        A target on a point mass, such as a count, gets a level drawn uniformly within that mass.

        Parameters
        ----------
        model : SharpRegressor
            A fitted model.
        X : array-like or data frame of shape (n_rows, n_features)
            Held-out rows. The training rows would make the intervals look too wide.
        y, exposure : array-like of shape (n_rows,)
            Their targets and, for counts, their exposures.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on; by default those of a new figure.

        Returns
        -------
        CalibrationDisplay
            The drawn display.

        Examples
        --------
        >>> import sharpfit
        >>> X, y, _ = sharpfit.datasets.make_scenario(1, 400, random_state=0)
        >>> model = sharpfit.SharpRegressor().fit(X[:300], y[:300])
        >>> sharpfit.plot.CalibrationDisplay.from_estimator(model, X[300:], y[300:]).levels.shape
        (100,)
        """
        check_model(model, DistributionRegressor, "a SharpRegressor")
        distribution = model.predict_distribution(X, exposure=exposure)
        observed = read_target(y, len(distribution))
        below = distribution.cdf(observed - _MASS_TOLERANCE * (observed.std() or 1))
        fraction = np.random.default_rng(0).random(len(observed))
        levels = below + fraction * (distribution.cdf(observed) - below)
        return cls(levels, distribution.ppf(0.9) - distribution.ppf(0.1)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        from scipy.stats import binom

        row_count = len(self.levels)
        low, high = np.divide(binom.interval(0.95, row_count, _PROBABILITIES), row_count)
        ax.fill_between(
            _PROBABILITIES, low, high, color=GREY, alpha=0.5, lw=0, label="95% range if calibrated"
        )
        uncertain = self.levels[np.argsort(-self.spread, kind="stable")[: -(-row_count // 5)]]
        for levels, color, label in (
            (self.levels, BLUE, f"all {row_count:,} rows"),
            (uncertain, ORANGE, "most uncertain fifth"),
        ):
            fractions = np.searchsorted(np.sort(levels), _PROBABILITIES, "right") / len(levels)
            ax.plot(_PROBABILITIES, fractions, color=color, label=label)
        ax.axline((0, 0), slope=1, color="0.2", linewidth=0.8)
        label_axis(ax.xaxis, "predicted quantile")
        label_axis(ax.yaxis, "fraction of targets below it")
        ax.legend(frameon=False, fontsize="small")

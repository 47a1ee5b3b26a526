"""The fit over one column."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sharpfit._protocols import HasFittedValues, HasTrend
from sharpfit.plot.curves import draw_band, draw_effect, holds_labels
from sharpfit.plot.display import (
    Display,
    check_model,
    convert_to_frame,
    convert_to_input,
    find_central_range,
    get_target_name,
    label_axis,
    read_axis_values,
    read_target,
    report_subsampling,
    scatter_rows,
    subsample_rows,
)
from sharpfit.plot.regions import compute_graph_effect, get_graph_columns
from sharpfit.plot.uncertainty import get_interval_kind, has_intervals

_ENVELOPE_BINS = 3000


@dataclass
class FitCurveDisplay(Display):
    """The fitted curve over one column, above the observed targets.

    Parameters
    ----------
    x : pandas.Series of shape (n_rows,)
        The column, whose name labels the axis.
    observed : ndarray of shape (n_rows,) or None
        The targets.
    fitted : ndarray of shape (n_rows,)
        The fitted values.
    name : str
        The label of the vertical axis.
    band : ndarray of shape (n_rows, 2), optional
        The bounds of each row's 90% interval, or NaN at the rows that it was not computed for.
    """

    x: pd.Series
    observed: np.ndarray | None
    fitted: np.ndarray
    name: str = "y"
    band: np.ndarray | None = None

    @classmethod
    def from_estimator(cls, model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Self:
        """Draw the curve of a fit on one column.

        Parameters
        ----------
        model : estimator
            A fitted regressor.
        X : array-like or data frame of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,)
            The training targets.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on; by default those of a new figure.

        Returns
        -------
        FitCurveDisplay
            The drawn display.

        Examples
        --------
        >>> import sharpfit
        >>> X, y, _ = sharpfit.datasets.make_scenario(1, 200, random_state=0)
        >>> model = sharpfit.KNNFusedLasso(5, alpha=1.0).fit(X[:, :1], y)
        >>> sharpfit.plot.FitCurveDisplay.from_estimator(model, X[:, :1], y).fitted.shape
        (200,)
        """
        check_model(model, HasFittedValues, "a regressor")
        frame = convert_to_frame(model, X)
        columns = get_graph_columns(model)
        if len(columns) != 1:
            raise ValueError(f"A curve needs a fit on one column; got {len(columns)}.")
        fitted, name = compute_graph_effect(model, frame, get_target_name(y))
        x = read_axis_values(model, frame, columns[0])
        is_sharp = isinstance(model, HasTrend)
        if frame.shape[1] > 1 or (is_sharp and model.has_exposure_):
            return cls(x, None, fitted, name).plot(ax)
        band = None
        if is_sharp and has_intervals(model) and not holds_labels(x):
            rows = subsample_rows(len(frame))
            band = np.full((len(frame), 2), np.nan)
            sample = convert_to_input(model, frame.iloc[rows])
            band[rows] = model.predict_interval(sample, 0.9, **get_interval_kind(model))
        return cls(x, read_target(y, len(frame)), fitted, get_target_name(y), band).plot(ax)

    def _draw(self, ax: Axes) -> None:
        shown = np.arange(len(self.x))
        if self.x.dtype.kind in "iuf" and self.x.count():
            values = self.x.to_numpy(float, na_value=np.nan)
            low, high = find_central_range(values)
            shown = np.flatnonzero((values >= low) & (values <= high))
        rows = shown
        if self.observed is not None and not holds_labels(self.x):
            rows = shown[subsample_rows(len(shown))]
            scatter_rows(ax, self.x.iloc[rows], self.observed[rows], label="observed")
        report_subsampling(ax, len(rows), len(self.x))
        if self.band is not None:
            draw_band(ax, self.x.iloc[shown], self.band[shown], label="90% interval")
        visible = shown[_find_envelope_rows(self.x.iloc[shown], self.fitted[shown])]
        x = self.x.iloc[visible]
        fitted = self.fitted[visible]
        has_plateaus = len(np.unique(fitted)) < 0.8 * x.nunique()
        style = "steps-mid" if has_plateaus else "default"
        draw_effect(ax, x, fitted, drawstyle=style, label="fitted")
        label_axis(ax.yaxis, self.name)
        if len(ax.lines) > 1:
            ax.legend(frameon=False, markerscale=2, fontsize="small")


def _find_envelope_rows(x: pd.Series, values: np.ndarray) -> np.ndarray:
    """Return the indices of the minimum and maximum in each bin narrower than a pixel."""
    if holds_labels(x) or len(x) <= 10 * _ENVELOPE_BINS or not x.max() > x.min():
        return np.arange(len(x))
    bins = np.floor(((x - x.min()) / (x.max() - x.min())).to_numpy(float) * _ENVELOPE_BINS)
    by_bin = pd.Series(values).groupby(bins)
    return np.union1d(by_bin.idxmin(), by_bin.idxmax())

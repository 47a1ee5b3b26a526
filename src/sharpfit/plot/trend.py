"""The trend's term in one column."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sharpfit._protocols import HasTrend
from sharpfit.plot.curves import MAX_LEVELS, draw_band, draw_effect, holds_labels
from sharpfit.plot.display import (
    Display,
    check_model,
    convert_to_frame,
    convert_to_input,
    find_column,
    label_axis,
    read_axis_values,
    scatter_rows,
    subsample_rows,
)

_MAX_TREND_ROWS = 2000
_MAX_VARIATION = 8  # a smooth term's total variation, over its range


@dataclass
class TrendDisplay(Display):
    """One column's term in the smooth trend of a `SharpRegressor`.

    Parameters
    ----------
    x : pandas.Series of shape (n_rows,)
        The column, whose name labels the axis.
    term : ndarray of shape (n_rows,)
        Its term at each row.
    std : ndarray of shape (n_rows,), optional
        The standard error of the additive term, which is drawn as a 95% band.
    """

    x: pd.Series
    term: np.ndarray
    std: np.ndarray | None = None

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, feature: str | int, *, ax: Axes | None = None
    ) -> Self:
        """Draw one column's trend term.

        Parameters
        ----------
        model : SharpRegressor
            A fitted model.
        X : array-like or data frame of shape (n_rows, n_features)
            The rows at which the term is evaluated.
        feature : str or int
            The column.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on; by default those of a new figure.

        Returns
        -------
        TrendDisplay
            The drawn display.

        Examples
        --------
        >>> import sharpfit
        >>> X, y, _ = sharpfit.datasets.make_scenario(1, 200, random_state=0)
        >>> model = sharpfit.SharpRegressor(trend="linear").fit(X, y)
        >>> sharpfit.plot.TrendDisplay.from_estimator(model, X, 0).term.shape
        (200,)
        """
        return cls.make_for_each_column(model, X)[find_column(model, feature)].plot(ax)

    @classmethod
    def make_for_each_column(cls, model: Any, X: Any) -> list[Self]:
        """Compute the display of each column, without drawing it.

        Parameters
        ----------
        model, X
            As in `from_estimator`.

        Returns
        -------
        list of TrendDisplay
        """
        check_model(model, HasTrend, "a SharpRegressor, which has a trend")
        frame = convert_to_frame(model, X)
        frame = frame.iloc[subsample_rows(len(frame), _MAX_TREND_ROWS)]
        terms, std = model.trend_terms(convert_to_input(model, frame), return_std=True)
        return [
            cls(read_axis_values(model, frame, index), terms[:, index], std[:, index])
            for index in range(frame.shape[1])
        ]

    def _draw(self, ax: Axes) -> None:
        ax.axhline(0, color="0.85", linewidth=0.8)
        term = self.term
        if not holds_labels(self.x):
            # With interactions, rows at one x differ: they are points, and the line is their mean.
            term = _average_locally(self.x, term)
            if term is not self.term:
                scatter_rows(ax, self.x, self.term)
            elif self.std is not None:
                draw_band(ax, self.x, term[:, None] + np.outer(self.std, [-1.96, 1.96]))
        draw_effect(ax, self.x, term)
        if not holds_labels(self.x):
            # A rug plot shows where the curve is supported by few rows.
            marks = self.x.dropna().iloc[subsample_rows(self.x.count(), 300)]
            transform = ax.get_xaxis_transform()
            ax.plot(marks, np.full(len(marks), 0.015), "|", c="0.3", alpha=0.3, transform=transform)
        label_axis(ax.yaxis, "trend")


def _average_locally(x: pd.Series, term: np.ndarray) -> np.ndarray:
    """Return `term` if it is a smooth function of `x`, and otherwise its moving average."""
    order = np.argsort(x.to_numpy(), kind="stable")
    order = order[x.notna().to_numpy()[order]]
    if not len(order) or np.abs(np.diff(term[order])).sum() <= _MAX_VARIATION * np.ptp(term):
        return term
    window = pd.Series(term[order]).rolling(len(order) // 80 + 1, center=True)
    averaged = term.copy()
    averaged[order] = window.mean()
    return averaged if x.nunique() > MAX_LEVELS else term.copy()

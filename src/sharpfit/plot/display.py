"""The displays' base class, colours, axis labels and input conversion."""

import textwrap
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from sklearn.utils.validation import check_is_fitted

from sharpfit._core.text import escape_control_characters
from sharpfit._core.validation import check_vector
from sharpfit._protocols import get_encoder
from sharpfit.columns import UNSEEN, convert_to_pandas, find_columns

# From Okabe and Ito's palette, which stays distinct under colour blindness, as viridis does.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREY = "#A8A8A8"
COLORMAP = "viridis"
_MAX_MARKERS = 10_000
_MAX_LABEL_LENGTH = 50


class Display:
    """Holds the data of a figure, and draws them.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The Axes of the last `plot` call.
    figure_ : matplotlib.figure.Figure
        Their figure.
    """

    ax_: Axes
    figure_: Any

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on; by default those of a new figure.

        Returns
        -------
        Display
            This display.
        """
        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(layout="constrained")
        self.ax_ = ax
        self.figure_ = ax.figure
        ax.spines[["top", "right"]].set_visible(False)
        self._draw(ax)
        return self

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError


class _ThousandsFormatter(ScalarFormatter):
    """Writes 1,500,000 in full, without Matplotlib's offset text 1e6."""

    def __init__(self) -> None:
        super().__init__(useOffset=False)
        self.set_powerlimits((-5, 10))

    def __call__(self, x: float, pos: int | None = None) -> str:
        text = super().__call__(x, pos)
        if abs(x) >= 10_000 and text == self.fix_minus(f"{x:.0f}"):
            return self.fix_minus(f"{x:,.0f}")
        return text


def escape_label(text: object) -> str:
    """Return a user's text truncated, with control characters and mathtext escaped."""
    text = escape_control_characters(text)
    if len(text) > _MAX_LABEL_LENGTH:
        text = textwrap.wrap(text, _MAX_LABEL_LENGTH - 3)[0] + "..."
    return text.replace("$", r"\$")


def label_axis(axis: Axis, name: object) -> None:
    """Set the label of `axis` to the escaped `name`, and format its numeric ticks."""
    axis.set_label_text(escape_label(name))
    if isinstance(axis.get_major_formatter(), ScalarFormatter):
        axis.set_major_formatter(_ThousandsFormatter())
        is_wide = isinstance(axis, XAxis) and np.abs(axis.get_view_interval()).max() >= 5000
        axis.set_major_locator(MaxNLocator(3 if is_wide else 6, steps=[1, 2, 2.5, 5, 10]))


def format_date_axis(axis: Axis) -> None:
    """Label `axis` as days since 1970, Matplotlib's representation of dates."""
    axis.set_major_locator(locator := AutoDateLocator(maxticks=7))
    axis.set_major_formatter(ConciseDateFormatter(locator))


def check_model(model: Any, protocol: Any, expected: str) -> None:
    """Raise an error unless `model` is fitted and has the capability `protocol`."""
    check_is_fitted(model)
    if not isinstance(model, protocol):
        raise ValueError(f"model must be {expected}; got a {type(model).__name__}.")


def read_target(y: Any, row_count: int) -> np.ndarray:
    """Return `y` as a regressor reads it: `row_count` floats, with dates and durations in days."""
    return check_vector(np.ravel(y), "y", row_count)


def convert_to_frame(model: Any, X: Any) -> pd.DataFrame:
    """Return `X` as a pandas frame in the model's column order, with `get_display_names`."""
    if encoder := get_encoder(model):
        X = encoder.replace_geometry(X)
    is_vector = not hasattr(X, "columns") and np.ndim(X) == 1
    frame = pd.DataFrame(X) if is_vector else convert_to_pandas(X)
    if frame.shape[1] != model.n_features_in_:
        raise ValueError(f"X has {frame.shape[1]} columns; expected {model.n_features_in_}.")
    if set(frame.columns) == set(names := _get_training_names(model)):
        frame = frame[names]
    return frame.set_axis(get_display_names(model), axis=1)


def convert_to_input(model: Any, rows: pd.DataFrame | np.ndarray) -> pd.DataFrame:
    """Return `rows` with the column names of the training data."""
    return pd.DataFrame(rows).set_axis(_get_training_names(model), axis=1)


def read_axis_values(model: Any, frame: pd.DataFrame, index: int) -> pd.Series:
    """Return a column as the model reads it: floats, local dates or categorical levels."""
    column = frame.iloc[:, index]
    if (encoder := get_encoder(model)) is None:
        return column
    values = encoder.encode_column(column, index)
    match encoder.kinds[index]:
        case "category":
            codes = np.nan_to_num(values, nan=UNSEEN).astype(int)
            labels = pd.Categorical.from_codes(codes, encoder.levels[index])
            return pd.Series(labels, name=column.name)
        case "date":
            return pd.Series(pd.to_datetime(values, unit="D").round("us"), name=column.name)
        case "duration":
            return pd.Series(values, name=f"{column.name} (days)")
        case "time":
            return pd.Series(24 * values, name=f"{column.name} (hours)")
    return pd.Series(values, name=column.name)


def get_display_names(model: Any) -> list[str]:
    """Return the model's column names, or "x0", "x1" and so on."""
    names = _get_training_names(model)
    return [name if isinstance(name, str) else f"x{name}" for name in names]


def find_column(model: Any, column: str | int) -> int:
    """Return the index of a column reference, or of a name from `get_display_names`."""
    names = get_display_names(model) if isinstance(column, str) else _get_training_names(model)
    return find_columns([column], "The display", names, model.n_features_in_)[0]


def _get_training_names(model: Any) -> list[str | int]:
    if (encoder := get_encoder(model)) and encoder.names:
        return list(encoder.names)
    return list(getattr(model, "feature_names_in_", range(model.n_features_in_)))


def get_target_name(y: Any) -> str:
    """Return the name of a series, or "y"."""
    return getattr(y, "name", None) or "y"


def subsample_rows(row_count: int, max_rows: int = _MAX_MARKERS) -> np.ndarray:
    """Return the sorted indices of all the rows, or of a seeded sample of `max_rows`."""
    if row_count <= max_rows:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_rows, replace=False))


def scatter_rows(ax: Axes, x: Any, y: Any, color: str = GREY, **style: Any) -> None:
    """Draw markers whose size and opacity decrease with their number."""
    size = np.interp(np.log10(max(len(x), 1)), [2, 4], [4, 1.5])
    alpha = 0.4 if len(x) > 1000 else 0.8
    ax.plot(x, y, "o", color=color, ms=size, mew=0, alpha=alpha, rasterized=True, **style)


def find_central_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range of `values` without outliers that would compress the rest."""
    minimum, low, high, maximum = np.nanquantile(values, [0, 0.01, 0.99, 1])
    width = (high - low) or np.inf
    start = minimum if low - minimum <= width else low - 0.25 * width
    stop = maximum if maximum - high <= width else high + 0.25 * width
    return (start, stop) if start < stop else (start - 0.5, stop + 0.5)


def add_footnote(ax: Axes, text: str) -> None:
    """Write `text` in small type above the right corner of `ax`."""
    ax.set_title(text, loc="right", fontsize="x-small", color="0.35")


def report_subsampling(ax: Axes, shown_count: int, row_count: int) -> None:
    if shown_count < row_count:
        add_footnote(ax, f"{shown_count:,} of {row_count:,} rows")

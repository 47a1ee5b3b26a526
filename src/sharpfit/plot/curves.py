"""Draws a fitted effect along one column of numbers, dates or labels."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sharpfit.plot.display import BLUE, add_footnote, escape_label, format_date_axis, label_axis

MAX_LEVELS = 15


def holds_labels(x: pd.Series) -> bool:
    return x.dtype.kind not in "iufM"


def draw_band(ax: Axes, x: pd.Series, bounds: np.ndarray, **style: Any) -> None:
    means = pd.DataFrame(bounds).groupby(x.reset_index(drop=True)).mean().dropna()
    ax.fill_between(means.index, means[0], means[1], color=BLUE, alpha=0.2, linewidth=0, **style)


def draw_effect(ax: Axes, x: pd.Series, values: np.ndarray, **style: Any) -> None:
    """Draw a line over numbers or dates, or bars for the commonest labels."""
    means = pd.Series(values).groupby(x.reset_index(drop=True), observed=True).mean()
    if holds_labels(x):
        level_count = len(means)
        means = means[x.value_counts().index[: min(level_count, MAX_LEVELS)]].sort_values()
        ax.bar(range(len(means)), means, color=BLUE)
        names = [escape_label(level if level != "" else "(missing)") for level in means.index]
        is_crowded = sum(map(len, names)) > 24
        rotation: dict[str, Any] = {"rotation": 45, "ha": "right"} if is_crowded else {}
        ax.set_xticks(range(len(means)), names, fontsize="small", **rotation)
        if level_count > len(means):
            add_footnote(ax, f"{len(means)} commonest of {level_count:,}")
    else:
        ax.plot(means.index, means.to_numpy(), color=BLUE, **style)
        if x.dtype.kind == "M":
            format_date_axis(ax.xaxis)
    label_axis(ax.xaxis, x.name)

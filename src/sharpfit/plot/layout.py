"""Chooses the displays that suit a model, and lays them out in one figure."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from sklearn.utils.validation import check_is_fitted

from sharpfit._protocols import Classifier, DensityEstimator, HasTrend
from sharpfit.density import RelativeRisk
from sharpfit.grouped import GroupedModel
from sharpfit.plot.density import DensityCurveDisplay, has_long_tail
from sharpfit.plot.density_map import DensityContourDisplay, RelativeRiskDisplay
from sharpfit.plot.diagnostics import ObservedDisplay, TuningCurveDisplay, has_tuning_curve
from sharpfit.plot.display import escape_label, get_display_names, get_target_name
from sharpfit.plot.fit_curve import FitCurveDisplay
from sharpfit.plot.regions import (
    RegionMapDisplay,
    find_map_columns,
    get_graph_columns,
    supports_surface,
)
from sharpfit.plot.trend import TrendDisplay
from sharpfit.plot.uncertainty import UncertaintyMapDisplay, has_intervals

type Panel = Callable[..., Any]  # draws when called with ax=

_PANEL_WIDTH = 3.6
_PANEL_HEIGHT = 2.8
_MAX_PANELS = 12
_MAX_TRENDS = 6


def overview(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    coverage: float | None = None,
    log_x: bool | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw the displays that suit a model, as the command's `--plot` does.

    Parameters
    ----------
    model : estimator
        A fitted regressor, classifier, density estimator or `GroupedModel`.
    X : array-like or data frame of shape (n_rows, n_features), optional
        The training rows. A regressor requires them.
    y : array-like of shape (n_rows,), optional
        The training targets. A regressor requires them.
    sample_weight : array-like of shape (n_rows,), optional
        The weights of a density's histogram.
    coverage, log_x : optional
        For density curves, as in `DensityCurveDisplay.from_estimator`.
    figure : matplotlib.figure.Figure, optional
        The figure to draw on and resize; by default a new one.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> import sharpfit
    >>> X, y, _ = sharpfit.datasets.make_scenario(1, 200, random_state=0)
    >>> model = sharpfit.KNNFusedLasso(5, alpha=1.0).fit(X, y)
    >>> sharpfit.plot.overview(model, X, y).axes[0].get_xlabel()
    'x0'
    """
    check_is_fitted(model)
    is_grouped = isinstance(model, GroupedModel)
    is_density = isinstance(model.estimator if is_grouped else model, DensityEstimator)
    if not is_density and (X is None or y is None):
        name = type(model).__name__
        raise ValueError(f"The figure of a {name} needs X and y, the rows that were fitted.")
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(layout="constrained")
    if is_grouped:
        if len(model.models_) > _MAX_PANELS:
            figure.suptitle(f"The {_MAX_PANELS} largest of {len(model.models_):,} groups")
        if is_density and next(iter(model.models_.values())).n_features_in_ == 1:
            _overlay_groups(figure, model, coverage, log_x)
        else:
            _draw_groups(figure, model, X, y, sample_weight)
        if is_density:
            _share_limits(figure)
        return figure
    main, others = _select_panels(model, X, y, sample_weight, coverage=coverage, log_x=log_x)
    if main is None:
        _draw_grid(figure, others)
    else:
        _draw_beside(figure, main, others)
    return figure


def _select_panels(
    model: Any, X: Any, y: Any, sample_weight: Any, **curve_options: Any
) -> tuple[Panel | None, list[Panel]]:
    """Return the main display, or None if none shows the whole fit, and the secondary ones."""
    column_count = model.n_features_in_
    if isinstance(model, RelativeRisk):
        return partial(RelativeRiskDisplay.from_estimator, model, X, y), []
    if isinstance(model, DensityEstimator):
        curve_options["sample_weight"] = sample_weight
        curve = partial(DensityCurveDisplay.from_estimator, model, X, **curve_options)
        if column_count > 2:
            return None, [partial(curve, column=name) for name in get_display_names(model)]
        contours = partial(DensityContourDisplay.from_estimator, model, X)
        return curve if column_count == 1 else contours, []
    if isinstance(model, Classifier):
        return _select_class_panels(model, X, y)
    main: Panel | None = None
    shown = get_graph_columns(model)
    if len(shown) == 1:
        main = partial(FitCurveDisplay.from_estimator, model, X, y)
    elif shown := find_map_columns(model):
        main = partial(RegionMapDisplay.from_estimator, model, X, y)
    others: list[Panel] = [partial(ObservedDisplay.from_estimator, model, None, y)]
    if supports_surface(model) and has_intervals(model):
        others.append(partial(UncertaintyMapDisplay.from_estimator, model, X, y))
    elif has_tuning_curve(model) and (model.n_regions_ > 1 or not isinstance(model, HasTrend)):
        others.append(partial(TuningCurveDisplay.from_estimator, model))
    if isinstance(model, HasTrend) and len(shown) < column_count:
        trends = TrendDisplay.make_for_each_column(model, X)
        trends = [trend for column, trend in enumerate(trends) if column not in shown]
        trends.sort(key=lambda trend: -trend.term.std())
        others += [trend.plot for trend in trends[:_MAX_TRENDS] if np.ptp(trend.term) > 0]
    return main, others


def _select_class_panels(model: Any, X: Any, y: Any) -> tuple[Panel | None, list[Panel]]:
    """Return all the displays of one regressor, or the first display of each of several."""
    panels = []
    classes = model.classes_[-len(model.estimators_) :]
    for label, estimator in zip(classes, model.estimators_, strict=True):
        indicator = pd.Series(np.ravel(y) == label, name=f"{label} vs. rest", dtype=float)
        panels.append(partial(_select_panels, estimator, X, indicator, None))
    if len(panels) == 1:
        return panels[0]()

    def draw_class(index: int, ax: Any) -> None:
        main, others = panels[index]()
        (main or others[0])(ax=ax)
        title = f"{get_target_name(y)} = {classes[index]}"
        ax.set_title(escape_label(title), loc="left", fontsize="medium")

    return None, [partial(draw_class, index) for index in range(len(panels))]


def _draw_beside(figure: Figure, main: Panel, others: list[Panel]) -> None:
    """Draw `main` in two rows and two columns, with the others to its right and below."""
    columns = 3 if others else 2
    rows = 2 + -(-max(0, len(others) - 2) // 3)
    figure.set_size_inches(columns * _PANEL_WIDTH + 0.6, rows * _PANEL_HEIGHT)
    grid = figure.add_gridspec(rows - 1, 1, height_ratios=[2] + [1] * (rows - 2))
    top = grid[0].subgridspec(2, columns - 1, width_ratios=[2, 1][: columns - 1])
    main(ax=figure.add_subplot(top[:, 0]))
    for row, panel in enumerate(beside := others[:2]):
        panel(ax=figure.add_subplot(top[row if len(beside) > 1 else slice(2), 1]))
    _fill_rows(figure, grid, others[2:], first_row=1)


def _fill_rows(figure: Figure, grid: GridSpec, panels: list[Panel], first_row: int = 0) -> None:
    """Divide `panels` evenly among the remaining rows of `grid`, so that no cell is empty."""
    if not panels:
        return
    for row, indices in enumerate(np.array_split(range(len(panels)), grid.nrows - first_row)):
        # Constrained layout fails on one grid whose rows break at different columns.
        cells = grid[first_row + row].subgridspec(1, len(indices))
        for position, index in enumerate(indices):
            panels[index](ax=figure.add_subplot(cells[position]))


def _draw_grid(figure: Figure, panels: list[Panel]) -> None:
    if len(panels) > _MAX_PANELS:
        figure.suptitle(f"{_MAX_PANELS} of {len(panels):,} panels")
        panels = panels[:_MAX_PANELS]
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure.set_size_inches(1.2 * columns * _PANEL_WIDTH, 1.2 * rows * _PANEL_HEIGHT)
    _fill_rows(figure, figure.add_gridspec(rows, 1), panels)


def _draw_groups(figure: Figure, model: Any, X: Any, y: Any, sample_weight: Any) -> None:
    """Draw the first display of each group, largest group first."""
    features, group_rows = (None, dict.fromkeys(model.models_)) if X is None else model.split(X)

    def draw_group(name: str, ax: Any) -> None:
        rows = group_rows[name]
        main, others = _select_panels(
            model.models_[name],
            None if features is None else features.iloc[rows],
            None if y is None else pd.Series(np.ravel(y)[rows], name=get_target_name(y)),
            None if sample_weight is None else np.asarray(sample_weight)[rows],
        )
        (main or others[0])(ax=ax)
        if (legend := ax.get_legend()) and len(figure.axes) > 1:
            legend.remove()
        ax.set_title(escape_label(f"{model.by} = {name}"), loc="left", fontsize="medium")

    _draw_grid(figure, [partial(draw_group, name) for name in select_drawn_groups(model)])


def _overlay_groups(figure: Figure, model: Any, coverage: float | None, log_x: bool | None) -> None:
    """Draw the univariate densities of the largest groups on one Axes."""
    names = select_drawn_groups(model)
    if log_x is None:
        log_x = all(has_long_tail(model.models_[name]) for name in names)
    figure.set_size_inches(2 * _PANEL_WIDTH + 0.6, 2 * _PANEL_HEIGHT)
    ax = figure.add_subplot()
    for name in names:
        options: dict[str, Any] = {"coverage": coverage, "log_x": log_x, "label": name, "ax": ax}
        DensityCurveDisplay.from_estimator(model.models_[name], **options)
    ax.legend(title=escape_label(model.by), frameon=False, fontsize="small")


def _share_limits(figure: Figure) -> None:
    """Give every panel the union of the panels' limits, so that groups can be compared."""
    limits = np.array([ax.axis() for ax in figure.axes])
    for ax in figure.axes:
        ax.set_xlim(limits[:, 0].min(), limits[:, 1].max())
        ax.set_ylim(limits[:, 2].min(), limits[:, 3].max())


def select_drawn_groups(model: Any) -> list[str]:
    """Return the names of the groups that get a panel. The figure needs only their rows."""
    return sorted(model.models_, key=lambda name: -model.group_sizes_[name])[:_MAX_PANELS]

"""The tables of `sharpfit density`: results at each input row, or on a grid."""

from typing import Any

import numpy as np
import pandas as pd

from sharpfit._core.memory import check_memory
from sharpfit._protocols import get_estimators
from sharpfit.cli.commands.density.options import DensityOptions
from sharpfit.cli.data.training import TrainingSet
from sharpfit.cli.results.predictions import TableResult, predict_table
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.density.estimators.extent import compute_extent
from sharpfit.tables.parsing.columns import restore_dates
from sharpfit.tables.table import Table, create_table

_BYTES_PER_CELL = 40


def count_grid_rows(point_count: int, column_count: int, group_count: int) -> int:
    """Return the size of a grid, or raise a ValueError if it does not fit in memory."""
    row_count = group_count * point_count**column_count
    required_bytes = min(row_count * (column_count + 2) * _BYTES_PER_CELL, 10**30)
    check_memory(required_bytes, f"A grid of {row_count:,} points", "Give a smaller --grid.")
    return row_count


def build_grid(
    model: Any, training: TrainingSet, columns: ModelColumns, options: DensityOptions
) -> Table:
    """Evaluate `model` on equally spaced points over the bulk of every group's mass."""
    estimators = get_estimators(model)
    points = None if options.cases is None else training.collect().X.to_numpy(float)
    extents = np.array([compute_extent(estimator, points) for estimator in estimators])
    axes: dict[str, Any] = {} if training.by is None else {training.by: sorted(model.models_)}
    encoder = estimators[0].encoder_
    for index, name in enumerate(encoder.names):
        low = extents[:, index, 0].min()
        period = encoder.periods[index]
        high = low + period if period else extents[:, index, 1].max()
        axes[name] = np.linspace(low, high, options.grid or 0, endpoint=not period)
    grid = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    X = grid[list(columns.kinds)]
    results = {"relative_risk": model.predict(X)} if options.cases else {"density": model.pdf(X)}
    results |= _compute_optional_columns(model, X, options)
    return create_table(restore_dates(grid, columns.kinds)).append_columns(results)


def evaluate_table(
    table: Table, model: Any, columns: ModelColumns, options: DensityOptions
) -> TableResult:
    """Compute the requested columns at each row of `table`."""
    result = predict_table(table, model, columns)
    if options.cases:
        result.new_columns["relative_risk"] = result.new_columns.pop("prediction")
    if options.cdf or options.band:
        X = columns.read_features(table)[0][result.rows.mask]
        for name, values in _compute_optional_columns(model, X, options).items():
            result.new_columns[name] = result.rows.scatter(values)
    return result


def _compute_optional_columns(
    model: Any, X: pd.DataFrame, options: DensityOptions
) -> dict[str, np.ndarray]:
    results = {}
    if options.cdf:
        results["cdf"] = model.cdf(X) if len(X) else np.empty(0)
        results["sf"] = model.sf(X) if len(X) else np.empty(0)
    if options.band:
        band = model.confidence_band(X, options.band) if len(X) else np.empty((0, 2))
        results |= {"lower": band[:, 0], "upper": band[:, 1]}
    return results

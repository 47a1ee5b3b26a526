"""Describes a fit: the table of regions, the linear coefficients and the columns' importances."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sharpfit._core.validation import require
from sharpfit.columns import ColumnEncoder
from sharpfit.regression.regions import FusedNodes
from sharpfit.regression.sharp.model import SharpModel

if TYPE_CHECKING:
    import pandas as pd

_MAX_SHUFFLED_COLUMNS = 100
_ADDITIVE_ROWS = 4096
# The importances evaluate the whole model about this many times.
_IMPORTANCE_EVALUATIONS = 2400


@dataclass(frozen=True, eq=False)
class RegionReport:
    #: The training rows, each with the jump of its region on the user's link scale.
    rows: FusedNodes
    standard_errors: np.ndarray
    #: The rows' values in the graph's numeric `columns`, each with its period or infinity.
    locations: np.ndarray
    columns: tuple[int, ...]
    periods: tuple[float, ...]

    def __post_init__(self) -> None:
        shape = (len(self.rows.value), len(self.columns))
        require(self.locations.shape == shape, f"`locations` must have shape {shape}")
        require(len(self.periods) == len(self.columns), "`periods` has the wrong length")
        require(len(self.standard_errors) == self.rows.label.max() + 1, "bad `standard_errors`")

    def to_frame(self, model: SharpModel, encoder: ColumnEncoder) -> pd.DataFrame:
        names = encoder.get_display_names()
        columns = zip(self.columns, self.locations.T, self.periods, strict=True)
        table = self.rows.to_frame({names[it]: (values, period) for it, values, period in columns})
        jump = table["value"].to_numpy()
        table.insert(3, "jump", jump)
        table.insert(4, "standard_error", self.standard_errors)
        link_value = model.additive.intercept + jump / model.target.link_unit
        table["value"] = model.target.to_user_mean(link_value)
        for column in self.columns:
            for label in (f"{names[column]}_{part}" for part in ("center", "min", "max")):
                table[label] = encoder.decode_column(table[label].to_numpy(), column)
        return table


def name_coefficients(
    model: SharpModel, encoder: ColumnEncoder, values: np.ndarray
) -> dict[str, float]:
    """Convert a value for each coefficient of a linear trend to one unit of its column."""
    names = encoder.get_display_names()
    labels = [
        label
        for basis in model.additive.bases
        for label in basis.name_coefficients(names[basis.column], encoder.levels[basis.column])
    ]
    pairs = zip(labels, model.target.link_unit * values, strict=True)
    return {name: float(value / step) for (name, step), value in pairs}


def compute_importances(model: SharpModel, table: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Return each column's fraction of the squared change in the prediction when it is shuffled.

    The additive terms are cheap, so many rows estimate their part, and a rare value is not missed.
    """
    rng = np.random.default_rng(0)
    column_count = table.shape[1]
    terms = model.additive.compute_terms(table[:: len(table) // _ADDITIVE_ROWS + 1])
    columns = _find_joint_columns(model, column_count)
    row_count = max(64, _IMPORTANCE_EVALUATIONS // (column_count + 1))
    kept, swapped = table[rng.integers(len(table), size=(2, row_count))]
    is_swapped = np.vstack(
        [np.zeros(column_count, bool), columns[:, None] == np.arange(column_count)]
    )
    tables = np.where(is_swapped[:, None], swapped, kept).reshape(-1, column_count)
    prediction = model.predict(tables, n_jobs)
    total, additive = (
        np.mean((part[1:] - part[0]) ** 2, axis=1)
        for part in np.reshape([prediction.link_value, prediction.additive], (2, -1, row_count))
    )
    squares = 2 * terms.var(axis=0)
    squares[columns] = np.maximum(squares[columns] + total - additive, 0)
    return squares / (squares.sum() or 1)


def _find_joint_columns(model: SharpModel, column_count: int) -> np.ndarray:
    """Return the columns that the parts other than the additive terms use most."""
    trees = model.trees
    columns = np.array([feature.column for feature in trees.features], np.int64)
    counts = np.bincount(columns[trees.splits[trees.splits[:, 2] != 0, 0]], minlength=column_count)
    usage = counts / (counts.max() or 1)
    for metric in (model.field.metric, model.regions.metric):
        usage += metric.compute_column_scales(column_count)
    return np.argsort(-usage, kind="stable")[: min(np.count_nonzero(usage), _MAX_SHUFFLED_COLUMNS)]

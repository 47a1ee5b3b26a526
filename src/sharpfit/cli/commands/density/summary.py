"""The summary of `sharpfit density`."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sharpfit.cli.commands.density.options import DensityOptions
from sharpfit.cli.data.training import TrainingSet
from sharpfit.cli.results.messages import PreciseFloat, Summary
from sharpfit.cli.results.summary import summarize_estimators, summarize_rows
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.tables.parsing.columns import restore_dates

_DEFAULT_QUANTILES = [0.05, 0.5, 0.95]
_CONTOUR_PROBABILITIES = [0.5, 0.9]


def summarize_density(
    model: Any,
    training: TrainingSet,
    names: list[str],
    columns: ModelColumns,
    options: DensityOptions,
    levels: list[float],
) -> Summary:
    """Describe `model`, whose columns are `names`, with its quantiles at `levels`."""
    summary = {**summarize_rows(training), "columns": names}
    if options.cases is not None:
        pattern = "constant" if model.log_risk_ is None else "varies"
        return summary | {"relative_risk": pattern, "p_value": model.p_value_}
    describe = partial(_describe_estimator, names, columns, options.method, levels)
    return summary | {"method": options.method} | summarize_estimators(model, training.by, describe)


def _describe_estimator(
    names: list[str], columns: ModelColumns, method: str, levels: list[float], estimator: Any
) -> Summary:
    def format_values(name: str, values: Any) -> list[Any]:
        # JSON has no infinity, which is the value of a moment that a heavy tail lacks.
        if not all(map(math.isfinite, values)):
            return [value if math.isfinite(value) else str(value) for value in values]
        column = restore_dates(pd.DataFrame({name: values}), {name: columns.kinds[name]})[name]
        if column.dtype.kind == "f" and len(names) == 1:
            scale = np.ptp(estimator.ppf([0.05, 0.95]))
            return [PreciseFloat(value, scale) for value in column]
        return list(column.astype(str) if column.dtype.kind == "M" else column)

    def label_values(probabilities: list[float], values: Any) -> Summary:
        return {f"{100 * p:.10g}%": value for p, value in zip(probabilities, values, strict=True)}

    is_sharp = method == "sharp"
    description = {
        "kernels": len(estimator.weights_),
        "bandwidth": None if is_sharp else estimator.bandwidth_,
    }
    if len(names) == 1:
        (name,) = names
        std = estimator.std()
        quantiles = estimator.ppf(levels or _DEFAULT_QUANTILES)
        description |= {
            "mean": format_values(name, [estimator.mean()])[0],
            "std": std if math.isfinite(std) else str(std),
            "modes": format_values(name, estimator.modes_),
            "quantiles": label_values(levels or _DEFAULT_QUANTILES, format_values(name, quantiles)),
        }
        if levels:
            shortfalls = format_values(name, estimator.expected_shortfall(levels))
            description["expected_shortfall"] = label_values(levels, shortfalls)
        if estimator.density_.periods[0]:
            del description["mean"], description["std"]
    elif len(names) == 2:
        contours = estimator.contour_levels(_CONTOUR_PROBABILITIES).tolist()
        description["contour_levels"] = label_values(_CONTOUR_PROBABILITIES, contours)
    description["point_masses"] = [
        {
            "column": names[point_mass.column],
            "value": format_values(names[point_mass.column], [point_mass.value])[0],
            "share": point_mass.mass,
        }
        for point_mass in (estimator.point_masses_ if is_sharp else ())
    ]
    return description

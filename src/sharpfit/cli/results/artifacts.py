"""The model file and the figure of a fit."""

from typing import Any

import pandas as pd

from sharpfit.cli.data.training import TrainingSet
from sharpfit.cli.results.outputs import Outputs
from sharpfit.cli.schema.model_columns import ModelColumns


def save_model(outputs: Outputs, model: Any, columns: ModelColumns) -> None:
    """Write the file of --model, if it was requested."""
    if "--model" in outputs.paths:
        from sharpfit.storage import save

        with outputs.stage_file("--model") as path:
            save(model, path, metadata=columns.to_metadata())


def save_figure(
    outputs: Outputs,
    model: Any,
    columns: ModelColumns,
    training: TrainingSet,
    target: str | None,
    *,
    has_rows: bool = True,
    **options: Any,
) -> None:
    """Write the file of --plot, if it was requested. `options` are those of `overview`."""
    if "--plot" not in outputs.paths:
        return
    from matplotlib.figure import Figure

    from sharpfit.plot.display import escape_label, format_date_axis
    from sharpfit.plot.layout import overview, select_drawn_groups

    figure = Figure(layout="constrained")
    if training.is_streamed or not has_rows:
        overview(model, figure=figure, **options)
    else:
        X, arguments = training.collect(None if training.by is None else select_drawn_groups(model))
        y = None if target is None else pd.Series(arguments["y"], name=target)
        overview(
            model, X, y, sample_weight=arguments.get("sample_weight"), figure=figure, **options
        )
    date_labels = [escape_label(name) for name, kind in columns.kinds.items() if kind == "days"]
    for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
        if axis.get_label_text() in date_labels:
            format_date_axis(axis)
    with outputs.stage_file("--plot") as path:
        # Constrained layout can push the labels of a map with a fixed aspect off the figure.
        figure.savefig(path, dpi=150, bbox_inches="tight")

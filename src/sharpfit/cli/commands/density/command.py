"""Executes `sharpfit density`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import sharpfit
from sharpfit.cli.commands.density.given import condition_model, parse_given
from sharpfit.cli.commands.density.options import DensityOptions
from sharpfit.cli.commands.density.summary import summarize_density
from sharpfit.cli.commands.density.tables import build_grid, count_grid_rows, evaluate_table
from sharpfit.cli.data.cluster import create_training_set
from sharpfit.cli.data.rows import RowSelection, reject_cells
from sharpfit.cli.data.source import open_source
from sharpfit.cli.data.training import Batch
from sharpfit.cli.options import RASTER_FORMATS, drop_none_values, has_suffix
from sharpfit.cli.results.artifacts import save_figure, save_model
from sharpfit.cli.results.maps import MapWriter, list_layer_files
from sharpfit.cli.results.outputs import open_outputs
from sharpfit.cli.results.predictions import RowCounter
from sharpfit.cli.schema.map_columns import MapColumns
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.cli.schema.selection import (
    check_columns_are_used,
    check_roles_are_disjoint,
    parse_periods,
    resolve_names,
    select_default_columns,
)
from sharpfit.columns import convert_to_days
from sharpfit.columns.times import ISO_DATE
from sharpfit.tables.geometry import find_geometry
from sharpfit.tables.parsing.columns import Kind, infer_kind, parse_column
from sharpfit.tables.table import Table

_ESTIMATOR_NAMES = {
    "sharp": "SharpDensity",
    "fixed": "FixedBandwidthKDE",
    "standard": "StandardKDE",
    "variable": "VariableKDE",
}
_DASK_METHODS = ("sharp", "fixed")

type Bounds = dict[str, tuple[float | None, float | None]]


@dataclass
class _DensityPlan:
    """The options, resolved against the table's columns."""

    options: DensityOptions
    columns: ModelColumns
    names: list[str]
    by: str | None
    bounds: Bounds
    periods: dict[str, float]

    def read_batch(self, table: Table) -> tuple[Batch, RowSelection]:
        frame, rows = self.columns.read_features(table)
        for name, (low, high) in self.bounds.items():
            excess = (frame[name] - frame[name].clip(low, high)).abs()
            reject_cells(table, name, excess > 0, "lies outside --bounds.")
        if self.options.cases is None:
            return Batch(frame, rows.read_weights(table, self.options.weights)), rows
        (name,) = resolve_names(table, [self.options.cases])
        labels = np.asarray(parse_column(table, name, "number"))
        is_invalid = ~np.isnan(labels) & ~np.isin(labels, [0, 1])
        reject_cells(table, name, is_invalid, "is not 0 or 1 for --cases.")
        rows.exclude(np.isnan(labels), f"no {name}")
        return Batch(frame, {"y": labels}), rows

    def build_estimator(self) -> Any:
        parameters = drop_none_values(
            bounds=self.bounds or None,
            periods=self.periods or None,
            coordinates=tuple(self.columns.coordinates) or None,
            bandwidth=self.options.bandwidth,
            n_jobs=self.options.threads,
        )
        name = "RelativeRisk" if self.options.cases else _ESTIMATOR_NAMES[self.options.method]
        return getattr(sharpfit, name)(**parameters)


def run_density(options: DensityOptions) -> None:
    options.validate()
    paths = {"--output": options.output, "--model": options.model, "--plot": options.plot}
    paths["--contours"] = options.contours
    inputs = [options.file, *list_layer_files(options.boundary)]
    names = [*options.columns, options.lat, options.lon, options.by, options.weights, options.cases]
    has_names = options.columns or options.lat
    read_all_columns = not has_names or (options.output is not None and options.grid is None)
    with (
        open_outputs(paths, inputs, options.json, options.grid is not None) as outputs,
        open_source(options.file, names, options, read_all_columns) as source,
    ):
        plan = _make_plan(source.preview, options)
        columns = plan.columns
        maps = MapWriter.prepare(outputs, options, columns.map, plan.by, options.basemap)
        contour_levels = {"risks" if options.cases else "probabilities": options.parse_levels()}
        given = parse_given(options.given, columns)
        kept_names = [name for name in plan.names if name not in given]
        levels = options.parse_quantiles()
        if (count := len(kept_names)) != 1:
            options.reject_options(["quantiles", "cdf"], f"to a density of {count} columns")
        if count == 2 or (count > 2 and options.output is not None):
            options.reject_options(["band"], f"to a density of {count} columns")
        if count > 2 and options.cases is not None:
            options.reject_options(["plot"], f"to a relative risk of {count} columns")
        training = create_training_set(source, plan.read_batch, plan.by, options.min_group_rows)
        row_count = len(source)
        if options.grid is not None:
            row_count = count_grid_rows(options.grid, count, len(training.group_sizes) or 1)
        outputs.check_row_count(row_count)
        supports_dask = options.method in _DASK_METHODS and options.cases is None
        model = training.fit(plan.build_estimator(), supports_dask)
        if columns.map is not None:
            columns.map.assign_crs(model)
            if options.cases is not None:
                points = training.collect().X[list(columns.map.names)]
                maps.set_default_boundary(points.to_numpy(float))
        if given:
            model, columns = condition_model(model, columns, given)

        outputs.summary |= summarize_density(model, training, kept_names, columns, options, levels)
        save_model(outputs, model, columns)
        if options.has_web_map:
            maps.write_web_map(model, None, options.basemap)
        else:
            log_x = None if options.axis is None else options.axis == "log"
            style: dict[str, Any] = {"coverage": options.band, "log_x": log_x}
            target = options.cases
            save_figure(outputs, model, columns, training, target, has_rows=not given, **style)
        if options.contours is not None:
            maps.write_contours(model, **contour_levels)
        if options.grid is not None and has_suffix(options.output, RASTER_FORMATS):
            maps.write_raster(model, options.grid)
        elif options.grid is not None:
            outputs.write_table("--output", [build_grid(model, training, columns, options)])
        elif options.output is not None:
            evaluate = partial(evaluate_table, model=model, columns=columns, options=options)
            outputs.write_table("--output", RowCounter().build_tables(source.map(evaluate)))


def _make_plan(table: Table, options: DensityOptions) -> _DensityPlan:
    group_names = resolve_names(table, [options.by])
    case_names = resolve_names(table, [options.cases])
    reserved = group_names + case_names + resolve_names(table, [options.weights])
    coordinates = resolve_names(table, [options.lat, options.lon])
    names = resolve_names(table, options.columns)
    map_columns = None
    if coordinates or (not names and find_geometry(table)):
        map_columns = MapColumns.from_table(table, coordinates, [])
    if map_columns is not None:
        coordinates = map_columns.get_ordered_names()
        if map_columns.is_geographic and options.method != "sharp":
            raise ValueError(
                f"--method {options.method} needs a planar CRS; got {map_columns.crs}."
            )
    names = [name for name in coordinates if name not in names] + names
    names = names or select_default_columns(table, reserved, ["number"], "--columns")
    check_roles_are_disjoint({"--columns": names, "--by": group_names, "--cases": case_names})
    periods = parse_periods(table, options.periodic)
    bounds = _parse_bounds(table, names, options.bounds)
    check_columns_are_used({"--periodic": periods, "--bounds": bounds}, names, "--columns")
    kinds: dict[str, Kind] = {
        name: "days"
        if name not in coordinates and infer_kind(table, table.find_column(name)) == "date"
        else "number"
        for name in names
    }
    if map_columns is None:
        planar = names if list(kinds.values()) == ["number", "number"] and not periods else []
        map_columns = MapColumns.from_table(table, [], planar, use_geometry=False)
    degrees = coordinates if map_columns and map_columns.is_geographic else []
    kinds |= dict.fromkeys(group_names, "category")
    columns = ModelColumns.from_table(
        table, kinds, required=list(kinds), coordinates=degrees, map=map_columns
    )
    return _DensityPlan(options, columns, names, next(iter(group_names), None), bounds, periods)


def _parse_bounds(table: Table, names: list[str], entries: tuple[str, ...]) -> Bounds:
    if not all("=" in entry for entry in entries) and len(entries) != len(names):
        raise ValueError(
            f"--bounds needs one range for each of the columns {', '.join(names)}, "
            f"or a name with each range, as {names[0]}=0:"
        )
    bounds: Bounds = {}
    for index, entry in enumerate(entries):
        name, _, interval = entry.rpartition("=")
        try:
            low, high = map(_parse_bound, interval.split(":"))
        except ValueError:
            raise ValueError(f"--bounds takes low:high, as 0:100 or 0:; got {entry!r}.") from None
        if not (-np.inf if low is None else low) < (np.inf if high is None else high):
            raise ValueError(f"In --bounds {entry}, the low end must be below the high end.")
        column = resolve_names(table, [name])[0] if name else names[index]
        if column in bounds:
            raise ValueError(f"--bounds gives two ranges for {column!r}.")
        bounds[column] = (low, high)
    return bounds


def _parse_bound(text: str) -> float | None:
    """Return a number, a date as days since 1970, or None for an open side."""
    if ISO_DATE.fullmatch(text.strip()):
        return float(convert_to_days([text])[0])
    return float(text) if text.strip() else None

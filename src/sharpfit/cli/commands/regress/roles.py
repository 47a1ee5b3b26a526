"""Assigns each column of a table its role in a regression."""

from collections.abc import Iterable
from dataclasses import dataclass

from sharpfit.cli.commands.regress.options import NUMERIC_OPTIONS, RegressOptions
from sharpfit.cli.schema.map_columns import MapColumns
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.cli.schema.selection import (
    check_columns_are_used,
    check_roles_are_disjoint,
    parse_directions,
    parse_periods,
    resolve_name,
    resolve_names,
    select_default_columns,
)
from sharpfit.columns import find_levels
from sharpfit.tables.parsing.columns import Kind, infer_kind, read_labels
from sharpfit.tables.parsing.numbers import read_numbers
from sharpfit.tables.table import Table


@dataclass
class RegressionRoles:
    """Column names in the table's spelling."""

    target: str
    coordinates: list[str]
    features: list[str]
    covariates: list[str]
    categorical: list[str]
    periods: dict[str, float]
    by: str | None
    monotonic: dict[str, int]
    extrapolated: list[str]
    fold_time: str | None
    #: The spelling of the classes, if the target holds labels.
    classes: tuple[str, ...] | None = None
    map: MapColumns | None = None


def resolve_roles(table: Table, options: RegressOptions) -> RegressionRoles:
    names_by_option = {
        "--target": resolve_names(table, [options.target]),
        "--lat": resolve_names(table, [options.lat]),
        "--lon": resolve_names(table, [options.lon]),
        "--x": resolve_names(table, [options.x]),
        "--y": resolve_names(table, [options.y]),
        "--features": resolve_names(table, options.features),
        "--covariates": resolve_names(table, options.covariates),
        "--by": resolve_names(table, [options.by]),
    }
    check_roles_are_disjoint(names_by_option)
    roles = RegressionRoles(
        target=names_by_option["--target"][0],
        coordinates=resolve_names(table, [options.lat, options.lon, options.x, options.y]),
        features=names_by_option["--features"],
        covariates=names_by_option["--covariates"],
        categorical=resolve_names(table, options.categorical),
        periods=parse_periods(table, options.periodic),
        by=resolve_name(table, options.by),
        monotonic=parse_directions(table, options.monotonic),
        extrapolated=resolve_names(table, options.extrapolate),
        fold_time=resolve_name(table, options.fold_time),
    )
    roles.map = MapColumns.from_table(
        table,
        names_by_option["--lat"] + names_by_option["--lon"],
        names_by_option["--x"] + names_by_option["--y"],
        use_geometry=options.method == "sharp" or not roles.features,
    )
    if roles.map is None:
        context = "without --lat and --lon, --x and --y, or a geometry"
        options.reject_options(["fold_blocks"], context)
    else:
        roles.coordinates = roles.map.get_ordered_names()
        if options.method != "sharp":
            context = f"with coordinates under --method {options.method}"
            options.reject_options(["metric", "periodic"], context)
    target_column = table.find_column(roles.target)
    if roles.target in roles.categorical or _holds_labels(table, target_column):
        context = f"to the target {roles.target!r}, which holds labels"
        options.reject_options([*NUMERIC_OPTIONS, "region_table"], context)
        if options.method != "sharp":
            raise ValueError(f"--method {options.method} does not apply {context}.")
        roles.categorical = [name for name in roles.categorical if name != roles.target]
        roles.classes = find_levels(read_labels(table, target_column))
    if not roles.features and not roles.coordinates:
        reserved = [name for names in names_by_option.values() for name in names]
        reserved += resolve_names(table, [options.weights, options.exposure, options.fold_by])
        kinds: list[Kind] = ["number", "date", "duration"]
        if options.method == "sharp":
            kinds.append("category")
        features = select_default_columns(table, reserved + roles.categorical, kinds, "--features")
        features += [name for name in roles.categorical if name not in reserved]
        # Sorted, so that the fit does not depend on the order of the file's columns.
        roles.features = sorted(features, key=str.casefold)
    used = dict.fromkeys(roles.features + roles.covariates)
    described: dict[str, Iterable[str]] = {
        "--categorical": roles.categorical,
        "--periodic": roles.periods,
        "--monotonic": roles.monotonic,
        "--extrapolate": roles.extrapolated,
        "--fold-time": [roles.fold_time] if roles.fold_time else [],
    }
    check_columns_are_used(described, used, "--features")
    roles.categorical += [
        name
        for name in used
        if table.get_forced_kind(table.find_column(name)) == "category"
        and name not in roles.categorical
    ]
    return roles


def _holds_labels(table: Table, column: int) -> bool:
    """Return whether a target is labels. Y and N are numbers, unless --types says otherwise."""
    if infer_kind(table, column) != "category":
        return False
    try:
        read_numbers(table, column)
    except ValueError:
        return True
    return table.get_forced_kind(column) == "category"


def build_model_columns(
    table: Table, roles: RegressionRoles, options: RegressOptions
) -> ModelColumns:
    is_sharp = options.method == "sharp"
    kinds: dict[str, Kind] = dict.fromkeys(roles.coordinates, "number")
    for name in roles.features + roles.covariates:
        is_labels = name in roles.categorical
        kind = "category" if is_labels else infer_kind(table, table.find_column(name))
        if kind == "category" and not is_sharp:
            raise ValueError(
                f"The column {name!r} holds text, which --method {options.method} cannot use. "
                "--method sharp can."
            )
        # The period of a duration is given in hours.
        kinds[name] = "number" if kind == "duration" and name in roles.periods else kind
    required = list(roles.coordinates if is_sharp else kinds)
    if roles.by is not None:
        kinds[roles.by] = "category"
        required.append(roles.by)
    exposure = resolve_name(table, options.exposure)
    coordinates = roles.coordinates if roles.map and roles.map.is_geographic else []
    return ModelColumns.from_table(
        table, kinds, required=required, coordinates=coordinates, exposure=exposure, map=roles.map
    )

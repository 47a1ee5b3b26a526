"""Resolves the estimator's column parameters into a `ModelStructure`."""

from typing import Any, NamedTuple

import numpy as np

from sharpfit.columns import ColumnEncoder, find_column_settings
from sharpfit.regression.sharp.families import FAMILIES
from sharpfit.regression.sharp.preprocessing.rows import ModelStructure, TrainingRows
from sharpfit.regression.sharp.preprocessing.transforms import (
    FeatureTransform,
    MissingTransform,
    PeriodicTransform,
    fit_column_transforms,
    fit_coordinate_transform,
)
from sharpfit.regression.sharp.spatial.topology import Topology


class ColumnRoles(NamedTuple):
    """The indices of the columns that the parameters name."""

    coordinates: tuple[int, ...]
    covariates: tuple[int, ...]
    extrapolated: tuple[int, ...]
    monotonic: np.ndarray
    topology: Topology | None = None

    def get_graph_columns(self) -> list[int]:
        """Return the columns that the regions and the field may depend on."""
        columns = np.flatnonzero(self.monotonic == 0).tolist()
        return [column for column in columns if column not in self.covariates]


def resolve_roles(encoder: ColumnEncoder, parameters: dict[str, Any]) -> ColumnRoles:
    """Check the column parameters against each other and against the columns' types."""
    column_count = len(encoder.kinds)
    projected, covariates, extrapolated = (
        tuple(encoder.find_columns(parameters[name], name))
        for name in ("projected_coordinates", "covariates", "extrapolate")
    )
    if (value := parameters["projected_coordinates"]) is not None:
        if encoder.coordinates:
            raise ValueError("Set either coordinates or projected_coordinates; got both.")
        if not len(projected) == len(set(projected)) == 2:
            raise ValueError(
                f"projected_coordinates must name two columns, x and y; got {value!r}."
            )
    monotonic = np.zeros(column_count, np.int8)
    settings = find_column_settings(
        parameters["monotonic"], "monotonic", encoder.names, column_count
    )
    for column, sign in settings:
        if sign not in (-1, 0, 1):
            raise ValueError(f"monotonic takes 1, -1 or 0 for each column; got {sign!r}.")
        monotonic[column] = sign
    geometry = encoder.georeference.columns if encoder.georeference else ()
    coordinates = encoder.coordinates or projected or geometry
    trend_only = {
        "covariates": covariates,
        "extrapolate": extrapolated,
        "monotonic": np.flatnonzero(monotonic).tolist(),
    }
    for name, columns in (trend_only | {"projected_coordinates": projected}).items():
        for column in columns:
            description = encoder.describe_column(column)
            if name in trend_only and column in coordinates:
                raise ValueError(f"{description} cannot be both a coordinate and in {name}.")
            if name in trend_only and parameters["trend"] == "none":
                raise ValueError(f"{name} applies to the trend, so trend cannot be 'none'.")
            if name != "covariates" and (
                encoder.kinds[column] == "category" or encoder.periods[column]
            ):
                raise ValueError(
                    f"{description} is in {name}, so it must hold numbers that are not periodic."
                )
    return ColumnRoles(coordinates, covariates, extrapolated, monotonic)


def build_structure(
    rows: TrainingRows,
    encoder: ColumnEncoder,
    roles: ColumnRoles,
    family: str,
    trend: str,
    min_dispersion: float,
    n_jobs: int | None,
) -> ModelStructure:
    coordinates: list[FeatureTransform] = []
    if roles.coordinates:
        is_geographic = bool(encoder.coordinates)
        coordinates.append(
            fit_coordinate_transform(rows.table, rows.weight, roles.coordinates, is_geographic)
        )
    others = []
    for column, (kind, period) in enumerate(zip(encoder.kinds, encoder.periods, strict=True)):
        for transform in fit_column_transforms(
            rows.table[:, column], rows.weight, column, kind, period
        ):
            is_cycle = isinstance(transform, PeriodicTransform) and roles.monotonic[column]
            if isinstance(transform, MissingTransform) or not (
                column in roles.coordinates or is_cycle
            ):
                others.append(transform)
    graph_columns = roles.get_graph_columns()
    in_metric = [it for it in coordinates + others if it.columns[0] in graph_columns]
    in_trees = [
        transform
        for transform in coordinates + others
        if trend == "auto"
        and not isinstance(transform, MissingTransform)
        and (not roles.covariates or transform.columns[0] not in graph_columns)
        and (
            transform.columns[0] not in roles.extrapolated
            or isinstance(transform, PeriodicTransform)
        )
    ]
    return ModelStructure(
        FAMILIES[family],
        trend,
        tuple(in_metric),
        () if trend == "none" else tuple(others),
        tuple(in_trees) if len(in_trees) > 1 else (),
        roles.monotonic,
        roles.extrapolated,
        min_dispersion,
        len(rows.y),
        n_jobs,
        roles.topology,
    )

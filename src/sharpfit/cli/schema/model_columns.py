"""The columns that a model reads, which the command saves as the model's metadata."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sharpfit._protocols import Grouped, HasFeatureNames, get_encoder, get_estimators
from sharpfit.cli.data.rows import RowSelection, reject_cells
from sharpfit.cli.schema.map_columns import MapColumns
from sharpfit.columns import LATITUDE_LIMITS, LONGITUDE_LIMITS
from sharpfit.columns.georeference import GEOMETRY_COLUMNS
from sharpfit.tables.parsing.columns import Kind, infer_kind, read_frame
from sharpfit.tables.parsing.dates import detect_time_zone
from sharpfit.tables.table import Table

_METADATA_KEY = "sharpfit.columns"


@dataclass(frozen=True)
class ModelColumns:
    """How to parse a table for a model. The field names are keys in the model file."""

    kinds: dict[str, Kind]  # in the model's order, with the group column if there is one
    required: list[str] = field(default_factory=list)  # a row that lacks one has no result
    coordinates: list[str] = field(default_factory=list)  # latitude and longitude
    exposure: str | None = None
    time_zones: dict[str, str | None] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # the --missing of the fit
    types: list[str] = field(default_factory=list)  # the --types of the fit
    # The command counts a duration that it reads as a number in hours, and the library in days.
    durations_in_days: bool = False
    # Not in the metadata, since the model records its own map.
    map: MapColumns | None = None

    @classmethod
    def from_table(cls, table: Table, kinds: dict[str, Kind], **fields: Any) -> ModelColumns:
        """Record `kinds` and `fields` with the time zones and options of the training table."""
        dates = [name for name, kind in kinds.items() if kind in ("date", "days")]
        return cls(
            kinds,
            time_zones={name: detect_time_zone(table, table.find_column(name)) for name in dates},
            missing=list(table.options.missing),
            types=list(table.options.types),
            **fields,
        )

    @classmethod
    def from_model(cls, model: Any, metadata: Any) -> ModelColumns:
        """Read the command's metadata or, for a model saved in Python, the model's encoder."""
        return replace(cls._read_model(model, metadata), map=MapColumns.from_model(model))

    @classmethod
    def _read_model(cls, model: Any, metadata: Any) -> ModelColumns:
        if isinstance(metadata, dict) and _METADATA_KEY in metadata:
            return cls(**metadata[_METADATA_KEY])
        if not isinstance(model, HasFeatureNames):
            raise ValueError(
                "This model was fitted without column names, so they cannot be matched to a "
                "file. Fit it on a data frame."
            )
        estimator = get_estimators(model)[0]
        names = list(estimator.feature_names_in_)
        kinds: dict[str, Any] = {
            name: "number" if name in names else "category" for name in model.feature_names_in_
        }
        if (encoder := get_encoder(estimator)) is None:
            return cls(kinds, list(kinds))
        if encoder.georeference and isinstance(model, Grouped) and set(names) - set(kinds):
            # A GroupedModel lists the geometry, and not its coordinates.
            kinds = {name: kind for name, kind in kinds.items() if name in [*names, model.by]}
        kinds |= zip(names, encoder.kinds, strict=True)
        coordinates = [names[index] for index in encoder.coordinates]
        reference = encoder.get_georeference()
        planar = [names[index] for index in reference.columns] if reference else []
        optional = set() if encoder.numeric_only else set(names) - set(planar)
        required = [name for name in kinds if name not in optional]
        time_zones = dict(zip(names, encoder.time_zones, strict=True))
        in_days = not encoder.numeric_only
        return cls(kinds, required, coordinates, time_zones=time_zones, durations_in_days=in_days)

    def to_metadata(self) -> dict[str, Any]:
        return {_METADATA_KEY: {key: it for key, it in asdict(self).items() if key != "map"}}

    def read_features(self, table: Table) -> tuple[pd.DataFrame, RowSelection]:
        """Parse the columns, and exclude the rows that lack a required value."""
        table = self._add_options(table)
        positions = self.map.read_positions(table) if self.map else {}
        kinds = {name: kind for name, kind in self.kinds.items() if name not in positions}
        for name in kinds if self.durations_in_days else ():
            if kinds[name] == "number" and infer_kind(table, table.find_column(name)) == "duration":
                kinds[name] = "duration"
        frame = read_frame(table, kinds, self.time_zones, self.coordinates)
        if positions:
            frame = frame.assign(**positions)[list(self.kinds)]
        elif self.coordinates:
            _check_coordinates(table, frame, *self.coordinates)
        rows = RowSelection(len(table))
        for name in self.required:
            reason = "no geometry" if name in GEOMETRY_COLUMNS else f"no {name}"
            rows.exclude(frame[name].isna(), reason)
        return frame, rows

    def read_exposure(self, table: Table, rows: RowSelection) -> dict[str, np.ndarray]:
        """Return the `exposure` argument of `fit` and `predict`, if the model takes one."""
        if self.exposure is None:
            return {}
        table = self._add_options(table)
        return {"exposure": rows.read_positive_column(table, self.exposure, "exposure")}

    def _add_options(self, table: Table) -> Table:
        missing = tuple(dict.fromkeys([*table.options.missing, *self.missing]))
        types = tuple(dict.fromkeys([*table.options.types, *self.types]))
        options = replace(table.options, missing=missing, types=types)
        return table if options == table.options else replace(table, options=options)


def _check_coordinates(table: Table, frame: pd.DataFrame, latitude: str, longitude: str) -> None:
    def is_outside(name: str, limits: tuple[float, float]) -> pd.Series:
        return (frame[name] < limits[0]) | (frame[name] > limits[1])

    for name, role, limits in (
        (latitude, "latitude", LATITUDE_LIMITS),
        (longitude, "longitude", LONGITUDE_LIMITS),
    ):
        if (is_invalid := is_outside(name, limits)).any():
            hint = "Are --lat and --lon swapped?"
            if any(is_outside(latitude, LONGITUDE_LIMITS) | is_outside(longitude, LATITUDE_LIMITS)):
                hint = "Give projected coordinates as --x and --y."
            reject_cells(table, name, is_invalid, f"is not a {role} in degrees. {hint}")

"""Where a table's rows lie on a model's map: in its geometry, or in two of its columns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sharpfit._protocols import get_encoder, get_estimators
from sharpfit.columns.coordinates import WGS84
from sharpfit.columns.georeference import GEOMETRY_COLUMNS
from sharpfit.tables.geometry import append_geometry, find_geometry, read_geometry
from sharpfit.tables.parsing.columns import parse_column
from sharpfit.tables.table import Table

if TYPE_CHECKING:
    from sharpfit.geo.geometries import Locations


@dataclass(frozen=True)
class MapColumns:
    #: The model's columns of x and y, or of longitude and latitude.
    names: tuple[str, ...]
    crs: str | None
    is_geographic: bool
    #: The table's columns of x and y if they have other names, and their CRS if it is implied.
    source_names: tuple[str, ...] = ()
    source_crs: str | None = None

    @classmethod
    def from_table(
        cls, table: Table, degrees: list[str], planar: list[str], use_geometry: bool = True
    ) -> MapColumns | None:
        """Return the map of a fit: [latitude, longitude], else [x, y], else the geometry."""
        names = tuple(degrees[::-1] or planar)
        found = find_geometry(table) if use_geometry and table.options.geometry != "none" else None
        if names and table.options.crs is None:
            return cls(names, WGS84 if degrees else None, bool(degrees))
        if not names and found is None:
            if table.options.crs is not None and find_geometry(table) is None:
                raise ValueError("--crs needs coordinates: a geometry, or two columns.")
            return None
        from sharpfit.geo.crs import choose_model_crs, format_crs, parse_crs

        crs = parse_crs(table.options.crs) if names else read_geometry(table.take_first_rows()).crs
        is_geographic = bool(crs and crs.is_geographic)
        if names and is_geographic != bool(degrees):
            kind = "in degrees" if is_geographic else "planar"
            options = "--lat and --lon" if is_geographic else "--x and --y"
            raise ValueError(
                f"--crs {table.options.crs} is {kind}, so name the coordinates with {options}."
            )
        return cls(names or GEOMETRY_COLUMNS, format_crs(choose_model_crs(crs)), is_geographic)

    @classmethod
    def from_model(cls, model: Any) -> MapColumns | None:
        encoder = get_encoder(get_estimators(model)[0])
        if encoder is None or (reference := encoder.get_georeference()) is None:
            return None
        names = tuple(encoder.get_display_names()[index] for index in reference.columns)
        return cls(names, reference.crs, bool(encoder.coordinates))

    @property
    def is_from_geometry(self) -> bool:
        return self.names == GEOMETRY_COLUMNS

    def get_ordered_names(self) -> list[str]:
        """Return latitude and longitude, or x and y, in the order that estimators take them."""
        return list(self.names[::-1] if self.is_geographic else self.names)

    def assign_crs(self, model: Any) -> None:
        """Record the CRS in a model that was fitted on these columns."""
        if self.crs != (WGS84 if self.is_geographic else None):
            from sharpfit.geo.map_model import assign_crs

            assign_crs(model, self.crs, self.names)

    def read_positions(self, table: Table) -> dict[str, np.ndarray]:
        """Return x and y in the model's CRS, or {} if the table's columns hold them as they are."""
        if self._uses_geometry(table):
            x, y, *_ = self.read_locations(table)
        elif self.source_names or table.options.crs is not None:
            from sharpfit.geo.crs import check_coordinates, parse_crs, transform_points

            x, y = self._read_columns(table)
            if (source := parse_crs(self._get_source_crs(table))) is not None:
                check_coordinates(source, x, y)
            x, y = transform_points(x, y, source, parse_crs(self.crs))
        else:
            return {}
        return dict(zip(self.names, (x, y), strict=True))

    def read_locations(self, table: Table) -> Locations:
        """Return the table's geometry in the model's CRS."""
        from sharpfit.geo.crs import parse_crs
        from sharpfit.geo.geometries import locate_geometries

        series = read_geometry(table)
        try:
            return locate_geometries(series, self.crs).to_crs(parse_crs(self.crs))
        except ValueError as error:
            raise ValueError(f"{table.source}: {error}") from None

    def read_polygons(self, table: Table) -> np.ndarray | None:
        """Return each row's polygon in the model's CRS, or None for a layer of points."""
        has_points = (read_geometry(table.take_first_rows()).geom_type == "Point").any()
        return None if has_points else self.read_locations(table).polygons

    def add_geometry(self, table: Table) -> Table:
        """Return `table` with a geometry: its own, or points from its columns."""
        if find_geometry(table) is not None:
            if self._uses_geometry(table) and read_geometry(table.take_first_rows()).crs is None:
                return replace(table, options=replace(table.options, crs=self.crs))
            return table
        from sharpfit.geo.geometries import create_points

        points = create_points(*self._read_columns(table), self._get_source_crs(table))
        return append_geometry(table, points)

    def _uses_geometry(self, table: Table) -> bool:
        if self.source_names or all(map(table.match_columns, self.names)):
            return False
        if (found := find_geometry(table)) is None and self.is_from_geometry:
            raise ValueError(
                f"The model was fitted on a geometry, and {table.source} has none. Name its "
                "coordinates with --lat and --lon, or with --x and --y."
            )
        return found is not None

    def _read_columns(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        is_degrees = bool(self.source_crs) if self.source_names else self.is_geographic
        x, y = (
            np.asarray(parse_column(table, name, "number", is_coordinate=is_degrees))
            for name in self.source_names or self.names
        )
        return x, y

    def _get_source_crs(self, table: Table) -> str | None:
        return table.options.crs or self.source_crs or self.crs

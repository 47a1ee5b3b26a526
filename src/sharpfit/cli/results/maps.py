"""The map outputs of the commands, and the layers that their options name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sharpfit._protocols import Grouped, get_encoder, get_estimators
from sharpfit.cli.options import RASTER_FORMATS, MapOptions, has_suffix, parse_number
from sharpfit.cli.results.outputs import Outputs
from sharpfit.cli.schema.map_columns import MapColumns
from sharpfit.cli.schema.selection import find_model_column
from sharpfit.columns.coordinates import find_central_longitude, wrap_longitudes
from sharpfit.tables.geometry import append_geometry, read_geometry
from sharpfit.tables.options import ReadOptions
from sharpfit.tables.readers.dispatch import read_table
from sharpfit.tables.table import create_table, make_unique_name, normalize_name
from sharpfit.tables.writers.vector import VECTOR_FORMATS


def split_layer_path(path: Path) -> tuple[Path, str | None]:
    """Split FILE:LAYER, unless a file has that whole name."""
    name, _, layer = path.name.rpartition(":")
    return (path.with_name(name), layer) if name and not path.exists() else (path, None)


def list_layer_files(*paths: Path | None) -> list[Path]:
    return [split_layer_path(path)[0] for path in paths if path is not None]


def read_layer_option(option: str, path: Path | None, columns: MapColumns | None) -> Any:
    """Return the geometries of --boundary or --barriers in the model's CRS, or None."""
    if path is None:
        return None
    if columns is None:
        raise ValueError(f"{option} needs a map: a layer, --lat and --lon, or --x and --y.")
    from sharpfit.geo.crs import parse_crs
    from sharpfit.geo.geometries import convert_boundary, convert_geometries

    file, layer = split_layer_path(path)
    try:
        series = read_geometry(read_table(file, options=ReadOptions(layer=layer)))
        geometries = convert_geometries(series, parse_crs(columns.crs), "The layer")
        if option == "--boundary":
            convert_boundary(geometries, None, None)  # rejects other geometries before the fit
        return geometries
    except ValueError as error:
        message = str(error).replace("--layer", f"{option} FILE:LAYER")
        raise ValueError(f"{option} {path}: {message}") from None


@dataclass
class MapWriter:
    """Writes the outputs that show a model's whole map."""

    outputs: Outputs
    options: MapOptions
    boundary: Any
    #: Whether any output shows the whole map.
    is_requested: bool

    @classmethod
    def prepare(
        cls,
        outputs: Outputs,
        options: MapOptions,
        columns: MapColumns | None,
        by: str | None = None,
        basemap: str | None = None,
    ) -> MapWriter:
        """Check before the work that each output has what it needs, and read --boundary."""
        outputs.map_columns = columns
        paths = {
            option: path
            for option, path in outputs.paths.items()
            if has_suffix(path, (*RASTER_FORMATS, ".html"))
            or (option != "--output" and has_suffix(path, VECTOR_FORMATS))
        }
        constant_keys = set(map(normalize_name, options.parse_constants()))
        for option, path in paths.items():
            output = f"{option} {path}"
            if columns is None:
                raise ValueError(f"{output} needs a map: a layer, or two coordinate columns.")
            if has_suffix(path, (".geojson",)) and columns.crs is None:
                raise ValueError(f"{output} is in degrees, so it needs the data's --crs.")
            if option == "--plot" and basemap and columns.crs is None:
                raise ValueError("--basemap needs the data's --crs.")
            if by and option != "--region-table" and normalize_name(by) not in constant_keys:
                raise ValueError(f"{output} shows one group. Choose it with --at {by}=LABEL.")
        if options.boundary and not paths:
            raise ValueError("--boundary applies only to polygons, a raster or a web map.")
        if options.at and not set(paths) - {"--region-table"}:
            raise ValueError("--at applies only to contours, a raster or a web map.")
        boundary = read_layer_option("--boundary", options.boundary, columns)
        return cls(outputs, options, boundary, bool(paths))

    def write_regions(self, model: Any) -> None:
        """Write --region-table: polygons in a vector format, and otherwise a table."""
        if has_suffix(self.outputs.paths["--region-table"], VECTOR_FORMATS):
            from sharpfit.geo import build_region_polygons

            regions = build_region_polygons(model, self.boundary)
            self._write_layer("--region-table", _reset_region_index(regions))
        else:
            table = create_table(_reset_region_index(model.regions_))
            self.outputs.write_table("--region-table", [table])

    def set_default_boundary(self, points: np.ndarray) -> None:
        """Without --boundary, outline the (n, 2) `points`, which the model does not hold."""
        if self.is_requested and self.boundary is None and (columns := self.outputs.map_columns):
            from sharpfit.geo.footprint import drop_remote_points, outline_points

            center = None
            if columns.is_geographic:
                center = find_central_longitude(points[:, 0])
                points = np.column_stack([wrap_longitudes(points[:, 0], center), points[:, 1]])
            self.boundary = outline_points(drop_remote_points(points), center)

    def write_contours(self, model: Any, **levels: list[float]) -> None:
        from sharpfit.geo import build_contours

        arguments: dict[str, Any] = {name: values for name, values in levels.items() if values}
        arguments |= self._get_arguments(model)
        self._write_layer("--contours", build_contours(model, **arguments))

    def write_raster(self, model: Any, size: int, **bands: Any) -> None:
        from sharpfit.geo import write_raster

        arguments = self._get_arguments(model)
        with self.outputs.stage_file("--output") as path:
            self.outputs.summary |= write_raster(model, path, size, **bands, **arguments)

    def write_web_map(self, model: Any, title: str | None, basemap: str | None) -> None:
        from sharpfit.geo import write_web_map

        with self.outputs.stage_file("--plot") as path:
            write_web_map(model, path, title=title, basemap=basemap, **self._get_arguments(model))

    def _write_layer(self, option: str, frame: Any) -> None:
        table = create_table(frame.drop(columns=frame.geometry.name))
        self.outputs.write_table(option, [append_geometry(table, frame.geometry)])

    def _get_arguments(self, model: Any) -> dict[str, Any]:
        """Return `boundary`, and `at` with the model's names and types."""
        kinds: dict[str, str] = {}
        if encoder := get_encoder(get_estimators(model)[0]):
            kinds |= zip(encoder.get_display_names(), encoder.kinds, strict=True)
        if isinstance(model, Grouped):
            kinds[str(model.by)] = "category"
        at: dict[str, Any] = {}
        for reference, text in self.options.parse_constants().items():
            name = find_model_column(reference, kinds, "--at")
            is_text = kinds[name] in ("category", "date")
            at[name] = text if is_text else parse_number(text, f"--at needs a number for {name!r}")
        return {"boundary": self.boundary, "at": at}


def _reset_region_index(regions: Any) -> Any:
    return regions.reset_index(names=make_unique_name("region", map(str, regions.columns)))

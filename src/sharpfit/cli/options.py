"""The options that commands share. The docstrings are the text of `--help`."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter, validators

from sharpfit.tables.options import COMMA_SEPARATED, ReadOptions

COLUMNS_GROUP = Parameter(group=Group("Columns", sort_key=0))
FIT_GROUP = Parameter(group=Group("Fit", sort_key=1))
RESULTS_GROUP = Parameter(group=Group("Results", sort_key=2))
_RUNNING_GROUP = Parameter(group=Group("Running", sort_key=3))
_READING_GROUP = Parameter(group=Group("Reading the file", sort_key=4))
POSITIVE = Parameter(validator=validators.Number(gt=0))

ColumnName = Annotated[str | None, COLUMNS_GROUP]
ColumnNames = Annotated[tuple[str, ...], COLUMNS_GROUP, COMMA_SEPARATED]
PositiveInt = Annotated[int | None, FIT_GROUP, POSITIVE]
PositiveFloat = Annotated[float | None, FIT_GROUP, POSITIVE]
OutputPath = Annotated[Path | None, RESULTS_GROUP]
ResultEntries = Annotated[tuple[str, ...], RESULTS_GROUP, COMMA_SEPARATED]
Probability = Annotated[
    float | None, RESULTS_GROUP, Parameter(validator=validators.Number(gt=0, lt=1))
]
GridSize = Annotated[int | None, RESULTS_GROUP, Parameter(validator=validators.Number(gte=2))]
RASTER_FORMATS = (".tif", ".tiff")


@dataclass(kw_only=True)
class OutputOptions:
    """
    Parameters
    ----------
    output
        The table to write: .csv, .tsv, .parquet, .xlsx, .gpkg, .geojson, .shp, or - for stdout.
    json
        Print the summary as JSON.
    """

    output: Annotated[OutputPath, Parameter(alias="-o")] = None
    json: Annotated[bool, RESULTS_GROUP] = False

    def reject_options(self, names: Iterable[str], context: str) -> None:
        """Raise a ValueError if any of the options `names` is set."""
        for name in names:
            if getattr(self, name) not in (None, ()) and getattr(self, name) is not False:
                raise ValueError(f"--{name.replace('_', '-')} does not apply {context}.")

    def require_pair(self, first: str, second: str) -> None:
        """Raise a ValueError if only one of two options is set."""
        if (getattr(self, first) is None) != (getattr(self, second) is None):
            raise ValueError(f"--{first} and --{second} go together.")


@dataclass(kw_only=True)
class InputOptions(OutputOptions):
    """
    Parameters
    ----------
    threads
        How many threads to use. Default: one for each core.
    scheduler
        The address of a Dask scheduler, to run groups and a directory of Parquet files on.
    """

    threads: Annotated[int | None, _RUNNING_GROUP, POSITIVE] = None
    scheduler: Annotated[str | None, _RUNNING_GROUP] = None
    reading: Annotated[ReadOptions, _READING_GROUP, Parameter(name="*")] = field(
        default_factory=ReadOptions
    )


@dataclass(kw_only=True)
class MapOptions:
    """
    Parameters
    ----------
    boundary
        A file of polygons to which map outputs are clipped. Default: the outline of the data.
    at
        The other columns' values on a raster or web map: area=100,kind=flat. Default: typical ones.
    """

    boundary: Annotated[Path | None, RESULTS_GROUP] = None
    at: ResultEntries = ()

    def parse_constants(self) -> dict[str, str]:
        """Return the text of each value of --at, by its column."""
        return split_assignments(self.at, "--at takes COLUMN=VALUE, as area=100", str.partition)


@dataclass
class FitOptions(InputOptions, MapOptions):
    """
    Parameters
    ----------
    file
        CSV, TSV, Parquet or a directory of it, a workbook, a map layer, or - for standard input.
    weights
        The column of row weights.
    periodic
        Columns that wrap around, with their periods: hour=24,day=365.25.
    by
        Fit one model for each value of this column.
    min_group_rows
        With --by, leave out the groups that have fewer rows than this.
    model
        Save the model to this .npz file.
    plot
        Draw the fit in this .png, .svg or .pdf file, or as a web map in this .html file.
    basemap
        Tiles under a web map, which it then fetches: OpenStreetMap.Mapnik, or a {z}/{x}/{y} URL.
    """

    file: Path
    _: KW_ONLY
    weights: ColumnName = None
    periodic: ColumnNames = ()
    by: ColumnName = None
    min_group_rows: PositiveInt = None
    model: OutputPath = None
    plot: OutputPath = None
    basemap: Annotated[str | None, RESULTS_GROUP] = None

    def validate(self) -> None:
        """Raise a ValueError if options contradict each other."""
        if self.by is None:
            self.reject_options(["min_group_rows"], "without --by")
        if not self.has_web_map:
            self.reject_options(["basemap"], "without --plot FILE.html")

    @property
    def has_web_map(self) -> bool:
        return has_suffix(self.plot, (".html",))


def has_suffix(path: Path | None, suffixes: tuple[str, ...]) -> bool:
    return path is not None and path.suffix.lower() in suffixes


def parse_number(text: str, usage: str, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `text` as a number strictly between `low` and `high`. An error begins with `usage`."""
    with suppress(ValueError):
        if low < (value := float(text)) < high:
            return value
    raise ValueError(f"{usage}; got {text!r}.")


def split_assignments(
    entries: Iterable[str], usage: str, split: Callable = str.rpartition
) -> dict[str, str]:
    """Return the text of each entry such as "area=80", by name. An error begins with `usage`."""
    values = {}
    for entry in entries:
        name, _, text = split(entry, "=")
        if not (name and text):
            raise ValueError(f"{usage}; got {entry!r}.")
        if name in values:
            raise ValueError(f"{usage}; got two values for {name!r}.")
        values[name] = text
    return values


def drop_none_values(**parameters: Any) -> dict[str, Any]:
    """Omit the options that were not given, so that the estimator's defaults apply."""
    return {name: value for name, value in parameters.items() if value is not None}

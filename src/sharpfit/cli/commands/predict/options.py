"""The options of `sharpfit predict`. The class docstring is the text of `--help`."""

from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Annotated, ClassVar

from cyclopts import Parameter

from sharpfit.cli.options import (
    RASTER_FORMATS,
    RESULTS_GROUP,
    ColumnName,
    GridSize,
    InputOptions,
    MapOptions,
    Probability,
    ResultEntries,
    has_suffix,
    parse_number,
)


@dataclass(kw_only=True)
class PredictionOptions:
    """
    Parameters
    ----------
    interval
        Add the columns lower and upper, which hold this fraction of new values, such as 0.9.
    quantiles
        Add a column for each of these quantiles of a new value: 0.1,0.5,0.9.
    exceed
        Add the probability that a new value is above each of these limits: 500,1000.
    explain
        Add the parts that sum to the prediction: part_intercept, one for each column, and others.
    """

    interval: Probability = None
    quantiles: ResultEntries = ()
    exceed: Annotated[ResultEntries, Parameter(allow_leading_hyphen=True)] = ()
    explain: Annotated[bool, RESULTS_GROUP] = False

    def get_requested_options(self) -> list[str]:
        """Return the names of the options of this class that are set."""
        return [name for name in PREDICTION_OPTIONS if getattr(self, name)]

    def parse_quantiles(self) -> dict[str, float]:
        """Return the probability of each quantile, by the name of its column."""
        usage = "--quantiles takes probabilities between 0 and 1, as 0.1,0.5,0.9"
        return {f"quantile_{it}": parse_number(it, usage, 0, 1) for it in self.quantiles}

    def parse_limits(self) -> dict[str, float]:
        """Return each limit of --exceed, by the name of its column."""
        usage = "--exceed takes numbers with no thousands separator, as 500,1000"
        if any(text[0] == "0" and text[1:2].isdigit() for text in self.exceed):
            raise ValueError(f"{usage}; got {','.join(self.exceed)!r}.")
        return {f"exceed_{it}": parse_number(it, usage) for it in self.exceed}


PREDICTION_OPTIONS = tuple(field.name for field in fields(PredictionOptions))


@dataclass
class PredictOptions(InputOptions, PredictionOptions, MapOptions):
    """
    Parameters
    ----------
    model
        The model's .npz file.
    file
        A table or a map layer with the model's columns, in any order.
    grid
        Instead of a file's rows, predict a .tif raster with this many cells along its longer side.
    lat
        The column of latitudes, if the model was fitted on other coordinates.
    lon
        The column of longitudes.
    x
        The column of planar coordinates to the east, in --crs or in the model's CRS.
    y
        The column of planar coordinates to the north.
    exposure
        The column of exposures. Default: the one that the model was fitted with.
    """

    HELP: ClassVar = """Apply a saved model to a table.

It adds the column prediction or density. Without --output, it prints CSV."""
    EXAMPLES: ClassVar = """Examples:
  sharpfit predict model.npz new.csv --interval 0.9 --output predicted.csv
  sharpfit predict model.npz new.csv --quantiles 0.1,0.5,0.9 --exceed 500
  sharpfit predict model.npz --grid 1000 --exceed 500 --output map.tif"""

    model: Path
    file: Path | None = None
    _: KW_ONLY
    exposure: ColumnName = None
    lat: ColumnName = None
    lon: ColumnName = None
    x: ColumnName = None
    y: ColumnName = None
    grid: GridSize = None

    def validate(self) -> None:
        if (self.file is None) == (self.grid is None):
            raise ValueError("predict needs either a FILE of rows or --grid.")
        if self.get_coordinate_names() not in ((), (self.lon, self.lat), (self.x, self.y)):
            raise ValueError("Give --lat with --lon, or --x with --y.")
        if self.grid is not None:
            if not has_suffix(self.output, RASTER_FORMATS):
                raise ValueError("--grid needs --output FILE.tif.")
            self.reject_options(["interval", "explain", "exposure", "lat", "x"], "to --grid")

    def get_coordinate_names(self) -> tuple[str, ...]:
        return tuple(name for name in (self.lon, self.lat, self.x, self.y) if name)

    def run(self) -> None:
        from sharpfit.cli.commands.predict.command import run_predict

        run_predict(self)

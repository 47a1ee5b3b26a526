"""The options of `sharpfit density`. The class docstring is the text of `--help`."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from cyclopts import Parameter

from sharpfit.cli.options import (
    FIT_GROUP,
    RESULTS_GROUP,
    ColumnName,
    ColumnNames,
    FitOptions,
    GridSize,
    OutputPath,
    PositiveFloat,
    Probability,
    ResultEntries,
    parse_number,
)
from sharpfit.tables.options import COMMA_SEPARATED


@dataclass(kw_only=True)
class DensityOptions(FitOptions):
    """
    Parameters
    ----------
    columns
        The columns to estimate the density of: a,b. Default: every column of numbers.
    method
        sharp (the default), or a kernel estimator: fixed (signed weights), standard or variable.
    bounds
        The range of each column, as low:high with a side left empty if open: 0:100,0: or price=0:
    bandwidth
        Fix the bandwidth of a kernel estimator, in the column's units.
    grid
        Write the density on a grid of this many points a column, and not at each row.
    contours
        Write the smallest areas of a map that hold each of --levels: .gpkg, .geojson or .shp.
    levels
        The probabilities inside --contours: 0.5,0.8,0.95. With --cases, risks: 1.25,1.5,2,4.
    lat
        The column of latitudes in degrees. The density is then per square kilometre.
    lon
        The column of longitudes in degrees.
    cases
        A column of 1 for a case and 0 for a control. Estimate their relative risk instead.
    given
        Report the density of the other columns where these have a value: area=80,rooms=3.
    quantiles
        The quantiles to report, each with its expected shortfall: 0.99,0.999.
    cdf
        For one column, add the probabilities of at most and above each value to --output.
    band
        For one column, add a confidence band of this coverage, such as 0.9.
    axis
        The scale of a curve in --plot: log or linear. Default: log for a long tail.
    """

    HELP: ClassVar = """Estimate how the values of one or more columns are distributed.

--output gives the input's rows with the column density."""
    EXAMPLES: ClassVar = """Examples:
  sharpfit density claims.csv --columns loss --bounds 0: --plot loss.png
  sharpfit density geyser.csv --columns duration,wait --grid 200 -o grid.csv
  sharpfit density crimes.csv --lat latitude --lon longitude --plot map.png
  sharpfit density cancer.csv --columns x,y --cases larynx --plot risk.png"""

    columns: ColumnNames = ()
    method: Annotated[Literal["sharp", "fixed", "standard", "variable"], FIT_GROUP] = "sharp"
    bounds: Annotated[
        tuple[str, ...], FIT_GROUP, COMMA_SEPARATED, Parameter(allow_leading_hyphen=True)
    ] = ()
    bandwidth: PositiveFloat = None
    grid: GridSize = None
    contours: OutputPath = None
    levels: ResultEntries = ()
    lat: ColumnName = None
    lon: ColumnName = None
    cases: ColumnName = None
    given: ColumnNames = ()
    quantiles: ResultEntries = ()
    cdf: Annotated[bool, RESULTS_GROUP] = False
    band: Probability = None
    axis: Annotated[Literal["log", "linear"] | None, RESULTS_GROUP] = None

    def validate(self) -> None:
        super().validate()
        self.require_pair("lat", "lon")
        unsupported = ["bandwidth"] if self.method == "sharp" else ["periodic", "lat", "cases"]
        self.reject_options(unsupported, f"to --method {self.method}")
        if self.output is None:
            self.reject_options(["grid", "cdf"], "without --output")
        if self.contours is None:
            self.reject_options(["levels"], "without --contours")
        if self.plot is None:
            self.reject_options(["axis"], "without --plot")
        if self.plot is None and self.output is None:
            self.reject_options(["band"], "without --output or --plot")
        if self.given:
            self.reject_options(["by", "band"], "with --given")
        if self.cases is not None:
            names = ["by", "weights", "bounds", "given", "quantiles", "cdf", "band", "axis"]
            self.reject_options(names, "with --cases")

    def parse_levels(self) -> list[float]:
        if self.cases is not None:
            return [parse_number(it, "--levels takes risks above 0", 0) for it in self.levels]
        usage = "--levels takes probabilities between 0 and 1"
        return [parse_number(it, usage, 0, 1) for it in self.levels]

    def parse_quantiles(self) -> list[float]:
        usage = "--quantiles takes probabilities between 0 and 1"
        return [parse_number(it, usage, 0, 1) for it in self.quantiles]

    def run(self) -> None:
        from sharpfit.cli.commands.density.command import run_density

        run_density(self)

"""The options of `sharpfit regress`. The class docstring is the text of `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from cyclopts import Parameter, validators

from sharpfit.cli.commands.predict.options import PREDICTION_OPTIONS, PredictionOptions
from sharpfit.cli.options import (
    COLUMNS_GROUP,
    FIT_GROUP,
    ColumnName,
    ColumnNames,
    FitOptions,
    OutputPath,
    PositiveFloat,
    PositiveInt,
)

#: The options that need a numeric target.
NUMERIC_OPTIONS = ("exposure", "family", "link", "loss", *PREDICTION_OPTIONS)
_TREND_OPTIONS = ("covariates", "categorical", "trend", "monotonic", "extrapolate")
_SHARP_ONLY_OPTIONS = (*NUMERIC_OPTIONS, *_TREND_OPTIONS, "regions", "min_region_size", "barriers")
_UNSUPPORTED_OPTIONS = {
    "sharp": ("radius", "metric", "criterion"),
    "knn": (*_SHARP_ONLY_OPTIONS, "radius"),
    "radius": (*_SHARP_ONLY_OPTIONS, "neighbors"),
}


@dataclass(kw_only=True)
class RegressOptions(FitOptions, PredictionOptions):
    """
    Parameters
    ----------
    target
        The column to explain: numbers, or labels to classify.
    features
        The columns that explain it: a,b,c. Default, without coordinates: every usable column.
    lat
        The column of latitudes, in degrees.
    lon
        The column of longitudes, in degrees.
    x
        The column of planar coordinates to the east, in the same unit as --y.
    y
        The column of planar coordinates to the north.
    covariates
        Columns that have a smooth effect but do not shape the regions.
    categorical
        Columns whose values are labels although they look like numbers.
    monotonic
        Columns in which the prediction never falls (1) or never rises (-1): area=1,age=-1.
    extrapolate
        Columns, such as a date, whose effects continue linearly beyond the data.
    exposure
        With --family poisson, the column that the counts are proportional to.
    method
        sharp (the default) is a trend, regions and a field. knn and radius are the fused lasso.
    family
        poisson for counts, binomial for yes or no. Default: gaussian.
    link
        log for a positive target whose effects multiply. Results stay in the target's units.
    loss
        huber resists gross errors in the target.
    trend
        The form of the trend. Default: additive, with interactions as far as they help.
    regions
        The number of connected regions. Default: as many as the data support.
    min_region_size
        The minimum number of rows in a region.
    alpha
        Fix the penalty on jumps.
    neighbors
        Fix the number of neighbours.
    radius
        Fix the radius, for --method radius.
    metric
        The distance, for --method knn or radius. Default: Euclidean on standardised columns.
    criterion
        How --method knn or radius is tuned: cv (the default) to predict, sure to denoise.
    folds
        The number of cross-validation folds. Default: 5.
    fold_by
        Keep the rows that share a value of this column in one fold.
    fold_blocks
        Hold out whole blocks of the map, to tune for locations far from the rows.
    fold_time
        Hold out later values of this column and train on earlier ones, to tune for forecasts.
    region_table
        Write a table with one row for each region; as .gpkg, .geojson or .shp, with its polygon.
    barriers
        A file of lines, such as a shore or a fault, that neither regions nor the field cross.
    """

    HELP: ClassVar = """Fit a column, and find the regions between which it jumps.

--output gives the input's rows with the columns fitted and region."""
    EXAMPLES: ClassVar = """Examples:
  sharpfit regress houses.csv --target price --lat lat --lon lon --plot map.png
  sharpfit regress sales.xlsx --target sold --features price,day -o fitted.xlsx
  sharpfit regress flu.csv --target cases --family poisson --by city"""

    target: Annotated[str, COLUMNS_GROUP]
    features: ColumnNames = ()
    lat: ColumnName = None
    lon: ColumnName = None
    x: ColumnName = None
    y: ColumnName = None
    covariates: ColumnNames = ()
    categorical: ColumnNames = ()
    monotonic: ColumnNames = ()
    extrapolate: ColumnNames = ()
    exposure: ColumnName = None
    fold_by: ColumnName = None
    method: Annotated[Literal["sharp", "knn", "radius"], FIT_GROUP] = "sharp"
    family: Annotated[Literal["gaussian", "poisson", "binomial"] | None, FIT_GROUP] = None
    link: Annotated[Literal["identity", "log"] | None, FIT_GROUP] = None
    loss: Annotated[Literal["squared_error", "huber"] | None, FIT_GROUP] = None
    trend: Annotated[Literal["additive", "linear", "none"] | None, FIT_GROUP] = None
    regions: PositiveInt = None
    min_region_size: PositiveInt = None
    alpha: Annotated[float | None, FIT_GROUP, Parameter(validator=validators.Number(gte=0))] = None
    neighbors: PositiveInt = None
    radius: PositiveFloat = None
    metric: Annotated[
        Literal["euclidean", "manhattan", "chebyshev", "cosine"] | None, FIT_GROUP
    ] = None
    criterion: Annotated[Literal["cv", "sure"] | None, FIT_GROUP] = None
    folds: Annotated[int | None, FIT_GROUP, Parameter(validator=validators.Number(gte=2))] = None
    fold_blocks: Annotated[bool, FIT_GROUP] = False
    fold_time: Annotated[str | None, FIT_GROUP] = None
    region_table: OutputPath = None
    barriers: Annotated[Path | None, FIT_GROUP] = None

    def validate(self) -> None:
        super().validate()
        self.reject_options(_UNSUPPORTED_OPTIONS[self.method], f"to --method {self.method}")
        self.require_pair("lat", "lon")
        self.require_pair("x", "y")
        if self.lat is not None:
            self.reject_options(["x"], "with --lat and --lon")
        if (self.lat or self.x) and self.method != "sharp":
            context = f"with coordinates under --method {self.method}"
            self.reject_options(["features", "metric", "periodic"], context)
        if self.fold_time is not None:
            self.reject_options(["fold_by", "fold_blocks"], "with --fold-time")
        if self.family not in (None, "gaussian"):
            self.reject_options(["link", "loss"], f"to --family {self.family}")
        if self.output is None:
            self.reject_options(self.get_requested_options(), "without --output")
        self.parse_quantiles()
        self.parse_limits()
        if self.family != "poisson":
            self.reject_options(["exposure"], "without --family poisson")
        if self.alpha is not None:
            self.reject_options(["regions"], "with --alpha, which decides the number of regions")

    def run(self) -> None:
        from sharpfit.cli.commands.regress.command import run_regress

        run_regress(self)

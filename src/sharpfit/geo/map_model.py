"""`MapModel`: a fitted estimator as a function of position on a map."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import shapely
from sklearn.utils.validation import check_is_fitted

from sharpfit._protocols import DensityEstimator, get_encoder, get_estimators
from sharpfit.columns import UNSEEN, ColumnEncoder, encode_labels
from sharpfit.columns.coordinates import convert_to_degrees, find_central_longitude, wrap_longitudes
from sharpfit.columns.georeference import Georeference
from sharpfit.density import RelativeRisk
from sharpfit.geo.crs import check_coordinates, choose_model_crs, format_crs, parse_crs
from sharpfit.geo.footprint import drop_remote_points, outline_points
from sharpfit.geo.geometries import convert_boundary, wrap_polygons
from sharpfit.grouped import GroupedModel
from sharpfit.regression.graph_estimator import NeighborFusedLasso
from sharpfit.regression.sharp.classifier import SharpClassifier

_DENSITY_DRAWS = 20_000
# A density's extent omits this probability on each side, and then gains a relative margin.
_DENSITY_TAIL = 0.002
_DENSITY_MARGIN = 0.1


def set_crs[Model](model: Model, crs: Any, columns: Sequence[Any] | None = None) -> Model:
    """Declare the CRS of a model that was fitted on plain coordinate columns.

    Parameters
    ----------
    model : fitted estimator
        It is changed in place.
    crs : str, int or pyproj.CRS
        Such as "EPSG:28992", or "local" for a planar grid in metres.
    columns : pair of columns, optional
        The columns of x and y. By default the model's coordinates, or its only two columns.

    Returns
    -------
    estimator
        `model`, which now reprojects a GeoDataFrame, and gives its CRS to layers and rasters.

    Examples
    --------
    >>> from sharpfit import StandardKDE, geo
    >>> points = np.random.default_rng(0).normal([155_000, 463_000], 1000, (100, 2))
    >>> model = geo.set_crs(StandardKDE(500).fit(points), "EPSG:28992")
    >>> geo.build_footprint(model).crs.name
    'Amersfoort / RD New'
    """
    check_is_fitted(model)
    parsed = parse_crs(crs)
    for estimator in get_estimators(model):
        encoder = get_encoder(estimator)
        is_geographic = bool(encoder and encoder.coordinates)
        has_other_unit = choose_model_crs(parsed) is not parsed
        if has_other_unit or is_geographic != bool(parsed and parsed.is_geographic):
            units = "latitude and longitude in degrees" if is_geographic else "planar x and y"
            raise ValueError(f"The model was fitted on {units}, which crs={crs!r} does not have.")
        if not is_geographic and not isinstance(estimator, DensityEstimator | RelativeRisk):
            check_coordinates(parsed, *MapModel(estimator, columns).points.T)
    assign_crs(model, format_crs(parsed), columns)
    return model


def assign_crs(model: Any, crs: str | None, columns: Sequence[Any] | None) -> None:
    """Record `crs` in the encoder of every estimator in `model`, without any check."""
    for estimator in get_estimators(model):
        for it in estimator.estimators_ if isinstance(estimator, SharpClassifier) else [estimator]:
            georeference = replace(_find_georeference(it.encoder_, columns), crs=crs)
            it.encoder_ = replace(it.encoder_, georeference=georeference)


def _find_georeference(
    encoder: ColumnEncoder | None, columns: Sequence[Any] | None
) -> Georeference:
    georeference = encoder and encoder.get_georeference()
    if encoder and columns is not None:
        indices = tuple(encoder.find_columns(columns, "columns"))
        if georeference and georeference.columns != indices:
            raise ValueError(f"columns={columns!r} are not the model's x and y.")
        georeference = georeference or Georeference(indices, None)
    if encoder and encoder.numeric_only and encoder.kinds == ("number", "number"):
        georeference = georeference or Georeference((0, 1), None)
    if not georeference or georeference.layout is not None:
        raise ValueError(
            "The model has no map. Fit it on a layer, or name its coordinates: --lat and --lon "
            "or --x and --y; in Python, coordinates or projected_coordinates."
        )
    return georeference


class MapModel:
    """One estimator on its map. `at` gives the values of its other columns, and any group.

    Longitudes are within 180 degrees of `center`, so data across the date line are contiguous.
    """

    def __init__(
        self, model: Any, columns: Sequence[Any] | None = None, at: Mapping[Any, Any] | None = None
    ) -> None:
        check_is_fitted(model)
        self._at = dict(at or {})
        if isinstance(model, GroupedModel):
            model = _select_group(model, self._at.pop(model.by, None))
        self.estimator = model
        georeference = _find_georeference(get_encoder(model), columns)
        self.encoder = encoder = model.encoder_
        self.is_density = isinstance(model, DensityEstimator)
        self.is_classifier = isinstance(model, SharpClassifier)
        self.is_risk = isinstance(model, RelativeRisk)
        if (self.is_density or self.is_risk) and (count := len(encoder.kinds)) > 2:
            raise ValueError(f"A density's map needs only two coordinates; got {count} columns.")
        if self.is_risk and not encoder.coordinates and any(encoder.periods):
            raise ValueError("The map of a relative risk cannot have a periodic column.")
        self.georeference: Georeference = georeference
        self.crs = parse_crs(georeference.crs)
        self.is_geographic = bool(self.crs and self.crs.is_geographic)

    @cached_property
    def _samples(self) -> tuple[np.ndarray, np.ndarray]:
        """The training points and their regions; random draws of a density; a risk's nodes."""
        estimator = self.estimator
        columns = list(self.georeference.columns)
        if self.is_density:
            points = np.asarray(estimator.sample(_DENSITY_DRAWS, random_state=0))[:, columns]
            return points, np.zeros(len(points), np.int64)
        if self.is_risk:
            points = estimator.log_risk_.centers if estimator.log_risk_ else np.empty((0, 3))
            # On the globe, the centres are unit vectors.
            points = convert_to_degrees(points.T).T if self.is_geographic else points[:, columns]
            return points, np.zeros(len(points), np.int64)
        if isinstance(estimator, NeighborFusedLasso):
            fit: Any = estimator.model_
            return fit.locations.rows[:, columns], fit.nodes.label
        report = (estimator.estimators_[0] if self.is_classifier else estimator).report_
        points = report.locations[:, [report.columns.index(column) for column in columns]]
        is_known = ~np.isnan(points).any(axis=1)
        return points[is_known], report.rows.label[is_known]

    @cached_property
    def center(self) -> float | None:
        """The central longitude, or None on a plane."""
        if not self.is_geographic:
            return None
        longitude = self._samples[0][:, 0]
        if self.is_density:  # The far tails of a density reach every longitude.
            counts = np.bincount(np.floor(longitude).astype(np.int64) % 360)
            longitude = np.flatnonzero(counts > _DENSITY_TAIL * len(longitude) / 10) + 0.5
        return find_central_longitude(longitude)

    @cached_property
    def points(self) -> np.ndarray:
        """Shape (n, 2): x and y of the training points."""
        x, y = self._samples[0].T
        return np.column_stack([x if self.center is None else wrap_longitudes(x, self.center), y])

    @property
    def labels(self) -> np.ndarray:
        """The region of each of `points`."""
        return self._samples[1].astype(np.int64)

    @cached_property
    def polygons(self) -> np.ndarray | None:
        """The training polygons, or None for a model of points."""
        if (areas := self.georeference.areas) is None:
            return None
        polygons = areas.index.polygons
        return polygons if self.center is None else wrap_polygons(polygons, self.center)

    def build_footprint(self, boundary: Any = None, *, for_grid: bool = False) -> Any:
        """Return `boundary` in the model's CRS, or by default the outline of the data.

        `for_grid` leaves remote points out of that outline.
        """
        if not len(self.points):
            if boundary is None:
                raise ValueError(
                    "The relative risk is 1 everywhere, and its model holds no positions. Give the "
                    "map's area with --boundary, or with boundary= in Python."
                )
            if self.is_geographic:
                vertices = shapely.get_coordinates(convert_boundary(boundary, self.crs, 0.0))
                self.center = find_central_longitude(vertices[:, 0])
            return convert_boundary(boundary, self.crs, self.center)
        if boundary is not None:
            footprint = convert_boundary(boundary, self.crs, self.center)
            if not footprint.intersects(shapely.box(*self.points.min(0), *self.points.max(0))):
                raise ValueError(
                    f"The boundary spans {np.round(footprint.bounds, 3).tolist()}, and holds none "
                    "of the data. Check its CRS."
                )
            return footprint
        if self.polygons is not None:
            return shapely.union_all(self.polygons)
        if not self.is_density:
            points = drop_remote_points(self.points) if for_grid else self.points
            return outline_points(points, self.center)
        low, high = np.quantile(self.points, [_DENSITY_TAIL, 1 - _DENSITY_TAIL], axis=0)
        margin = _DENSITY_MARGIN * (high - low)
        extent = shapely.box(*(low - margin), *(high + margin))
        if self.center is None:
            return extent
        return extent & shapely.box(self.center - 180, -90, self.center + 180, 90)

    @cached_property
    def constants(self) -> dict[int, Any]:
        """The value of each column that is not a coordinate, by its index."""
        encoder = self.encoder
        indices = encoder.find_columns(list(self._at), "at")
        values = dict(zip(indices, self._at.values(), strict=True))
        for index, value in values.items():
            description = encoder.describe_column(index)
            if index in self.georeference.columns:
                raise ValueError(f"{description} is a coordinate, so it cannot be held constant.")
            if encoder.kinds[index] == "category" and encoder.encode_column([value], index) < 0:
                raise ValueError(f"{description} has no level {value!r}.")
        typical_row = self.georeference.typical_row
        for index, kind in enumerate(encoder.kinds):
            if index in values or index in self.georeference.columns:
                continue
            if typical_row is None:
                raise ValueError(
                    f"{encoder.describe_column(index)} needs a value for the whole map. Give it "
                    "with --at, or with at= in Python."
                )
            if kind == "category":
                values[index] = encoder.levels[index][int(typical_row[index])]
            else:
                values[index] = encoder.decode_column(typical_row[[index]], index)[0]
        return values

    def describe_constants(self) -> dict[str, str]:
        """Return `constants` as text, by the columns' names."""
        names = self.encoder.get_display_names()
        return {
            names[index]: f"{value:.10g}" if isinstance(value, float) else str(value)
            for index, value in sorted(self.constants.items())
        }

    def make_rows(self, x: np.ndarray, y: np.ndarray) -> Any:
        """Return the estimator's input for positions on the map."""
        x = wrap_longitudes(x, 0.0) if self.is_geographic else x
        columns = dict(zip(self.georeference.columns, (x, y), strict=True)) | self.constants
        frame = pd.DataFrame(dict(sorted(columns.items())), copy=False)
        return frame.set_axis(self.encoder.names, axis=1) if self.encoder.names else frame


def _select_group(model: GroupedModel, label: Any) -> Any:
    names = list(model.models_)
    if not (code := encode_labels([label], names)[0]) > UNSEEN:
        raise ValueError(
            f"A map shows one group, so --at (at= in Python) must give {model.by!r} a value such "
            f"as {names[0]!r}; got {label!r}."
        )
    return model.models_[names[int(code)]]

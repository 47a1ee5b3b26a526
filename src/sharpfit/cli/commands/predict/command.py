"""Executes `sharpfit predict`."""

import sys
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from sharpfit._core import progress
from sharpfit._protocols import DensityEstimator, DistributionRegressor, Predictor, get_estimators
from sharpfit.cli.commands.predict.options import PredictOptions
from sharpfit.cli.data.rows import check_has_usable_rows
from sharpfit.cli.data.source import open_source
from sharpfit.cli.results.maps import MapWriter, list_layer_files
from sharpfit.cli.results.outputs import Outputs, open_outputs
from sharpfit.cli.results.predictions import RowCounter, get_known_labels, predict_table
from sharpfit.cli.schema.map_columns import MapColumns
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.columns.coordinates import WGS84
from sharpfit.storage import load_with_metadata
from sharpfit.tables.readers.content import STANDARD_STREAM


def run_predict(options: PredictOptions) -> None:
    options.validate()
    paths = {"--output": options.output or STANDARD_STREAM}
    inputs = [*filter(None, [options.model, options.file]), *list_layer_files(options.boundary)]
    with open_outputs(paths, inputs, options.json, options.grid is not None) as outputs:
        model, metadata = load_with_metadata(options.model)
        _check_model_is_supported(get_estimators(model)[0], options)
        for estimator in (model, *get_estimators(model)):
            estimator.set_params(n_jobs=options.threads, verbose=False)
        if options.file is None:
            _write_raster(model, outputs, options)
            return
        columns = _name_coordinates(ModelColumns.from_model(model, metadata), options)
        MapWriter.prepare(outputs, options, columns.map)
        columns = replace(columns, exposure=options.exposure or columns.exposure)
        predict = partial(predict_table, model=model, columns=columns, options=options)
        counter = RowCounter()
        labels = list(chain.from_iterable(get_known_labels(model).values()))
        names = [*columns.kinds, *options.get_coordinate_names()]
        with open_source(options.file, names, options, known_labels=labels) as source:
            outputs.check_row_count(len(source))
            outputs.write_table("--output", counter.build_tables(source.map(predict)))
        counter.report_outside_rows()
        predicted_count = counter.row_count - counter.excluded_counts.total()
        check_has_usable_rows(predicted_count, counter.excluded_counts)
        outputs.summary |= {
            "rows": counter.row_count,
            "rows_predicted": predicted_count,
            "left_out": counter.excluded_counts,
            "predicted_with": counter.incomplete_counts,
            "outside_the_data": counter.outside_count,
        }


def _write_raster(model: Any, outputs: Outputs, options: PredictOptions) -> None:
    from sharpfit.geo.map_model import MapModel

    if options.reading.crs is not None:
        raise ValueError("--crs does not apply to --grid: a raster has the CRS of the model.")
    view = MapModel(get_estimators(model)[0])
    columns = MapColumns((), view.georeference.crs, view.is_geographic)
    quantiles = list(options.parse_quantiles().values())
    limits = list(options.parse_limits().values())
    with progress.show_progress(sys.stderr.isatty()):
        maps = MapWriter.prepare(outputs, options, columns)
        maps.write_raster(model, options.grid or 0, quantiles=quantiles, exceed=limits)


def _name_coordinates(columns: ModelColumns, options: PredictOptions) -> ModelColumns:
    """Apply --lat and --lon, or --x and --y."""
    if not (names := options.get_coordinate_names()):
        return columns
    if columns.map is None:
        raise ValueError("--lat, --lon, --x and --y need a model that was fitted on a map.")
    source_crs = WGS84 if options.lat else None
    return replace(columns, map=replace(columns.map, source_names=names, source_crs=source_crs))


def _check_model_is_supported(estimator: Any, options: PredictOptions) -> None:
    if options.exposure is not None and estimator.get_params().get("family") != "poisson":
        raise ValueError("--exposure needs a model from regress with --family poisson.")
    if not isinstance(estimator, Predictor | DensityEstimator):
        name = type(estimator).__name__
        raise ValueError(f"{options.model} holds a {name}, which predicts no new rows.")
    names = options.get_requested_options()
    if names and not isinstance(estimator, DistributionRegressor):
        raise ValueError(f"--{names[0]} needs a model of numbers from regress with --method sharp.")

"""Executes `sharpfit regress`."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import sharpfit
from sharpfit.cli.commands.regress.options import RegressOptions
from sharpfit.cli.commands.regress.roles import RegressionRoles, build_model_columns, resolve_roles
from sharpfit.cli.commands.regress.summary import summarize_regression
from sharpfit.cli.data.cluster import create_training_set
from sharpfit.cli.data.rows import RowSelection, reject_cells
from sharpfit.cli.data.source import open_source
from sharpfit.cli.data.training import Batch, Partition
from sharpfit.cli.options import drop_none_values
from sharpfit.cli.results.artifacts import save_figure, save_model
from sharpfit.cli.results.maps import MapWriter, list_layer_files, read_layer_option
from sharpfit.cli.results.messages import print_note
from sharpfit.cli.results.outputs import open_outputs
from sharpfit.cli.results.predictions import RowCounter, TableResult, predict_table
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.columns import encode_labels, find_levels, fold_label
from sharpfit.tables.parsing.columns import parse_column
from sharpfit.tables.table import Table


def run_regress(options: RegressOptions) -> None:
    options.validate()
    paths = {
        "--output": options.output,
        "--region-table": options.region_table,
        "--model": options.model,
        "--plot": options.plot,
    }
    features = [options.lat, options.lon, options.x, options.y, *options.features]
    names = [options.target, *features, *options.covariates, options.by, options.weights]
    names += [options.exposure, options.fold_by, options.fold_time]
    read_all_columns = options.output is not None or not any(features)
    inputs = [options.file, *list_layer_files(options.boundary, options.barriers)]
    with (
        open_outputs(paths, inputs, options.json) as outputs,
        open_source(options.file, names, options, read_all_columns) as source,
    ):
        if source.client is not None and options.by is None:
            print_note("One regression runs on one machine; the cluster fits groups, with --by.")
        outputs.check_row_count(len(source))
        roles = resolve_roles(source.preview, options)
        columns = build_model_columns(source.preview, roles, options)
        maps = MapWriter.prepare(outputs, options, roles.map, roles.by, options.basemap)
        barriers = read_layer_option("--barriers", options.barriers, roles.map)
        read_batch = partial(_read_batch, columns=columns, roles=roles, options=options)
        training = create_training_set(source, read_batch, roles.by, options.min_group_rows)
        shared = drop_none_values(barriers=barriers)
        model = training.fit(_build_estimator(roles, options), **shared)
        if roles.map is not None:
            roles.map.assign_crs(model)

        outputs.summary |= summarize_regression(model, training, roles, columns, options.method)
        save_model(outputs, model, columns)
        if options.has_web_map:
            maps.write_web_map(model, roles.target, options.basemap)
        else:
            save_figure(outputs, model, columns, training, roles.target)
        if options.region_table is not None:
            maps.write_regions(model)
        if options.output is not None:
            fitted_columns = _get_fitted_columns(model, roles)
            predicts_all_rows = not fitted_columns or bool(options.get_requested_options())
            # The model is expensive to send to a cluster.
            needs_model = predicts_all_rows or training.excluded_counts
            build_result = partial(
                _build_result, model if needs_model else None, columns, options, predicts_all_rows
            )
            results = training.map(build_result, training.split_by_partition(fitted_columns))
            outputs.write_table("--output", RowCounter().build_tables(results))


def _read_batch(
    table: Table, columns: ModelColumns, roles: RegressionRoles, options: RegressOptions
) -> tuple[Batch, RowSelection]:
    frame, rows = columns.read_features(table)
    y = _read_target(table, roles, options)
    rows.exclude(pd.isna(y), f"no {roles.target}")
    if roles.fold_time is not None:
        rows.exclude(frame[roles.fold_time].isna(), f"no {roles.fold_time}")
    arguments = {"y": y, **columns.read_exposure(table, rows)}
    if roles.map and roles.map.is_from_geometry and options.method == "sharp":
        arguments |= drop_none_values(adjacency=roles.map.read_polygons(table))
    if options.fold_by is not None:
        groups = pd.Series(parse_column(table, options.fold_by, "category"))
        rows.exclude(groups.isna(), f"no {options.fold_by}")
        arguments["groups"] = groups.to_numpy(object)
    return Batch(frame, arguments | rows.read_weights(table, options.weights)), rows


def _read_target(table: Table, roles: RegressionRoles, options: RegressOptions) -> np.ndarray:
    target = roles.target
    if roles.classes is not None:
        labels = parse_column(table, target, "category")
        # A file of a directory can hold a class that the preview lacks.
        classes = (*find_levels(labels), *roles.classes)
        spellings = {fold_label(label): label or None for label in classes}
        levels = [label for label in spellings.values() if label]
        codes = np.nan_to_num(encode_labels(labels, levels), nan=-1).astype(int)
        return np.array([*levels, None], object)[codes]
    y = np.asarray(parse_column(table, target, "number"))
    if options.link == "log":
        problem = "is not above 0, which --link log needs. --family poisson accepts zeros."
        reject_cells(table, target, y <= 0, problem)
    if options.family == "poisson":
        reject_cells(table, target, y < 0, "is negative, which a count cannot be.")
    if options.family == "binomial":
        problem = "is not yes or no, or a proportion from 0 to 1."
        reject_cells(table, target, (y < 0) | (y > 1), problem)
    return y


def _build_estimator(roles: RegressionRoles, options: RegressOptions) -> Any:
    kind = "coordinates" if roles.map and roles.map.is_geographic else "projected_coordinates"
    coordinates: dict[str, Any] = {kind: tuple(roles.coordinates) or None}
    cv: Any = options.folds
    fold_count = drop_none_values(n_splits=options.folds)
    if options.fold_blocks:
        cv = sharpfit.SpatialBlockSplit(**fold_count, **drop_none_values(**coordinates))
    elif roles.fold_time is not None:
        cv = sharpfit.ForwardTimeSplit(**fold_count, time_column=roles.fold_time)
    # The options that the chosen estimator does not take have been rejected.
    parameters = drop_none_values(
        alpha=options.alpha,
        n_neighbors=options.neighbors,
        periods=roles.periods or None,
        cv=cv,
        n_jobs=options.threads,
        family=options.family,
        link=options.link,
        loss=options.loss,
        trend=options.trend,
        covariates=roles.covariates or None,
        categorical=roles.categorical or None,
        monotonic=roles.monotonic or None,
        extrapolate=roles.extrapolated or None,
        n_regions=options.regions,
        min_region_size=options.min_region_size,
        radius=options.radius,
        metric=options.metric,
        criterion=options.criterion,
    )
    if roles.classes is not None:
        return sharpfit.SharpClassifier(**parameters | coordinates)
    if options.method == "sharp":
        return sharpfit.SharpRegressor(**parameters | coordinates)
    if roles.coordinates:
        parameters["metric"] = "haversine" if kind == "coordinates" else "euclidean"
    if options.method == "knn":
        return sharpfit.KNNFusedLasso(**parameters)
    return sharpfit.RadiusFusedLasso(**parameters)


def _get_fitted_columns(model: Any, roles: RegressionRoles) -> dict[str, np.ndarray]:
    """Return the output columns that the model stores for its training rows."""
    if roles.classes is not None:
        return {}
    attributes = {"trend": "fitted_trend_", "jump": "fitted_jumps_"} if roles.covariates else {}
    get_attribute = partial(getattr, model) if roles.by is None else model.in_training_order
    components = {name: get_attribute(attribute) for name, attribute in attributes.items()}
    return {"fitted": model.fitted_values_, "region": model.labels_, **components}


def _build_result(
    model: Any,
    columns: ModelColumns,
    options: RegressOptions,
    predicts_all_rows: bool,
    partition: Partition,
    fitted_columns: dict[str, np.ndarray],
) -> TableResult:
    """Give the excluded rows a prediction where one is possible, but no region."""
    table, rows, _ = partition
    new_columns = {name: rows.scatter(values) for name, values in fitted_columns.items()}
    if predicts_all_rows or not rows.mask.all():
        skip_mask = None if predicts_all_rows else rows.mask
        predicted = predict_table(table, model, columns, options, skip_mask).new_columns
        prediction = predicted.pop("prediction")
        if not fitted_columns:
            return TableResult(table, {"fitted": prediction} | predicted, rows)
        if not rows.mask.all():
            new_columns["fitted"][~rows.mask] = prediction[~rows.mask]
        new_columns |= {
            name: values for name, values in predicted.items() if name not in ("region", "outside")
        }
    return TableResult(table, new_columns, rows)

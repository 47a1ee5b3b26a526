"""Applies a fitted model to the rows of a table."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sharpfit._core.threads import map_threads
from sharpfit._protocols import (
    Classifier,
    DensityEstimator,
    DistributionRegressor,
    Grouped,
    HasRegions,
    get_encoder,
    get_estimators,
)
from sharpfit.cli.commands.predict.options import PredictionOptions
from sharpfit.cli.data.rows import RowSelection
from sharpfit.cli.results.messages import print_note
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.columns import UNSEEN, encode_labels
from sharpfit.columns.rows import make_row_selector, merge_rows
from sharpfit.tables.table import Table, make_unique_name

type Columns = dict[str, np.ndarray]


class TableResult(NamedTuple):
    table: Table
    new_columns: Columns  # masked at the rows that have no result
    rows: RowSelection


def predict_table(
    table: Table,
    model: Any,
    columns: ModelColumns,
    options: PredictionOptions | None = None,
    skip_mask: np.ndarray | None = None,
) -> TableResult:
    """Apply `predict_frame` to each usable row that `skip_mask` does not mark."""
    options = options or PredictionOptions()
    # Parse every row, since any of them may determine a column's format.
    frame, rows = columns.read_features(table)
    if skip_mask is not None:
        rows.exclude(skip_mask, "skipped")
    rows.exclude(frame.isna().all(axis=1), "no values")
    if isinstance(model, Grouped):
        codes = encode_labels(frame[_get_group_column(model)], list(model.models_))
        rows.exclude(codes == UNSEEN, "a group without a model")
    exposure = columns.read_exposure(table, rows)
    arguments = {name: values[rows.mask] for name, values in exposure.items()}
    X = frame[rows.mask]
    rows.incomplete_counts.update(_count_incomplete_rows(model, X))
    if len(X):
        results = predict_frame(model, X, options, **arguments)
    else:
        # The result of a placeholder row gives the columns' names and types.
        X = pd.DataFrame(0, [0], X.columns).astype(X.dtypes)
        if isinstance(model, Grouped):
            X[_get_group_column(model)] = next(iter(model.models_))
        results = {name: it[:0] for name, it in predict_frame(model, X, options).items()}
    new_columns = {name: rows.scatter(values) for name, values in results.items()}
    return TableResult(table, new_columns, rows)


def predict_frame(
    model: Any, X: pd.DataFrame, options: PredictionOptions, **arguments: np.ndarray
) -> Columns:
    """Return the new output columns. `arguments` has the rows' exposure, if there is one."""
    estimators = get_estimators(model)
    if isinstance(estimators[0], DensityEstimator):
        return {"density": model.pdf(X)}
    classes = model.classes_ if isinstance(estimators[0], Classifier) else None

    def predict_rows(estimator: Any, X: pd.DataFrame, arguments: Columns) -> Columns:
        if classes is not None:
            return _predict_classes(estimator, X, classes)
        if isinstance(estimator, DistributionRegressor):
            return _describe_distribution(estimator, X, options, arguments.get("exposure"))
        return {"prediction": estimator.predict(X)}

    if isinstance(model, Grouped):
        features, rows = model.split(X)
        select_arguments = make_row_selector(arguments, len(X), ())
        parts = map_threads(
            lambda name: predict_rows(
                model.models_[name], features.iloc[rows[name]], select_arguments(rows[name])
            ),
            rows,
            model.n_jobs,
        )
        order = np.concatenate(list(rows.values()))
        results = {name: merge_rows([part[name] for part in parts], order) for name in parts[0]}
    else:
        results = predict_rows(model, X, arguments)
    if isinstance(estimators[0], HasRegions):
        results["region"] = model.predict_region(X)
    if "outside" in results:
        results["outside"] = results.pop("outside")  # the last column
    return results


def _describe_distribution(
    estimator: Any, X: pd.DataFrame, options: PredictionOptions, exposure: np.ndarray | None
) -> Columns:
    parts: Columns = {}
    if options.explain:
        distribution, parts = estimator._explain_distribution(X, exposure)
    else:
        distribution = estimator.predict_distribution(X, exposure)
    results = {"prediction": distribution.prediction}
    if options.interval is not None:
        results["lower"], results["upper"] = distribution.interval(options.interval).T
    results |= {name: distribution.ppf(it) for name, it in options.parse_quantiles().items()}
    results |= {name: distribution.sf(it) for name, it in options.parse_limits().items()}
    results |= {f"part_{name}": values for name, values in parts.items()}
    return results | {"outside": distribution.is_outside}


def _predict_classes(estimator: Any, X: pd.DataFrame, classes: np.ndarray) -> Columns:
    """Predict over the `classes` of all the groups, of which `estimator` may lack some."""
    # The column "outside" replaces the warning, which each group and file would repeat.
    warnings.filterwarnings("ignore", ".* rows lie outside the training data")
    probabilities = np.zeros((len(classes), len(X)))
    probabilities[np.searchsorted(classes, estimator.classes_)] = estimator.predict_proba(X).T
    return {
        "prediction": np.array(classes.tolist())[probabilities.argmax(axis=0)],
        **{f"probability_{label}": it for label, it in zip(classes, probabilities, strict=True)},
        "outside": estimator.is_outside(X),
    }


def get_known_labels(model: Any) -> dict[str, list[str]]:
    """Return the training labels of each categorical column, and the names of the groups."""
    labels: defaultdict[str, set[str]] = defaultdict(set)
    for estimator in get_estimators(model):
        if encoder := get_encoder(estimator):
            for name, levels in zip(encoder.get_display_names(), encoder.levels, strict=True):
                labels[name].update(levels)
    if isinstance(model, Grouped):
        labels[_get_group_column(model)].update(model.models_)
    return {name: list(levels) for name, levels in labels.items() if levels}


def _get_group_column(model: Any) -> str:
    return model.by if isinstance(model.by, str) else model.feature_names_in_[model.by]


def _count_incomplete_rows(model: Any, X: pd.DataFrame) -> dict[str, int]:
    """Count the missing values and unseen labels of each column."""
    counts = {f"no {name}": count for name, count in X.isna().sum().items()}
    for name, labels in get_known_labels(model).items():
        counts[f"unknown {name}"] = np.sum(encode_labels(X[name], labels) == UNSEEN)
    return {reason: int(count) for reason, count in counts.items() if count}


class RowCounter:
    """Counts rows while the parts of a result stream to the writer."""

    def __init__(self) -> None:
        self.row_count = 0
        self.excluded_counts: Counter[str] = Counter()
        self.incomplete_counts: Counter[str] = Counter()
        self.outside_count: int | None = None

    def build_tables(self, results: Iterable[TableResult]) -> Iterator[Table]:
        """Yield each input table with its new columns appended."""
        for index, (table, new_columns, rows) in enumerate(results):
            self.row_count += len(table)
            self.excluded_counts += rows.excluded_counts
            self.incomplete_counts += rows.incomplete_counts
            if "outside" in new_columns:
                outside_count = np.count_nonzero(np.ma.filled(new_columns["outside"], False))
                self.outside_count = (self.outside_count or 0) + int(outside_count)
            for name in () if index else new_columns:
                if (unique := make_unique_name(name, table.names)) != name:
                    note = f"A column is already called {name!r}, so the new one is {unique!r}."
                    print_note(note)
            yield table.append_columns(new_columns)

    def report_outside_rows(self) -> None:
        if self.outside_count:
            print_note(
                f"warning: {self.outside_count:,} of {self.row_count:,} rows lie outside the "
                "training data, so their predictions are uncertain. Check their units."
            )

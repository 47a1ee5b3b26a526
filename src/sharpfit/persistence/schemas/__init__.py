"""The record types of the current format version, and their conversion to and from objects."""

from pkgutil import resolve_name
from typing import Any

from sklearn.base import BaseEstimator

from sharpfit._core.validation import require
from sharpfit.persistence.field_types import Schema
from sharpfit.persistence.records import Record, map_leaves
from sharpfit.persistence.schemas import classifier, columns, density, geo, graph, grouped, sharp

SCHEMAS = (
    classifier.SCHEMAS
    | columns.SCHEMAS
    | density.SCHEMAS
    | geo.SCHEMAS
    | graph.SCHEMAS
    | grouped.SCHEMAS
    | sharp.SCHEMAS
)
_TYPE_NAMES = {schema.class_path: name for name, schema in SCHEMAS.items()}


def get_type_name(value: object) -> str | None:
    """Return the record type that stores `value`, or None if there is none."""
    return _TYPE_NAMES.get(f"{type(value).__module__}:{type(value).__qualname__}")


def make_record(value: Any, *, is_fitted: bool = True) -> Any:
    """Return the validated record of an object that has a schema; any other value as it is."""
    if (type_name := get_type_name(value)) is None:
        return value
    schema = SCHEMAS[type_name]
    record = Record(type_name, {})
    if isinstance(value, BaseEstimator):
        # An estimator used as a parameter is a template: its fitted state must not be saved.
        parameters = value.get_params(deep=False)
        record.parameters = map_leaves(lambda it: make_record(it, is_fitted=False), parameters)
    if is_fitted or record.parameters is None:
        for name in schema.fields:
            if hasattr(value, attribute := schema.attributes.get(name, name)):
                record.fields[name] = map_leaves(make_record, getattr(value, attribute))
        _check_fields(record, schema)
    return record


def build_object(record: Any, *, is_fitted: bool = True) -> Any:
    """Validate a record and return its object; return any other value as it is."""
    if not isinstance(record, Record):
        return record
    require(record.type_name in SCHEMAS, f"{record.type_name!r} is not a record type of the format")
    schema = SCHEMAS[record.type_name]
    model_class = resolve_name(schema.class_path)
    attributes = {}
    if is_fitted or record.parameters is None:
        _check_fields(record, schema)
        for name, value in record.fields.items():
            attributes[schema.attributes.get(name, name)] = map_leaves(build_object, value)
    if not issubclass(model_class, BaseEstimator):
        return model_class(**attributes)
    model = model_class(
        **map_leaves(lambda it: build_object(it, is_fitted=False), record.parameters)
    )
    vars(model).update(attributes)
    if is_fitted:
        name_count = len(attributes.get("feature_names_in_", range(model.n_features_in_)))
        require(name_count == model.n_features_in_, "feature_names_in_ has the wrong length")
        if schema.check:
            schema.check(model)
    return model


def _check_fields(record: Record, schema: Schema) -> None:
    for name in record.fields:
        require(name in schema.fields, f"{record.type_name} has the unknown field {name!r}")
    for name, field_type in schema.fields.items():
        if name in record.fields:
            message = f"{record.type_name}.{name} must be {field_type.description}"
            require(field_type.accepts(record.fields[name]), message)
        else:
            require(name in schema.optional, f"{record.type_name} lacks the field {name!r}")

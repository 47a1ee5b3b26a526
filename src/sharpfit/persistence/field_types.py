"""The vocabulary in which schemas are written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from sharpfit.persistence.records import Record


@dataclass(frozen=True)
class FieldType:
    """A predicate on stored values, with its description for errors. `a | b` accepts either."""

    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: FieldType) -> FieldType:
        description = f"{self.description} or {other.description}"
        return FieldType(description, lambda value: self.accepts(value) or other.accepts(value))


NONE = FieldType("None", lambda value: value is None)
BOOLEAN = FieldType("a boolean", lambda value: isinstance(value, bool | np.bool_))
INTEGER = FieldType("an integer", lambda value: isinstance(value, Integral))
NUMBER = FieldType("a number", lambda value: isinstance(value, Real))
TEXT = FieldType("a string", lambda value: isinstance(value, str))


def array_of(dtype: type, ndim: int = 1) -> FieldType:
    """An array with `ndim` dimensions whose dtype is, or is a subtype of, `dtype`."""
    return FieldType(
        f"a {ndim}-dimensional {dtype.__name__} array",
        lambda value: (
            isinstance(value, np.ndarray)
            and value.ndim == ndim
            and np.issubdtype(value.dtype, dtype)
        ),
    )


VECTOR = array_of(np.float64)
MATRIX = array_of(np.float64, 2)


def sequence_of(item: FieldType) -> FieldType:
    """A list or tuple whose items all have the type `item`."""
    return FieldType(
        f"a sequence with each item {item.description}",
        lambda value: isinstance(value, list | tuple) and all(map(item.accepts, value)),
    )


def dict_of(item: FieldType) -> FieldType:
    """A dict from strings to values of the type `item`."""
    return FieldType(
        f"a dict with each value {item.description}",
        lambda value: (
            isinstance(value, dict)
            and all(isinstance(key, str) and item.accepts(value[key]) for key in value)
        ),
    )


def record_of(*type_names: str) -> FieldType:
    """A record of one of the `type_names`."""
    return FieldType(
        f"a {' or '.join(type_names)} record",
        lambda value: isinstance(value, Record) and value.type_name in type_names,
    )


@dataclass(frozen=True)
class Schema:
    """Binds one record type of the file format to a class.

    Renaming or moving a class changes `class_path`, and renaming a field changes `attributes`.
    Neither changes the format. Any change to `fields` needs a migration.

    Attributes
    ----------
    class_path : str
        "module:Class" of an estimator, or of a dataclass whose `__post_init__` checks the
        relations between its fields. The module is imported when a record needs it.
    fields : mapping of str to FieldType
        The fields, by their names in the file.
    attributes : mapping of str to str
        The Python name of each field whose name in the file differs.
    optional : tuple of str
        The fields that may be absent.
    check : callable or None
        Checks the relations between a fitted estimator's attributes, and raises a ValueError.
    """

    class_path: str
    fields: Mapping[str, FieldType]
    attributes: Mapping[str, str] = field(default_factory=dict)
    optional: tuple[str, ...] = ("feature_names_in_",)
    check: Callable[[Any], None] | None = None


#: The fields of every fitted estimator.
ESTIMATOR_FIELDS = {"n_features_in_": INTEGER, "feature_names_in_": array_of(np.object_)}

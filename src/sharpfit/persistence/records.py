"""Records: a model's content under the names of the file format, independent of any class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Record:
    """A typed group of named values.

    A value is None, a number, a string, an array, a record, or a list, tuple or dict of values.
    `parameters` holds an estimator's constructor arguments, and is None for any other record.
    """

    type_name: str
    fields: dict[str, Any]
    parameters: dict[str, Any] | None = None


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to everything inside nested lists, tuples and dict values."""
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    return function(value)


def transform_records(function: Callable[[Record], Any], value: Any) -> Any:
    """Replace each record in `value` with `function(record)`, innermost first."""

    def transform(leaf: Any) -> Any:
        if not isinstance(leaf, Record):
            return leaf
        fields = map_leaves(transform, leaf.fields)
        return function(Record(leaf.type_name, fields, map_leaves(transform, leaf.parameters)))

    return map_leaves(transform, value)

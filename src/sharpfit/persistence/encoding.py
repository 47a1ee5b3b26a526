"""Converts records to JSON plus named arrays, and back."""

import math
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

import numpy as np

from sharpfit._core.validation import require
from sharpfit.columns.times import convert_to_days, parse_date
from sharpfit.persistence.records import Record, map_leaves

_ARRAY_KINDS = "biufUMm"


class RecordEncoder:
    """Encodes values as JSON, and collects in `arrays` the arrays that the JSON refers to."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._array_names: dict[int, str] = {}

    def encode(self, value: Any) -> Any:
        """Return the JSON node for `value`. An unsupported type raises a ValueError."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, Mapping):
            return {"dict": [self.encode(list(pair)) for pair in value.items()]}
        if isinstance(value, Record):
            return self._encode_record(value)
        if hasattr(value, "__array__"):
            return self._encode_array(np.asarray(value))
        raise ValueError(f"A value of type {type(value).__name__} cannot be saved in a model file.")

    def _encode_array(self, array: np.ndarray) -> Any:
        if array.dtype.kind not in _ARRAY_KINDS:
            return {"objects": self.encode(array.tolist())}
        name = self._array_names.setdefault(id(array), f"array_{len(self.arrays)}")
        self.arrays[name] = array
        return {"array": name}

    def _encode_record(self, record: Record) -> Any:
        fields = {name: self.encode(value) for name, value in record.fields.items()}
        if record.parameters is None:
            return {"state": {"class": record.type_name, "fields": fields}}
        parameters = {name: self._encode_parameter(it) for name, it in record.parameters.items()}
        content = {"class": record.type_name, "parameters": parameters, "attributes": fields}
        return {"estimator": content}

    def _encode_parameter(self, value: Any) -> Any:
        try:
            return self.encode(map_leaves(_convert_time, value))
        except ValueError:  # Only `fit` uses a splitter or a generator, so its repr is sufficient.
            return repr(value)


def _convert_time(value: Any) -> Any:
    """Return a date as ISO text and a duration as days, which `bounds` and `periods` accept."""
    if isinstance(value, date | np.datetime64):
        return parse_date(value).isoformat()
    if isinstance(value, timedelta | np.timedelta64):
        return float(convert_to_days([value], "duration")[0])
    return value


def decode_node(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the value that `RecordEncoder.encode` turned into `node`."""

    def decode_mapping(nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: decode_node(item, arrays) for name, item in nodes.items()}

    if isinstance(node, list):
        return [decode_node(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    match tag:
        case "float":
            return float(content)
        case "tuple":
            return tuple(decode_node(content, arrays))
        case "dict":
            return dict(decode_node(content, arrays))
        case "objects":
            return np.array(decode_node(content, arrays), dtype=object)
        case "array":
            array = arrays[content]
            require(array.dtype.kind in _ARRAY_KINDS, f"{content} has dtype {array.dtype}")
            return array.astype(array.dtype.newbyteorder("="), copy=False)
        case "state":
            return Record(content["class"], decode_mapping(content["fields"]))
        case "estimator":
            attributes = decode_mapping(content["attributes"])
            return Record(content["class"], attributes, decode_mapping(content["parameters"]))
    raise ValueError(f"it has an entry of the unknown type {tag!r}")

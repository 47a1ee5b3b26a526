"""Summaries as text or JSON, and notes on standard error."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any, Protocol, Self, TextIO, runtime_checkable

from sharpfit._core.text import escape_control_characters

type Summary = dict[str, Any]

# The nested entries that a group's line includes.
_GROUP_DETAILS = ("quantiles", "expected_shortfall")
_MAX_LISTED_ITEMS = 12
_SIGNIFICANT_DIGITS = 4
_LABELS = {
    "cv_rmse": "cross-validated RMSE",
    "cv_r2": "cross-validated R2",
    "cv_deviance": "cross-validated deviance",
    "cv_log_loss": "cross-validated log loss",
    "cv_accuracy": "cross-validated accuracy",
    "block_cv_rmse": "RMSE in held-out blocks",
    "expected_shortfall": "expected shortfall",
}


@runtime_checkable
class _Array(Protocol):
    """A NumPy array or scalar. Importing NumPy here would slow down `--help`."""

    def tolist(self) -> Any: ...


class PreciseFloat(float):
    """A number whose text has enough digits to resolve a tenth of `scale`."""

    digits: int

    def __new__(cls, value: float, scale: float) -> Self:
        number = super().__new__(cls, value)
        ratio = abs(value) / scale if scale > 0 else 0.0
        digits = math.ceil(math.log10(max(ratio, 1))) + 2
        number.digits = min(max(digits, _SIGNIFICANT_DIGITS), 15)
        return number


def print_note(message: str) -> None:
    """Print `message` as one line on standard error."""
    print(f"sharpfit: {escape_control_characters(' '.join(message.splitlines()))}", file=sys.stderr)


def print_summary(summary: Summary, as_json: bool, stream: TextIO) -> None:
    """Print `summary` as JSON, or as aligned text without its empty entries."""
    summary = _convert_to_json_types(summary)
    if as_json:
        print(json.dumps(summary, indent=2), file=stream)
        return
    entries = {
        _LABELS.get(key, key.replace("_", " ")): value
        for key, value in summary.items()
        if value not in (None, {}, [])
    }
    width = max(map(len, entries))
    for label, value in entries.items():
        lines = [_format_value(value)]
        if label == "outlier rows":  # without thousands separators, which would be ambiguous
            lines = [_format_value(list(map(str, value)))]
        elif isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
            lines = [f"{name}: {_format_value(item, brief=True)}" for name, item in value.items()]
        elif isinstance(value, list) and isinstance(value[0], dict):
            lines = list(map(_format_value, value))
        for index, line in enumerate(_truncate_list(lines)):
            prefix = "" if index else label
            print(f"{prefix:<{width}}  {escape_control_characters(line)}", file=stream)


def _convert_to_json_types(value: Any) -> Any:
    """Convert arrays to lists, keys to strings and non-finite floats to None."""
    if isinstance(value, _Array):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_types(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _format_value(value: Any, brief: bool = False) -> str:
    if isinstance(value, dict):
        pairs = [
            f"{_LABELS.get(key, key)} {_format_value(item)}"
            for key, item in value.items()
            if item not in (None, [], {})
            and (key in _GROUP_DETAILS or not (brief and isinstance(item, dict)))
        ]
        return ", ".join(_truncate_list(pairs))
    if isinstance(value, list):
        return ", ".join(_truncate_list([_format_value(item) for item in value]))
    if isinstance(value, float):
        digits = value.digits if isinstance(value, PreciseFloat) else _SIGNIFICANT_DIGITS
        is_whole = 10 ** (digits - 1) <= abs(value) < 1e15
        return f"{value:,.0f}" if is_whole else f"{value:,.{digits}g}"
    return f"{value:,}" if type(value) is int else str(value)


def _truncate_list(items: list[str]) -> list[str]:
    if len(items) <= _MAX_LISTED_ITEMS:
        return items
    return [*items[: _MAX_LISTED_ITEMS - 1], f"and {len(items) - _MAX_LISTED_ITEMS + 1:,} more"]

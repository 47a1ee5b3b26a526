"""Labels of categories and groups: one normalisation, and their codes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from sharpfit.columns.frames import factorize_column, read_column
from sharpfit.columns.times import ISO_DATE, parse_date

#: The code of a label that is not among the levels.
UNSEEN = -1.0
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")
_WIDTH_VARIANTS = re.compile(r"[\u3000\uff00-\uffef]+")


def normalize_label(value: Any) -> str:
    """Return the text of a label, which is "" for a missing one.

    3, 3.0 and "3" agree, as do True and "true", equal dates in any unit or time zone, and text
    that differs in outer whitespace or Unicode composition. Case is kept.
    """
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value.rstrip("\0").strip())
        if text.lower() in ("true", "false"):
            return text.capitalize()
        if ISO_DATE.fullmatch(text):
            with suppress(ValueError):
                return _format_date(text)
        return text[:-2] if _WHOLE_NUMBER.fullmatch(text) else text
    if not isinstance(value, int) and _is_missing(value):
        return ""
    if isinstance(value, date | np.datetime64):
        return _format_date(value)
    if isinstance(value, timedelta | np.timedelta64):
        return str(timedelta(seconds=value / np.timedelta64(1, "s")))
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        number: Any = value
        if abs(number) != np.inf and number == int(number):
            return str(int(number))
    return str(value)


def fold_label(label: str) -> str:
    """Return the key of a normalised label, which ignores case, character width and inner spacing.

    Full NFKC would also merge distinct labels, such as "10²" and "102".
    """
    if not label.isascii():
        label = _WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), label)
    return " ".join(label.split()).casefold()


def find_levels(values: Any) -> tuple[str, ...]:
    """Return the sorted distinct labels of a vector, with "" if one is missing.

    Labels that differ only in case, width or spacing are one level, with the commonest spelling.
    """
    codes, distinct = factorize_column(read_column(values))
    row_counts = np.bincount(codes + 1, minlength=len(distinct) + 1).tolist()
    counts: Counter[str] = Counter()
    for value, row_count in zip([None, *distinct], row_counts, strict=True):
        counts[normalize_label(value)] += row_count
    spellings: dict[str, str] = {}
    for label in sorted(+counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(fold_label(label), label)
    return tuple(sorted(spellings.values()))


def encode_labels(values: Any, levels: Sequence[str]) -> np.ndarray:
    """Return each label's index in `levels` as a float, or `UNSEEN`.

    A missing label gets the index of the level "", or NaN if there is no such level.
    """
    codes, distinct = factorize_column(read_column(values))
    exact_codes, folded_codes = _index_levels(tuple(levels))

    def find_code(value: Any) -> float:
        # Version 1 models can have levels that normalise equally, so an exact match has priority.
        if (code := exact_codes.get(str(value))) is not None:
            return code
        return folded_codes.get(fold_label(normalize_label(value)), UNSEEN)

    return np.array([*map(find_code, distinct), find_code("")], np.float64)[codes]


def encode_groups(values: Any, parameter: str = "groups") -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's integer index among the sorted group names, and those names.

    A missing label raises a ValueError that cites `parameter`.
    """
    if len(shape := np.shape(values)) != 1:
        raise ValueError(f"{parameter} must be one-dimensional; got shape {shape}.")
    column = read_column(values)
    names = find_levels(column)
    codes = encode_labels(column, names).astype(np.int64)
    if "" in names:
        raise ValueError(f"{parameter} has a missing value in row {np.argmin(codes)}.")
    return codes, names


@lru_cache(maxsize=64)
def _index_levels(levels: tuple[str, ...]) -> tuple[dict[str, int], dict[str, float]]:
    """Return the codes by exact text, and by normalised, case-folded text."""
    exact_codes = {level: code for code, level in enumerate(levels)}
    folded_codes = {"": np.nan} | {
        fold_label(normalize_label(level)): code for level, code in reversed(exact_codes.items())
    }
    return exact_codes, folded_codes


def _is_missing(value: Any) -> bool:
    import pandas as pd

    return pd.api.types.is_scalar(value) and pd.isna(value)


def _format_date(value: Any) -> str:
    timestamp = parse_date(value)
    if timestamp.tzinfo:
        timestamp = timestamp.astimezone(UTC)
    elif timestamp.time() == time():
        return timestamp.date().isoformat()
    return timestamp.isoformat(" ")

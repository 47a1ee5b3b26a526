"""The conversion from any array or data frame to typed columns, for every estimator."""

from sharpfit.columns.coordinates import LATITUDE_LIMITS, LONGITUDE_LIMITS, check_degrees
from sharpfit.columns.encoder import NOT_PERIODIC, ColumnEncoder
from sharpfit.columns.frames import convert_to_pandas, count_rows
from sharpfit.columns.labels import (
    UNSEEN,
    encode_groups,
    encode_labels,
    find_levels,
    fold_label,
    normalize_label,
)
from sharpfit.columns.lookup import find_column_settings, find_columns
from sharpfit.columns.times import convert_from_days, convert_to_days

__all__ = [
    "LATITUDE_LIMITS",
    "LONGITUDE_LIMITS",
    "NOT_PERIODIC",
    "UNSEEN",
    "ColumnEncoder",
    "check_degrees",
    "convert_from_days",
    "convert_to_days",
    "convert_to_pandas",
    "count_rows",
    "encode_groups",
    "encode_labels",
    "find_column_settings",
    "find_columns",
    "find_levels",
    "fold_label",
    "normalize_label",
]

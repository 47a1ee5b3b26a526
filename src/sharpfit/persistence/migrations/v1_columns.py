"""Builds the column encoder that a model of format version 1 implies."""

from collections.abc import Sequence

import numpy as np

from sharpfit.persistence.records import Record


def make_encoder_record(
    estimator: Record,
    reader: Record | None = None,
    *,
    periods: np.ndarray | None = None,
    coordinates: Sequence[int] = (),
) -> Record:
    """Return the ColumnEncoder record for the record of a fitted version 1 estimator.

    `reader` is a SharpRegressor's TableReader record; without one, the encoder is numeric-only.
    In `periods`, both zero and infinity mean not periodic.
    """
    column_count = estimator.fields["n_features_in_"]
    names = estimator.fields.get("feature_names_in_")
    kinds = reader.fields["kinds"] if reader else ["number"] * column_count
    levels = [it.tolist() for it in reader.fields["levels"]] if reader else [()] * column_count
    periods = np.zeros(column_count) if periods is None else np.asarray(periods, np.float64)
    fields = {
        "names": None if names is None else tuple(names),
        "kinds": tuple(kinds),
        "levels": tuple(map(tuple, levels)),
        "time_zones": (None,) * column_count,
        "periods": np.where(np.isinf(periods), 0.0, periods),
        "coordinates": tuple(coordinates),
        "numeric_only": reader is None,
    }
    return Record("ColumnEncoder", fields)

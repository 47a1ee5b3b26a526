"""The record types of maps."""

import numpy as np

from sharpfit.persistence.field_types import (
    BOOLEAN,
    INTEGER,
    MATRIX,
    NONE,
    NUMBER,
    TEXT,
    VECTOR,
    Schema,
    array_of,
    record_of,
    sequence_of,
)

SCHEMAS = {
    "Georeference": Schema(
        "sharpfit.columns.georeference:Georeference",
        {
            "columns": sequence_of(INTEGER),
            "crs": TEXT | NONE,
            "typical_row": VECTOR | NONE,
            "areas": record_of("Areas") | NONE,
            "layout": MATRIX | NONE,
        },
    ),
    "Barriers": Schema(
        "sharpfit.regression.sharp.spatial.barriers:Barriers",
        {
            "segments": MATRIX,
            "columns": sequence_of(INTEGER),
            "center": NUMBER | NONE,
            "extra_neighbor_count": INTEGER,
        },
    ),
    "Visibility": Schema(
        "sharpfit.regression.sharp.spatial.barriers:Visibility",
        {"barriers": record_of("Barriers"), "locations": MATRIX},
    ),
    "Areas": Schema(
        "sharpfit.columns.georeference:Areas",
        {"wkb": array_of(np.uint8), "points": MATRIX, "is_geographic": BOOLEAN},
    ),
}

"""The record types of typed columns."""

from sharpfit.persistence.field_types import (
    BOOLEAN,
    INTEGER,
    NONE,
    TEXT,
    VECTOR,
    Schema,
    record_of,
    sequence_of,
)

SCHEMAS = {
    "ColumnEncoder": Schema(
        "sharpfit.columns.encoder:ColumnEncoder",
        {
            "names": sequence_of(TEXT | INTEGER) | NONE,
            "kinds": sequence_of(TEXT),
            "levels": sequence_of(sequence_of(TEXT)),
            "time_zones": sequence_of(TEXT | NONE),
            "periods": VECTOR,
            "coordinates": sequence_of(INTEGER),
            "numeric_only": BOOLEAN,
            "georeference": record_of("Georeference") | NONE,
        },
        optional=("georeference",),
    )
}

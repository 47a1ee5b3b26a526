"""Migrations from format version 1 for the density estimators."""

from collections.abc import Callable

from sharpfit.persistence.migrations.v1_columns import make_encoder_record
from sharpfit.persistence.records import Record


def _migrate_estimator(record: Record) -> Record:
    # Without `density_`, the schema check reports the missing field.
    if isinstance(density := record.fields.get("density_"), Record):
        record.fields["encoder_"] = make_encoder_record(record, periods=density.fields["periods"])
    return record


def _migrate_density(record: Record) -> Record:
    """Version 1 has no power tails, and keeps point masses as Gaussians among its `atoms`."""
    record.fields |= {
        "integer_steps": (),
        "discrete_columns": (),
        "boxes": None,
        "power_tails": (),
        "histograms": (),
    }
    return record


_ESTIMATORS = ("SharpDensity", "FixedBandwidthKDE", "StandardKDE", "VariableKDE")
MIGRATIONS: dict[str, Callable[[Record], Record]] = {
    **dict.fromkeys(_ESTIMATORS, _migrate_estimator),
    "Density": _migrate_density,
}

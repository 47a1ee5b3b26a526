"""Migrations from format version 1 for KNNFusedLasso and RadiusFusedLasso."""

from dataclasses import replace

from sharpfit.persistence.migrations.v1_columns import make_encoder_record
from sharpfit.persistence.records import Record


def _upgrade_estimator(estimator: Record) -> Record:
    """Version 1 read every column as numbers, and had only the squared error.

    Precomputed distances have no encoder.
    """
    locations = estimator.fields["model_"].fields["places"]
    encoder = None
    if locations.type_name == "Coordinates":
        space = locations.fields["space"].fields
        coordinates = (0, 1) if space["metric"] == "haversine" else ()
        encoder = make_encoder_record(estimator, periods=space["period"], coordinates=coordinates)
    added = {
        "encoder_": encoder,
        "delta_": None,
        "loss_path_": estimator.fields["mse_path_"],
        "cv_loss_": estimator.fields["cv_mse_"],
    }
    return replace(estimator, fields=estimator.fields | added)


MIGRATIONS = {"KNNFusedLasso": _upgrade_estimator, "RadiusFusedLasso": _upgrade_estimator}

"""Migrations from format version 1 for GroupedModel."""

from sharpfit.persistence.records import Record


def _add_weights_and_names(record: Record) -> Record:
    fields = record.fields
    names = fields.get("feature_names_in_")
    fields["_column_names"] = None if names is None else tuple(names)
    fields["group_weights_"] = dict(fields["group_sizes_"])
    return record


MIGRATIONS = {"GroupedModel": _add_weights_and_names}

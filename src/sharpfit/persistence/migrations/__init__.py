"""Upgrades the records of an earlier format version to the current one.

A migration maps one record to its form in the next version. It runs after the records inside it
have been migrated. It must not import an estimator's constants: what an old file implies is
written out in the migration.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sharpfit.persistence.migrations import v1_density, v1_graph, v1_grouped, v1_sharp
from sharpfit.persistence.records import Record, transform_records

type Migrations = Mapping[str, Callable[[Record], Record]]

#: For each earlier version, the migrations to the next one by record type.
MIGRATIONS: dict[int, Migrations] = {
    1: v1_density.MIGRATIONS | v1_graph.MIGRATIONS | v1_grouped.MIGRATIONS | v1_sharp.MIGRATIONS,
}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate_records(value: Any, version: int) -> Any:
    """Upgrade every record in `value` from the format `version` to the current one."""
    for source_version in range(version, FORMAT_VERSION):
        value = transform_records(partial(_migrate_record, MIGRATIONS[source_version]), value)
    return value


def _migrate_record(migrations: Migrations, record: Record) -> Record:
    # An unfitted template, such as the `estimator` of a GroupedModel, has no fields to migrate.
    if record.fields and record.type_name in migrations:
        return migrations[record.type_name](record)
    return record

"""The option --given of `density` and `sample`, which conditions a density on some columns."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sharpfit.cli.options import parse_number, split_assignments
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.cli.schema.selection import find_model_column
from sharpfit.columns import convert_to_days


def parse_given(entries: Iterable[str], columns: ModelColumns) -> dict[str, float]:
    """Parse entries such as "area=80" or "day=2024-06-01"."""
    usage = "--given takes a column and its value, as area=80"
    values = {}
    for reference, text in split_assignments(entries, usage).items():
        name = find_model_column(reference, columns.kinds, "--given")
        if name in values:
            raise ValueError(f"{usage}; got two values for {name!r}.")
        if columns.kinds[name] in ("date", "days"):
            try:
                (values[name],) = convert_to_days([text], "date", columns.time_zones.get(name))
            except ValueError as error:
                raise ValueError(f"In --given, {error}.") from None
        else:
            values[name] = parse_number(text, usage)
    if len(values) == len(columns.kinds):
        raise ValueError(f"--given must leave a column without a value; got {', '.join(values)}.")
    return values


def condition_model(
    model: Any, columns: ModelColumns, values: dict[str, float]
) -> tuple[Any, ModelColumns]:
    """Return the conditional density, and the columns that it reads."""
    names = list(columns.kinds)
    kinds = {name: kind for name, kind in columns.kinds.items() if name not in values}
    coordinates = columns.coordinates if set(columns.coordinates) <= set(kinds) else []
    references = model.encoder_.names or range(len(names))
    model = model.conditional({references[names.index(name)]: values[name] for name in values})
    return model, replace(columns, kinds=kinds, required=list(kinds), coordinates=coordinates)

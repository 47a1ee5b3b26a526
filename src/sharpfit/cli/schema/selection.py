"""Resolves the column names in options, and selects columns when no option names any."""

import re
from collections.abc import Collection, Iterable, Mapping

import pyarrow.compute as pc

from sharpfit.cli.options import parse_number, split_assignments
from sharpfit.cli.results.messages import print_note
from sharpfit.tables.geometry import find_geometry
from sharpfit.tables.limits import MAX_DEFAULT_COLUMNS, MAX_LABEL_BYTES
from sharpfit.tables.parsing.columns import MAX_LABEL_COUNT, Kind, infer_kind
from sharpfit.tables.table import Table, normalize_name

_IDENTIFIER_NAME = re.compile(
    r"(?i:id|index|.*[ _]id|row[ _.]?(?:names?|num|number|no|nr|id|index)|#|\.\.\.1|level_0"
    r"|unnamed: \d+|__index_level_\d+__)|.*[a-z]I[dD]|"
)
_RESULT_NAME = re.compile(
    r"(fitted|prediction|region|trend|jump|lower|upper|outside)(_\d+)?"
    r"|(quantile|exceed|part|probability)_.+",
    re.IGNORECASE,
)


def resolve_names(table: Table, names: Iterable[str | None]) -> list[str]:
    """Return the table's spelling of each name that is not None."""
    return [table.names[table.find_column(name)] for name in names if name is not None]


def resolve_name(table: Table, name: str | None) -> str | None:
    return None if name is None else table.names[table.find_column(name)]


def find_model_column(name: str, model_names: Collection[str], option: str) -> str:
    """Return the model's spelling of the column `name` of `option`."""
    if name in model_names:
        return name
    for candidate in model_names:
        if normalize_name(candidate) == normalize_name(name):
            return candidate
    raise ValueError(f"{option} names {name!r}; the model's columns are {', '.join(model_names)}.")


def check_roles_are_disjoint(names_by_option: dict[str, list[str]]) -> None:
    options_by_name: dict[str, str] = {}
    for option, names in names_by_option.items():
        for name in names:
            if (other := options_by_name.get(name)) is not None:
                location = "twice in" if other == option else f"in both {other} and"
                raise ValueError(f"The column {name!r} is named {location} {option}.")
            options_by_name[name] = option


def check_columns_are_used(
    names_by_option: Mapping[str, Iterable[str]], used_names: Collection[str], used_option: str
) -> None:
    """Raise a ValueError if an option describes a column that `used_option` does not name."""
    for option, names in names_by_option.items():
        if unused := [name for name in names if name not in used_names]:
            raise ValueError(f"{option} names {unused[0]!r}, so add that column to {used_option}.")


def parse_periods(table: Table, entries: Iterable[str]) -> dict[str, float]:
    """Parse the entries of --periodic, such as "hour=24"."""
    usage = "--periodic takes a column and its positive period, as hour=24"
    texts = split_assignments(entries, usage)
    periods = [parse_number(text, usage, low=0) for text in texts.values()]
    return dict(zip(resolve_names(table, texts), periods, strict=True))


def parse_directions(table: Table, entries: Iterable[str]) -> dict[str, int]:
    """Parse the entries of --monotonic, such as "area=1"."""
    usage = "--monotonic takes a column and 1 or -1, as area=1"
    texts = split_assignments(entries, usage)
    if invalid := [text for text in texts.values() if text.strip() not in ("1", "+1", "-1")]:
        raise ValueError(f"{usage}; got {invalid[0]!r}.")
    return dict(zip(resolve_names(table, texts), map(int, texts.values()), strict=True))


def select_default_columns(
    table: Table, reserved_names: Collection[str], kinds: Collection[Kind], option: str
) -> list[str]:
    """Return the columns to use when `option` names none, and print why others are skipped."""
    if len(table.names) > MAX_DEFAULT_COLUMNS:
        raise ValueError(
            f"{table.source} has {len(table.names):,} columns, and at most "
            f"{MAX_DEFAULT_COLUMNS:,} are used by default. Name the columns with {option}."
        )
    keys = set(map(normalize_name, table.names))
    has_earlier_fit = bool(keys & {"fitted", "prediction"} and keys & {"region", "outside"})
    reserved = set(reserved_names)
    selected = []
    skipped = []
    for column, name in enumerate(table.names):
        if name not in reserved:
            if reason := _get_skip_reason(table, column, kinds, has_earlier_fit):
                skipped.append(f"{name!r} ({reason})")
            else:
                selected.append(name)
    if skipped:
        print_note(f"Not using {', '.join(skipped)}; {option} chooses the columns.")
    if not selected:
        raise ValueError(f"{table.source} has no column to use. Name some with {option}.")
    return selected


def _get_skip_reason(
    table: Table, column: int, kinds: Collection[Kind], has_earlier_fit: bool
) -> str | None:
    name = table.names[column]
    if _IDENTIFIER_NAME.fullmatch(name):
        return "it names rows"
    if (geometry := find_geometry(table)) and geometry.position == column:
        return "the geometry"
    if (has_earlier_fit and _RESULT_NAME.fullmatch(name)) or normalize_name(name) == "prediction":
        return "a result of an earlier fit"
    text = table.sample_text(column)
    if not len(text):
        return "empty"
    kind = infer_kind(table, column)
    if kind not in kinds:
        return "not numbers"
    if kind == "category" and pc.max(pc.binary_length(text)).as_py() > MAX_LABEL_BYTES:
        return "long text"
    if kind == "category" and len(pc.unique(text)) > max(MAX_LABEL_COUNT, 0.9 * len(text)):
        return "nearly every row differs"
    return None

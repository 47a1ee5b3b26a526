"""A command's output files: validated before the work, and written all or none."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from sharpfit._core.atomic import FileTransaction
from sharpfit.cli.options import RASTER_FORMATS, has_suffix
from sharpfit.cli.results.messages import Summary, print_note, print_summary
from sharpfit.cli.schema.map_columns import MapColumns
from sharpfit.tables.readers.content import STANDARD_STREAM
from sharpfit.tables.table import Table
from sharpfit.tables.writers.dispatch import get_table_format, write_table
from sharpfit.tables.writers.vector import VECTOR_FORMATS, write_vector_file
from sharpfit.tables.writers.workbook import check_workbook_rows

# The file extensions of the options that write something other than a table.
_EXTENSIONS = {
    "--model": (".npz",),
    "--plot": (".png", ".svg", ".pdf", ".html"),
    "--contours": VECTOR_FORMATS,
}


@dataclass
class Outputs:
    """The requested outputs, by option name, and the summary that is printed after them."""

    paths: dict[str, Path]
    _transaction: FileTransaction
    summary: Summary = field(default_factory=dict)
    #: What gives a table without geometry its points, in a vector format.
    map_columns: MapColumns | None = None

    @contextmanager
    def stage_file(self, option: str) -> Iterator[Path]:
        """Yield the path to write to, which is renamed once the whole command has succeeded."""
        path = self.paths[option]
        if path == STANDARD_STREAM:
            yield path
        else:
            with self._transaction.stage_file(path) as temporary_path:
                yield temporary_path

    def check_row_count(self, row_count: int) -> None:
        """Raise a ValueError if the format of --output cannot hold `row_count` rows."""
        if has_suffix(self.paths.get("--output"), (".xlsx",)):
            check_workbook_rows(row_count)

    def write_table(self, option: str, parts: Iterable[Table]) -> None:
        """Write the concatenation of `parts` to the file of `option`."""
        if has_suffix(path := self.paths[option], VECTOR_FORMATS):
            if self.map_columns:
                parts = map(self.map_columns.add_geometry, parts)
            notes = write_vector_file(parts, path, self._transaction)
        else:
            with self.stage_file(option) as temporary_path:
                notes = write_table(parts, path, temporary_path)
        for note in notes:
            print_note(note)


@contextmanager
def open_outputs(
    requested: Mapping[str, Path | None],
    inputs: Iterable[Path],
    as_json: bool,
    has_grid: bool = False,
) -> Iterator[Outputs]:
    """Yield the outputs. If the block succeeds, commit the files and print the summary."""
    paths = {option: path for option, path in requested.items() if path is not None}
    files = {option: path for option, path in paths.items() if path != STANDARD_STREAM}
    stdout_options = [option for option in paths if option not in files]
    if len(stdout_options) + as_json > 1:
        raise ValueError(
            "Only one of --json and the tables can go to standard output. "
            f"Give {stdout_options[0]} a file name."
        )
    for option, path in paths.items():
        _check_output_path(option, path, has_grid)
    for input_path in inputs:
        _check_input_is_preserved(input_path, files)
    if len({path.resolve() for path in files.values()}) < len(files):
        raise ValueError(f"{' and '.join(files)} must each name a different file.")
    with FileTransaction() as transaction:
        outputs = Outputs(paths, transaction)
        yield outputs
    outputs.summary["written"] = [str(path) for path in files.values()]
    print_summary(outputs.summary, as_json, sys.stderr if stdout_options else sys.stdout)


def _check_output_path(option: str, path: Path, has_grid: bool) -> None:
    if has_suffix(path, (*VECTOR_FORMATS, *RASTER_FORMATS, ".html")):
        import_module("sharpfit.geo")  # reports a missing extra before the work
    if option == "--output" and has_suffix(path, RASTER_FORMATS):
        if not has_grid:
            raise ValueError(f"{option} {path} is a raster; it needs --grid in predict or density.")
    elif option not in _EXTENSIONS:
        get_table_format(path)
    elif path.suffix.lower() not in _EXTENSIONS[option]:
        raise ValueError(f"{option} {path} must end in {' or '.join(_EXTENSIONS[option])}.")
    if path == STANDARD_STREAM:
        return
    directory = path.resolve().parent
    if not directory.is_dir():
        raise ValueError(f"{option} {path}: there is no directory {path.parent}.")
    if path.exists() and not path.is_file():
        raise ValueError(f"{option} {path} exists and is not a file.")
    if not all(os.access(entry, os.W_OK) for entry in (directory, path) if entry.exists()):
        raise ValueError(f"{option} {path} is read-only, or its directory is.")


def _check_input_is_preserved(input_path: Path, files: Mapping[str, Path]) -> None:
    try:
        input_stat = os.fstat(0) if input_path == STANDARD_STREAM else input_path.stat()
    except OSError:
        return  # the reader reports this error
    for option, path in files.items():
        if path.exists() and os.path.samestat(input_stat, path.stat()):
            raise ValueError(f"{option} {path} would overwrite the input. Choose another name.")
        if input_path != STANDARD_STREAM and input_path.resolve() in path.resolve().parents:
            raise ValueError(f"{option} {path} lies inside the input. Choose another directory.")

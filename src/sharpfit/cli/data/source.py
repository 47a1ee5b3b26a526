"""Opens a command's input, with the threads, cluster and progress bars that its options set."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from sharpfit._core import progress
from sharpfit.cli.data.directory import ClusterSource
from sharpfit.cli.options import InputOptions
from sharpfit.cli.results.messages import print_note
from sharpfit.tables.readers.content import STANDARD_STREAM
from sharpfit.tables.readers.dispatch import read_table
from sharpfit.tables.table import Table

_CONNECT_TIMEOUT_SECONDS = 10


@dataclass
class LocalSource:
    """A table in this process, with the interface of a `ClusterSource` that has one file."""

    preview: Table
    client: Any

    def __len__(self) -> int:
        return len(self.preview)

    def map[Result](self, function: Callable[[Table], Result]) -> Iterator[Result]:
        yield function(self.preview)


type Source = LocalSource | ClusterSource


@contextmanager
def open_source(
    path: Path,
    requested_columns: Sequence[str | None],
    options: InputOptions,
    read_all_columns: bool = True,
    known_labels: Sequence[str] = (),
) -> Iterator[Source]:
    """Open `path`, with the arguments of `read_table`."""
    names = [name for name in requested_columns if name]
    with ExitStack() as stack:
        if options.threads is not None:
            stack.enter_context(threadpool_limits(options.threads))
            stack.callback(pa.set_cpu_count, pa.cpu_count())
            pa.set_cpu_count(options.threads)
        client = stack.enter_context(_connect(options.scheduler)) if options.scheduler else None
        stack.enter_context(progress.show_progress(sys.stderr.isatty()))
        source: Source
        if client is not None and path.is_dir():
            projection = None if read_all_columns else names
            source = ClusterSource(path, options.reading, projection, client)
        else:
            if path == STANDARD_STREAM and sys.stdin.isatty():
                print_note("Reading the table from the keyboard; end it with Ctrl-D.")
            table = read_table(path, names, options.reading, read_all_columns, known_labels)
            source = LocalSource(table, client)
        for note in source.preview.notes:
            print_note(note)
        for entry in (*options.reading.missing, *options.reading.types):
            if name := entry.rpartition("=")[0]:
                source.preview.find_column(name)  # rejects a misspelt name
        yield source


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
    except ImportError:
        raise ValueError(
            '--scheduler needs Dask. In sharpfit\'s directory, run: pip install ".[dask]"'
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        if not client.nthreads():
            print_note(f"Waiting for a worker to join {address}.")
        try:
            yield client
        except (KilledWorker, FutureCancelledError, ModuleNotFoundError) as error:
            raise ValueError(f"The cluster could not finish the work: {error}") from None

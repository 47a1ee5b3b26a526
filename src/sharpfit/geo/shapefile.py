"""The files of a Shapefile, and its limits, which GDAL would meet by changing the data."""

import errno
import struct
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sharpfit.tables.cells import is_binary, is_text
from sharpfit.tables.table import normalize_name

# The files of a Shapefile, with the spatial indices that a GIS adds.
_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx")

_HEADER_BYTES = 28  # hold the sizes that a file states
_MAX_FIELDS = 255
_MAX_NAME_BYTES = 10
_MAX_TEXT_BYTES = 254
# A number has 24 characters and 15 decimals. Within these, a column keeps six significant digits.
_MAGNITUDE_LIMITS = (1e-9, 1e23)


def encode_files(write_dataset: Callable[[Path], None], path: Path) -> dict[Path, bytes | None]:
    """Return the content of each file of the Shapefile `path`, or None if it must not exist."""
    with TemporaryDirectory() as directory:
        write_dataset(layer := Path(directory, "layer.shp"))
        contents = {file.suffix: file.read_bytes() for file in Path(directory).iterdir()}
        # GDAL does not report every failed write.
        if not all(contents.values()) or _find_defect(layer):
            raise OSError(errno.ENOSPC, "the temporary directory is full", str(path))
    convert_case = str.upper if path.suffix.isupper() else str.lower
    return {
        path if suffix == ".shp" else path.with_suffix(convert_case(suffix)): contents.get(suffix)
        for suffix in _SUFFIXES
    }


def check_files(path: Path, source: str) -> None:
    """Raise a ValueError if the Shapefile `path` is incomplete. GDAL would read a part of it."""
    if defect := _find_defect(path):
        raise ValueError(f"{source} is a Shapefile, but {defect}.")


def _find_defect(path: Path) -> str | None:
    """Compare the sizes of the files with those that their headers state."""
    sizes = {}
    for suffix in (".dbf", ".shx", ".shp"):
        candidates = (path.with_suffix(suffix), path.with_suffix(suffix.upper()))
        if (file := next(filter(Path.exists, candidates), None)) is None:
            return f"its {suffix} file is not beside it"
        with file.open("rb") as stream:
            header = stream.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\xff")
        sizes[suffix] = 2 * int.from_bytes(header[24:28])
        if suffix == ".dbf":
            row_count, header_size, row_size = struct.unpack_from("<IHH", header, 4)
            sizes[suffix] = header_size + row_count * row_size
        if (size := file.stat().st_size) < sizes[suffix]:
            return f"its {suffix} file is truncated at {size:,} bytes"
    # The index has a header of 100 bytes, and 8 bytes for each shape.
    if (shape_count := (sizes[".shx"] - 100) // 8) != row_count:
        return f"it has {shape_count:,} shapes and its .dbf file has {row_count:,} rows"
    return None


def shorten_names(names: list[str]) -> list[str]:
    """Return distinct field names. The last words are kept if they fit, as in quanti_0.9."""
    keys = {normalize_name(name) for name in names if len(name.encode()) <= _MAX_NAME_BYTES}
    results = []
    for name in names:
        candidate = name
        if len(name.encode()) > _MAX_NAME_BYTES:
            tail = name.encode()[1 - _MAX_NAME_BYTES :].decode(errors="ignore")
            suffix = "".join(tail.partition("_")[1:])
            number = 1
            while normalize_name(candidate := _truncate_name(name, suffix)) in keys:
                number += 1
                suffix = f"_{number}"
            keys.add(normalize_name(candidate))
        results.append(candidate)
    return results


def _truncate_name(name: str, suffix: str) -> str:
    return name.encode()[: _MAX_NAME_BYTES - len(suffix.encode())].decode(errors="ignore") + suffix


def check_cells(cells: pa.Table, path: Path) -> None:
    """Raise a ValueError if a Shapefile would lose some of `cells`."""
    problems = [f"more than {_MAX_FIELDS} columns"] * (cells.num_columns > _MAX_FIELDS)
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        if pa.types.is_floating(column.type):
            magnitude = np.fmax.reduce(np.abs(column.to_numpy()), initial=0)
            if magnitude and not _MAGNITUDE_LIMITS[0] <= magnitude < _MAGNITUDE_LIMITS[1]:
                problems.append(f"the numbers of {name!r}, the largest of which is {magnitude:g}")
        elif is_binary(column):
            problems.append(f"the bytes of {name!r}")
        elif is_text(column):
            length = pc.max(pc.binary_length(column)).as_py() or 0
            if length > _MAX_TEXT_BYTES:
                problems.append(f"text of more than {_MAX_TEXT_BYTES} bytes, as {name!r} has")
    if problems:
        raise ValueError(f"{path.name}: a Shapefile cannot hold {problems[0]}. Write a .gpkg file.")

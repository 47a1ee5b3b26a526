"""Reads the bytes of a file or of standard input, and decompresses them."""

import io
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from compression import bz2, gzip, lzma, zstd
from pathlib import Path
from typing import IO, Any, NamedTuple

from sharpfit.tables.limits import check_expanded_size, check_read_memory


class Codec(NamedTuple):
    signature: bytes  # a regular expression for the first bytes
    open: Callable[..., Any]
    write_options: dict[str, int]


STANDARD_STREAM = Path("-")
ZIP_SIGNATURE = b"PK\x03\x04"
CODECS = {
    ".gz": Codec(rb"\x1f\x8b", gzip.open, {"compresslevel": 1}),
    ".bz2": Codec(rb"BZh\d1AY&SY", bz2.open, {}),
    ".xz": Codec(rb"\xfd7zXZ", lzma.open, {"preset": 1}),
    ".zst": Codec(rb"\x28\xb5\x2f\xfd", zstd.open, {}),
}
_DECOMPRESSION_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    lzma.LZMAError,
    zlib.error,
    zstd.ZstdError,
    zipfile.BadZipFile,
)
_SHAPEFILE_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_MEMORY_PER_BYTE = 5
_CHUNK_BYTES = 2**24


def read_content(path: Path, source: str) -> bytes:
    """Return the content of `path`, decompressed unless it is a workbook or a Shapefile."""
    if path == STANDARD_STREAM:
        content = _read_stream(sys.stdin.buffer, source)
    else:
        check_read_memory(path.stat().st_size * _MEMORY_PER_BYTE, source)
        content = path.read_bytes()
    try:
        for codec in CODECS.values():
            if re.match(codec.signature, content):
                return _read_stream(codec.open(io.BytesIO(content)), source, len(content))
        return _extract_zip(content, source) if content.startswith(ZIP_SIGNATURE) else content
    except _DECOMPRESSION_ERRORS as error:
        raise ValueError(f"{source} is damaged, truncated or encrypted: {error}") from None


def list_shapefile_members(archive: zipfile.ZipFile) -> list[str]:
    """Return the files of the Shapefiles in `archive`, or [] if it has none."""
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    if not any(name.lower().endswith(".shp") for name in names):
        return []
    return [name for name in names if name.lower().endswith(_SHAPEFILE_SUFFIXES)]


def _read_stream(stream: IO[bytes], source: str, compressed_bytes: int | None = None) -> bytes:
    content = io.BytesIO()
    while content.write(stream.read(_CHUNK_BYTES)):
        check_expanded_size(content.tell(), compressed_bytes or content.tell(), source)
        check_read_memory(content.tell() * _MEMORY_PER_BYTE, source)
    return content.getvalue()


def _extract_zip(content: bytes, source: str) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(content))
    expanded_bytes = sum(member.file_size for member in archive.infolist())
    check_expanded_size(expanded_bytes, len(content), source)
    check_read_memory(expanded_bytes * _MEMORY_PER_BYTE, source)
    names = [name for name in archive.namelist() if not re.match(r"__MACOSX/|.*/$", name)]
    if {"[Content_Types].xml", "mimetype"}.intersection(names) or list_shapefile_members(archive):
        return content
    if len(names) != 1:
        raise ValueError(f"{source} holds {len(names)} files. Extract it and name one.")
    return archive.read(names[0])

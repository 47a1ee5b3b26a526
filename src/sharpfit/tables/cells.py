"""Vectorised operations on a column of cells."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SAMPLE_SIZE = 1000  # cells from which a column's kind is inferred
PROBE_SIZE = 50  # cells on which a fast path is tried first
MISSING_SPELLINGS = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)"),
    *("none", "nil", "missing", "\\n", "?", ".", "..", "-", "--", "---", "\u2013", "\u2014"),
)
_MISSING_CELLS = pa.array(MISSING_SPELLINGS)
_NULL_TEXT = pa.scalar(None, pa.string())


def is_text(cells: pa.ChunkedArray) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def unwrap_extension(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return cells of an extension type, such as GeoArrow's WKB, as their storage type."""
    is_extension = isinstance(cells.type, pa.BaseExtensionType)
    return cells.cast(cells.type.storage_type) if is_extension else cells


def is_binary(cells: pa.ChunkedArray) -> bool:
    return cells.type in (pa.binary(), pa.large_binary())


def cast_to_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Format typed cells: whole seconds without a fraction, and durations as 30:15:00."""
    if isinstance(cells.type, pa.ExtensionType) and cells.type.extension_name == "pandas.period":
        cells = pa.chunked_array([cells.to_pandas().dt.start_time])
    if pa.types.is_duration(cells.type):
        microseconds = cells.cast(pa.duration("us"), safe=False).cast(pa.int64()).to_pylist()
        return pa.chunked_array([list(map(_format_duration, microseconds))], pa.string())
    with suppress(pa.ArrowInvalid):
        if pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.timestamp("s", cells.type.tz))
        elif pa.types.is_time(cells.type):
            cells = cells.cast(pa.time32("s"))
    try:
        return cells.cast(pa.string())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:  # lists, structs and binary data
        texts = [None if cell is None else str(cell) for cell in cells.to_pylist()]
        return pa.chunked_array([texts], pa.string())


def _format_duration(microseconds: int | None) -> str | None:
    if microseconds is None:
        return None
    minutes, rest = divmod(abs(microseconds), 60_000_000)
    text = f"{'-' * (microseconds < 0)}{minutes // 60}:{minutes % 60:02}:{rest / 1e6:09.6f}"
    return text.rstrip("0").removesuffix(".")


def clean_text(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim whitespace, and replace each spelling of a missing value with null."""
    trimmed = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(trimmed), _MISSING_CELLS), _NULL_TEXT, trimmed)


def mask_codes(cells: pa.ChunkedArray, codes: list[str]) -> pa.ChunkedArray:
    """Replace the cells whose text is among `codes` with null."""
    if not codes:
        return cells
    is_code = pc.is_in(pc.utf8_trim_whitespace(cast_to_text(cells)), pa.array(codes))
    return cells.take(pa.array(np.arange(len(cells)), mask=is_code.to_numpy()))


def take_sample(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return at most `SAMPLE_SIZE` evenly spaced non-null cells."""
    cells = cells.drop_null()
    return cells.take(get_sample_indices(len(cells))) if len(cells) > SAMPLE_SIZE else cells


def get_sample_indices(cell_count: int) -> np.ndarray:
    return np.linspace(0, cell_count - 1, min(cell_count, SAMPLE_SIZE), dtype=np.int64)


def map_distinct(
    cells: pa.ChunkedArray, function: Callable[[pa.Array], pa.Array]
) -> pa.ChunkedArray:
    """Apply the element-wise `function`, computing it once for each distinct cell."""
    encoded = cells.combine_chunks().dictionary_encode()
    return pa.chunked_array([function(encoded.dictionary).take(encoded.indices)])


def try_cast(text: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray | None:
    """Cast `text`, or return None if a cell is not in Arrow's format for `data_type`."""
    try:
        text[:PROBE_SIZE].cast(data_type)  # a failing cast of the whole column is slow
        return text.cast(data_type)
    except pa.ArrowInvalid:
        return None


def replace_pattern(text: pa.ChunkedArray, pattern: str, replacement: str) -> pa.ChunkedArray:
    """Replace `pattern`. Searching costs a tenth of replacing, so it runs first."""
    if not match_pattern(text, pattern).any():
        return text
    return pc.replace_substring_regex(text, pattern, replacement)


def match_pattern(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy()


def all_match(text: pa.ChunkedArray, pattern: str) -> bool:
    """Return whether every non-null cell matches. A prefix is tested first, to fail early."""
    parts = [text[:SAMPLE_SIZE], text] if len(text) > SAMPLE_SIZE else [text]
    return all(match_pattern(part, pattern).sum() == len(part) - part.null_count for part in parts)


def may_contain(text: pa.ChunkedArray, characters: bytes) -> bool:
    """Return False if no cell has any of `characters`. Much faster than a regular expression."""
    buffers = (bytes(chunk.buffers()[2] or b"") for chunk in text.chunks)
    return any(character in data for data in buffers for character in characters)


def replace_byte(text: pa.ChunkedArray, old: bytes, new: bytes) -> pa.ChunkedArray:
    """Replace one ASCII character with another, reusing the offsets of `text`."""
    chunks = []
    for chunk in text.chunks:
        validity, offsets, data = chunk.buffers()
        codes = np.frombuffer(data or b"", np.uint8)
        # Vectorised, which bytes.replace is not.
        replaced = pa.py_buffer(codes ^ (codes == ord(old)) * np.uint8(ord(old) ^ ord(new)))
        buffers = [validity, offsets, replaced]
        chunks.append(pa.Array.from_buffers(pa.string(), len(chunk), buffers, offset=chunk.offset))
    return pa.chunked_array(chunks, pa.string())

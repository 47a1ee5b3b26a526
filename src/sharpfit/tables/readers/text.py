"""Converts the bytes of a text file to UTF-8."""

import codecs
from typing import NamedTuple

import charset_normalizer
import numpy as np

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


class DecodedText(NamedTuple):
    content: bytes  # in UTF-8, without a byte-order mark
    was_converted: bool  # from another encoding, or by removing a byte-order mark
    notes: tuple[str, ...]


def decode_text(content: bytes, source: str, encoding: str | None) -> DecodedText:
    """Decode `content` as `encoding`, or by default as the first of `_ENCODINGS` that fits."""
    try:
        candidates = [codecs.lookup(encoding).name] if encoding else _ENCODINGS
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not an encoding that Python knows.") from None
    # With no text to rate, the library returns the first candidate that decodes all the bytes.
    match = charset_normalizer.from_bytes(
        content, 1, 1, np.inf, cp_isolation=candidates, preemptive_behaviour=False
    ).best()
    is_guess = match is not None and match.encoding == "cp1252" and not encoding
    if match is None or "\0" in str(match)[:4] or (is_guess and _is_damaged_utf8(content)):
        try:
            content.decode(encoding or "utf-8")
            location = ""
        except UnicodeDecodeError as error:
            line = len(content[: error.start + 1].splitlines())
            location = f" (line {line}, byte {error.start + 1:,} is {content[error.start]:#04x})"
        raise ValueError(
            f"{source} is not a workbook, Parquet or valid {encoding or 'UTF-8'} text{location}. "
            "Correct the file, or name its encoding with --encoding."
        )
    if match.encoding == "utf_8" and not match.bom:
        return DecodedText(content, False, ())
    note = f"{source} is read as Windows-1252 (--encoding names another encoding)."
    return DecodedText(str(match).encode(), True, (note,) if is_guess else ())


def _is_damaged_utf8(content: bytes) -> bool:
    """Return whether valid multi-byte characters are at least as many as invalid sequences."""
    text = content.decode(errors="replace")
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd")

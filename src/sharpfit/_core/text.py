"""Formats users' values for messages and labels."""

import re

# Control characters, the marks that reverse the writing direction, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: object, keep: str = "") -> str:
    """Return `text` with each control character, except those in `keep`, as an escape code."""
    return _UNPRINTABLE.sub(
        lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], str(text)
    )


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

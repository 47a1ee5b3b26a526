"""The size limits of an input, which docs/files.md states."""

from sharpfit._core.memory import check_memory

MAX_COLUMNS = 100_000
MAX_DEFAULT_COLUMNS = 5_000  # that a command uses when no option names any
MAX_ROW_BYTES = 2**26
MAX_LABEL_BYTES = 2_000
# Compressed input may expand to the larger of these two sizes.
_MAX_EXPANDED_BYTES = 250_000_000
_MAX_EXPANSION_RATIO = 200


def check_column_count(column_count: int, source: str) -> None:
    if column_count > MAX_COLUMNS:
        raise ValueError(f"{source} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}.")


def check_expanded_size(expanded_bytes: float, file_bytes: int, source: str) -> None:
    if expanded_bytes > max(_MAX_EXPANDED_BYTES, _MAX_EXPANSION_RATIO * file_bytes):
        raise ValueError(
            f"{source} expands from {file_bytes / 1e6:,.2f} MB to at least "
            f"{expanded_bytes / 1e6:,.0f} MB; past {_MAX_EXPANDED_BYTES / 1e6:.0f} MB the limit is "
            f"{_MAX_EXPANSION_RATIO} times the file's size. Save it as an uncompressed CSV file."
        )


def check_read_memory(required_bytes: float, source: str) -> None:
    remedy = "Split it into a directory of Parquet files and use --scheduler."
    check_memory(required_bytes, f"Reading {source}", remedy)

import pytest

from sharpfit.tables.options import ReadOptions
from sharpfit.tables.readers.dispatch import read_table


@pytest.fixture
def read_content(tmp_path):
    """Reads text or bytes as if they were a user's file."""

    def read_content(content, requested_columns=(), **options):
        path = tmp_path / "input.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, requested_columns, ReadOptions(**options))

    return read_content

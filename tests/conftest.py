from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def data_path():
    """Return a function from a data set's name to its path, which skips if the file is absent."""

    def find_path(name):
        path = DATA_DIRECTORY / f"{name}.csv"
        if not path.exists():
            pytest.skip(f"{path.name} is not available")
        return path

    return find_path


@pytest.fixture
def real_data(data_path):
    return lambda name: pd.read_csv(data_path(name))

"""Models that released versions saved still load and give the recorded results."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sharpfit import storage
from sharpfit.cli.app import run
from tests.models.write import compute_answers, compute_details

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "models"
COMMAND_PATHS = sorted(FIXTURE_DIRECTORY.glob("v*/command_*.npz"))
LIBRARY_PATHS = sorted(set(FIXTURE_DIRECTORY.glob("v*/*.npz")) - set(COMMAND_PATHS))


def get_fixture_id(path):
    return f"{path.parent.name}-{path.stem}"


@pytest.mark.parametrize("path", LIBRARY_PATHS, ids=get_fixture_id)
def test_fixture_gives_its_recorded_results(path, tmp_path):
    model, metadata = storage.load_with_metadata(path)
    storage.save(model, tmp_path / "migrated.npz")
    X = pd.DataFrame(metadata["rows"])
    X = X.astype({"day": "M8[s]"}) if "day" in X else X
    for loaded in (model, storage.load(tmp_path / "migrated.npz")):
        np.testing.assert_allclose(compute_answers(loaded, X), metadata["answers"], rtol=1e-6)
        details = compute_details(loaded, X)
        for name, expected in metadata.get("details", {}).items():
            if isinstance(expected[0], str):
                assert details[name] == expected
            else:
                np.testing.assert_allclose(details[name], expected, 1e-6, 1e-9, err_msg=name)


@pytest.mark.parametrize("path", COMMAND_PATHS, ids=get_fixture_id)
def test_command_fixture_gives_its_recorded_results(path, tmp_path):
    rows_path = path.with_name("command_rows.parquet")
    assert run(["predict", str(path), str(rows_path), "--output", str(tmp_path / "out.csv")]) == 0
    expected = pd.read_csv(path.with_name(f"{path.stem}_expected.csv"))
    results = expected.columns.difference(pd.read_parquet(rows_path).columns)
    assert len(results) > 0
    actual = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(actual[results], expected[results], rtol=1e-6)

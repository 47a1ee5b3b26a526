import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sharpfit.cli.app import run


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def summary(self):
        return json.loads(self.stdout)

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.stdout))


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty directory, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, exit_code=0):
        capsys.readouterr()
        result = CommandResult(
            run(line.split() if isinstance(line, str) else line), *capsys.readouterr()
        )
        assert result.exit_code == exit_code, result.stderr
        return result

    return run_command


@pytest.fixture
def run_failing_command(run_command):
    """The message of a command that must fail, and leave no file behind."""

    def run_failing_command(line, exit_code=1):
        before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        result = run_command(line, exit_code)
        assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
        assert not result.stdout
        return result.stderr

    return run_failing_command


@pytest.fixture
def sales(run_command):
    """sales.csv: the price is 10, or 20 north of latitude 50, plus a tenth of the area."""
    rng = np.random.default_rng(0)
    count = 300
    frame = pd.DataFrame(
        {
            "id": [f"{row:05}" for row in range(count)],
            "lat": rng.uniform(49, 51, count).round(4),
            "lon": rng.uniform(9, 11, count).round(4),
            "area": rng.integers(20, 60, count),
            "town": rng.choice(["Lyon", "Graz"], count),
        }
    )
    true_price = 10 + 10 * (frame["lat"] > 50) + frame["area"] / 10
    frame["price"] = (true_price + rng.normal(0, 0.5, count)).round(2)
    frame.to_csv("sales.csv", index=False)
    return frame

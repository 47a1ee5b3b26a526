"""The regression problems: real tables, real maps and the paper's scenarios."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measure import real_data
from sharpfit.datasets import make_scenario


class Task(NamedTuple):
    file: str
    target: str
    #: The columns to use, or with `features=None` those to leave out.
    features: list | None = None
    left_out: tuple = ()
    on_a_map: bool = False

    @property
    def settings(self):
        """What a user would tell `SharpRegressor` about the columns."""
        return {"coordinates": DEGREES} if self.on_a_map else {}

    def columns(self, table):
        return table[self.features or table.columns.drop([self.target, *self.left_out])]


DEGREES = ["latitude", "longitude"]

TABLES = {
    "Airfoil": Task("airfoil", "sound_pressure"),
    "Power plant": Task("power_plant", "PE"),
    "Abalone": Task("abalone", "rings"),
    "Bike": Task("bike_hourly", "cnt", left_out=("instant", "dteday", "casual", "registered")),
    "Chicago": Task("chicago_nmmaps", "death", ["temp", "dptp", "pm10", "o3", "doy"]),
    "California": Task("california_housing", "median_house_value"),
}
MAPS = {
    "California": Task("california_housing", "median_house_value", DEGREES, on_a_map=True),
    "King County": Task("king_county_houses", "price", DEGREES, on_a_map=True),
    "Lucas County": Task("lucas_county_houses", "price", ["x", "y"]),
    "Earthquakes": Task("earthquakes_global", "depth", DEGREES, on_a_map=True),
    "Meuse": Task("meuse", "zinc", ["x", "y"]),
}
SCENARIOS = [(1, 2), (2, 2), (3, 2), (3, 10), (3, 25), (4, 2), (4, 10), (4, 25)]


def real_split(task, seed):
    """Training rows and target, then test rows and target; or None without the data."""
    table = real_data(task.file)
    if table is None:
        return None
    table = table.sample(frac=1, random_state=seed)
    train, test = table.iloc[: len(table) * 4 // 5], table.iloc[len(table) * 4 // 5 :]
    return [
        part
        for rows in (train, test)
        for part in (task.columns(rows), rows[task.target].to_numpy(float))
    ]


def scenario_split(number, n_features, seed):
    """The paper's 8,000 noisy rows, and new points with the noiseless truth."""
    X, y, truth = make_scenario(number, 16_000, n_features, random_state=seed)
    return pd.DataFrame(X[:8000]), y[:8000], pd.DataFrame(X[8000:]), truth[8000:]


def as_numbers(train, test):
    """Matrices for the peers, with text columns one-hot."""
    matrix = pd.get_dummies(pd.concat([train, test])).to_numpy(float)
    return np.split(matrix, [len(train)])

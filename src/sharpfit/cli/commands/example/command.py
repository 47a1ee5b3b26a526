"""Executes `sharpfit example`."""

import shlex
from contextlib import ExitStack, chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from sharpfit._core.text import escape_control_characters
from sharpfit.cli.commands.example.options import ExampleOptions
from sharpfit.cli.commands.regress.options import RegressOptions

_ROW_COUNT = 4000
_NOISE_STD = 25_000
_COMMAND = (
    "sharpfit regress houses.csv --target price --lat latitude --lon longitude "
    "--covariates area,age,kind --output fitted.csv --model model.npz --plot fit.png"
)


def make_houses() -> tuple[pd.DataFrame, np.ndarray]:
    """Return synthetic sales and their noise-free prices, which jump at three boundaries."""
    rng = np.random.default_rng(0)
    east, north = rng.uniform(-1, 1, (2, _ROW_COUNT))
    area = np.round(rng.lognormal(4.6, 0.3, _ROW_COUNT))
    age = rng.integers(0, 90, _ROW_COUNT)
    kind = rng.choice(["flat", "terrace", "detached"], _ROW_COUNT)
    location = (
        90_000 * (north > 0.35 * np.sin(2.5 * east))
        + 140_000 * (np.hypot(east + 0.4, north - 0.45) < 0.3)
        + 60_000 * ((np.abs(east - 0.45) < 0.3) & (np.abs(north + 0.55) < 0.25))
    )
    true_prices = 120_000 + location + 1800 * area - 600 * age + 30_000 * (kind == "detached")
    houses = {
        "latitude": np.round(50 + 0.05 * north, 5),
        "longitude": np.round(10 + 0.08 * east, 5),
        "area": area.astype(int),
        "age": age,
        "kind": kind,
        "price": np.round(true_prices + rng.normal(0, _NOISE_STD, _ROW_COUNT), -2).astype(int),
    }
    return pd.DataFrame(houses), true_prices


def run_example(options: ExampleOptions) -> None:
    with ExitStack() as stack:
        directory = options.directory or Path(stack.enter_context(TemporaryDirectory()))
        if directory.exists() and any(directory.iterdir()):
            raise ValueError(f"{directory} already holds files. Name a new directory.")
        directory.mkdir(parents=True, exist_ok=True)
        stack.enter_context(chdir(directory))
        houses, true_prices = make_houses()
        houses.to_csv("houses.csv", index=False)
        print(f"houses.csv: {_ROW_COUNT:,} made-up sales, in a town whose prices jump at a river.")
        print(f"\n$ {_COMMAND}", flush=True)
        RegressOptions(
            Path("houses.csv"),
            target="price",
            lat="latitude",
            lon="longitude",
            covariates=("area", "age", "kind"),
            output=Path("fitted.csv"),
            model=Path("model.npz"),
            plot=Path("fit.png"),
        ).run()
        error = np.sqrt(np.mean((pd.read_csv("fitted.csv")["fitted"] - true_prices) ** 2))
    print(
        f"\nPrices are {_NOISE_STD:,} from the true worth (RMSE); fitted values are {error:,.0f}."
    )
    if options.directory is None:
        print("To keep the files and see the map, run: sharpfit example demo")
    else:
        quoted = escape_control_characters(shlex.quote(str(directory)))
        print(f"The files are in {quoted}; fit.png is the map.")

"""Timing, tables and real data for the suites."""

import os
import platform
import time
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding
import numpy as np
import pandas as pd

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
RESULTS = Path(__file__).resolve().parent / "results"


def real_data(name):
    """A real data set, or None where it is absent: those files are not part of the project."""
    path = DATA / f"{name}.csv"
    return pd.read_csv(path) if path.exists() else None


def best_time(function, budget=1.0, repeats=5, clock=time.perf_counter):
    """The least seconds of up to `repeats` calls made within `budget` seconds, and the result."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def describe_machine(peers=()):
    """Name the CPU, and the versions of Python, the main libraries and the `peers`."""
    names = ("numpy", "numba", "scikit-learn", *peers)
    packages = ", ".join(f"{name} {version(name)}" for name in names)
    return (
        f"{platform.machine()} ({llvmlite.binding.get_host_cpu_name()}), {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, {packages}"
    )


@dataclass
class Table:
    """Prints as Markdown, with floats to three significant figures."""

    title: str
    header: list
    rows: list = field(default_factory=list)

    def add(self, *cells):
        self.rows.append(cells)

    def column(self, name):
        return [row[self.header.index(name)] for row in self.rows]

    def __str__(self):
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        body = ("| " + " | ".join(map(_cell_text, line)) + " |" for line in lines)
        return "\n".join([f"### {self.title}", "", *body])


def _cell_text(cell):
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.3g}"
    if isinstance(cell, int):
        return f"{cell:,}"
    return "" if cell is None else str(cell)

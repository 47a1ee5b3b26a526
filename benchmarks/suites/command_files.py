"""Each time is the least of up to five runs on every core. Reading ends with three columns as
floats, and writing adds two columns. Reading CSV takes three passes where the peers take one: it
checks the encoding, keeps every cell as text so that the output can copy it, and converts the
columns in use. pandas is told each spelling, which sharpfit finds and checks. For growth and
[limits](files.md#limits), each input is read, parsed and written as CSV once, in a new process.
"""

import gzip
import hashlib
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
from pyarrow import csv, parquet

import sharpfit
from benchmarks.measure import Table, best_time
from benchmarks.suites.command import make_sales
from sharpfit.tables.parsing.columns import infer_kind, read_frame
from sharpfit.tables.readers.dispatch import read_table
from sharpfit.tables.writers.dispatch import write_table

PEERS = ("pandas", "polars", "pyarrow")
KINDS = dict.fromkeys(["latitude", "longitude", "price"], "number")


def measure_tables(directory, sales):
    table = Table(
        f"Reading and writing {len(sales):,} rows of 5 columns (a workbook: a twentieth), seconds",
        ["work", "sharpfit", "pandas", "pandas / sharpfit", "Polars", "Arrow"],
    )

    def add_row(work, sharpfit_call, *peers):
        times = [
            call and best_time(call, budget=1.5, repeats=3)[0] for call in (sharpfit_call, *peers)
        ]
        table.add(work, times[0], times[1], times[1] / times[0], *times[2:])

    european = {"sep": ";", "decimal": ","}
    sales.to_csv(directory / "in.csv", index=False)
    sales.to_csv(directory / "european.csv", index=False, **european)
    sales.to_parquet(directory / "in.parquet")
    sales[: len(sales) // 20].to_excel(directory / "in.xlsx", index=False)
    readers = {
        "in.csv": ("CSV", pd.read_csv, pl.read_csv),
        "european.csv": (
            "CSV with decimal commas",
            lambda path: pd.read_csv(path, **european),
            lambda path: pl.read_csv(path, separator=";", decimal_comma=True),
        ),
        "in.parquet": ("Parquet", pd.read_parquet, pl.read_parquet),
        "in.xlsx": ("a workbook", lambda path: pd.read_excel(path, engine="calamine"), None),
    }
    arrow_readers = {"in.csv": csv.read_csv, "in.parquet": parquet.read_table}
    arrow_writers = {"csv": csv.write_csv, "parquet": parquet.write_table}
    for name, (label, pandas, polars) in readers.items():
        path = directory / name
        add_row(
            f"read {label}",
            lambda path=path: read_frame(read_table(path, list(KINDS)), KINDS),
            *(read and partial(read, path) for read in (pandas, polars, arrow_readers.get(name))),
        )
    for extension, method in (("csv", "csv"), ("parquet", "parquet"), ("xlsx", "excel")):
        source = read_table(directory / f"in.{extension}")
        path = directory / f"out.{extension}"
        results = {"fitted": np.sqrt(np.arange(len(source))), "region": np.arange(len(source)) // 9}
        output_table = source.append_columns(results)
        frame = sales[: len(source)].assign(**results)
        write_polars = getattr(pl.from_pandas(frame), f"write_{method}")
        write_arrow = arrow_writers.get(extension)
        write_pandas = getattr(frame, f"to_{method}")
        add_row(
            f"write {readers[f'in.{extension}'][0]}",
            partial(write_table, [output_table], path, path),
            partial(write_pandas, path, index=False),
            partial(write_polars, path),
            write_arrow and partial(write_arrow, pa.table(frame), path),
        )
    return table


def measure_formats(directory, sales):
    table = Table(
        f"Reading a CSV column of {len(sales):,} cells, seconds",
        ["cells", "sharpfit", "pandas", "pandas / sharpfit"],
    )
    path = directory / "column.csv"
    price = sales["price"]
    times = pd.Timestamp("2020") + pd.to_timedelta(sales["id"] * 97, "s")
    read = partial(pd.read_csv, path)
    for name, cells, pandas in (
        ("`1234.5` and `NA`", price.astype(str).where(price > 3e5, "NA"), read),
        ("`1,234.50`", price.map("{:,.2f}".format), partial(read, thousands=",")),
        (
            "`$1,234.50`",
            price.map("${:,.2f}".format),
            lambda: read()["x"].str.replace("[$,]", "", regex=True).astype(float),
        ),
        ("`2024-01-31 13:30:00`", times, partial(read, parse_dates=["x"])),
        (
            "`31/01/2024 13:30`",
            times.dt.strftime("%d/%m/%Y %H:%M"),
            partial(read, parse_dates=["x"], dayfirst=True),
        ),
    ):
        pd.DataFrame({"x": cells, "town": sales["town"]}).to_csv(path, index=False)

        def read_with_sharpfit():
            parsed = read_table(path, ["x"])
            return read_frame(parsed, {"x": infer_kind(parsed, 0)})

        sharpfit_time, pandas_time = (
            best_time(call, budget=0.5, repeats=3)[0] for call in (read_with_sharpfit, pandas)
        )
        table.add(name, sharpfit_time, pandas_time, pandas_time / sharpfit_time)
    return table


def measure_growth(directory, sales):
    """Read three columns and write the table back, in a new process for its peak memory."""
    table = Table(
        "Growth and limits", ["input", "file, MB", "outcome", "seconds", "added memory, MB"]
    )
    header, body = sales.to_csv(index=False).encode().split(b"\n", 1)
    inputs = {f"{count * len(sales):,} rows": [header, b"\n", *[body] * count] for count in (1, 10)}
    for width in (2_000, 20_000, 200_000):
        names = header + b"".join(b",c%d" % index for index in range(width - 5))
        inputs[f"20 rows of {width:,} columns"] = [names, (b"\n1.5" + b",2.5" * (width - 1)) * 20]
    inputs["gzip of 800 MB"] = [gzip.compress(header), gzip.compress(b"\n1,a,2,3,4" * 10**6) * 80]
    for name, chunks in inputs.items():
        path = directory / "growth.csv"
        with path.open("wb") as stream:
            stream.writelines(chunks)
        with ProcessPoolExecutor(1) as executor:
            table.add(name, path.stat().st_size / 1e6, *executor.submit(copy_table, path).result())
    return table


def copy_table(path):
    """Return the outcome, the seconds and the growth of the peak memory in MB."""
    import resource

    initial_bytes = psutil.Process().memory_info().rss
    start = time.perf_counter()
    try:
        source = read_table(path, list(KINDS))
        frame = read_frame(source, KINDS)
        output_path = path.with_name("growth_out.csv")
        write_table([source.append_columns({"fitted": frame["price"]})], output_path, output_path)
        outcome = "copied"
    except ValueError:
        outcome = "refused"
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return outcome, time.perf_counter() - start, (peak_bytes - initial_bytes) // 10**6


def measure_model_files(directory, sales):
    table = Table(
        "Model files beside joblib's pickle, which checks nothing, milliseconds",
        ["model", "MB", "save", "joblib save", "load", "joblib load", "SHA-256 alone"],
    )
    model_path = directory / "model.npz"
    joblib_path = directory / "model.joblib"
    map_fit = sharpfit.KNNFusedLasso(5, 100_000, "haversine")
    shops = sales[:20_000].assign(shop=sales["id"] % 100)
    for name, model, X in (
        ("`KNNFusedLasso`, fixed settings", map_fit, sales[["latitude", "longitude"]]),
        ("`SharpDensity`, one column", sharpfit.SharpDensity(), sales[["price"]]),
        (
            "100 groups of 200 rows",
            sharpfit.GroupedModel(map_fit, "shop"),
            shops[["shop", "latitude", "longitude"]],
        ),
    ):
        y = sales["price"][: len(X)]
        model.fit(X, y)
        calls = (
            lambda model=model: sharpfit.save(model, model_path),
            lambda model=model: joblib.dump(model, joblib_path),
            lambda: sharpfit.load(model_path),
            lambda: joblib.load(joblib_path),
        )
        times = [best_time(call)[0] for call in calls]
        content = model_path.read_bytes()
        times.append(best_time(lambda content=content: hashlib.sha256(content))[0])
        table.add(name, len(content) / 1e6, *(1000 * seconds for seconds in times))
    return table


def run(quick):
    sales = make_sales(10**5 if quick else 10**6)
    with TemporaryDirectory() as name:
        yield measure_tables(Path(name), sales)
        yield measure_formats(Path(name), sales[: len(sales) // 4])
        if psutil.LINUX:
            yield measure_growth(Path(name), sales)
        yield measure_model_files(Path(name), sales)

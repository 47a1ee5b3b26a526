"""Each command reads a CSV of generated house sales and writes one, with a warm cache and every
core. The script does the same with pandas and a default random forest or `gaussian_kde`; it draws
with Matplotlib and keeps its model with joblib. Unlike `regress`, it neither tunes nor
cross-validates. The large `predict` and `sample` use the models of the largest fit. A time under
2 s is the least of two runs, and any other is one run; runs differ by up to a fifth. On the
cluster, two workers share the same cores, and `regress` is `--method knn` with fixed settings.
"""

import os
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from benchmarks.measure import Table, best_time

REGRESS = "regress in.csv --target price --lat latitude --lon longitude -o out.csv"
DENSITY = "density in.csv --columns price -o out.csv"
READ = "import pandas as pd; table = pd.read_csv('in.csv')\n"
WRITE = "\ntable.to_csv('out.csv', index=False)"
FOREST = """
from sklearn.ensemble import RandomForestRegressor
columns = ['latitude', 'longitude']
def fit(rows): return RandomForestRegressor(n_jobs=-1).fit(rows[columns], rows['price'])
"""
KDE = "from scipy.stats import gaussian_kde\n"
PYPLOT = "\nfrom matplotlib import pyplot as plt\n{}\nplt.savefig('out.png', dpi=150)"
FIT_FOREST = FOREST + "model = fit(table); table['fitted'] = model.predict(table[columns])"
FIT_KDE = KDE + "model = gaussian_kde(table['price']); table['density'] = model(table['price'])"
BY_TOWN = "for _, rows in table.groupby('town'): table.loc[rows.index, 'result'] = {}"
SAVE = "\nimport joblib; joblib.dump(model, '{}.joblib')"

# By name: the command, and what a script does between reading and writing the table.
FITS = {
    "regress --model": (f"{REGRESS} --model map.npz", FIT_FOREST + SAVE.format("map")),
    "regress --method knn": (f"{REGRESS} --method knn", FIT_FOREST),
    "regress --plot": (
        f"{REGRESS} --plot out.png",
        FIT_FOREST + PYPLOT.format("plt.scatter(table.longitude, table.latitude, 4, table.fitted)"),
    ),
    "regress --by": (
        f"{REGRESS} --by town",
        FOREST + BY_TOWN.format("fit(rows).predict(rows[columns])"),
    ),
    "density --model": (f"{DENSITY} --model price.npz", FIT_KDE + SAVE.format("price")),
    "density --plot": (
        f"{DENSITY} --plot out.png",
        FIT_KDE
        + PYPLOT.format("x = plt.hist(table.price, 99, density=True)[1]; plt.plot(x, model(x))"),
    ),
    "density --by": (
        f"{DENSITY} --by town",
        KDE + BY_TOWN.format("gaussian_kde(rows['price'])(rows['price'])"),
    ),
}
PREDICT = """import joblib, numpy as np
model = joblib.load('map.joblib'); X = table[['latitude', 'longitude']]
table['prediction'] = model.predict(X)"""
QUANTILES = """
trees = np.array([tree.predict(X.to_numpy()) for tree in model])
table[['low', 'high']] = np.quantile(trees, [0.1, 0.9], axis=0).T
table['exceed'] = (trees > 400000).mean(axis=0)"""
SAMPLE = """import joblib, pandas as pd
table = pd.DataFrame({{'price': joblib.load('price.joblib').resample({})[0]}})"""


def make_sales(count, seed=0):
    rng = np.random.default_rng(seed)
    north, east = rng.uniform(-1, 1, (2, count))
    price = 300_000 + 100_000 * (north > np.sin(3 * east) / 2) + rng.normal(0, 40_000, count)
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "town": rng.choice(["Lyon", "Graz", "Porto"], count),
            "latitude": np.round(48 + north, 5),
            "longitude": np.round(9 + east, 5),
            "price": np.round(price, 2),
        }
    )


def build_command(line):
    return [sys.executable, "-m", "sharpfit", *line.split()]


def build_script(code):
    return [sys.executable, "-c", code]


def time_process(arguments, directory, quick):
    environment = dict(os.environ)
    if environment.pop("PYTHONDONTWRITEBYTECODE", ""):  # An installed copy has its bytecode.
        environment["PYTHONPYCACHEPREFIX"] = str(directory)

    def call():
        subprocess.run(arguments, cwd=directory, env=environment, check=True, capture_output=True)

    return best_time(call, budget=2.0, repeats=1 if quick else 2)[0]


def measure_startup(directory, quick):
    table = Table("Start-up", ["process", "seconds"])
    for name, arguments in {
        "`sharpfit --help`": build_command("--help"),
        "`import pandas, sklearn.base, numba`": build_script("import pandas, sklearn.base, numba"),
        "`import pandas, sklearn.ensemble`": build_script("import pandas, sklearn.ensemble"),
    }.items():
        table.add(name, time_process(arguments, directory, quick))
    return table


def measure_commands(directory, quick):
    table = Table(
        "From a CSV to a CSV, seconds",
        ["command", "rows", "sharpfit", "script", "script / sharpfit"],
    )

    def add(name, count, line, code):
        pair = (build_command(line), build_script(code + WRITE))
        sharpfit_seconds, script_seconds = (
            time_process(arguments, directory, quick) for arguments in pair
        )
        table.add(
            f"`{name}`", count, sharpfit_seconds, script_seconds, script_seconds / sharpfit_seconds
        )

    def apply_models(count):
        add("predict", count, "predict map.npz in.csv -o out.csv", READ + PREDICT)
        if count < 10**6:
            line = "predict map.npz in.csv --quantiles 0.1,0.9 --exceed 400000 -o out.csv"
            add("predict --quantiles --exceed", count, line, READ + PREDICT + QUANTILES)
        add("sample", count, f"sample price.npz -n {count} -o out.csv", SAMPLE.format(count))

    make_sales(500).to_csv(directory / "in.csv", index=False)
    for line, code in (FITS["regress --plot"], FITS["regress --method knn"], FITS["density --by"]):
        for arguments in (build_command(line), build_script(READ + code)):  # to fill the caches
            time_process(arguments, directory, quick=True)
    for count in (500,) if quick else (500, 20_000):
        make_sales(count).to_csv(directory / "in.csv", index=False)
        for name, (line, code) in FITS.items():
            add(name, count, line, READ + code)
        if count == 500:
            apply_models(count)
    count = 10**5 if quick else 10**6
    make_sales(count).to_csv(directory / "in.csv", index=False)
    apply_models(count)
    return table


def measure_cluster(directory, quick):
    from distributed import LocalCluster

    file_count = 2 if quick else 10
    row_count = 10_000 if quick else 100_000
    rng = np.random.default_rng(0)
    (directory / "parts").mkdir()
    for number in range(file_count):
        others = pd.DataFrame(rng.random((row_count, 40))).add_prefix("other")
        part = make_sales(row_count, seed=number).assign(town=rng.integers(40, size=row_count))
        part.join(others).to_parquet(directory / "parts" / f"{number}.parquet")
    table = Table(
        f"40 groups through {file_count} Parquet files of {row_count:,} rows and 45 columns",
        ["command", "where", "seconds", "the command's peak memory, MB"],
    )
    fits = {
        "regress": "--target price --lat latitude --lon longitude --method knn --neighbors 5 "
        "--alpha 100000",
        "density": "--columns price",
    }
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        locations = {"here": "", "two workers": f"--scheduler {cluster.scheduler_address}"}
        for (name, fit), (location, option) in product(fits.items(), locations.items()):
            line = build_command(f"{name} parts {fit} --by town --model parts.npz {option}")
            start = time.perf_counter()
            peak = 0
            with psutil.Popen(line, cwd=directory, stdout=subprocess.DEVNULL) as process:
                while process.poll() is None:
                    peak = max(peak, process.memory_info().rss)
                    time.sleep(0.02)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, line)
            table.add(f"`{name} --by`", location, time.perf_counter() - start, peak // 10**6)
    return table


def measure_interrupts(directory, quick):
    table = Table(
        "Ctrl-C during `regress` on the largest CSV", ["sent after, s", "seconds to exit"]
    )
    for delay in (1.0,) if quick else (0.5, 3.0):
        line = build_command(REGRESS)
        with subprocess.Popen(
            line,
            cwd=directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # A background shell would hand down an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            time.sleep(delay)
            start = time.perf_counter()
            process.send_signal(signal.SIGINT)
            interrupted = process.wait() == 130
            table.add(delay, time.perf_counter() - start if interrupted else "not interrupted")
    return table


def run(quick):
    with TemporaryDirectory() as name:
        yield measure_commands(Path(name), quick)
        yield measure_startup(Path(name), quick)
        yield measure_cluster(Path(name), quick)
        if os.name == "posix":
            yield measure_interrupts(Path(name), quick)

import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

FIT = "regress sales.csv --target price --features lat --method knn --neighbors 5 --alpha 1"
PROGRAM = [sys.executable, "-m", "sharpfit"]


@pytest.mark.parametrize("name", ["", "regress", "density", "predict", "sample", "example"])
def test_help_has_examples(run_command, name):
    assert f"Examples:\n  sharpfit {name}" in run_command(f"{name} --help").stdout


def test_help_does_not_import_numerical_libraries():
    line = [sys.executable, "-X", "importtime", *PROGRAM[1:], "regress", "--help"]
    imported = subprocess.run(line, capture_output=True, text=True, check=True).stderr.split()
    assert "cyclopts" in imported
    assert not {"numpy", "pandas", "pyarrow", "sklearn", "numba"}.intersection(imported)


@pytest.mark.parametrize("line", ["regres", "regress sales.csv", f"{FIT} --folds 1", f"{FIT} -x"])
def test_invalid_command_line_exits_with_2(run_failing_command, sales, line):
    assert "--help" in run_failing_command(line, exit_code=2)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("-o sales.csv", "overwrite the input"),
        ("-o link.csv", "overwrite the input"),
        ("--region-table same.csv", "overwrite the input"),
        ("-o a.csv --region-table a.csv", "a different file"),
        ("-o out.txt", "must end in .csv"),
        ("--plot out.jpg", "must end in .png"),
        ("--model absent/m.npz", "no directory absent"),
        ("-o - --json", "standard output"),
    ],
)
def test_unsafe_output_is_rejected_before_the_fit(
    run_failing_command, sales, options, expected_message
):
    Path("link.csv").symlink_to("sales.csv")
    os.link("sales.csv", "same.csv")
    assert expected_message in run_failing_command(f"{FIT} {options}")


def test_late_failure_leaves_existing_files_unchanged(run_failing_command, sales):
    sales.assign(long_text=["x" * 40_000] + [""] * 299).to_csv("sales.csv", index=False)
    for name in ("m.npz", "out.xlsx"):
        Path(name).write_text("precious")
    assert "32,767 characters" in run_failing_command(
        f"{FIT} --model m.npz --plot fit.png -o out.xlsx"
    )


def test_control_characters_are_escaped_in_messages(run_command, run_failing_command, sales):
    name = "[red]\x1b[2Jp"
    sales.rename(columns={"price": name}).to_csv("sales.csv", index=False)
    for text in (run_command(FIT.replace("price", name)).stdout, run_failing_command(FIT)):
        assert r"[red]\x1b[2Jp" in text
        assert "\x1b" not in text


def test_stdout_holds_only_the_table(sales):
    line = [*PROGRAM, *FIT.replace("sales.csv", "-").split(), "-o", "-"]
    with open("sales.csv") as table:
        process = subprocess.run(line, stdin=table, capture_output=True, text=True, check=True)
    lines = process.stdout.splitlines()
    assert (len(lines), lines[0]) == (301, "id,lat,lon,area,town,price,fitted,region")
    assert "regions" in process.stderr


@pytest.fixture
def blocked_process(run_command, sales):
    """A process that is writing far more than its pipe holds."""
    run_command("density sales.csv --columns price --model m.npz")
    line = [*PROGRAM, "sample", "m.npz", "-n", "200000"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"price\n"
        yield process


def test_broken_pipe_exits_with_141_and_no_error(blocked_process):
    blocked_process.stdout.close()
    assert b"rror" not in blocked_process.stderr.read()
    assert blocked_process.wait() == 141


@pytest.mark.skipif(signal.getsignal(signal.SIGINT) == signal.SIG_IGN, reason="Ctrl-C is ignored")
def test_ctrl_c_exits_with_130(blocked_process):
    blocked_process.send_signal(signal.SIGINT)
    assert blocked_process.communicate()[1].endswith(b"sharpfit: interrupted.\n")
    assert blocked_process.returncode == 130


def test_example_recovers_the_true_prices(run_command, run_failing_command):
    stdout = run_command("example demo").stdout
    error = int(stdout.split("fitted values are ")[1].split(".")[0].replace(",", ""))
    assert error < 15_000
    assert len(pd.read_csv("demo/fitted.csv")) == 4000
    assert Path("demo/fit.png").read_bytes().startswith(b"\x89PNG")
    assert "already holds files" in run_failing_command("example demo")


def test_fit_and_prediction_skip_slow_imports(sales):
    code = """
import sys
from sharpfit.cli.app import run
assert run("regress sales.csv --target price --lat lat --lon lon --model m.npz".split()) == 0
assert run("predict m.npz sales.csv -o out.csv".split()) == 0
print(*sys.modules)"""
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    slow = {"dask", "matplotlib", "scipy.stats", "sklearn.metrics", "geopandas"}
    assert not slow.intersection(imported)

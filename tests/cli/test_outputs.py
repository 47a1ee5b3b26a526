"""Outputs are written all or none."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sharpfit._core.atomic import FileTransaction

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits, groups and signals")

FIT = "regress sales.csv --target price --features lat --method knn --neighbors 5 --alpha 1"
# Runs the command, and sends it a signal while it writes a workbook's rows.
SIGNALLED_COMMAND = """
import signal, sys
from sharpfit.cli import main
from sharpfit.tables.writers import workbook

number = int(sys.argv.pop(1))
signal.signal(number, signal.SIG_DFL)
workbook.check_workbook_rows = lambda row: row == 100 and signal.raise_signal(number)
main()
"""


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "output",
    ["-o a.csv", "-o a.csv.gz", "-o a.parquet", "-o a.xlsx", "--model a.npz", "--plot a.png"],
)
def test_failed_write_gives_one_line_and_changes_nothing(run_command, sales, output):
    import resource

    run_command(f"{FIT} {output}")
    path = Path(output.split()[1])
    path.write_text("previous")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))  # fails as a full disk does
    try:
        result = run_command(f"{FIT} {output}", exit_code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.stderr == f"sharpfit: error: {path}: File too large.\n"
    assert sorted(os.listdir()) == [path.name, "sales.csv"]
    assert path.read_text() == "previous"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_signal_leaves_no_file(sales, name):
    number = signal.Signals[name]
    Path("temporary").mkdir()
    arguments = [str(int(number)), *FIT.split(), "--model", "m.npz", "-o", "out.xlsx"]
    process = subprocess.run(
        [sys.executable, "-c", SIGNALLED_COMMAND, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"TMPDIR": str(Path("temporary").resolve())},
    )
    assert (process.returncode, process.stderr) == (128 + number, "sharpfit: interrupted.\n")
    assert sorted(map(str, Path().rglob("*"))) == ["sales.csv", "temporary"]


def test_failed_rename_restores_the_earlier_files(run_failing_command, sales, monkeypatch):
    for name in ("m.npz", "out.csv"):
        Path(name).write_text("previous")
    replace = Path.replace

    def replace_unless_locked(source, target):
        if target.name == "out.csv":
            raise PermissionError(13, "Permission denied", str(source))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    message = run_failing_command(f"{FIT} --model m.npz --region-table new.csv -o out.csv")
    assert message.endswith("out.csv: Permission denied.\n")


def test_signal_during_the_renames_waits_for_them(tmp_path, monkeypatch):
    replace = Path.replace
    contents = []

    def replace_and_signal(source, target):
        replace(source, target)
        signal.raise_signal(signal.SIGTERM)

    def record_contents(*_):
        contents.extend(path.read_text() for path in tmp_path.iterdir())

    monkeypatch.setattr(Path, "replace", replace_and_signal)
    previous_handler = signal.signal(signal.SIGTERM, record_contents)
    try:
        with FileTransaction() as transaction:
            for name in "ab":
                (tmp_path / name).write_text("old")
                with transaction.stage_file(tmp_path / name) as path:
                    path.write_text("new")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert contents == ["new", "new"]


def test_replaced_file_keeps_its_group_and_mode(run_command, sales):
    groups = {12345} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("the user is in only one group")
    path = Path("out.csv")
    path.touch()
    os.chown(path, -1, min(groups))
    path.chmod(0o640)
    run_command(f"{FIT} -o out.csv")
    assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (min(groups), 0o640)

import gzip
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from sharpfit._core import memory

# Reads each file in a process that can allocate only the given number of further bytes.
CAPPED_READER = """
import resource, sys, psutil, pyarrow as pa
from pathlib import Path
from sharpfit.tables.parsing.columns import parse_column
from sharpfit.tables.readers.dispatch import read_table

pa.set_cpu_count(1)
pa.set_io_thread_count(1)
pa.set_memory_pool(pa.system_memory_pool())
read_table(Path(sys.argv[1]))
limit = psutil.Process().memory_info().vms + int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for name in sys.argv[3:]:
    try:
        print(len(parse_column(read_table(Path(name), ["x"]), "x", "category")), "rows")
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(not psutil.LINUX, reason="needs RLIMIT_AS")
def test_input_past_a_limit_is_rejected_under_a_memory_cap(tmp_path):
    (tmp_path / "small.csv").write_text("x\na\n")
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress(b"x\n" * 2**22) * 100)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(200_000, np.int32), ["x" * 20_000])
    parquet.write_table(pa.table({"x": repeated}), tmp_path / "big.parquet", store_schema=False)
    with xlsxwriter.Workbook(tmp_path / "big.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["x", *["y" * 32_000] * 20_000])
    (tmp_path / "label.csv").write_text("x\n" + "a\n" * 1000 + "b" * 2_000_000)
    (tmp_path / "wide.csv").write_text(("x," * 100_000 + "x\n") * 20)
    names = ",".join(["x", *(f"c{index}" for index in range(20_000))])
    (tmp_path / "allowed.csv").write_text(f"{names}\n" + ("1," * 20_000 + "1\n") * 20)
    expected = {
        "big.csv.gz": "of memory",
        "big.parquet": "200 times the file's size",
        "big.xlsx": "200 times the file's size",
        "label.csv": "row 1002, column 'x'",
        "wide.csv": "the limit is 100,000",
        "allowed.csv": "20 rows",
    }
    arguments = [sys.executable, "-c", CAPPED_READER, "small.csv", "600000000", *expected]
    process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for line, message in zip(process.stdout.splitlines(), expected.values(), strict=True):
        assert message in line


def test_compressed_text_may_not_expand_without_bound(read_content, monkeypatch):
    monkeypatch.setattr("sharpfit.tables.limits._MAX_EXPANDED_BYTES", 10**6)
    with pytest.raises(ValueError, match="200 times the file's size"):
        read_content(gzip.compress(b"x\n" * 10**6))


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("4:memory:/a/b\n0::/", {"memory/a/b/memory.limit_in_bytes": "500"}, 400),
        ("4:memory:/docker/id", {"memory/memory.limit_in_bytes": "500"}, 400),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "700", "memory.max": "900"}, 600),
        ("0::/a", {"a/memory.max": "700", "a/memory.stat": "anon 450\nfile 200\n"}, 250),
    ],
)
def test_cgroup_limits_are_honoured(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=100, vms=100))
    assert memory.get_available_bytes() == expected

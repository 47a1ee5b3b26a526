"""The compile cache is never stale, and no fault in it stops a call."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sharpfit

CALLEE_SOURCE = """
from sharpfit._core.jit import jit_internal

@jit_internal
def get_value():
    return {value}
"""
CALLER_SOURCE = """
from sharpfit._core.jit import jit
from sharpfit.callee import get_value

@jit
def add_value(number):
    return number + get_value()

print(add_value(10))
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the package's core, with a compiled function that calls one in another file."""
    directory = tmp_path / "sharpfit"
    core = Path(sharpfit.__file__).parent / "_core"
    shutil.copytree(core, directory / "_core", ignore=shutil.ignore_patterns("__pycache__"))
    (directory / "__init__.py").touch()
    (directory / "callee.py").write_text(CALLEE_SOURCE.format(value=1))
    (directory / "caller.py").write_text(CALLER_SOURCE)
    return directory


def run_caller(package, **environment):
    """Return the caller's result, and whether it was compiled."""
    defaults = {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(package.parent / "user_cache")}
    process = subprocess.run(
        [sys.executable, "-B", "-c", "import sharpfit.caller"],
        cwd=package.parent,
        env=os.environ | defaults | environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(process.stdout), "compiling" in process.stderr


def test_change_in_another_file_invalidates_the_cache(package):
    assert run_caller(package) == (11, True)
    assert run_caller(package) == (11, False)
    (package / "callee.py").write_text(CALLEE_SOURCE.format(value=2))
    assert run_caller(package) == (12, True)
    assert len(list(package.rglob("*.nbc"))) == 1


def test_damaged_entry_is_recompiled_and_replaced(package):
    run_caller(package)
    (entry,) = package.rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert run_caller(package) == (11, True)
    assert run_caller(package) == (11, False)


def test_unwritable_cache_costs_only_a_recompile(package):
    # A directory below a regular file cannot be created, even by root.
    assert run_caller(package, NUMBA_CACHE_DIR=str(package / "callee.py" / "cache")) == (11, True)


@pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")
def test_unwritable_installation_uses_the_user_cache(package):
    (package / "__pycache__").touch()
    assert run_caller(package) == (11, True)
    assert run_caller(package) == (11, False)


OTHER_CALLER_SOURCE = """
import gc, numba, numpy as np
from sharpfit._core.jit import jit

def count_zeros(size):
    return max(len(np.zeros(size)), 1)

ours = jit(count_zeros)
assert ours(3) == 3 and gc.isenabled()
# The first shares Numba's overloads with `ours`, and the second links its code.
for function in (numba.njit(error_model="numpy")(count_zeros), numba.njit(lambda it: ours(it))):
    assert function(4) == 4
    try:
        function(-1)
    except ValueError as error:
        assert "negative dimensions" in str(error)
    else:
        raise AssertionError("no exception")
print(1)
"""


def test_other_numba_code_works_after_a_compile_and_after_a_load(package):
    (package / "caller.py").write_text(OTHER_CALLER_SOURCE)
    assert run_caller(package)[0] == 1
    (entry,) = package.rglob("*.nbc")
    modified = entry.stat().st_mtime_ns
    assert run_caller(package)[0] == 1
    assert entry.stat().st_mtime_ns == modified

"""`compile_all` must reach every compiled function. Extend its workloads for a new one."""

import subprocess
import sys

import numba

from sharpfit.cli.app import run

PRINT_UNCOMPILED = """
import pkgutil, importlib, sharpfit
from sharpfit._core.compile_cache import CompileCache, find_writable_directory
from sharpfit.cli.app import run

assert run(["compile"]) == 0
for module in pkgutil.walk_packages(sharpfit.__path__, "sharpfit."):
    if module.name.startswith(("sharpfit.cli", "sharpfit.plot", "sharpfit.__main__")):
        continue
    for name, value in vars(importlib.import_module(module.name)).items():
        if isinstance(getattr(value, "_cache", None), CompileCache):
            name = f"{value.__module__}.{value.__name__}"
            # A function that only cached callers use is not loaded, but has its own entry.
            if not value.signatures and not any(find_writable_directory().glob(f"{name}.*")):
                print(name)
"""


def test_command_compiles_every_function():
    line = [sys.executable, "-c", PRINT_UNCOMPILED]
    message, *uncompiled = subprocess.check_output(line, text=True).splitlines()
    assert message.startswith("The compiled code is in ")
    assert not uncompiled, f"compile_all does not reach {sorted(set(uncompiled))}"


def test_unwritable_cache_is_an_error(monkeypatch, tmp_path, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    assert run(["compile"]) == 1
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err

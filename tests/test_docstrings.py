"""Runs the examples in the package's docstrings."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest
from matplotlib import pyplot

import sharpfit

PACKAGE_DIRECTORY = Path(sharpfit.__file__).parent
MODULE_NAMES = [
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_docstring_examples_give_their_output(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    module = import_module(module_name.removesuffix(".__init__"))
    result = doctest.testmod(module, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    pyplot.close("all")
    assert result.attempted > 0
    assert result.failed == 0

"""Runs the examples in the README and the docs, but for those under a line <!-- not run -->."""

import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot

from sharpfit.cli.app import run

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def find_examples(page):
    for skipped, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if not skipped and language == "python":
            yield language, code
        elif not skipped and language == "sh":
            lines = code.replace("\\\n", " ").splitlines()
            yield from ((language, line) for line in lines if line.startswith("sharpfit "))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list(find_examples(page))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    namespace = {}
    for language, code in find_examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            assert run(shlex.split(code, comments=True)[1:]) == 0, code
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"`[^`]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []

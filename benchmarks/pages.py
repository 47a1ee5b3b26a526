"""Writes a suite's figures into the manual.

A page reserves a block for a suite with the two lines `<!-- benchmark: SUITE -->` and
`<!-- end benchmark -->`. The text outside the blocks is never changed.
"""

import inspect
import re
from pathlib import Path

from benchmarks.measure import describe_machine

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"


def find_page(name, directory=DOCS_DIRECTORY):
    """Return the page that has a block for the suite `name`, or None."""
    pages = sorted(directory.glob("*.md"))
    return next((it for it in pages if _match_block(name, it.read_text(encoding="utf-8"))), None)


def format_report(name, suite, tables, quick):
    """Return the suite's docstring as the method, then the command, the hardware and `tables`.

    `suite.PEERS`, if defined, lists the distributions whose versions are reported.
    """
    command = f"python -m benchmarks {name}{' --quick' * quick} --write"
    setup = f"Measured by `{command}` on {describe_machine(getattr(suite, 'PEERS', ()))}."
    return "\n\n".join([inspect.getdoc(suite), setup, *map(str, tables)])


def write_block(page, name, report):
    """Replace the content of the block for the suite `name` in `page` with `report`."""
    text = page.read_text(encoding="utf-8")
    start, stop = _match_block(name, text).span(1)
    page.write_text(f"{text[:start]}\n{report}\n\n{text[stop:]}", encoding="utf-8")


def _match_block(name, text):
    pattern = rf"^<!-- benchmark: {name} -->\n((?:(?!<!-- benchmark:).)*?)^<!-- end benchmark -->"
    return re.search(pattern, text, re.MULTILINE | re.DOTALL)

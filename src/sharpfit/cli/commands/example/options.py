"""The options of `sharpfit example`. The class docstring is the text of `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar


@dataclass
class ExampleOptions:
    """
    Parameters
    ----------
    directory
        Keep the table, the results and the picture in this new directory.
    """

    HELP: ClassVar = """Make up a table of house prices, and run regress on it."""
    EXAMPLES: ClassVar = """Examples:
  sharpfit example
  sharpfit example demo"""

    directory: Path | None = None

    def run(self) -> None:
        from sharpfit.cli.commands.example.command import run_example

        run_example(self)

"""The options of `sharpfit sample`. The class docstring is the text of `--help`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from cyclopts import Parameter, validators

from sharpfit.cli.options import POSITIVE, RESULTS_GROUP, ColumnNames, OutputOptions


@dataclass
class SampleOptions(OutputOptions):
    """
    Parameters
    ----------
    model
        The .npz file of a density.
    rows
        How many rows to draw.
    seed
        The same seed gives the same rows. Default: 0.
    given
        Draw the other columns where these have a value: area=80,rooms=3.
    columns
        The columns to write. Default: all.
    """

    HELP: ClassVar = """Draw rows from a saved density.

Without --output, it prints CSV."""
    EXAMPLES: ClassVar = """Examples:
  sharpfit sample density.npz -n 1000 --seed 7 --output draws.csv"""

    model: Path
    _: KW_ONLY
    rows: Annotated[int, RESULTS_GROUP, POSITIVE, Parameter(alias="-n")]
    seed: Annotated[int, RESULTS_GROUP, Parameter(validator=validators.Number(gte=0))] = 0
    given: ColumnNames = ()
    columns: ColumnNames = ()

    def run(self) -> None:
        from sharpfit.cli.commands.sample.command import run_sample

        run_sample(self)

"""Argument parsing and exit codes. Slow imports are deferred until a command runs."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from sharpfit import __version__
from sharpfit.cli.commands.compile.options import CompileOptions
from sharpfit.cli.commands.density.options import DensityOptions
from sharpfit.cli.commands.example.options import ExampleOptions
from sharpfit.cli.commands.predict.options import PredictOptions
from sharpfit.cli.commands.regress.options import RegressOptions
from sharpfit.cli.commands.sample.options import SampleOptions
from sharpfit.cli.results.messages import print_note

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_BROKEN_PIPE = 141

_UNUSED_TOKENS_HINT = ' Join names with commas alone, as a,b, and put one with spaces in "quotes".'
_HELP = """Regression and density estimation that keep jumps and peaks sharp."""
_EXAMPLES = """Examples:
  sharpfit example demo
  sharpfit regress demo/houses.csv --target price --model m.npz --plot fit.png
  sharpfit predict m.npz demo/houses.csv --output predicted.csv
  sharpfit density demo/houses.csv --columns price --plot density.png"""


_COMMANDS: dict[str, Any] = {
    "regress": RegressOptions,
    "density": DensityOptions,
    "predict": PredictOptions,
    "sample": SampleOptions,
    "example": ExampleOptions,
    "compile": CompileOptions,
}


def _build_app() -> App:
    app = App(
        name="sharpfit",
        help=_HELP,
        help_epilogue=_EXAMPLES,
        help_format="plaintext",
        version=__version__,
        default_parameter=Parameter(negative=(), show_default=False),
    )
    for name, command in _COMMANDS.items():
        app.command(command, name=name, help=command.HELP, help_epilogue=command.EXAMPLES)
    return app


def run(arguments: Sequence[str]) -> int:
    """Execute a command line and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app = _build_app()
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    except (CycloptsError, ValueError) as error:
        hint = _UNUSED_TOKENS_HINT if isinstance(error, UnusedCliTokensError) else ""
        print_note(f"error: {error}{hint} See --help.")
        return EXIT_USAGE
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_note(f"warning: {message}")
            options = command(*bound.args, **bound.kwargs)
            if options is not None:  # --help and --version return None
                options.run()
        sys.stdout.flush()
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:  # Redirect stdout, or the interpreter's final flush fails again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return EXIT_BROKEN_PIPE
        reason = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except MemoryError:
        reason = "there is not enough memory for this table."
    except ValueError as error:
        reason = str(error)
    except ModuleNotFoundError as error:
        if error.name != "sharpfit.geo":
            raise
        reason = str(error)
    else:
        return 0
    print_note(f"error: {reason}")
    return EXIT_FAILURE

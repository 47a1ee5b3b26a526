"""The `sharpfit` command."""

import atexit
import gc
import os
import signal
import sys

from sharpfit._core.atomic import TERMINATION_SIGNALS

_SIGNAL_EXIT_CODE_BASE = 128


def main() -> None:
    """Run the command line in `sys.argv` and exit."""
    # Imports create hundreds of thousands of objects that live until exit. Collecting and
    # finalizing them would take a fifth of a short run.
    gc.set_threshold(1_000_000)
    exit_code = None
    received_signals: list[int] = []

    @atexit.register  # registered first, so that it runs after the libraries' handlers
    def skip_finalization() -> None:
        if exit_code == 0:  # `run` has flushed its output
            os._exit(0)

    def interrupt(number: int, _: object) -> None:
        """Unwind the stack, so that temporary files are removed."""
        received_signals.append(number)
        raise KeyboardInterrupt

    def report_unraisable(details: sys.UnraisableHookArgs) -> None:
        """Skip the finalizers of half-written archives, whose failure was reported already."""
        if not isinstance(details.exc_value, OSError | ValueError):
            sys.__unraisablehook__(details)

    sys.unraisablehook = report_unraisable
    for number in TERMINATION_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)
    try:
        from sharpfit.cli.app import run

        exit_code = run(sys.argv[1:])
    except KeyboardInterrupt:
        try:
            print("sharpfit: interrupted.", file=sys.stderr, flush=True)
        finally:  # SIGHUP has closed the terminal. A normal exit would wait for worker threads.
            os._exit(_SIGNAL_EXIT_CODE_BASE + next(iter(received_signals), signal.SIGINT))
    sys.exit(exit_code)

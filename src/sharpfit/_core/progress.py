"""Progress bars on standard error. `track_steps` draws them inside `show_progress`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def show_progress(enabled: bool) -> Iterator[None]:
    """Draw the bars of all the work inside the block."""
    if not enabled or _display.get() is not None:
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def track_steps(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call, from any thread, after each of at most `total` steps."""
    display = _display.get()
    if display is None:
        yield lambda: None
        return
    task = display.add_task(description, total=total)
    yield lambda: display.advance(task)
    display.update(task, completed=total)

"""The decorators that compile functions with Numba."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.core import event

from sharpfit._core.compile_cache import CompileCache
from sharpfit._core.pipeline import Compiler

_DEFAULT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": Compiler,
}


def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile `function` on its first call: serial, without the GIL, and cached on disk."""
    if function is None:
        return partial(jit, **options)
    dispatcher = numba.njit(**(_DEFAULT_OPTIONS | options))(function)
    dispatcher._cache = CompileCache(function)
    return dispatcher


def jit_internal(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function that only compiled code calls. It is cached as part of its callers."""
    if function is None:
        return partial(jit_internal, **options)
    options["no_cpython_wrapper"] = True
    return numba.njit(**(_DEFAULT_OPTIONS | options))(function)


class _CompileNotice(event.Listener):
    """Prints one line to standard error on the first cache miss of a process."""

    is_printed = False

    def on_start(self, compilation: event.Event) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if not self.is_printed and module.startswith("sharpfit."):
            self.is_printed = True
            print("sharpfit: compiling for this machine; later runs skip this.", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())

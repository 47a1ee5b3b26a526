"""Package exports that are imported on first use, so that a command loads only what it runs."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any


def make_export_loader(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> Callable[[str], Any]:
    """Return the `__getattr__` of `package`. A key of `names_by_module` is exported as a module."""

    def load_export(name: str) -> Any:
        for module, names in names_by_module.items():
            if name in names:
                return getattr(import_module(f"{package}.{module}"), name)
        if name in names_by_module:
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load_export

"""Isolates an estimator's fitted state from a failed refit and from a later one.

Both rely on `fit` rebinding attributes and never modifying their values in place.
"""

from collections.abc import Callable
from functools import partial, wraps
from types import MethodType
from typing import Any, cast


def fit_atomically[Fit: Callable[..., Any]](fit: Fit) -> Fit:
    """Decorate `fit` so that the estimator changes only if it succeeds, and then in one step."""

    @wraps(fit)
    def fit_copy(self: Any, *args: Any, **kwargs: Any) -> Any:
        fitted = _copy_shallow(self)
        fit(fitted, *args, **kwargs)
        self.__dict__ = vars(fitted)
        return self

    return cast(Fit, fit_copy)


def snapshot_method(method: Callable[..., Any]) -> Callable[..., Any]:
    """Rebind a bound method, or a partial of one, to a copy that no refit changes."""
    if isinstance(method, partial):
        return partial(snapshot_method(method.func), *method.args, **method.keywords)
    if isinstance(method, MethodType):
        return MethodType(method.__func__, _copy_shallow(method.__self__))
    return method


def _copy_shallow(estimator: Any) -> Any:
    duplicate = object.__new__(type(estimator))
    vars(duplicate).update(vars(estimator))
    return duplicate

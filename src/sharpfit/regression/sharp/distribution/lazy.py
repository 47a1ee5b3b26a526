"""The predictive distribution of the rows of a Dask collection."""

from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import numpy as np

from sharpfit._core.dask import is_dask_collection, map_rows
from sharpfit._core.state import snapshot_method
from sharpfit.regression.sharp.distribution.predictive import check_coverage


class LazyDistribution:
    """The functions of `PredictiveDistribution`, with lazy results.

    Their argument is a scalar, or a Dask collection with one value for each row.
    """

    def __init__(self, predict_distribution: Callable[..., Any], X: Any, **arguments: Any) -> None:
        self._predict_distribution = snapshot_method(predict_distribution)
        self._X = X
        self._arguments = arguments

    def _map_function(self, name: str, x: Any = None, *, columns: int | None = None) -> Any:
        if not is_dask_collection(x) and np.ndim(x):
            raise ValueError(
                f"With Dask, {name} takes a scalar or a Dask collection; got shape {np.shape(x)}."
            )
        function = partial(_evaluate_block, self._predict_distribution, name)
        return map_rows(function, self._X, columns, x=x, **self._arguments)

    pdf = partialmethod(_map_function, "pdf")
    logpdf = partialmethod(_map_function, "logpdf")
    cdf = partialmethod(_map_function, "cdf")
    sf = partialmethod(_map_function, "sf")
    mean = partialmethod(_map_function, "mean")
    std = partialmethod(_map_function, "std")

    def ppf(self, q: Any) -> Any:
        return self._map_function("ppf", q)

    def interval(self, coverage: float = 0.9) -> Any:
        check_coverage(coverage)
        return self._map_function("interval", coverage, columns=2)


def _evaluate_block(
    predict_distribution: Callable[..., Any], name: str, block: Any, x: Any, **arguments: Any
) -> np.ndarray:
    function = getattr(predict_distribution(block, **arguments), name)
    return function() if x is None else function(x)

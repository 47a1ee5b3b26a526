"""The range that holds the bulk of a density, for grids and figures."""

from typing import Any

import numpy as np

from sharpfit.density.data.domain import Domain, make_domain, wrap_offsets
from sharpfit.density.data.subsample import summarize_column
from sharpfit.density.estimators.base import BaseDensity

_TAIL_PROBABILITY = 0.005
_MARGIN = 0.1
_DRAW_COUNT = 20_000


def compute_extent(model: Any, points: np.ndarray | None = None) -> np.ndarray:
    """Return each column's (low, high): the central 99% and a margin, within the bounds.

    The rows are `points`, or draws from the density `model`. A periodic column spans its period,
    but a longitude only its bulk, which continues above 180 if it crosses the date line.
    """
    points = model.sample(_DRAW_COUNT, random_state=0) if points is None else points
    if isinstance(model, BaseDensity):
        domain = Domain(model.density_.low, model.density_.high, model.density_.periods)
    else:
        domain = make_domain(None, model.encoder_, points.min(axis=0), points.max(axis=0))
    extent = np.column_stack([domain.low, domain.high])
    for index, (x, period) in enumerate(zip(points.T, domain.periods, strict=True)):
        if period and index not in model.encoder_.coordinates:
            continue
        if period:
            median = summarize_column(np.sort(x), np.ones(len(x)), period)[0]
            x = median + wrap_offsets(x - median, period)
        low, high = np.quantile(x, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        ends = np.array([low, high]) + np.array([-1, 1]) * (_MARGIN * (high - low) or 0.5)
        if not period:
            extent[index] = np.clip(ends, *extent[index])
        elif ends[1] - ends[0] < period / 2:
            extent[index] = ends + period * (int(ends[0] < -180) - int(ends[1] > 360))
    return extent

"""The domain of a density: the bounds and periods that the user gives for each column."""

from typing import Any, NamedTuple

import numpy as np

from sharpfit.columns import LATITUDE_LIMITS, ColumnEncoder, check_degrees, find_column_settings

_MAX_PERIODIC_COLUMNS = 4
_SEQUENCES = (list, tuple, np.ndarray)


class Domain(NamedTuple):
    """A box, infinite on its open sides. It spans one period along each axis with `periods` > 0."""

    low: np.ndarray
    high: np.ndarray
    periods: np.ndarray

    def standardize(self, origin: np.ndarray, scale: np.ndarray) -> Domain:
        return Domain(
            (self.low - origin) / scale, (self.high - origin) / scale, self.periods / scale
        )

    def drop_bounds(self) -> Domain:
        """Return the domain with only its periodic limits."""
        is_periodic = self.periods > 0
        low = np.where(is_periodic, self.low, -np.inf)
        high = np.where(is_periodic, self.high, np.inf)
        return Domain(low, high, self.periods)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The limits that truncate a kernel, which exclude the ends of a period."""
        periodic = self.periods > 0
        return np.where(periodic, -np.inf, self.low), np.where(periodic, np.inf, self.high)


def wrap_periodic(points: np.ndarray, low: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Return `points` with each periodic column reduced to the period that starts at `low`."""
    if not np.count_nonzero(periods):
        return points
    points = points.astype(np.float64)
    for axis in np.flatnonzero(periods):
        values = points[:, axis]
        beyond = (values < low[axis]) | (values >= low[axis] + periods[axis])
        values[beyond] = low[axis] + (values[beyond] - low[axis]) % periods[axis]
        # A modulo leaves rounding errors on both sides of the start, which would split a tie.
        offsets = np.abs(np.abs(values - low[axis] - periods[axis] / 2) - periods[axis] / 2)
        values[offsets < 1e-13 * periods[axis]] = low[axis]
    return points


def wrap_offsets(offsets: np.ndarray, period: float) -> np.ndarray:
    """Return `offsets` reduced to within half a `period` of zero, or unchanged if it is 0."""
    return (offsets + period / 2) % period - period / 2 if period else offsets


def make_domain(
    bounds: Any, encoder: ColumnEncoder, minimum: np.ndarray, maximum: np.ndarray
) -> Domain:
    """Validate `bounds` and the encoder's periods against each column's range."""
    dimension = len(minimum)
    low = np.full(dimension, -np.inf)
    high = np.full(dimension, np.inf)
    periods = encoder.periods.copy()
    if dimension == 1 and _is_pair(bounds):
        bounds = [bounds]
    for column, pair in find_column_settings(bounds, "bounds", encoder.names, dimension):
        problem = f"{encoder.describe_column(column)} has the bounds {pair!r}"
        if not _is_pair(pair):
            raise ValueError(f"{problem}; give (low, high), with None for an open side.")
        for limits, end in zip((low, high), pair, strict=True):
            if end is not None:
                limits[column] = encoder.encode_column([end], column)[0]
        if not low[column] < high[column]:
            raise ValueError(f"{problem}, but low must be below high.")
    if encoder.coordinates:
        latitude, longitude = encoder.coordinates
        check_degrees(*(np.array([minimum[i], maximum[i]]) for i in encoder.coordinates))
        low[latitude] = max(low[latitude], LATITUDE_LIMITS[0])
        high[latitude] = min(high[latitude], LATITUDE_LIMITS[1])
        # A longitude wraps around, unless its bounds restrict it to a region.
        if np.isinf(low[longitude]) and np.isinf(high[longitude]):
            low[longitude] = -180 if maximum[longitude] <= 180 else 0
            high[longitude] = low[longitude] + 360
        periods[longitude] = 360 * (high[longitude] - low[longitude] == 360)
    for column in np.flatnonzero(periods).tolist():
        period = periods[column]
        if np.isinf(low[column]) and np.isinf(high[column]):
            low[column] = -period / 2 if minimum[column] < 0 else 0.0
        elif not np.isclose(high[column] - low[column], period, atol=0):
            raise ValueError(
                f"{encoder.describe_column(column)} is periodic, so its bounds must span one "
                f"period, {period:g}; got ({low[column]:g}, {high[column]:g})."
            )
        high[column] = low[column] + period
    if (count := np.count_nonzero(periods)) > _MAX_PERIODIC_COLUMNS:
        raise ValueError(f"At most {_MAX_PERIODIC_COLUMNS} columns can be periodic; got {count}.")
    for column in np.flatnonzero(((minimum < low) | (maximum > high)) & (periods == 0)).tolist():
        value = minimum[column] if minimum[column] < low[column] else maximum[column]
        raise ValueError(
            f"{encoder.describe_column(column)} holds {value:.15g}, which is outside its bounds "
            f"({low[column]:.15g}, {high[column]:.15g})."
        )
    return Domain(low, high, periods)


def _is_pair(pair: Any) -> bool:
    is_sized = isinstance(pair, list | tuple) or (isinstance(pair, np.ndarray) and pair.ndim == 1)
    return is_sized and len(pair) == 2 and not any(isinstance(end, _SEQUENCES) for end in pair)

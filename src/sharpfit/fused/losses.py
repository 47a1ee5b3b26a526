"""The quantile and Huber losses, and the best common level of a set of nodes under them."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit.fused.state import RELATIVE_ERROR, State

LOSS_NAMES = ("squared_error", "quantile", "huber")
_MAX_ROUNDING_STEP = 1e-12


@dataclass(frozen=True)
class Loss:
    """A validated loss of the residual y - θ. `delta` is the Huber threshold, in units of y."""

    name: str = "squared_error"
    quantile: float = 0.5
    delta: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in LOSS_NAMES:
            names = ", ".join(map(repr, LOSS_NAMES))
            raise ValueError(f"loss must be one of {names}; got {self.name!r}.")
        if not isinstance(self.quantile, Real) or not 0 < self.quantile < 1:
            raise ValueError(f"quantile must be above 0 and below 1; got {self.quantile!r}.")
        if not isinstance(self.delta, Real) or not 0 < self.delta < np.inf:
            raise ValueError(f"delta must be a positive number; got {self.delta!r}.")
        if self.name != "quantile" and self.quantile != 0.5:
            raise ValueError(
                f'quantile={self.quantile!r} needs loss="quantile"; got loss={self.name!r}.'
            )

    @property
    def is_squared(self) -> bool:
        return self.name == "squared_error"

    def get_gradient_scale(self, y_scale: float) -> float:
        """Return the factor by which flows and penalties grow if y and `delta` grow `y_scale`."""
        return 1.0 if self.name == "quantile" else y_scale

    def compute_values(self, residual: np.ndarray) -> np.ndarray:
        """Return the loss of each residual. The squared error is not halved."""
        if self.is_squared:
            return residual**2
        if self.name == "quantile":
            return residual * (self.quantile - (residual < 0))
        clipped = np.clip(residual, -self.delta, self.delta)
        return clipped * (residual - clipped / 2)


class Observations(NamedTuple):
    """The rows of a robust loss. Node v has the rows `first_row[v]:first_row[v + 1]`.

    A row's supply at the level t is minus the derivative of its loss: `weight` times `max_supply`
    if t < y - `half_width`, `min_supply` if t > y + `half_width`, and y - t in between.
    """

    first_row: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    half_width: float
    min_supply: float
    max_supply: float
    y_min: float
    y_max: float


@jit_internal(_nrt=False, forceinline=True)
def _compute_supply(rows: Observations, row: int, level: float) -> tuple[float, bool]:
    """Return a row's supply at `level`, and whether that level is within its half width."""
    is_above = rows.y[row] - rows.half_width > level
    is_below = rows.y[row] + rows.half_width < level
    supply = rows.max_supply if is_above else rows.y[row] - level
    return rows.weight[row] * (rows.min_supply if is_below else supply), is_above == is_below


@jit_internal(_nrt=False)
def _find_level(
    rows: Observations, active: np.ndarray, count: int, demand: float, low: float, high: float
) -> float:
    """Return the lowest level from `low` to `high` above which the supply is at most `demand`.

    The rows are `active[:count]`, which is overwritten. As in quickselect, each pass tests one
    breakpoint and drops the rows that have none left in the interval. The dropped rows' supply,
    minus `demand`, is `surplus - slope * (level - low)`.
    """
    surplus = -demand
    slope = 0.0
    seed = np.uint64(1)
    while True:
        kept = 0
        for position in range(count):
            row = active[position]
            start = rows.y[row] - rows.half_width
            stop = rows.y[row] + rows.half_width
            is_active = ((low < start) & (start < high)) | ((low < stop) & (stop < high))
            is_linear = (start <= low) & (stop > low)
            supply = rows.y[row] - low if is_linear else rows.max_supply
            weight = 0.0 if is_active else rows.weight[row]
            surplus += weight * (rows.min_supply if stop <= low else supply)
            slope += weight * is_linear
            active[kept] = row
            kept += is_active
        count = kept
        if not count:
            return low if surplus <= 0 else min(low + surplus / slope, high)
        seed = seed * np.uint64(6364136223846793005) + np.uint64(1)
        center = rows.y[active[((seed >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)]]
        pivot = center - rows.half_width
        pivot = pivot if pivot > low else center + rows.half_width
        shifted = total = surplus - slope * (pivot - low)
        for position in range(count):
            row = active[position]
            supply = min(rows.y[row] - pivot, rows.max_supply)
            supply = rows.max_supply if rows.y[row] - rows.half_width > pivot else supply
            is_below = rows.y[row] + rows.half_width <= pivot
            total += rows.weight[row] * (rows.min_supply if is_below else supply)
        if total > 0:
            low = pivot
            surplus = shifted
        else:
            high = pivot


@jit_internal(_nrt=False)
def balance_component(
    state: State, rows: Observations, active: np.ndarray, task: np.record
) -> None:
    """Set the best level of the component `queue[task.start:task.stop]`, and add its supplies.

    On entry `state.excess` holds each node's net inflow, and on exit it sums to zero. `active` is
    a work array of shape (n_rows,).
    """
    members = state.queue[task.start : task.stop]
    root = members[0]
    count = 0
    demand = 0.0
    for node in members:
        demand -= state.excess[node]
        for row in range(rows.first_row[node], rows.first_row[node + 1]):
            active[count] = row
            count += 1
    low = max(task.low, rows.y_min)
    level = _find_level(rows, active, count, demand, low, min(task.high, rows.y_max))
    imbalance = free_weight = magnitude = 0.0
    for node in members:
        for row in range(rows.first_row[node], rows.first_row[node + 1]):
            supply, is_free = _compute_supply(rows, row, level)
            state.excess[node] += supply
            magnitude += abs(supply)
            free_weight += rows.weight[row] * is_free
        imbalance += state.excess[node]
    # Rows at the level have an interval of subgradients, so they take up the imbalance.
    for node in members:
        for row in range(rows.first_row[node], rows.first_row[node + 1]):
            if _compute_supply(rows, row, level)[1]:
                state.excess[node] -= imbalance * (rows.weight[row] / free_weight)
    if rows.half_width > 0 and free_weight > 0:
        # This Newton step removes the search's rounding error, which is large at a small weight.
        step = imbalance / free_weight
        level += step if abs(step) < _MAX_ROUNDING_STEP * (abs(level) + rows.half_width) else 0.0
    state.level[root] = level
    state.tolerance[root] += RELATIVE_ERROR * magnitude / state.total_weight[root]


@jit(_nrt=False)
def find_node_optima(
    rows: Observations, outflow: np.ndarray, active: np.ndarray, optimum: np.ndarray
) -> None:
    """Fill `optimum` with the level that balances each node's `outflow`, both (n_nodes,).

    `active` is a work array of shape (n_rows,).
    """
    for node in range(len(outflow)):
        count = 0
        for row in range(rows.first_row[node], rows.first_row[node + 1]):
            active[count] = row
            count += 1
        optimum[node] = _find_level(rows, active, count, outflow[node], rows.y_min, rows.y_max)

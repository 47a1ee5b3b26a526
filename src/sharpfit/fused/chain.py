"""Solves the squared loss on a chain directly, in linear time.

Segments are fixed from left to right, as in the taut string method. A segment that starts with a
known inflow needs a level between two bounds, which keep every flow within its capacity. When the
bounds cross, the segment ends where the violated bound was attained.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from sharpfit._core.jit import jit, jit_internal
from sharpfit.fused.state import RELATIVE_ERROR

# A scan step is several times cheaper than a hull step, but a scan repeats its look-ahead.
_MAX_SCANS_PER_NODE = 10
_BLOCK = np.dtype([("supply", np.float64), ("weight", np.float64), ("last", np.int64)])
_FAST_MATH = {"contract", "nnan", "nsz"}
_ONE = np.uint64(1)


class _Chain(NamedTuple):
    """`weight` and `capacity` are both floats for all items, or both arrays with one for each."""

    y: np.ndarray
    weight: Any
    capacity: Any
    inverse_max_weight: float
    #: Each segment's level at its first node, and the sign of its outflow at its last node.
    theta: np.ndarray
    outflow_sign: np.ndarray


def solve_chain(
    y: np.ndarray, weight: np.ndarray, capacity: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return the values, labels, flow and duality gap of the chain 0, 1, ..., n - 1.

    `weight` has shape (n,) or (1,), and `capacity` (n - 1,) or (1,).
    """
    n_nodes = len(y)
    theta = np.empty(n_nodes)
    if len(weight) == len(capacity) == 1:
        terms = (weight[0], capacity[0], 1 / weight[0])
    else:
        # Expanding both keeps the number of compiled variants at two.
        terms = (np.full(n_nodes, weight), np.full(n_nodes - 1, capacity), 1 / weight.max())
    chain = _Chain(y, *terms, theta, np.zeros(n_nodes, np.int8))
    start, level = _scan_segments(chain)
    if start < n_nodes:
        _pool_segments(chain, start, level, np.empty((2, n_nodes - start), _BLOCK))
    flow = np.empty(n_nodes)
    labels = np.empty(n_nodes, np.int64)
    gap = _expand_segments(chain, labels, flow)
    return theta, labels, flow[:-1], gap


def _get_item(values: Any, index: Any) -> float:
    """Return `values[index]`, or `values` itself if it is a float."""
    raise NotImplementedError("Only compiled code calls this function.")


@overload(_get_item, strict=False)
def _select_get_item(values: Any, index: Any) -> Any:
    if isinstance(values, types.Float):
        return lambda values, index: values
    return lambda values, index: values[np.uint64(index)]


@jit_internal(_nrt=False, forceinline=True)
def _get_capacity(chain: _Chain, node: np.uint64) -> float:
    """Return the capacity from `node` to the next one; zero after the last."""
    return _get_item(chain.capacity, node) if node < np.uint64(len(chain.y) - 1) else 0.0


@jit_internal(_nrt=False, forceinline=True)
def _store_level(
    chain: _Chain, start: np.uint64, level: float, previous: float, inflow: float
) -> float:
    """Store and return a segment's level, or `previous` if they differ only by rounding."""
    magnitude = abs(chain.y[start]) + abs(level) + abs(inflow) * chain.inverse_max_weight
    if abs(level - previous) <= 8 * RELATIVE_ERROR * magnitude:
        level = previous
    chain.theta[start] = level
    return level


@jit(_nrt=False, fastmath=_FAST_MATH)
def _scan_segments(chain: _Chain) -> tuple[np.int64, float]:
    """Fix segments by a scan with one branch each, while that is cheaper than `_pool_segments`.

    Return the first node that remains, and the last level.
    """
    n_nodes = np.uint64(len(chain.y))
    start = np.uint64(0)
    budget = np.int64(len(chain.y) // 8)
    inflow = 0.0
    level = np.inf
    while start < n_nodes and budget >= 0:
        origin = chain.y[start]
        total = inflow
        total_weight = _get_item(chain.weight, start)
        capacity = _get_capacity(chain, start)
        inverse = 1 / total_weight
        lower = new_lower = (total - capacity) * inverse
        upper = old_upper = (total + capacity) * inverse
        lower_last = upper_last = start
        node = start + _ONE
        while node < n_nodes:
            weight = _get_item(chain.weight, node)
            capacity = _get_capacity(chain, node)
            total += weight * (chain.y[node] - origin)
            total_weight += weight
            inverse = 1 / total_weight
            new_lower = (total - capacity) * inverse
            new_upper = (total + capacity) * inverse
            old_upper = upper
            lower_last += (node - lower_last) & -np.uint64(new_lower >= lower)
            upper_last += (node - upper_last) & -np.uint64(new_upper <= upper)
            lower = max(lower, new_lower)
            upper = min(upper, new_upper)
            if lower > upper:
                break
            node += _ONE
        is_rising = new_lower > upper
        last = lower_last + ((upper_last - lower_last) & -np.uint64(is_rising))
        level = _store_level(chain, start, origin + min(lower, old_upper), level, inflow)
        sign = 1 - 2 * is_rising
        chain.outflow_sign[last] = sign
        inflow = sign * _get_capacity(chain, last)
        budget += _MAX_SCANS_PER_NODE * np.int64(last + _ONE - start) - np.int64(node - start)
        start = last + _ONE
    return np.int64(start), level


@jit_internal(_nrt=False, forceinline=True)
def _close_segment(chain: _Chain, start: int, last: int, sign: int, previous: float) -> float:
    """Store the segment from `start` to `last`, summed again to drop the hulls' rounding."""
    before = np.uint64(start - 1)
    inflow = chain.outflow_sign[before] * _get_capacity(chain, before)
    origin = chain.y[np.uint64(start)]
    total = inflow - sign * _get_capacity(chain, np.uint64(last))
    total_weight = 0.0
    for node in range(np.uint64(start), np.uint64(last + 1)):
        total += _get_item(chain.weight, node) * (chain.y[node] - origin)
        total_weight += _get_item(chain.weight, node)
    chain.outflow_sign[np.uint64(last)] = sign
    return _store_level(chain, np.uint64(start), origin + total / total_weight, previous, inflow)


@jit_internal(_nrt=False)
def _find_monotone_run(chain: _Chain, start: int, sign: int) -> tuple[np.int64, np.int64]:
    """Return the end of the nodes that keep their y, and of the monotone run from `start`.

    The inflow of `start` is saturated with `sign`. Along a run of equal capacities, a node passes
    that flow on unchanged if the rest of the run differs from it by enough to reverse the flow.
    """
    y = chain.y
    capacity = _get_capacity(chain, np.uint64(start - 1))
    last = np.uint64(start)
    while (
        last < np.uint64(len(y) - 2)
        and sign * (y[last] - y[last + _ONE]) >= 0
        and _get_item(chain.capacity, last) == capacity
    ):
        last += _ONE
    stop = np.int64(last)
    required = capacity + _get_capacity(chain, last)
    total = total_weight = 0.0
    while stop > start:
        total_weight += _get_item(chain.weight, stop)
        total += total_weight * sign * (y[stop - 1] - y[stop])
        if total > required:
            break
        stop -= 1
    return stop, np.int64(last)


@jit_internal(_nrt=False, forceinline=True)
def _push_block(
    hull: np.ndarray, front: int, back: int, node: int, supply: float, weight: float
) -> int:
    """Append `node` to `hull[front:back]`, pooling so that levels decrease; return `back`."""
    while back > front:
        block = hull[np.uint64(back - 1)]
        if supply * block.weight < block.supply * weight:
            break
        supply += block.supply
        weight += block.weight
        back -= 1
    block = hull[np.uint64(back)]
    block.supply = supply
    block.weight = weight
    block.last = node
    return back + 1


@jit(_nrt=False, fastmath=_FAST_MATH)
def _pool_segments(chain: _Chain, start: int, level: float, hulls: np.ndarray) -> None:
    """Fix the segments from the node `start` >= 1, visiting each node a bounded number of times.

    `level` is that of the previous segment. `hulls` (2, n_nodes - start) holds the pending blocks
    of the lower bound, and those of the upper bound with negated supplies. A block's level is its
    supply per unit weight, and the first block of each hull attains its bound.
    """
    lower = hulls[0]
    upper = hulls[1]
    lower_front = lower_back = upper_front = upper_back = 0
    lower_inflow = upper_inflow = chain.outflow_sign[start - 1] * _get_capacity(
        chain, np.uint64(start - 1)
    )
    node = run_end = start - 1
    while node + 1 < len(chain.y):
        node += 1
        capacity = _get_capacity(chain, np.uint64(node))
        weight = _get_item(chain.weight, node)
        supply = weight * chain.y[np.uint64(node)]
        lower_supply = supply + (lower_inflow - capacity)
        upper_supply = -supply - (upper_inflow + capacity)
        lower_back = _push_block(lower, lower_front, lower_back, node, lower_supply, weight)
        upper_back = _push_block(upper, upper_front, upper_back, node, upper_supply, weight)
        lower_inflow = capacity
        upper_inflow = -capacity
        while True:
            low = lower[np.uint64(lower_front)]
            high = upper[np.uint64(upper_front)]
            if low.supply * high.weight <= -high.supply * low.weight or low.last == high.last:
                break
            # The shorter block becomes a segment, and is removed from the longer one.
            is_falling = low.last < high.last
            closed = low if is_falling else high
            rest = high if is_falling else low
            lower_front += is_falling
            upper_front += not is_falling
            sign = 1 if is_falling else -1
            level = _close_segment(chain, start, closed.last, sign, level)
            start = closed.last + 1
            if start > run_end:
                stop, run_end = _find_monotone_run(chain, start, sign)
                if stop > node:
                    for copied in range(np.uint64(start), np.uint64(stop)):
                        level = _store_level(chain, copied, chain.y[copied], level, 0.0)
                        chain.outflow_sign[copied] = sign
                    lower_front = lower_back = upper_front = upper_back = 0
                    lower_inflow = upper_inflow = sign * _get_capacity(chain, np.uint64(stop - 1))
                    start = stop
                    node = stop - 1
                    break
            if start == node:
                # Subtraction would leave the rounding error of a preceding outlier.
                inflow = sign * _get_capacity(chain, np.uint64(node - 1))
                rest.weight = weight
                rest.supply = -sign * (supply + inflow) - capacity
            else:
                rest.weight = max(rest.weight - closed.weight, weight)
                rest.supply += closed.supply
    for block in lower[lower_front:lower_back]:
        level = _close_segment(chain, start, block.last, 1, level)
        start = block.last + 1


@jit(_nrt=False, fastmath=_FAST_MATH)
def _expand_segments(chain: _Chain, labels: np.ndarray, flow: np.ndarray) -> float:
    """Fill `chain.theta`, `labels` and `flow`, each (n_nodes,); return the relative duality gap."""
    theta = chain.theta
    last = np.uint64(len(theta) - 1)
    first = np.uint64(0)
    label = 0
    level = theta[0]
    total = 0.0
    for node in range(last):
        capacity = _get_item(chain.capacity, node)
        sign = chain.outflow_sign[node]
        is_inner = float(1 - (sign & 1))
        supply = _get_item(chain.weight, node) * (chain.y[node] - level)
        total = total * is_inner + (supply * is_inner + sign * capacity)
        theta[node] = level
        labels[node] = label
        flow[node] = min(max(total, -capacity), capacity)
        first += (node + _ONE - first) & -np.uint64(sign & 1)
        label += theta[first] != level
        level = theta[first]
    theta[last] = level
    labels[last] = label
    flow[last] = 0.0
    return _compute_gap(chain, flow)


@jit_internal(_nrt=False, fastmath=_FAST_MATH | {"reassoc"})
def _compute_gap(chain: _Chain, flow: np.ndarray) -> float:
    """Return the relative duality gap of `chain.theta` and `flow` (n_nodes,), which ends with 0."""
    theta = chain.theta
    objective, gap = _compute_node_terms(chain, np.uint64(0), flow[0])
    for edge in range(np.uint64(len(theta) - 1)):
        node = edge + _ONE
        loss, imbalance = _compute_node_terms(chain, node, flow[node] - flow[edge])
        difference = theta[edge] - theta[node]
        penalty = _get_item(chain.capacity, edge) * abs(difference)
        objective += loss + penalty
        gap += imbalance + abs(penalty - flow[edge] * difference)
    return gap / objective if objective > 0 else 0.0


@jit_internal(_nrt=False, forceinline=True)
def _compute_node_terms(chain: _Chain, node: np.uint64, outflow: float) -> tuple[float, float]:
    """Return the loss of `node`, and its term of the duality gap given its net `outflow`."""
    weight = _get_item(chain.weight, node)
    residual = chain.y[node] - chain.theta[node]
    imbalance = weight * residual - outflow
    return weight * residual * residual / 2, imbalance * imbalance * (0.5 / weight)

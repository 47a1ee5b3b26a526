"""The paper's quadratic program, solved exactly by an active-set method.

    minimise  a'G a - 2 a'h   subject to  |a|_1 <= R

G holds the integrals over a box of products of two kernels. Only the columns of active components
are computed. docs/density-maths.md derives the steps and the duality gap.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sharpfit._core.jit import jit, jit_internal
from sharpfit.density.model.gram import KernelDictionary, compute_gram_column, sum_products

_RIDGE = 1e-12
_TOLERANCE = 1e-11
# The solver returns to Python after this many additions, so that Ctrl-C is answered.
_STEPS_PER_CALL = 50


class Solution(NamedTuple):
    """The indices and values of the non-zero weights, a'G a, and the duality gap."""

    support: np.ndarray
    weights: np.ndarray
    squared_norm: float
    dual_gap: float


class _ActiveSet(NamedTuple):
    """Solver state. The first `size[0]` entries of each (k,) array are active.

    `factor` (k, k) is the Cholesky factor of their Gram matrix, and `columns` holds their columns
    of G.
    """

    size: np.ndarray
    components: np.ndarray
    signs: np.ndarray
    weights: np.ndarray
    factor: np.ndarray
    columns: np.ndarray
    column_indices: np.ndarray
    residual: np.ndarray


def solve_path(
    dictionary: KernelDictionary, h: np.ndarray, bounds: Iterable[float], tolerance: float = 0.0
) -> Iterator[Solution]:
    """Yield the solution for each of the increasing `bounds`, warm-started from the previous one.

    A component enters only if its residual exceeds the multiplier by the relative `tolerance`.
    """
    count = len(h)
    # The rows of the two matrices are paged in only when written.
    active = _ActiveSet(
        np.zeros(1, np.int64),
        np.empty(count, np.int64),
        np.empty(count),
        np.empty(count),
        np.empty((count, count)),
        np.empty((count, dictionary.centers.shape[1])),
        np.arange(count),
        h.copy(),
    )
    for bound in bounds:
        for _ in range(count):
            if _expand_active_set(dictionary, h, float(bound), tolerance, active, _STEPS_PER_CALL):
                break
        else:
            message = f"The solver stopped at max_iter={_STEPS_PER_CALL * count}, l1_bound={bound}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        support = active.components[: active.size[0]].copy()
        weights = active.weights[: active.size[0]].copy()
        aligned = float(weights @ active.residual[support])
        gap = 2 * (bound * float(np.abs(active.residual).max()) - aligned)
        yield Solution(support, weights, float(weights @ h[support]) - aligned, max(0.0, gap))


@jit_internal
def _subtract_multiple(target: np.ndarray, multiple: float, vector: np.ndarray, count: int) -> None:
    """Update the first `count` entries of the vector `target` in place."""
    for i in range(count):
        target[i] -= multiple * vector[i]


@jit_internal
def _solve_lower(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Solve the leading `size` rows of the lower-triangular `factor` (k, k), in `vector` (k,)."""
    for row in range(size):
        vector[row] = (vector[row] - sum_products(factor[row], vector, row)) / factor[row, row]


@jit_internal
def _add_component(dictionary: KernelDictionary, active: _ActiveSet, component: int) -> None:
    size = active.size[0]
    column = active.columns[active.column_indices[size]]
    row = active.factor[size]
    compute_gram_column(dictionary, component, len(active.components), column)
    for i in range(size):
        row[i] = column[active.components[i]]
    _solve_lower(active.factor, size, row)
    remainder = max(column[component] - sum_products(row, row, size), 0.0)
    row[size] = math.sqrt(remainder + _RIDGE * column[component])
    active.components[size] = component
    active.weights[size] = 0.0
    active.signs[size] = 1.0 if active.residual[component] > 0 else -1.0
    active.size[0] += 1


@jit_internal
def _remove_component(active: _ActiveSet, position: int) -> None:
    """Remove the active entry at `position`, and restore the factor with Givens rotations."""
    active.size[0] -= 1
    size = active.size[0]
    factor = active.factor
    freed = active.column_indices[position]
    cosines = np.empty(size)
    sines = np.empty(size)
    for i in range(position, size):
        active.components[i] = active.components[i + 1]
        active.signs[i] = active.signs[i + 1]
        active.weights[i] = active.weights[i + 1]
        active.column_indices[i] = active.column_indices[i + 1]
        for j in range(position):
            factor[i, j] = factor[i + 1, j]
        carried = factor[i + 1, position]
        for j in range(position, i):
            factor[i, j] = cosines[j] * carried + sines[j] * factor[i + 1, j + 1]
            carried = cosines[j] * factor[i + 1, j + 1] - sines[j] * carried
        factor[i, i] = math.hypot(carried, factor[i + 1, i + 1])
        cosines[i] = carried / factor[i, i]
        sines[i] = factor[i + 1, i + 1] / factor[i, i]
    active.column_indices[size] = freed


@jit_internal
def _solve_active_set(active: _ActiveSet, bound: float) -> float:
    """Minimise over the active signs, removing each component whose weight reaches zero.

    Returns the multiplier of the l1 bound. Steps start from the residual, which corrects rounding.
    """
    step = np.empty(len(active.components))
    signs = np.empty(len(active.components))
    residual = active.residual
    while True:
        size = active.size[0]
        factor = active.factor
        for i in range(size):
            step[i] = residual[active.components[i]]
            signs[i] = active.signs[i]
        # Near the optimum the residual is a multiple of the signs: solve only for the rest.
        base_multiplier = sum_products(step, signs, size) / max(size, 1)
        _subtract_multiple(step, base_multiplier, signs, size)
        _solve_lower(factor, size, step)
        _solve_lower(factor, size, signs)
        slack = bound - sum_products(active.signs, active.weights, size)
        excess = sum_products(signs, step, size) - slack
        increment = max(-base_multiplier, excess / sum_products(signs, signs, size))
        _subtract_multiple(step, increment, signs, size)
        for row in range(size - 1, -1, -1):
            step[row] /= factor[row, row]
            _subtract_multiple(step, step[row], factor[row], row)
        length = 1.0
        leaving = -1
        for i in range(size):
            if active.signs[i] * (active.weights[i] + length * step[i]) < 0:
                length = -active.weights[i] / step[i]
                leaving = i
        for i in range(size):
            active.weights[i] += length * step[i]
            column = active.columns[active.column_indices[i]]
            _subtract_multiple(residual, length * step[i], column, len(residual))
        if leaving < 0:
            return base_multiplier + increment
        _remove_component(active, leaving)


@jit
def _expand_active_set(
    dictionary: KernelDictionary,
    h: np.ndarray,
    bound: float,
    tolerance: float,
    active: _ActiveSet,
    max_iter: int,
) -> bool:
    """Add up to `max_iter` components by largest residual, for `h` (k,). True means optimal."""
    residual = active.residual
    largest = 0.0
    for i in range(len(h)):
        residual[i] = h[i]
        largest = max(largest, abs(h[i]))
    for i in range(active.size[0]):
        column = active.columns[active.column_indices[i]]
        _subtract_multiple(residual, active.weights[i], column, len(h))
    is_active = np.empty(len(h), np.bool_)
    for _ in range(max_iter):
        multiplier = _solve_active_set(active, bound) if active.size[0] else 0.0
        is_active[:] = False
        for i in range(active.size[0]):
            is_active[active.components[i]] = True
        entering = -1
        threshold = multiplier * (1 + tolerance) + _TOLERANCE * largest / max(bound, 1.0)
        for component in range(len(h)):
            if abs(residual[component]) > threshold and not is_active[component]:
                entering = component
                threshold = abs(residual[component])
        if entering < 0:
            return True
        _add_component(dictionary, active, entering)
    _solve_active_set(active, bound)
    return False

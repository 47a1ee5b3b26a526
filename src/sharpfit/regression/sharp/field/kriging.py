"""Local simple kriging, and the gradient of its loss. Each call solves `WIDTH` systems at once."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit._core.simd import WIDTH, broadcast, load, make_aligned_zeros, sqrt, store

_MIN_SQUARED_DISTANCE = 1e-24
# Relative to the short-range variance. It keeps the Cholesky factor real for coincident points.
_JITTER = 1e-9


class Covariance(NamedTuple):
    """The covariance at distance d, with a component for each range:

        rough_variance / (1 + rough_rate d)
        + smooth_variance / (1 + (smooth_rate d)²)
        + wide_variance / (1 + wide_rate d)⁴

    A node of weight w adds the noise variance `nugget` / w.
    """

    nugget: float
    rough_variance: float
    smooth_variance: float
    wide_variance: float
    rough_rate: float
    smooth_rate: float
    wide_rate: float

    @property
    def field_variance(self) -> float:
        return self.rough_variance + self.smooth_variance + self.wide_variance

    def scale_variances(self, factor: float) -> Covariance:
        return Covariance._make([factor * variance for variance in self[:4]] + list(self[4:]))


class LossTerms(NamedTuple):
    """Query q adds `error_weight[q]` e² + `likelihood_weight[q]` (e² / (`scale` v) + log v).

    e is its prediction error and v the variance of that error.
    """

    error_weight: np.ndarray
    likelihood_weight: np.ndarray
    scale: float


class _Workspace(NamedTuple):
    """Arrays of shape (size, WIDTH) for one packet. Its query is point k, after k neighbours."""

    points: np.ndarray
    points_gradient: np.ndarray
    #: Lower triangles by row: the Cholesky factor with its diagonal inverted, and the distances.
    factor: np.ndarray
    distance: np.ndarray
    #: The nodes' weights on entry. On exit, the kriging weights, then the kriging variance.
    solution: np.ndarray
    adjoint: np.ndarray
    covariance_gradient: np.ndarray


def _allocate_workspace(neighbor_count: int, dimension: int) -> _Workspace:
    count = neighbor_count + 1
    triangle = count * (count + 1) // 2
    sizes = (count * dimension, count * dimension, triangle, triangle, count, count, 7)
    buffer = make_aligned_zeros((sum(sizes), WIDTH), np.float64)
    bounds = pairwise(accumulate(sizes, initial=0))
    return _Workspace(*(buffer[start:stop] for start, stop in bounds))


def solve_kriging(
    points: np.ndarray,
    weight: np.ndarray,
    queries: np.ndarray,
    neighbors: np.ndarray,
    covariance: Covariance,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, k) kriging weights of `neighbors`, and the (n,) variance of the field."""
    solution = np.empty((len(queries), neighbors.shape[1] + 1))
    workspace = _allocate_workspace(neighbors.shape[1], points.shape[1])
    _solve_queries(points, weight, queries, neighbors, covariance, workspace, solution)
    return solution[:, :-1], solution[:, -1]


def differentiate_loss(
    points: np.ndarray,
    weight: np.ndarray,
    values: np.ndarray,
    neighborhoods: np.ndarray,
    covariance: Covariance,
    terms: LossTerms,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Predict the last node of each row of `neighborhoods` from the others.

    Return the errors, their variances, and the gradients of the loss with respect to `points` and
    to the logarithms of the fields of `covariance`.
    """
    results = np.empty((2, len(neighborhoods)))
    points_gradient = np.zeros_like(points)
    workspace = _allocate_workspace(neighborhoods.shape[1] - 1, points.shape[1])
    _differentiate_queries(
        points,
        weight,
        values,
        neighborhoods,
        covariance,
        terms,
        workspace,
        results,
        points_gradient,
    )
    return results[0], results[1], points_gradient, workspace.covariance_gradient.sum(axis=1)


@jit_internal(_nrt=False, forceinline=True)
def _get_offset(row: int, column: int) -> int:
    return ((row * (row + 1) >> 1) + column) * WIDTH


@jit_internal(_nrt=False, forceinline=True)
def _accumulate(array: np.ndarray, offset: int, vector: Any) -> None:
    store(array, offset, load(array, offset) + vector)


@jit_internal(_nrt=False, forceinline=True)
def _compute_decays(distance: Any, covariance: Covariance) -> tuple[Any, Any, Any]:
    """Return the reciprocals of the three denominators, from one division."""
    one = broadcast(1.0)
    rough = one + broadcast(covariance.rough_rate) * distance
    smooth = one + broadcast(covariance.smooth_rate**2) * distance * distance
    wide = one + broadcast(covariance.wide_rate) * distance
    inverse = one / (rough * smooth * wide)
    return inverse * smooth * wide, inverse * rough * wide, inverse * rough * smooth


@jit_internal(_nrt=False)
def _gather_lane(
    points: np.ndarray,
    weight: np.ndarray,
    query: np.ndarray,
    neighbors: np.ndarray,
    k: int,
    lane: int,
    work: _Workspace,
) -> None:
    """Copy the first k `neighbors` and the (d,) `query` into one lane."""
    dimension = len(query)
    for rank in range(k):
        work.solution[rank, lane] = weight[neighbors[rank]]
        for axis in range(dimension):
            work.points[np.uint64(rank * dimension + axis), lane] = points[neighbors[rank], axis]
    for axis in range(dimension):
        work.points[k * dimension + axis, lane] = query[axis]


@jit_internal(_nrt=False)
def _solve_packet(work: _Workspace, k: int, dimension: int, covariance: Covariance) -> None:
    """Factor the covariance of the k neighbours and the query, and fill `work.solution`."""
    total = (covariance.rough_variance + covariance.smooth_variance) * (1 + _JITTER)
    total += covariance.wide_variance * (1 + _JITTER / 1e4)
    for row in range(k + 1):
        pivot = broadcast(total)
        for other in range(row):
            square = broadcast(_MIN_SQUARED_DISTANCE)
            for axis in range(dimension):
                difference = load(work.points, (row * dimension + axis) * WIDTH)
                difference = difference - load(work.points, (other * dimension + axis) * WIDTH)
                square = square + difference * difference
            distance = sqrt(square)
            store(work.distance, _get_offset(row, other), distance)
            rough, smooth, wide = _compute_decays(distance, covariance)
            entry = broadcast(covariance.wide_variance) * (wide * wide) * (wide * wide)
            entry = entry + broadcast(covariance.rough_variance) * rough
            entry = entry + broadcast(covariance.smooth_variance) * smooth
            for column in range(other):
                product = load(work.factor, _get_offset(other, column))
                entry = entry - load(work.factor, _get_offset(row, column)) * product
            entry = entry * load(work.factor, _get_offset(other, other))
            store(work.factor, _get_offset(row, other), entry)
            pivot = pivot - entry * entry
        if row < k:
            pivot = pivot + broadcast(covariance.nugget) / load(work.solution, row * WIDTH)
            store(work.factor, _get_offset(row, row), broadcast(1.0) / sqrt(pivot))
        else:
            store(work.solution, k * WIDTH, pivot)
    for row in range(k):
        store(work.solution, row * WIDTH, load(work.factor, _get_offset(k, row)))
    _substitute_backward(work.factor, work.solution, k)


@jit_internal(_nrt=False)
def _substitute_backward(factor: np.ndarray, vector: np.ndarray, k: int) -> None:
    for row in range(k - 1, -1, -1):
        entry = load(vector, row * WIDTH)
        for later in range(row + 1, k):
            entry = entry - load(factor, _get_offset(later, row)) * load(vector, later * WIDTH)
        store(vector, row * WIDTH, entry * load(factor, _get_offset(row, row)))


@jit(_nrt=False)
def _solve_queries(
    points: np.ndarray,
    weight: np.ndarray,
    queries: np.ndarray,
    neighbors: np.ndarray,
    covariance: Covariance,
    work: _Workspace,
    solution: np.ndarray,
) -> None:
    """Shapes: points (m, d), weight (m,), queries (n, d), neighbors (n, k), solution (n, k + 1)."""
    k = neighbors.shape[1]
    for start in range(0, len(queries), WIDTH):
        for lane in range(WIDTH):
            query = min(start + lane, len(queries) - 1)
            _gather_lane(points, weight, queries[query], neighbors[query], k, lane, work)
        _solve_packet(work, k, points.shape[1], covariance)
        for lane in range(min(WIDTH, len(queries) - start)):
            for rank in range(k + 1):
                solution[start + lane, rank] = work.solution[rank, lane]


@jit_internal(_nrt=False)
def _backpropagate_pairs(work: _Workspace, k: int, dimension: int, covariance: Covariance) -> None:
    """Propagate the gradient of each off-diagonal entry to the points and the covariance."""
    zero = broadcast(0.0)
    one = broadcast(1.0)
    for row in range(len(work.points_gradient)):
        store(work.points_gradient, row * WIDTH, zero)
    for row in range(k + 1):
        for other in range(row):
            gradient = zero - load(work.solution, row * WIDTH) * load(work.adjoint, other * WIDTH)
            gradient = gradient - load(work.solution, other * WIDTH) * load(
                work.adjoint, row * WIDTH
            )
            distance = load(work.distance, _get_offset(row, other))
            rough, smooth, wide = _compute_decays(distance, covariance)
            rough_term = gradient * broadcast(covariance.rough_variance) * rough
            smooth_term = gradient * broadcast(covariance.smooth_variance) * smooth
            wide_term = gradient * broadcast(covariance.wide_variance) * wide * wide * wide * wide
            _accumulate(work.covariance_gradient, 1 * WIDTH, rough_term)
            _accumulate(work.covariance_gradient, 2 * WIDTH, smooth_term)
            _accumulate(work.covariance_gradient, 3 * WIDTH, wide_term)
            rough_term = rough_term * (rough - one)
            smooth_term = smooth_term * (smooth - one) * broadcast(2.0)
            wide_term = wide_term * (wide - one) * broadcast(4.0)
            _accumulate(work.covariance_gradient, 4 * WIDTH, rough_term)
            _accumulate(work.covariance_gradient, 5 * WIDTH, smooth_term)
            _accumulate(work.covariance_gradient, 6 * WIDTH, wide_term)
            # The gradient by a logarithmic rate is also that by the logarithm of the distance.
            gradient = (rough_term + smooth_term + wide_term) / (distance * distance)
            for axis in range(dimension):
                first = row * dimension + axis
                second = other * dimension + axis
                step = load(work.points, first * WIDTH) - load(work.points, second * WIDTH)
                _accumulate(work.points_gradient, first * WIDTH, gradient * step)
                _accumulate(work.points_gradient, second * WIDTH, zero - gradient * step)


@jit(_nrt=False)
def _differentiate_queries(
    points: np.ndarray,
    weight: np.ndarray,
    values: np.ndarray,
    neighborhoods: np.ndarray,
    covariance: Covariance,
    terms: LossTerms,
    work: _Workspace,
    results: np.ndarray,
    points_gradient: np.ndarray,
) -> None:
    """Shapes: points (m, d), weight and values (m,), neighborhoods (n, k + 1), results (2, n)."""
    k = neighborhoods.shape[1] - 1
    dimension = points.shape[1]
    for start in range(0, len(neighborhoods), WIDTH):
        size = min(WIDTH, len(neighborhoods) - start)
        for lane in range(WIDTH):
            nodes = neighborhoods[start + min(lane, size - 1)]
            _gather_lane(points, weight, points[nodes[k]], nodes, k, lane, work)
            for rank in range(k):
                work.adjoint[rank, lane] = values[nodes[rank]]
        _solve_packet(work, k, dimension, covariance)
        for row in range(k):
            entry = load(work.adjoint, row * WIDTH)
            for column in range(row):
                product = load(work.adjoint, column * WIDTH)
                entry = entry - load(work.factor, _get_offset(row, column)) * product
            store(work.adjoint, row * WIDTH, entry * load(work.factor, _get_offset(row, row)))
        _substitute_backward(work.factor, work.adjoint, k)
        for lane in range(WIDTH):
            query = start + min(lane, size - 1)
            nodes = neighborhoods[query]
            variance = work.solution[k, lane] + covariance.nugget / weight[nodes[k]]
            # With these two entries, the query's covariances follow the neighbours' formula.
            work.solution[k, lane] = -1.0
            work.adjoint[k, lane] = 0.0
            error = 0.0
            for rank in range(k + 1):
                error += work.solution[rank, lane] * values[nodes[rank]]
            results[0, query] = error
            results[1, query] = variance
            precision = terms.likelihood_weight[query] / variance * (lane < size)
            error_gradient = terms.error_weight[query] * (lane < size) + precision / terms.scale
            variance_gradient = precision * (1 - error * error / (terms.scale * variance))
            for rank in range(k + 1):
                adjoint = 2 * error * error_gradient * work.adjoint[rank, lane]
                adjoint -= variance_gradient * work.solution[rank, lane]
                work.adjoint[rank, lane] = adjoint
                diagonal = -work.solution[rank, lane] * adjoint
                noise = covariance.nugget / weight[nodes[rank]]
                work.covariance_gradient[0, lane] += diagonal * noise
                work.covariance_gradient[1, lane] += diagonal * covariance.rough_variance
                work.covariance_gradient[2, lane] += diagonal * covariance.smooth_variance
                work.covariance_gradient[3, lane] += diagonal * covariance.wide_variance
        _backpropagate_pairs(work, k, dimension, covariance)
        for lane in range(size):
            for rank in range(k + 1):
                node = neighborhoods[start + lane, rank]
                for axis in range(dimension):
                    source = np.uint64(rank * dimension + axis)
                    points_gradient[node, axis] += work.points_gradient[source, lane]

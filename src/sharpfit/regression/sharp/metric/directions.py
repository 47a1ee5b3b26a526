"""Finds the few oblique directions along which the target varies."""

from operator import methodcaller

import numpy as np
from scipy import linalg

from sharpfit._core.threads import make_slices, map_threads
from sharpfit.regression.sample import aggregate_by_node

_SLICE_COUNT = 8
_MAX_DIRECTIONS = 3
_CENTERS_PER_DIRECTION = (15, 50, 150)
_MIN_RESOLUTION_GAIN = 0.03
_NODES_PER_PARAMETER = 8
_MAX_NODES = 10_000
_BLOCK_NODES = 1250
_MIN_LOG_BASIS = -20.0
_MAX_ITERATIONS = 6
_TOLERANCE = 0.004


def find_directions(
    features: np.ndarray, y: np.ndarray, weight: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Return (n_features, k) directions of unit variance, for `features` in random order."""
    directions = _find_sliced_directions(features, y, weight)
    slices = make_slices(min(len(y), _MAX_NODES), _BLOCK_NODES)
    blocks = [_Block(features[it], y[it], weight[it]) for it in slices]
    loss = np.inf
    # Finer radial functions locate a jump more precisely, and are used while they fit much better.
    for center_count in np.multiply(_CENTERS_PER_DIRECTION, directions.shape[1]):
        parameter_count = directions.size + center_count
        if not directions.size or len(y) < _NODES_PER_PARAMETER * parameter_count:
            break
        directions, refined_loss = _refine_directions(
            blocks, directions, center_count, loss, n_jobs
        )
        if refined_loss > (1 - _MIN_RESOLUTION_GAIN) * loss:
            break
        loss = refined_loss
    return directions


def _find_sliced_directions(features: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the directions in which the features' mean varies with y (Li, 1991)."""
    node_count, feature_count = features.shape
    weight = weight / weight.sum()
    centered = features - weight @ features
    slices = np.searchsorted(np.quantile(y, np.arange(1, _SLICE_COUNT) / _SLICE_COUNT), y)
    means = np.array([aggregate_by_node(slices, it, weight, _SLICE_COUNT)[0] for it in centered.T])
    between = means * np.bincount(slices, weight, _SLICE_COUNT) @ means.T
    total = centered.T * weight @ centered + 1e-3 * np.eye(feature_count)
    explained, directions = linalg.eigh(between, total)
    # The largest eigenvalue of pure noise, by the Marchenko-Pastur law.
    noise_level = (feature_count**0.5 + _SLICE_COUNT**0.5) ** 2 / node_count
    directions = directions[:, explained > 1.5 * noise_level][:, -_MAX_DIRECTIONS:]
    return directions * np.sign(np.sqrt(np.arange(2, feature_count + 2)) @ directions)


def _refine_directions(
    blocks: list[_Block],
    directions: np.ndarray,
    center_count: int,
    coarse_loss: float,
    n_jobs: int | None,
) -> tuple[np.ndarray, float]:
    """Take Gauss-Newton steps on y = g(features @ directions), with normalised radial functions.

    Rows near a jump locate its direction far more precisely than the slices' means do. Also return
    the residual variance. No step is taken unless it is well below `coarse_loss`.
    """

    def sum_blocks(method: str, *arguments: np.ndarray) -> np.ndarray:
        return np.sum(map_threads(methodcaller(method, *arguments), blocks, n_jobs), 0, float)

    features = np.vstack([block.features for block in blocks])
    best = directions
    best_loss = np.inf
    for _ in range(_MAX_ITERATIONS):
        centers = features[:center_count] @ directions
        moments = sum_blocks("set_basis", directions, centers)
        values = _solve_ridge(moments[:, :-1], moments[:, -1])
        loss = float(sum_blocks("set_values", values)) / (1 - center_count / len(features))
        if loss < best_loss:
            best = directions
        if loss > min((1 - _TOLERANCE) * best_loss, (1 - _MIN_RESOLUTION_GAIN) * coarse_loss):
            break
        best_loss = loss
        cross = sum_blocks("compute_jacobian_moments")
        mixed = cross[:, directions.size : -1]
        gram = np.block([[cross[:, :-1]], [mixed.T, moments[:, :-1]]])
        gradient = np.r_[cross[:, -1], moments[:, -1] - moments[:, :-1] @ values]
        step = _solve_ridge(gram, gradient)[: directions.size]
        directions = directions + step.reshape(directions.shape)
        directions = directions / (np.std(features @ directions, axis=0) + 1e-12)
    return best, min(loss, best_loss)


class _Block:
    """Some rows of the radial regression, in single precision and multiplied by root weights."""

    def __init__(self, features: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
        self.features = features
        self._root = np.sqrt(weight).astype(np.float32)
        self._y = self._root * y.astype(np.float32)

    def set_basis(self, directions: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of the basis, with its products with y as a last column."""
        from scipy.spatial.distance import cdist

        width = np.mean(np.sort(cdist(centers, centers), axis=1)[:, 1]) ** 2 + 1e-12
        self._rates = (centers / width).astype(np.float32)
        basis = (self.features @ directions).astype(np.float32) @ self._rates.T
        basis -= (np.sum(centers**2, axis=1) / (2 * width)).astype(np.float32)
        basis -= basis.max(axis=1, keepdims=True)
        # The floor avoids subnormal products, which are slow.
        np.exp(np.maximum(basis, _MIN_LOG_BASIS, out=basis), out=basis)
        basis *= (self._root / basis.sum(axis=1))[:, None]
        self._basis = basis
        return np.column_stack([basis.T @ basis, self._y @ basis])

    def set_values(self, values: np.ndarray) -> float:
        """Return the squared error when the radial functions have these `values`."""
        self._values = values.astype(np.float32)
        self._fitted = self._basis @ self._values
        return float(np.sum((self._y - self._fitted) ** 2, dtype=float))

    def compute_jacobian_moments(self) -> np.ndarray:
        """Return the products of the Jacobian with itself, the basis and the residuals."""
        gradient = self._basis @ (self._values[:, None] * self._rates)
        gradient -= (self._fitted / self._root)[:, None] * (self._basis @ self._rates)
        jacobian = self.features.astype(np.float32)[:, :, None] * gradient[:, None, :]
        jacobian = jacobian.reshape(len(gradient), -1)
        parts = (jacobian, self._basis, self._y - self._fitted)
        return np.column_stack([jacobian.T @ part for part in parts])


def _solve_ridge(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    return np.linalg.solve(gram + np.diag(1e-3 * np.diag(gram) + 1e-9), moments)

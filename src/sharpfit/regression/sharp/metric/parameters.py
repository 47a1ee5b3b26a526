"""The free parameters of a metric, and the chain rule from its matrix to them."""

from collections.abc import Sequence

import numpy as np

from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.metric.directions import find_directions
from sharpfit.regression.sharp.metric.metric import MIN_RELATIVE_SCALE
from sharpfit.regression.sharp.preprocessing.rows import ModelStructure
from sharpfit.regression.sharp.preprocessing.transforms import (
    CoordinateTransform,
    FeatureTransform,
    NumericTransform,
    PeriodicTransform,
)

_PRUNING_THRESHOLDS = (0.0, 0.006, 0.02, 0.06, 0.2, 0.45)
_NODES_PER_SHEAR = 30


class MetricParameters:
    """A matrix with a scale for each transform, shears between features, and fixed directions.

    `matrix` = `mask` · `basis` · scale. An entry's scale is that of its row's transform, or that
    of its column for an oblique direction.
    """

    def __init__(
        self,
        transforms: Sequence[FeatureTransform],
        features: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        structure: ModelStructure,
    ) -> None:
        owner = np.repeat(np.arange(len(transforms)), [item.width for item in transforms])
        is_numeric = np.array([isinstance(it, NumericTransform) for it in transforms])[owner]
        is_map = np.array([isinstance(it, CoordinateTransform) for it in transforms])[owner]
        is_straight = is_numeric & np.append(False, owner[1:] == owner[:-1])
        directions = np.zeros((is_straight.sum(), 0))
        if len(directions) > 1:
            data = (features[:, is_straight], y, weight)
            key = hash(tuple(it.tobytes() for it in data))
            if key not in structure.direction_cache:
                structure.direction_cache[key] = find_directions(*data, structure.n_jobs)
            directions = structure.direction_cache[key]
        self._axis_features = np.flatnonzero(~is_straight)
        axes = slice(len(self._axis_features))
        oblique = slice(axes.stop, None)
        self.basis = np.pad(np.eye(len(owner))[:, ~is_straight], ((0, 0), (0, directions.shape[1])))
        self.basis[is_straight, oblique] = directions
        self._scale_index = np.repeat(owner[:, None], self.basis.shape[1], axis=1)
        self._scale_index[:, oblique] = len(transforms) + np.arange(directions.shape[1])
        self.log_scales = np.r_[np.zeros(len(transforms)), np.full(directions.shape[1], 0.7)]
        numeric_columns = {it.columns for it in transforms if isinstance(it, NumericTransform)}
        is_cycle = [
            isinstance(it, PeriodicTransform) and it.columns in numeric_columns for it in transforms
        ]
        #: The entries of `log_scales` for the cycles of dates.
        self.cycles = np.flatnonzero(is_cycle)
        is_sheared = np.outer(is_map, is_map)
        if is_straight.sum() ** 2 * _NODES_PER_SHEAR <= len(features):
            is_sheared |= np.outer(is_numeric & ~is_straight, is_numeric)
        steps = np.zeros_like(self.basis)
        steps[:, axes] = CONFIG.shear_step * is_sheared[:, ~is_straight]
        self.mask = (self.basis != 0) | (steps != 0)
        self._is_required = np.zeros_like(self.mask)
        self._is_required[is_map, axes] = True
        self._sparsity = CONFIG.scale_sparsity * (1 + 500 / len(features))
        self.step_sizes = np.r_[np.full(len(self.log_scales) + 1, CONFIG.scale_step), steps.ravel()]

    def compute_matrix(self) -> np.ndarray:
        return self.mask * self.basis * np.exp(self.log_scales)[self._scale_index]

    def backpropagate(self, matrix_gradient: np.ndarray) -> np.ndarray:
        """Return the gradient by the common scale, by each scale, and by `basis`."""
        scales = np.exp(self.log_scales)
        basis_gradient = matrix_gradient * self.mask * scales[self._scale_index]
        index = self._scale_index.ravel()
        scale_gradient = np.bincount(index, (basis_gradient * self.basis).ravel())
        # An l1 penalty on the normalised scales removes the columns that the data do not need.
        relative = scales * (np.bincount(index, self.mask.ravel()) > 0)
        relative /= np.linalg.norm(relative)
        penalty = self._sparsity * (relative - relative.sum() * relative**2)
        return np.r_[scale_gradient.sum(), scale_gradient + penalty, basis_gradient.ravel()]

    def apply_step(self, step: np.ndarray) -> None:
        count = len(self.log_scales)
        self.log_scales += step[0] + step[1 : count + 1]
        self.basis += step[count + 1 :].reshape(self.basis.shape)

    def list_pruned_masks(self) -> list[np.ndarray]:
        """Return the distinct masks that drop small axes and small entries of directions."""
        sizes = np.abs(self.compute_matrix())
        axis_count = len(self._axis_features)
        axis_sizes = sizes[self._axis_features, :axis_count].max(axis=1)
        sizes[self._axis_features, :axis_count] = np.minimum.outer(axis_sizes, axis_sizes)
        min_size = MIN_RELATIVE_SCALE * min(sizes.max(), 1)
        thresholds = np.maximum(np.array(_PRUNING_THRESHOLDS) * sizes.max(), min_size)
        masks = (self.mask & ((sizes >= it) | self._is_required) for it in thresholds)
        return list({mask.tobytes(): mask for mask in masks}.values())

    def count_parameters(self, mask: np.ndarray) -> int:
        """Count the axes and the entries of directions that `mask` keeps."""
        axis_count = len(self._axis_features)
        return int(mask[:, :axis_count].any(axis=0).sum() + mask[:, axis_count:].sum())

"""The basis functions of the additive trend, and the priors of their coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import methodcaller

import numpy as np
from scipy import sparse

from sharpfit._core.threads import map_threads
from sharpfit._core.validation import require
from sharpfit.neighbors.metric_transform import compute_phase
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.field.field import make_row_matrix
from sharpfit.regression.sharp.preprocessing.rows import ModelStructure
from sharpfit.regression.sharp.preprocessing.transforms import (
    FeatureTransform,
    LevelTransform,
    NumericTransform,
    PeriodicTransform,
    quantize,
)


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of one column whose coefficients share a prior variance."""

    column: int

    @property
    def size(self) -> int:
        return 1

    def evaluate(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_rows, k) indices and values of each row's non-zero functions."""
        values = self._compute_dense(table).reshape(len(table), self.size)
        values = quantize(np.where(np.isnan(values), 0.0, values))
        return np.broadcast_to(np.arange(self.size), values.shape), values

    def compute_prior_root(self, max_size: int) -> np.ndarray:
        """Return the matrix that maps independent unit-variance coefficients to this basis."""
        return np.eye(self.size)

    def name_coefficients(self, name: str, levels: Sequence[str]) -> list[tuple[str, float]]:
        """Return each coefficient's name, and the change in the column that it refers to."""
        return []

    def _compute_dense(self, table: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class LinearBasis(Basis):
    """The column itself, clipped to [`low`, `high`]."""

    center: float
    scale: float
    low: float
    high: float

    def __post_init__(self) -> None:
        require(np.isfinite(self.center) and 0 < self.scale < np.inf, "invalid linear term")
        require(self.low < self.high, "a linear term has `low` >= `high`")

    def name_coefficients(self, name: str, levels: Sequence[str]) -> list[tuple[str, float]]:
        return [(name, self.scale)]

    def _compute_dense(self, table: np.ndarray) -> np.ndarray:
        return (np.clip(table[:, self.column], self.low, self.high) - self.center) / self.scale


@dataclass(frozen=True, eq=False)
class DeskewedBasis(Basis):
    """The column after its logarithmic transform."""

    transform: NumericTransform

    def _compute_dense(self, table: np.ndarray) -> np.ndarray:
        return self.transform.standardize(table[:, self.column])


@dataclass(frozen=True, eq=False)
class FeatureBasis(Basis):
    """The features of a periodic or missing-value transform."""

    transform: FeatureTransform

    @property
    def size(self) -> int:
        return 2 if isinstance(self.transform, PeriodicTransform) else 1

    def name_coefficients(self, name: str, levels: Sequence[str]) -> list[tuple[str, float]]:
        if not isinstance(transform := self.transform, PeriodicTransform):
            return [(f"{name} missing", 1.0)]
        return [(f"{it}({name}/{transform.period:g})", transform.scale) for it in ("cos", "sin")]

    def _compute_dense(self, table: np.ndarray) -> np.ndarray:
        return self.transform.transform(table)


@dataclass(frozen=True, eq=False)
class LevelBasis(Basis):
    """The indicator of each level."""

    level_count: int

    @property
    def size(self) -> int:
        return self.level_count

    def evaluate(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = table[:, self.column, None]
        is_known = (codes >= 0) & (codes < self.level_count)
        return np.where(is_known, codes, 0).astype(np.int64), 1.0 * is_known

    def name_coefficients(self, name: str, levels: Sequence[str]) -> list[tuple[str, float]]:
        return [(f"{name}={level}", 1.0) for level in levels[: self.level_count]]


@dataclass(frozen=True, eq=False)
class SplineBasis(Basis):
    """Cubic B-splines. Those of a numeric column are closer together where rows are dense."""

    transform: NumericTransform | PeriodicTransform
    segment_count: int

    def __post_init__(self) -> None:
        require(self.segment_count > 0, "`segment_count` must be positive")

    @property
    def size(self) -> int:
        return self.segment_count + 3 * isinstance(self.transform, NumericTransform)

    def evaluate(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = table[:, self.column]
        if isinstance(self.transform, PeriodicTransform):
            position = compute_phase(values, self.transform.period)
        else:
            position = (self.transform.compute_rank(values) + self.transform.deskew(values)) / 2
        is_known = ~np.isnan(position)
        position = quantize(np.where(is_known, position, 0.0)) * self.segment_count
        segment = np.minimum(position.astype(np.int64), self.segment_count - 1)
        right = position - segment
        left = 1 - right
        first = left * left * left / 6
        last = right * right * right / 6
        columns = [first, 2 / 3 - right * right + 3 * last, 2 / 3 - left * left + 3 * first, last]
        indices = (segment[:, None] + np.arange(4)) % self.size
        return indices, np.column_stack(columns) * is_known[:, None]

    def compute_prior_root(self, max_size: int) -> np.ndarray:
        # Sinusoids whose amplitude decays as under a penalty on the second derivative.
        position = (np.arange(self.size)[:, None] + 0.5) / self.size
        order = np.arange(1, self.size)[:max_size]
        if isinstance(self.transform, NumericTransform):
            return np.cos(np.pi * order * position) / order**2
        cycles = (order + 1) // 2
        return np.sin(2 * np.pi * cycles * position + order % 2 * np.pi / 2) / cycles**2


def make_bases(structure: ModelStructure) -> list[Basis]:
    """Return the bases of all the trend's columns."""
    spline_count = sum(map(_has_spline, structure.trend_transforms))
    segment_count = np.clip(CONFIG.total_segments // max(spline_count, 1), *CONFIG.segment_range)
    is_curved = structure.trend != "linear" and spline_count <= CONFIG.max_splines
    return [
        basis
        for transform in structure.trend_transforms
        for basis in _make_transform_bases(transform, structure, int(segment_count) * is_curved)
    ]


def build_design_matrix(
    bases: Sequence[Basis], table: np.ndarray, n_jobs: int | None = 1
) -> sparse.csr_array:
    """Return the (n_rows, total size) values of all the bases."""
    indices = [np.empty((len(table), 0), np.int32)]
    values = [np.empty((len(table), 0))]
    size = 0
    results = map_threads(methodcaller("evaluate", table), bases, n_jobs)
    for basis, (basis_indices, basis_values) in zip(bases, results, strict=True):
        indices.append((basis_indices + size).astype(np.int32))
        values.append(basis_values)
        size += basis.size
    return make_row_matrix(np.hstack(indices), np.hstack(values), size)


def _has_spline(transform: FeatureTransform) -> bool:
    if isinstance(transform, NumericTransform):
        return transform.distinct_count > 2
    return isinstance(transform, PeriodicTransform)


def _make_transform_bases(
    transform: FeatureTransform, structure: ModelStructure, segment_count: int
) -> Iterator[Basis]:
    column = transform.columns[0]
    if isinstance(transform, LevelTransform):
        yield LevelBasis(column, len(transform.embedding))
    elif isinstance(transform, NumericTransform):
        low, center, high = transform.knots[[0, len(transform.knots) // 2, -1]].tolist()
        is_extrapolated = structure.trend == "linear" or column in structure.extrapolated_columns
        bounds = (-np.inf, np.inf) if is_extrapolated else (low, high)
        yield LinearBasis(column, center, (high - low) / 4, *bounds)
        if transform.curvature and not is_extrapolated:
            yield DeskewedBasis(column, transform)
        if segment_count and _has_spline(transform):
            yield SplineBasis(column, transform, min(segment_count, transform.distinct_count))
    else:
        yield FeatureBasis(column, transform)
        if segment_count and isinstance(transform, PeriodicTransform):
            yield SplineBasis(column, transform, segment_count)

"""The fitted additive trend: an intercept and one function of each column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sharpfit._core.threads import make_slices, map_threads
from sharpfit._core.validation import require
from sharpfit.regression.sharp.trend.basis import Basis, LinearBasis, build_design_matrix

_BLOCK_ROWS = 8192


@dataclass(frozen=True, eq=False)
class AdditiveTrend:
    bases: tuple[Basis, ...]
    #: The coefficients of all the bases, in order.
    coefficients: np.ndarray
    #: What is subtracted from each column's term to give it mean zero over the training rows.
    offsets: np.ndarray
    intercept: float

    def __post_init__(self) -> None:
        size = sum(basis.size for basis in self.bases)
        require(len(self.coefficients) == size, f"the trend must have {size} `coefficients`")
        require(all(0 <= it.column < len(self.offsets) for it in self.bases), "bad term `column`")
        numbers = np.r_[self.coefficients, self.offsets, self.intercept]
        require(np.isfinite(numbers).all(), "the trend is not finite")

    def iterate_bases(self) -> Iterator[tuple[Basis, slice]]:
        """Yield each basis with the slice of its coefficients."""
        start = 0
        for basis in self.bases:
            yield basis, slice(start, start := start + basis.size)

    def compute_terms(self, table: np.ndarray) -> np.ndarray:
        """Return the (n_rows, n_columns) contribution of each column."""
        terms = np.tile(-self.offsets[:, None], len(table))
        for basis, span in self.iterate_bases():
            if (coefficients := self.coefficients[span]).any():
                indices, values = basis.evaluate(table)
                terms[basis.column] += np.einsum("ij,ij->i", coefficients.take(indices), values)
        return terms.T

    def predict(self, table: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        result = np.full(len(table), self.intercept)

        def add_block(rows: slice) -> None:
            result[rows] += self.compute_terms(table[rows]).sum(axis=1)

        map_threads(add_block, make_slices(len(table), _BLOCK_ROWS) if self.bases else [], n_jobs)
        return result

    def find_coefficients(self, column: int) -> np.ndarray:
        """Return the indices of the coefficients of one column."""
        return np.flatnonzero(self._coefficient_columns == column)

    @cached_property
    def _coefficient_columns(self) -> np.ndarray:
        return np.repeat([it.column for it in self.bases], [it.size for it in self.bases])

    def compute_linear_terms(self, table: np.ndarray) -> np.ndarray:
        """Return the (n_rows, n_columns) straight-line components alone."""
        terms = np.zeros(table.shape)
        for basis, span in self.iterate_bases():
            if isinstance(basis, LinearBasis):
                terms[:, basis.column] = basis.evaluate(table)[1] @ self.coefficients[span]
        return terms

    def remove_clipping(self, is_selected: np.ndarray) -> AdditiveTrend:
        """Continue the selected columns' straight-line components beyond the training range."""
        bases = tuple(
            replace(it, low=-np.inf, high=np.inf)
            if isinstance(it, LinearBasis) and is_selected[it.column]
            else it
            for it in self.bases
        )
        return replace(self, bases=bases)


@dataclass(frozen=True, eq=False)
class TrendErrors:
    """The sampling covariance of an `AdditiveTrend`'s coefficients, within each column."""

    #: The variance of each coefficient.
    variances: np.ndarray
    #: For each column, the covariance matrix of its coefficients, bordered with a last row and
    #: column for its offset. A large category has shape (0, 0), and independent coefficients.
    blocks: tuple[np.ndarray, ...]

    @classmethod
    def from_covariance(
        cls,
        trend: AdditiveTrend,
        covariance: np.ndarray,
        means: np.ndarray,
        level_variances: np.ndarray,
    ) -> TrendErrors:
        """Build from the leading coefficients' `covariance`, and the means of their functions."""
        blocks = []
        for column in range(len(trend.offsets)):
            indices = trend.find_coefficients(column)
            if not len(indices) or indices[-1] >= len(covariance):
                blocks.append(np.empty((0, 0)))
                continue
            border = np.column_stack([np.eye(len(indices)), means[indices]])
            blocks.append(border.T @ covariance[np.ix_(indices, indices)] @ border)
        return cls(np.maximum(np.r_[np.diag(covariance), level_variances], 0), tuple(blocks))

    def compute_term_std(self, trend: AdditiveTrend, table: np.ndarray) -> np.ndarray:
        """Return the (n_rows, n_columns) standard error of each centred term."""
        variance = np.zeros(table.shape)
        for column, block in enumerate(self.blocks):
            design = build_design_matrix([it for it in trend.bases if it.column == column], table)
            if block.size:
                centered = np.column_stack([design.toarray(), -np.ones(len(table))])
                variance[:, column] = np.einsum("ij,ij->i", centered @ block, centered)
            else:
                variance[:, column] = design @ self.variances[trend.find_coefficients(column)]
        return np.sqrt(np.maximum(variance, 0))

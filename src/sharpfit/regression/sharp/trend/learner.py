"""Fits the additive trend by penalised generalised least squares.

Each basis has its own penalty, which `RidgeProblem` chooses by the evidence.
A category with many levels is too large for the dense factorisation, so its effects are backfitted
by conjugate gradients under the same model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.sharp.field.field import make_row_matrix
from sharpfit.regression.sharp.field.whitening import Whitener
from sharpfit.regression.sharp.preprocessing.rows import ModelStructure, TrainingRows
from sharpfit.regression.sharp.trend.additive import AdditiveTrend, TrendErrors
from sharpfit.regression.sharp.trend.basis import (
    Basis,
    DeskewedBasis,
    LevelBasis,
    LinearBasis,
    SplineBasis,
    build_design_matrix,
    make_bases,
)
from sharpfit.regression.sharp.trend.evidence import RidgeProblem, RidgeSolution

_FLAT_PENALTY = 1e-10
# Indicators are collinear with the intercept; this makes their effects sum to zero.
_CONTRAST_PENALTY = 1e-4
# More slopes than this would fit any target.
_MAX_SLOPES_PER_ROW = 0.7
_MIN_SPLINE_SIZE = 8
_ROWS_PER_SPLINE_COEFFICIENT = 4
# One scoring step moves the link value of a row by at most this much.
_MAX_LINK_STEP = 2.0


class TrendState(NamedTuple):
    """The starting point that one fit gives to a fit on similar rows."""

    penalties: np.ndarray
    level_penalties: np.ndarray
    coefficients: np.ndarray
    probe_solution: np.ndarray


class TrendLearner:
    """Holds the design matrices of one set of rows, and the trend as last fitted to them."""

    def __init__(
        self,
        rows: TrainingRows,
        structure: ModelStructure,
        offset: np.ndarray,
        state: TrendState | None = None,
    ) -> None:
        self.rows = rows
        self.structure = structure
        bases = make_bases(structure)
        self._dense_bases = [basis for basis in bases if not _is_sparse(basis)]
        self._sparse_bases = [basis for basis in bases if _is_sparse(basis)]
        if (size := sum(it.size for it in self._dense_bases)) > CONFIG.max_dense_coefficients:
            raise ValueError(
                f"The trend would have {size:,} coefficients, and the limit is "
                f"{CONFIG.max_dense_coefficients:,}. Use fewer columns, or trend='none'."
            )
        # Few rows cannot resolve the highest frequencies of a spline.
        spline_count = max(1, sum(isinstance(basis, SplineBasis) for basis in bases))
        max_size = structure.row_count // (_ROWS_PER_SPLINE_COEFFICIENT * spline_count)
        roots = [it.compute_prior_root(max(max_size, _MIN_SPLINE_SIZE)) for it in self._dense_bases]
        # The last dense coefficient is the intercept.
        self._root = sparse.block_diag([*roots, sparse.eye_array(1)], format="csr")
        self._root.eliminate_zeros()
        self._group = np.repeat(np.arange(len(roots) + 1), [*(it.shape[1] for it in roots), 1])
        design = build_design_matrix(self._dense_bases, rows.table, structure.n_jobs)
        self._design = sparse.hstack([design, np.ones((len(rows.y), 1))], format="csr")
        self._is_slope = np.array(
            [*(isinstance(it, LinearBasis) for it in self._dense_bases), False]
        )
        self._is_flat = np.array([*map(self._has_flat_prior, self._dense_bases), True])
        is_level = [isinstance(basis, LevelBasis) for basis in self._dense_bases]
        self._flat_penalties = np.where([*is_level, False], _CONTRAST_PENALTY, _FLAT_PENALTY)
        self._penalties = np.where(self._is_flat, self._flat_penalties, 1.0)
        self._levels = build_design_matrix(self._sparse_bases, rows.table)
        sizes = [basis.size for basis in self._sparse_bases]
        self._level_group = np.repeat(np.arange(len(sizes)), sizes)
        self._level_penalties = np.full(len(sizes), 10.0)
        self._effects = np.zeros((sum(sizes), 2))
        self._coefficients = np.zeros(self._design.shape[1])
        mean = np.average(rows.y, weights=rows.weight)
        self._coefficients[-1] = structure.family.apply_link(mean)
        #: What the other parts of the model add to each row, on the link scale.
        self.offset = offset
        #: The fraction of the whitener's field variance that is assumed, and not estimated.
        self.assumed_fraction = 0.0
        self._level_degrees = 0.0
        self._is_initialized = state is not None
        if state:
            self._penalties = state.penalties
            self._level_penalties = state.level_penalties
            self._coefficients = state.coefficients.copy()
            # The effects start at zero, so none keeps a trace of a row that is now held out.
            self._effects[:, 1] = state.probe_solution

    def get_state(self) -> TrendState:
        return TrendState(
            self._penalties, self._level_penalties, self._coefficients, self._effects[:, 1]
        )

    def predict_rows(self) -> np.ndarray:
        """Return the link value of each row, with `offset`."""
        return self._design @ self._coefficients + self._levels @ self._effects[:, 0] + self.offset

    def linearize(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the working residuals and weights of the rows."""
        return self.structure.family.linearize(self.rows.y, self.rows.weight, self.predict_rows())

    def fit_independent(self) -> None:
        """Fit as if the rows were independent."""
        for _ in range(1 if self.structure.family.is_linear else CONFIG.scoring_steps):
            self.refit(Whitener.from_weights(self.linearize()[1]))

    def refit(self, whitener: Whitener) -> None:
        """Take one scoring step, with the errors that `whitener` decorrelates."""
        residual, weight = self.linearize()
        previous = self.predict_rows()
        previous_coefficients = self._coefficients
        previous_effects = self._effects[:, 0].copy()
        target = residual + previous - self.offset
        # Normalise, so that a penalty of 1 is worth one typical row under any whitener.
        unit = 1 / np.mean(whitener.diagonal**2)
        self._whitener = whitener._replace(
            diagonal=whitener.diagonal * unit**0.5, conditional=whitener.conditional * unit**0.5
        )
        gram = (
            self._root.T
            @ (
                self._root.T
                @ self._whitener.compute_gram(self._design, None, self.structure.n_jobs)
            ).T
        )
        count = self.rows.observations.sum()
        problem = RidgeProblem(gram, self._group, ~self._is_flat, len(target), count)
        dispersion = weight @ residual**2 / count
        noise_factor = max(1.0, self.structure.min_dispersion / (dispersion + 1e-300))
        for _ in range(CONFIG.backfitting_steps if self._sparse_bases else 1):
            partial = target - self._levels @ self._effects[:, 0]
            self._solution = self._solve_dense(problem, partial, noise_factor)
            self._penalties = self._solution.penalties
            self._coefficients = self._root @ self._solution.coefficients
            if self._sparse_bases:
                self._solve_levels(target - self._design @ self._coefficients, noise_factor)
        if not self.structure.family.is_linear:
            change = np.quantile(np.abs(self.predict_rows() - previous), 0.99)
            rejected = 1 - min(1, _MAX_LINK_STEP / (change + 1e-300))
            self._coefficients += rejected * (previous_coefficients - self._coefficients)
            self._effects[:, 0] += rejected * (previous_effects - self._effects[:, 0])
        self._enforce_monotonicity()
        # A long-range covariance hardly identifies the intercept, so match the target's total.
        rows = self.rows
        labels = np.zeros(len(rows.y), np.int64)
        offsets = self.structure.family.fit_offsets(
            rows.y, rows.weight, self.predict_rows(), labels
        )
        self._coefficients[-1] += offsets[0]

    def get_trend(self) -> AdditiveTrend:
        """Return the trend as last fitted, with centred terms."""
        bases = (*self._dense_bases, *self._sparse_bases)
        coefficients = np.r_[self._coefficients[:-1], self._effects[:, 0]]
        weight = self.rows.weight / self.rows.weight.sum()
        means = np.r_[(weight @ self._design)[:-1], weight @ self._levels]
        columns = np.repeat([it.column for it in bases], [it.size for it in bases]).astype(np.int64)
        offsets = np.bincount(columns, means * coefficients, self.rows.table.shape[1]).astype(float)
        return AdditiveTrend(bases, coefficients, offsets, self._coefficients[-1] + offsets.sum())

    def estimate_errors(
        self, region: np.ndarray, region_count: int, inflation: float
    ) -> tuple[TrendErrors, np.ndarray]:
        """Return the coefficients' covariance, and the variance of each region's mean trend.

        It is a sandwich estimate in a model that has a free mean for each row's `region`.
        """
        rows = self.rows
        whitener = self._whitener
        indicators = make_row_matrix(region[:, None], np.ones((len(region), 1)), region_count)
        design = sparse.hstack([self._design, indicators], format="csr")
        root = sparse.block_diag([self._root, sparse.eye_array(indicators.shape[1])], format="csr")
        extra = np.full(indicators.shape[1], _CONTRAST_PENALTY)
        penalty = np.r_[self._penalties[self._group], extra]
        is_shrunk = np.r_[~self._is_flat[self._group], extra < 0]
        count = rows.observations.sum()
        residual = whitener.apply(self.linearize()[0]) / np.sqrt(rows.observations)
        residual *= np.sqrt(count / max(self._solution.residual_degrees - self._level_degrees, 1))
        bread, meat = (
            root.T @ (root.T @ whitener.compute_gram(design, scale, self.structure.n_jobs)).T
            for scale in (None, residual)
        )
        ridge = 1e-13 * len(bread) * np.diag(bread)
        inverse = root @ np.linalg.inv(bread + np.diag(np.maximum(penalty, ridge)))
        meat += np.diag(self._solution.noise * penalty * is_shrunk)
        size = self._design.shape[1] - 1
        covariance = inflation * (inverse @ meat @ inverse.T)[:size, :size]
        if self.assumed_fraction:
            ratios = whitener.compute_sandwich_bias(design, inverse[:size].T, self.linearize()[1])
            factors = np.sqrt(1 + self.assumed_fraction * np.maximum(ratios - 1, 0))
            covariance *= np.outer(factors, factors)
        if rows.unit.max() + 1 < len(rows.y):
            clustered = self._compute_clustered_variances(design, inverse[:size] @ root.T)
            factors = np.sqrt(np.maximum(clustered / (np.diag(covariance) + 1e-300), 1))
            covariance *= np.outer(factors, factors)
        totals = (indicators.T * rows.weight) @ self._design
        means = rows.weight @ self._design / rows.weight.sum()
        deviation = (totals.toarray() / (rows.weight @ indicators + 1e-300)[:, None] - means)[
            :, :size
        ]
        precision = whitener.diagonal**2 @ self._levels + self._level_penalties[self._level_group]
        level_variances = inflation * self._solution.noise / precision
        errors = TrendErrors.from_covariance(self.get_trend(), covariance, means, level_variances)
        return errors, np.maximum(np.einsum("ij,ij->i", deviation @ covariance, deviation), 0)

    def _compute_clustered_variances(
        self, design: sparse.csr_array, inverse: np.ndarray
    ) -> np.ndarray:
        """Return the sandwich variances if a unit's rows are dependent (Liang and Zeger, 1986)."""
        units, unit = np.unique(self.rows.unit, return_inverse=True)
        scores = self._whitener.apply_precision(self.linearize()[0])
        totals = make_row_matrix(unit[:, None], scores[:, None], len(units)).T @ design
        variances = np.einsum("ij,ij->i", inverse @ (totals.T @ totals), inverse)
        return variances * len(units) / max(len(units) - 2, 1)

    def _has_flat_prior(self, basis: Basis) -> bool:
        if isinstance(basis, LinearBasis) and basis.column in self.structure.extrapolated_columns:
            return True
        return self.structure.trend == "linear"

    def _solve_dense(
        self, problem: RidgeProblem, target: np.ndarray, noise_factor: float
    ) -> RidgeSolution:
        precision_target = self._whitener.apply_precision(target)
        moments = self._root.T @ (precision_target @ self._design)

        def maximize_evidence(penalties: np.ndarray) -> RidgeSolution:
            penalties = np.where(self._is_flat, self._flat_penalties, penalties)
            total = float(target @ precision_target)
            return problem.maximize_evidence(
                moments, total, penalties, noise_factor, self._level_degrees
            )

        solution = maximize_evidence(self._penalties)
        max_slopes = _MAX_SLOPES_PER_ROW * len(target)
        if not self._is_initialized and 1 < self._is_slope.sum() < max_slopes:
            # The evidence has a second maximum where large slopes of correlated columns cancel.
            # It is accepted only if it explains far more, since cancelling terms mislead.
            other = maximize_evidence(np.where(self._is_slope, _FLAT_PENALTY, solution.penalties))
            solution = other if other.noise < solution.noise / 2 else solution
        self._is_initialized = True
        return solution

    def _solve_levels(self, target: np.ndarray, noise_factor: float) -> None:
        """Update the effects of the large categories, and their penalties."""
        levels = self._levels
        group = self._level_group
        precision = self._whitener.apply_precision
        # The second right-hand side is Hutchinson's probe for the trace of the inverse.
        probe = np.random.default_rng(0).choice([-1.0, 1.0], len(group))
        right_side = np.column_stack([precision(target) @ levels, probe])
        penalty = self._level_penalties[group, None]
        diagonal = (self._whitener.diagonal**2 @ levels)[:, None] + penalty
        solution = self._effects

        def multiply(vectors: np.ndarray) -> np.ndarray:
            return levels.T @ precision(levels @ vectors) + penalty * vectors

        residual = right_side - multiply(solution)
        direction = residual / diagonal
        for _ in range(CONFIG.conjugate_gradient_steps):
            norm = np.sum(residual**2 / diagonal, axis=0) + 1e-300
            product = multiply(direction)
            step = norm / (np.sum(direction * product, axis=0) + 1e-300)
            solution += step * direction
            residual -= step * product
            direction = (
                residual / diagonal + np.sum(residual**2 / diagonal, axis=0) / norm * direction
            )
        degrees = np.maximum(np.bincount(group, 1 - penalty[:, 0] * probe * solution[:, 1]), 0.01)
        self._level_degrees = float(degrees.sum())
        misfit = np.sum(self._whitener.apply(target - levels @ solution[:, 0]) ** 2)
        noise = (
            noise_factor * misfit / max(self._solution.residual_degrees - self._level_degrees, 1)
        )
        squares = np.bincount(group, solution[:, 0] ** 2) + 1e-30
        self._level_penalties = np.clip(degrees * noise / squares, 1e-6, 1e6)

    def _enforce_monotonicity(self) -> None:
        """Project the term of each constrained column onto the monotonic functions."""
        if not self.structure.monotonic.any():
            return
        spans = list(self.get_trend().iterate_bases())
        for column in np.flatnonzero(self.structure.monotonic):
            sign = self.structure.monotonic[column]
            parts = [(basis, span) for basis, span in spans if basis.column == column]
            slopes = [
                (it, span) for it, span in parts if isinstance(it, LinearBasis | DeskewedBasis)
            ]
            for basis, span in parts:
                if isinstance(basis, SplineBasis):
                    self._project_spline(span, slopes, sign)
            for _, span in slopes:
                self._coefficients[span] = sign * np.maximum(sign * self._coefficients[span], 0)

    def _project_spline(
        self, span: slice, slopes: Sequence[tuple[Basis, slice]], sign: int
    ) -> None:
        """Move the slopes into the spline, whose sorted coefficients then make it monotonic."""
        from scipy.optimize import isotonic_regression

        spline = self._design[:, span].toarray()
        values = spline @ self._coefficients[span]
        for basis, slope in slopes:
            if not self._has_flat_prior(basis):
                values += self._design[:, slope] @ self._coefficients[slope]
                self._coefficients[slope] = 0
        weighted = spline.T * self.rows.weight
        roughness = np.diff(np.eye(spline.shape[1]), axis=0)
        gram = weighted @ spline + 1e-3 * roughness.T @ roughness
        coefficients = np.linalg.solve(gram, weighted @ values)
        weights = weighted.sum(axis=1) + 1e-9
        self._coefficients[span] = isotonic_regression(
            coefficients, weights=weights, increasing=sign > 0
        ).x


def _is_sparse(basis: Basis) -> bool:
    return isinstance(basis, LevelBasis) and basis.size > CONFIG.max_dense_levels

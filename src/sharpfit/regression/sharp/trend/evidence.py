"""Ridge regression with a penalty for each group of coefficients, chosen by the evidence."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import softmax

from sharpfit.regression.sharp.config import CONFIG

_MAX_PENALTY = 1e10
_MIXTURE_SIZE = 16
_MIXTURE_STEPS = 20
# With this many coefficients for each row, a factor of the Gram matrix is the faster form.
_MIN_DUAL_RATIO = 3


class RidgeSolution(NamedTuple):
    coefficients: np.ndarray
    #: One for each group.
    penalties: np.ndarray
    noise: float
    residual_degrees: float


class RidgeProblem:
    """Least squares on `row_count` rows, with the (p, p) matrix `gram` and a `group` for each of p.

    `observation_count` is the number of observations behind the rows. Only the penalties of the
    groups that are `is_free` change.
    """

    def __init__(
        self,
        gram: np.ndarray,
        group: np.ndarray,
        is_free: np.ndarray,
        row_count: int,
        observation_count: float,
    ) -> None:
        self._gram = gram
        self._group = group
        self._is_free = is_free
        self._slopes = (is_free & (np.bincount(group) == 1))[group]
        self._observation_count = observation_count
        # This keeps the matrix positive definite in floating point.
        self._min_penalty = 1e-13 * np.diag(gram) * len(gram) + 1e-12
        # The evidence keeps a group whose squared z-score exceeds 1, as a third of useless ones
        # does. Together those would interpolate the rows of a wide table, so the bar rises.
        ratio = np.count_nonzero(is_free) / observation_count
        self._min_square = 1 + CONFIG.multiplicity_weight * np.log1p(
            CONFIG.multiplicity_scale * ratio
        )
        self._factor = None
        if len(gram) > _MIN_DUAL_RATIO * row_count:
            factor, pivots, rank, _ = linalg.lapack.dpstrf(gram, lower=True)
            self._pivots = pivots[:rank] - 1
            self._factor = np.tril(factor[:, :rank])[np.argsort(pivots)]

    def maximize_evidence(
        self,
        moments: np.ndarray,
        total: float,
        penalties: np.ndarray,
        noise_factor: float,
        other_degrees: float,
    ) -> RidgeSolution:
        """Take MacKay's fixed-point steps from `penalties`.

        `moments` and `total` are the target's products with the design and with itself. Other parts
        of the model have used `other_degrees` of freedom.
        """
        previous_degrees = np.full(len(penalties), np.inf)
        for _ in range(CONFIG.evidence_steps):
            penalty = np.maximum(penalties[self._group], self._min_penalty)
            coefficients, leverage = self._solve(moments, penalty)
            degrees = np.bincount(self._group, leverage)
            explained = coefficients @ (2 * moments - self._gram @ coefficients)
            residual_degrees = self._observation_count - degrees.sum()
            misfit = max(total - explained, 1e-12 * total)
            noise = noise_factor * misfit / max(residual_degrees - other_degrees, 1)
            if np.abs(degrees - previous_degrees).max() < CONFIG.degrees_tol:
                break
            previous_degrees = degrees
            squares = np.bincount(self._group, coefficients**2) + 1e-30
            updated = self._min_square * np.maximum(degrees, 1e-9) * noise / squares
            if (slopes := self._slopes).sum() >= CONFIG.min_pooled_slopes:
                scores = coefficients[slopes] / noise**0.5
                updated[self._group[slopes]] = _pool_penalties(
                    scores, leverage[slopes], penalty[slopes]
                )
            penalties = np.where(self._is_free, np.clip(updated, 1e-12, _MAX_PENALTY), penalties)
        return RidgeSolution(coefficients, penalties, noise, residual_degrees)

    def _solve(self, moments: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients, and the degrees of freedom of each."""
        if self._factor is None:
            factor = np.linalg.cholesky(self._gram + np.diag(penalty))
            inverse = linalg.lapack.dtrtri(factor, lower=True)[0]
            leverage = 1 - penalty * np.einsum("ij,ij->j", inverse, inverse)
            return inverse.T @ (inverse @ moments), leverage
        target = linalg.solve_triangular(
            self._factor[self._pivots], moments[self._pivots], lower=True
        )
        scaled = self._factor / np.sqrt(penalty)[:, None]
        upper, lower = np.split(
            np.linalg.qr(np.vstack([scaled, np.eye(len(target))]))[0], [len(scaled)]
        )
        return upper @ (target @ lower) / np.sqrt(penalty), np.einsum("ij,ij->i", upper, upper)


def _pool_penalties(
    coefficients: np.ndarray, leverage: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """Return penalties that shrink single `coefficients`, at unit noise, as a shared prior does.

    That prior is a mixture of normal distributions with fitted weights (Stephens, 2017), so it
    suits both a few large slopes and many small ones.
    """
    leverage = np.clip(leverage, 1e-12, 1 - 1e-12)
    # Each coefficient's estimate and precision without its own penalty.
    estimates = coefficients / leverage
    precision = penalty * leverage / (1 - leverage)
    squares = precision * estimates**2
    low = 0.01 / precision.max()
    high = max(4 * np.max(estimates**2 * (squares > 1)), 10 * low)
    ratios = precision[:, None] * np.geomspace(low, high, _MIXTURE_SIZE)
    kept = ratios / (1 + ratios)
    likelihood = softmax((squares[:, None] * kept - np.log1p(ratios)) / 2, axis=1)
    weights = np.ones(_MIXTURE_SIZE)
    for _ in range(_MIXTURE_STEPS):
        weights = weights * ((1 / (likelihood @ weights)) @ likelihood) + 1 / _MIXTURE_SIZE
    fraction = (likelihood * kept) @ weights / (likelihood @ weights)
    return precision * (1 - fraction) / fraction

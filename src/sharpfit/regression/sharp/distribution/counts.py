"""Counts: negative binomial for the Poisson family, and beta-binomial for the binomial one."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import betainc, betaln, expit, ndtri

from sharpfit._core.jit import jit
from sharpfit.regression.sharp.distribution.continuous import LATTICE_TOLERANCE

# With more expected successes and failures than this, a discretised beta replaces the exact sum.
_MAX_SUMMED_COUNT = 200
# A shape parameter of this many times the count leaves no overdispersion.
_MAX_RELATIVE_SHAPE = 1e6
_MAX_COUNT = 2.0**52


class CountRows(ABC):
    """A `RowDistributions` of a count from 0 to `limit`, which is recorded divided by `divisor`."""

    mean: np.ndarray
    std: np.ndarray
    limit: np.ndarray
    divisor: np.ndarray

    @abstractmethod
    def compute_log_pmf(self, rows: np.ndarray, count: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _compute_tail(
        self, rows: np.ndarray, count: np.ndarray, is_upper: np.ndarray
    ) -> np.ndarray:
        """Return P(X > `count`) where `is_upper`, else P(X <= `count`). 0 <= `count` < `limit`."""

    def compute_count_logits(self, rows: np.ndarray, count: np.ndarray) -> np.ndarray:
        logits = np.where(count < 0, -np.inf, np.inf)
        inside = np.flatnonzero((count >= 0) & (count < self.limit[rows]))
        is_upper = count[inside] + 0.5 > self.mean[rows[inside]]
        tail = np.clip(self._compute_tail(rows[inside], count[inside], is_upper), 0, 1)
        with np.errstate(divide="ignore"):
            logits[inside] = np.where(is_upper, -1, 1) * (np.log(tail) - np.log1p(-tail))
        return logits

    def compute_logits(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.compute_count_logits(rows, np.floor(x * self.divisor[rows] + LATTICE_TOLERANCE))

    def compute_log_pdf(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        exact = np.clip(x * self.divisor[rows], -1, _MAX_COUNT + 1)
        count = np.clip(np.rint(exact), 0, np.minimum(self.limit[rows], _MAX_COUNT))
        is_possible = np.abs(exact - count) <= LATTICE_TOLERANCE
        return np.where(is_possible, self.compute_log_pmf(rows, count), -np.inf)

    def compute_moments(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self.mean[rows], self.std[rows]]) / self.divisor[rows]

    def compute_bounds(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return self.compute_quantiles(rows, logits)

    def compute_quantiles(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Search by doubling steps from Wilson and Hilferty's approximation, then by bisection."""
        mean = self.mean[rows]
        variation = np.minimum(self.std[rows] / mean / 3, 1)
        normal = ndtri(expit(np.clip(logits, -30, 30)))
        probe = np.rint(mean * (1 - variation**2 + variation * normal) ** 3)
        # The quantile lies in (low, high].
        low = np.full(len(rows), -1.0)
        high = np.where(logits > -np.inf, np.minimum(self.limit[rows], _MAX_COUNT), 0)
        pending = np.flatnonzero(np.isfinite(logits))
        step = 1.0
        while len(pending):
            count = np.clip(probe[pending], low[pending] + 1, high[pending] - 1)
            is_enough = self.compute_count_logits(rows[pending], count) >= logits[pending] - 1e-9
            high[pending[is_enough]] = count[is_enough]
            low[pending[~is_enough]] = count[~is_enough]
            gap = high[pending] - low[pending]
            probe[pending] = count + np.where(is_enough, -1, 1) * np.minimum(step, gap // 2)
            pending = pending[gap > 1]
            step *= 2
        return np.where(logits < np.inf, high, self.limit[rows]) / self.divisor[rows]


class NegativeBinomialRows(CountRows):
    """Poisson counts whose log rate has about the variance `rate_variance`."""

    def __init__(self, mean: np.ndarray, rate_variance: np.ndarray) -> None:
        self.mean = mean = np.maximum(mean, 1e-100)
        self._size = 1 / np.maximum(rate_variance, 1 / (_MAX_RELATIVE_SHAPE * (1 + mean)))
        self.std = np.sqrt(mean * (1 + mean / self._size))
        self.limit = np.full(len(mean), np.inf)
        self.divisor = np.ones(len(mean))

    def compute_log_pmf(self, rows: np.ndarray, count: np.ndarray) -> np.ndarray:
        size = self._size[rows]
        odds = self.mean[rows] / size
        coefficient = -betaln(count + 1, size) - np.log(count + size)
        return coefficient - size * np.log1p(odds) - count * np.log1p(1 / odds)

    def _compute_tail(
        self, rows: np.ndarray, count: np.ndarray, is_upper: np.ndarray
    ) -> np.ndarray:
        size = self._size[rows]
        mean = self.mean[rows]
        first, second = np.where(is_upper, [count + 1, size], [size, count + 1])
        return betainc(first, second, np.where(is_upper, mean, size) / (size + mean))


class BetaBinomialRows(CountRows):
    """Successes in `trials`, any two of which have about the `correlation`."""

    def __init__(
        self, probability: np.ndarray, correlation: np.ndarray, trials: np.ndarray
    ) -> None:
        probability = np.clip(probability, 1e-12, 1 - 1e-12)
        concentration = 1 / np.maximum(correlation, 1 / (_MAX_RELATIVE_SHAPE * trials))
        self._shapes = concentration * np.array([probability, 1 - probability])
        self.mean = trials * probability
        inflation = (concentration + trials) / (concentration + 1)
        self.std = np.sqrt(self.mean * (1 - probability) * inflation)
        self.limit = trials
        self.divisor = trials

    def compute_log_pmf(self, rows: np.ndarray, count: np.ndarray) -> np.ndarray:
        alpha, beta = self._shapes[:, rows]
        rest = self.limit[rows] - count
        coefficient = -betaln(count + 1, rest + 1) - np.log1p(self.limit[rows])
        return coefficient + betaln(count + alpha, rest + beta) - betaln(alpha, beta)

    def _compute_tail(
        self, rows: np.ndarray, count: np.ndarray, is_upper: np.ndarray
    ) -> np.ndarray:
        trials = self.limit[rows]
        mean = self.mean[rows]
        # Count the rarer outcome, which needs the fewest terms.
        is_flipped = mean > trials / 2
        count = np.where(is_flipped, trials - 1 - count, count)
        mean = np.where(is_flipped, trials - mean, mean)
        alpha, beta = np.where(is_flipped, self._shapes[::-1, rows], self._shapes[:, rows])
        lower = np.empty(len(rows))
        exact = np.flatnonzero(mean <= _MAX_SUMMED_COUNT)
        lower[exact] = _sum_beta_binomial(
            *(array[exact] for array in (count, trials, alpha, beta)),
            betaln(alpha[exact], beta[exact] + trials[exact]) - betaln(alpha[exact], beta[exact]),
        )
        large = np.flatnonzero(mean > _MAX_SUMMED_COUNT)
        factor = ((trials - 1) / (alpha + beta + trials))[large]
        edge = (count[large] + 0.5) / trials[large]
        lower[large] = betainc(factor * alpha[large], factor * beta[large], edge)
        return np.where(is_upper != is_flipped, 1 - lower, lower)


@jit
def _sum_beta_binomial(
    count: np.ndarray, trials: np.ndarray, alpha: np.ndarray, beta: np.ndarray, log_zero: np.ndarray
) -> np.ndarray:
    """Return P(X <= count) from `log_zero`, the log of P(X = 0). All shapes are (n,)."""
    result = np.empty(len(count))
    for row in range(len(count)):
        term = np.exp(log_zero[row])
        total = term
        for successes in range(int(count[row])):
            failures = trials[row] - successes
            term *= failures * (successes + alpha[row])
            term /= (successes + 1) * (failures - 1 + beta[row])
            total += term
            if term < 1e-18 * total:
                break
        result[row] = total
    return result

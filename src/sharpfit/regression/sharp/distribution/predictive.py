"""The public predictive distribution, which delegates to one `RowDistributions` for each model."""

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from sharpfit._core.threads import make_slices
from sharpfit.regression.sharp.distribution.calibration import Calibration

_BLOCK_VALUES = 2**16


class RowDistributions(Protocol):
    """The distributions of some rows. Probabilities are logits, which keeps both tails precise.

    `rows` holds indices, and has the shape of the other argument.
    """

    def compute_logits(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray: ...

    def compute_quantiles(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray: ...

    def compute_bounds(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray: ...

    def compute_log_pdf(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray: ...

    def compute_moments(self, rows: np.ndarray) -> np.ndarray:
        """Return the means and the standard deviations, with shape (2, len(rows))."""


class PredictiveDistribution:
    """The distribution of the target in each of `n_rows` rows, from `predict_distribution`.

    Arguments broadcast against the rows, as in SciPy: a scalar or shape (n_rows,) gives one result
    for each row, and shape (k, 1) gives (k, n_rows). Indexing selects rows.

    Attributes
    ----------
    prediction : ndarray of shape (n_rows,)
        The result of `predict`.
    is_outside : ndarray of bool, of shape (n_rows,)
        The result of `is_outside`.

    Examples
    --------
    >>> import numpy as np
    >>> from sharpfit import SharpRegressor
    >>> x = np.linspace(0, 1, 1000)[:, None]
    >>> counts = np.random.default_rng(0).poisson(np.where(x[:, 0] < 0.5, 1, 10))
    >>> model = SharpRegressor(family="poisson").fit(x, counts)
    >>> distribution = model.predict_distribution([[0.2], [0.8]])
    >>> distribution.ppf(0.5)
    array([ 1., 10.])
    >>> (distribution.sf(0) > 0.9).tolist()
    [False, True]
    """

    def __init__(
        self,
        parts: Sequence[tuple[RowDistributions, Calibration]],
        indices: np.ndarray,
        prediction: np.ndarray,
        is_outside: np.ndarray,
    ) -> None:
        self._parts = parts
        # Shape (n_rows, 2): the index of each row's part, and the row's index in that part.
        self._indices = indices
        self.prediction = prediction
        self.is_outside = is_outside

    def __len__(self) -> int:
        return len(self.prediction)

    def __repr__(self) -> str:
        return f"PredictiveDistribution(n_rows={len(self)})"

    def __getitem__(self, key: Any) -> PredictiveDistribution:
        rows = np.atleast_1d(np.arange(len(self))[key])
        arrays = (self._indices, self.prediction, self.is_outside)
        return PredictiveDistribution(self._parts, *(array[rows] for array in arrays))

    @staticmethod
    def concatenate(items: Sequence[PredictiveDistribution]) -> PredictiveDistribution:
        """Return the distribution of the rows of all `items`, in order."""
        parts: list[tuple[RowDistributions, Calibration]] = []
        indices = []
        for item in items:
            indices.append(item._indices + np.array([len(parts), 0]))
            parts += item._parts
        return PredictiveDistribution(
            parts,
            np.concatenate(indices),
            np.concatenate([item.prediction for item in items]),
            np.concatenate([item.is_outside for item in items]),
        )

    def pdf(self, x: ArrayLike) -> np.ndarray:
        """Return the density at `x`, or its probability if `x` is a count or a point mass."""
        return np.exp(self.logpdf(x))

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        """Return the logarithm of `pdf`."""
        return self._evaluate(lambda part: part.compute_log_pdf, x)

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """Return the probability that the target is at most `x`."""
        return expit(self._evaluate(lambda part: part.compute_logits, x))

    def sf(self, x: ArrayLike) -> np.ndarray:
        """Return the probability that the target exceeds `x`."""
        return expit(-self._evaluate(lambda part: part.compute_logits, x))

    def ppf(self, q: ArrayLike) -> np.ndarray:
        """Return the least value whose `cdf` is at least `q`, a probability from 0 to 1."""
        return self._evaluate(lambda part: part.compute_quantiles, logit(check_levels(q, "q")))

    def mean(self) -> np.ndarray:
        """Return each row's mean. It is `prediction`, less any bias seen in the held-out rows."""
        return self._compute_moments()[0]

    def std(self) -> np.ndarray:
        """Return each row's standard deviation."""
        return self._compute_moments()[1]

    def interval(self, coverage: float = 0.9) -> np.ndarray:
        """Return the conformal bounds of `predict_interval`, with shape (n_rows, 2)."""
        check_coverage(coverage)
        logits = np.array([calibration.find_bounds(coverage) for _, calibration in self._parts])
        return self._evaluate(lambda part: part.compute_bounds, logits[self._indices[:, 0]].T).T

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Return draws of shape (n_samples, n_rows), independent between rows.

        `random_state` is an integer, a NumPy generator or None.
        """
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise ValueError(f"n_samples must be a positive integer; got {n_samples!r}.")
        logits = np.random.default_rng(random_state).logistic(size=(n_samples, len(self)))
        return self._evaluate(lambda part: part.compute_quantiles, logits)

    def _split_rows(self) -> list[tuple[RowDistributions, np.ndarray]]:
        order = np.argsort(self._indices[:, 0], kind="stable")
        starts = np.searchsorted(self._indices[order, 0], np.arange(1, len(self._parts)))
        return list(zip((part for part, _ in self._parts), np.split(order, starts), strict=True))

    def _compute_moments(self) -> np.ndarray:
        moments = np.empty((2, len(self)))
        for part, rows in self._split_rows():
            moments[:, rows] = part.compute_moments(self._indices[rows, 1])
        return moments

    def _evaluate(self, get_method: Callable[[RowDistributions], Any], x: ArrayLike) -> np.ndarray:
        values = np.asarray(x, float)
        if len(self) == 1 and values.ndim and values.shape[-1] != 1:
            return self._evaluate(get_method, values[..., None])[..., 0]
        if values.shape[-1:] not in ((), (1,), (len(self),)):
            raise ValueError(
                f"The argument has shape {values.shape}, but there are {len(self)} rows. To "
                "evaluate k values in every row, pass shape (k, 1)."
            )
        shape = (*values.shape[:-1], len(self))
        values = np.broadcast_to(values, shape).reshape(np.prod(shape[:-1], dtype=int), len(self))
        result = np.full(values.shape, np.nan)
        for part, rows in self._split_rows() if values.size else []:
            for block in make_slices(len(rows), _BLOCK_VALUES // len(values) + 1):
                inputs = values[:, rows[block]].T.ravel()
                is_missing = np.isnan(inputs)
                local_rows = self._indices[rows[block], 1].repeat(len(values))
                outputs = get_method(part)(local_rows, np.where(is_missing, 0, inputs))
                outputs[is_missing] = np.nan
                result[:, rows[block]] = outputs.reshape(-1, len(values)).T
        return result.reshape(shape)


def check_levels(levels: ArrayLike, name: str) -> np.ndarray:
    values = np.asarray(levels, float)
    if not (is_valid := (values >= 0) & (values <= 1)).all():
        raise ValueError(f"{name} must be from 0 to 1; got {values[~is_valid][0]:g}.")
    return values


def check_coverage(coverage: float) -> None:
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must be between 0 and 1; got {coverage!r}.")

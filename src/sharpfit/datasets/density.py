"""Known densities to sample from and to measure estimates against."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class KnownDensity:
    """A univariate mixture of SciPy distributions.

    Parameters
    ----------
    weights : tuple of float
        The probability of each component.
    components : tuple of frozen SciPy distributions

    Examples
    --------
    >>> from scipy import stats
    >>> density = KnownDensity((0.75, 0.25), (stats.uniform(0, 1), stats.uniform(2, 1)))
    >>> density.pdf([0.5, 2.5]), density.cdf([1.5]), density.sample(4, random_state=0).shape
    (array([0.75, 0.25]), array([0.75]), (4, 1))
    """

    weights: tuple[float, ...]
    components: tuple[Any, ...]

    def pdf(self, x: ArrayLike) -> np.ndarray:
        """Evaluate the density.

        Parameters
        ----------
        x : array-like of shape (n,) or (n, 1)

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._evaluate_mixture(lambda part: part.pdf(np.ravel(x)))

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """Evaluate the distribution function.

        Parameters
        ----------
        x : array-like of shape (n,) or (n, 1)

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._evaluate_mixture(lambda part: part.cdf(np.ravel(x)))

    def _evaluate_mixture(self, function: Callable[[Any], np.ndarray]) -> np.ndarray:
        return np.asarray(self.weights) @ np.array([function(part) for part in self.components])

    def sample(self, n_samples: int, random_state: Any = None) -> np.ndarray:
        """Draw independent values.

        Parameters
        ----------
        n_samples : int
        random_state : int, Generator or None, default=None

        Returns
        -------
        ndarray of shape (n_samples, 1)
        """
        rng = np.random.default_rng(random_state)
        counts = rng.multinomial(n_samples, self.weights)
        draws = [
            part.rvs(n, random_state=rng) for part, n in zip(self.components, counts, strict=True)
        ]
        return rng.permutation(np.concatenate(draws))[:, None]


# Rows of (weight, mean, standard deviation), from Marron and Wand (1992).
_MARRON_WAND: dict[str, list[tuple[float, float, float]]] = {
    "gaussian": [(1, 0, 1)],
    "skewed": [(0.2, 0, 1), (0.2, 1 / 2, 2 / 3), (0.6, 13 / 12, 5 / 9)],
    "strongly_skewed": [(1 / 8, 3 * ((2 / 3) ** k - 1), (2 / 3) ** k) for k in range(8)],
    "kurtotic": [(2 / 3, 0, 1), (1 / 3, 0, 0.1)],
    "outlier": [(0.1, 0, 1), (0.9, 0, 0.1)],
    "close_bimodal": [(0.5, -1, 2 / 3), (0.5, 1, 2 / 3)],
    "separated_bimodal": [(0.5, -1.5, 0.5), (0.5, 1.5, 0.5)],
    "skewed_bimodal": [(0.75, 0, 1), (0.25, 1.5, 1 / 3)],
    "trimodal": [(0.45, -1.2, 0.6), (0.45, 1.2, 0.6), (0.1, 0, 0.25)],
    "claw": [(0.5, 0, 1), *((0.1, k / 2 - 1, 0.1) for k in range(5))],
    "double_claw": [
        *((0.49, side, 2 / 3) for side in (-1, 1)),
        *((1 / 350, (k - 3) / 2, 0.01) for k in range(7)),
    ],
    "asymmetric_claw": [
        (0.5, 0, 1),
        *((2.0 ** (1 - k) / 31, k + 0.5, 2.0**-k / 10) for k in range(-2, 3)),
    ],
    "asymmetric_double_claw": [
        *((0.46, side, 2 / 3) for side in (-1, 1)),
        *((1 / 300, -k / 2, 0.01) for k in (1, 2, 3)),
        *((7 / 300, k / 2, 0.07) for k in (1, 2, 3)),
    ],
    "smooth_comb": [(2.0 ** (5 - k) / 63, (65 - 96 / 2**k) / 21, 32 / 63 / 2**k) for k in range(6)],
    "discrete_comb": [
        *((2 / 7, (12 * k - 15) / 7, 2 / 7) for k in range(3)),
        *((1 / 21, 2 * k / 7, 1 / 21) for k in (8, 9, 10)),
    ],
}
MARRON_WAND = tuple(_MARRON_WAND)


@cache
def _build_catalog() -> dict[str, KnownDensity]:
    from scipy import stats

    gaussian = {**_MARRON_WAND, "bimodal": [(0.5, 0, 0.1), (0.5, 1.25, 0.2)]}
    mixtures = {
        name: [(weight, stats.norm(mean, std)) for weight, mean, std in parts]
        for name, parts in gaussian.items()
    }
    mixtures |= {
        "triangular": [(1, stats.triang(1))],
        "uniform": [(1, stats.uniform())],
        "exponential": [(1, stats.expon())],
        "lognormal": [(1, stats.lognorm(1))],
        "gamma": [(1, stats.gamma(3))],
        "beta": [(1, stats.beta(2, 5))],
        "student": [(1, stats.t(3))],
        "cauchy": [(1, stats.cauchy())],
        "laplace": [(1, stats.laplace())],
        "logistic": [(1, stats.logistic())],
        "gumbel": [(1, stats.gumbel_r())],
        "pareto": [(1, stats.pareto(2))],
        "tent": [(1, stats.triang(0.5))],
        "steps": [
            (0.5, stats.uniform(0, 3)),
            (0.3, stats.uniform(1, 0.5)),
            (0.2, stats.uniform(4, 1)),
        ],
        "two_gammas": [(0.6, stats.gamma(2, 0, 0.5)), (0.4, stats.gamma(9, 2, 0.4))],
        "peak_on_slope": [(0.85, stats.expon(0, 2)), (0.15, stats.laplace(3, 0.08))],
    }
    return {name: KnownDensity(*zip(*parts, strict=True)) for name, parts in mixtures.items()}


def density_names() -> tuple[str, ...]:
    """List the names that `make_density` accepts.

    Returns
    -------
    tuple of str
        The 15 Marron-Wand mixtures, the paper's "bimodal", and 16 non-Gaussian densities.

    Examples
    --------
    >>> density_names()[:2]
    ('gaussian', 'skewed')
    """
    return tuple(_build_catalog())


def make_density(name: str) -> KnownDensity:
    """Return a known density by name.

    Parameters
    ----------
    name : str
        One of `density_names()`.

    Returns
    -------
    KnownDensity
        It has the methods `sample`, `pdf` and `cdf`.

    References
    ----------
    .. [1] J. S. Marron and M. P. Wand (1992). Exact Mean Integrated Squared Error.
       https://doi.org/10.1214/aos/1176348653

    Examples
    --------
    >>> make_density("uniform").cdf([0.25])
    array([0.25])
    """
    if name not in _build_catalog():
        raise ValueError(f"name must be one of {', '.join(density_names())}; got {name!r}.")
    return _build_catalog()[name]

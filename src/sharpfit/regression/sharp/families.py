"""Response families: a measurement, a rate or a probability.

The regions and the field average working residuals by weighted least squares. `to_link_step` maps
such an average to the link scale. For rates, and for probabilities about a constant, that step is
the exact maximum-likelihood one. It takes no rate or probability below `min_ratio` of its value.
"""

import warnings
from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, logit, xlogy
from sklearn.exceptions import ConvergenceWarning

_MIN_MEAN = 1e-12
_MAX_NEWTON_STEPS = 100
_GRADIENT_TOLERANCE = 1e-9


class Family(ABC):
    """A link function and a variance function. `low` and `high` bound the mean."""

    low = -np.inf
    high = np.inf
    is_linear = False

    @abstractmethod
    def apply_link(self, mean: np.ndarray | float) -> np.ndarray: ...

    @abstractmethod
    def invert_link(self, link_value: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def compute_variance(self, mean: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def to_link_step(
        self, residual: np.ndarray, intercept: np.ndarray | float, min_ratio: float
    ) -> np.ndarray: ...

    def linearize(
        self, y: np.ndarray, weight: np.ndarray, link_value: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the working residuals about `link_value`, and their working weights."""
        mean = self.invert_link(link_value)
        variance = self.compute_variance(mean)
        return (y - mean) / variance, weight * variance

    def linearize_for_field(
        self, y: np.ndarray, weight: np.ndarray, link_value: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `linearize`, for the residuals that the field averages."""
        return self.linearize(y, weight, link_value)

    def fit_offsets(
        self,
        y: np.ndarray,
        weight: np.ndarray,
        link_value: np.ndarray,
        label: np.ndarray,
        penalty: float = 0.0,
    ) -> np.ndarray:
        """Return the offset on the link scale for each value of `label`, with a ridge `penalty`."""
        offsets = np.zeros(int(label.max()) + 1)
        # A group with only zeros has no finite optimum, but its gradient vanishes.
        tolerance = _GRADIENT_TOLERANCE * np.bincount(label, weight)
        for _ in range(_MAX_NEWTON_STEPS):
            residual, working_weight = self.linearize(y, weight, link_value + offsets[label])
            gradient = np.bincount(label, working_weight * residual) - penalty * offsets
            step = gradient / (np.bincount(label, working_weight) + penalty + 1e-300)
            offsets += step if self.is_linear else np.clip(step, -1, 1)
            if self.is_linear or (np.abs(gradient) <= tolerance).all():
                return offsets
        message = f"An intercept did not converge in {_MAX_NEWTON_STEPS} Newton steps."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return offsets


class Gaussian(Family):
    is_linear = True

    def apply_link(self, mean: np.ndarray | float) -> np.ndarray:
        return np.asarray(mean)

    def invert_link(self, link_value: np.ndarray) -> np.ndarray:
        return link_value

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return (y - mean) ** 2

    def to_link_step(
        self, residual: np.ndarray, intercept: np.ndarray | float, min_ratio: float
    ) -> np.ndarray:
        return residual


class Poisson(Family):
    low = 0.0

    def apply_link(self, mean: np.ndarray | float) -> np.ndarray:
        return np.log(np.maximum(mean, _MIN_MEAN))

    def invert_link(self, link_value: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(link_value, -60, 60))

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (xlogy(y, y / mean) - y + mean)

    def to_link_step(
        self, residual: np.ndarray, intercept: np.ndarray | float, min_ratio: float
    ) -> np.ndarray:
        return np.log(np.maximum(1 + residual, min_ratio))


class Binomial(Family):
    low = 0.0
    high = 1.0

    def apply_link(self, mean: np.ndarray | float) -> np.ndarray:
        return logit(np.clip(mean, _MIN_MEAN, 1 - _MIN_MEAN))

    def invert_link(self, link_value: np.ndarray) -> np.ndarray:
        return expit(np.clip(link_value, -30, 30))

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def linearize_for_field(
        self, y: np.ndarray, weight: np.ndarray, link_value: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # Without the floor, a few confidently wrong rows have residuals that swamp the field.
        mean = self.invert_link(link_value)
        floor = self.compute_variance(np.average(y, weights=weight))
        variance = np.maximum(self.compute_variance(mean), floor)
        return (y - mean) / variance, weight * variance

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (xlogy(y, y / mean) + xlogy(1 - y, (1 - y) / (1 - mean)))

    def to_link_step(
        self, residual: np.ndarray, intercept: np.ndarray | float, min_ratio: float
    ) -> np.ndarray:
        base_rate = self.invert_link(np.asarray(intercept))
        successes = np.maximum(1 + (1 - base_rate) * residual, min_ratio)
        return np.log(successes / np.maximum(1 - base_rate * residual, min_ratio))


FAMILIES = {"gaussian": Gaussian(), "poisson": Poisson(), "binomial": Binomial()}

"""The parts of tuning that depend on the loss, shared by the graph estimators."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sharpfit.fused.losses import Loss
from sharpfit.regression.config import CONFIG
from sharpfit.regression.parameters import check_positive
from sharpfit.regression.tuning import TuningResult


class LossParameters(Protocol):
    """The parameters with which an estimator selects its loss."""

    loss: str
    quantile: float
    delta: float | str
    criterion: str


def make_loss(parameters: LossParameters, get_noise_level: Callable[[], float]) -> Loss:
    """Validate the parameters, and resolve `delta="auto"` from the noise level."""
    loss = Loss(parameters.loss, parameters.quantile)
    if parameters.criterion == "sure" and not loss.is_squared:
        raise ValueError(f'criterion="sure" needs loss="squared_error"; got loss={loss.name!r}.')
    if parameters.delta != "auto":
        return replace(loss, delta=check_positive(parameters.delta, "delta"))
    if loss.name != "huber":
        return loss
    return replace(loss, delta=CONFIG.huber_factor * get_noise_level() or 1.0)


def compute_penalty_unit(loss: Loss, noise_level: float, weight: np.ndarray) -> float:
    """Return the unit of the penalty search at degree 1, from the noise in a node's gradient."""
    noise_level = noise_level or CONFIG.min_noise_level
    if loss.name == "quantile":
        noise_level = (loss.quantile * (1 - loss.quantile)) ** 0.5
    elif loss.name == "huber":
        noise_level = min(noise_level, loss.delta)
    return noise_level * float(weight.mean()) ** 0.5 * CONFIG.penalty_factor


def clip_outliers(y: np.ndarray, loss: Loss) -> np.ndarray:
    """Clip held-out targets under a robust loss.

    A distant target adds the same amount to every candidate's loss, which would hide their
    relative differences.
    """
    if loss.is_squared:
        return y
    tail = min(CONFIG.clip_fraction, loss.quantile / 2, (1 - loss.quantile) / 2)
    low = np.quantile(y, tail, method="higher")
    high = np.quantile(y, 1 - tail, method="lower")
    margin = CONFIG.clip_margin * (high - low) if high > low else np.inf
    return np.clip(y, low - margin, high + margin)


def restore_units(result: TuningResult, loss: Loss, scale: float) -> TuningResult:
    """Undo the division of y by `scale`. Warn if the penalty search stopped at its limit."""
    gradient_scale = loss.get_gradient_scale(scale)
    if not result.has_converged:
        message = (
            f"The penalty search stopped at its limit, alpha={result.alpha * gradient_scale:.3g}, "
            "while the loss was still decreasing. Pass larger candidates as alpha."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    with np.errstate(over="ignore"):
        return replace(
            result,
            alpha=result.alpha * gradient_scale,
            alphas=result.alphas * gradient_scale,
            loss=result.loss * scale * gradient_scale,
            loss_path=result.loss_path * scale * gradient_scale,
        )

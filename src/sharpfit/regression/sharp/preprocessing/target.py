"""Checks the target for its family and link, and scales it to about one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sharpfit._core.validation import check_non_negative, check_sample_weight, require
from sharpfit.neighbors.metric_transform import compute_weighted_std
from sharpfit.regression.sharp.families import FAMILIES, Family


class Target(NamedTuple):
    """In the user's row order. A count is divided by its exposure, which multiplies its weight."""

    y: np.ndarray
    rate: np.ndarray
    weight: np.ndarray
    exposure: np.ndarray


@dataclass(frozen=True, eq=False)
class TargetScale:
    """Converts between the user's target and the scaled one that the model is fitted to."""

    family: str
    #: Whether the Gaussian family is fitted to the logarithm of the target.
    is_logarithmic: bool
    center: float
    scale: float
    #: The least prediction: 0 for a target that is never negative, and otherwise -inf.
    floor: float

    def __post_init__(self) -> None:
        require(self.family in FAMILIES, f"`family` is {self.family!r}, which is unknown")
        require(np.isfinite(self.center) and 0 < self.scale < np.inf, "invalid target scale")

    @classmethod
    def fit(
        cls, family: str, is_logarithmic: bool, rate: np.ndarray, weight: np.ndarray
    ) -> TargetScale:
        values = np.log(rate) if is_logarithmic else rate
        center = 0.0
        scale = 1.0
        if family == "gaussian":
            center = float(values[0] + np.average(values - values[0], weights=weight))
            largest = float(np.abs(values - center).max()) or 1.0
            scale = largest * compute_weighted_std((values - center) / largest, weight)
        elif family == "poisson":
            scale = float(np.average(values, weights=weight))
        has_floor = family == "gaussian" and not is_logarithmic and rate.min() >= 0
        return cls(family, is_logarithmic, center, scale or 1.0, 0.0 if has_floor else -np.inf)

    def get_family(self) -> Family:
        return FAMILIES[self.family]

    @property
    def link_unit(self) -> float:
        """The size, on the user's link scale, of one unit of the model's."""
        return self.scale if self.get_family().is_linear else 1.0

    @property
    def deviance_unit(self) -> float:
        return self.scale * self.link_unit

    def scale_target(self, rate: np.ndarray) -> np.ndarray:
        return ((np.log(rate) if self.is_logarithmic else rate) - self.center) / self.scale

    def unscale_target(self, scaled: np.ndarray) -> np.ndarray:
        values = self.center + self.scale * scaled
        return np.exp(np.minimum(values, 700)) if self.is_logarithmic else values

    def to_user_link(self, link_value: np.ndarray) -> np.ndarray:
        if self.get_family().is_linear:
            return self.center + self.scale * link_value
        return link_value + np.log(self.scale)

    def to_user_mean(self, link_value: np.ndarray) -> np.ndarray:
        return np.maximum(
            self.unscale_target(self.get_family().invert_link(link_value)), self.floor
        )


def check_target_values(
    y: np.ndarray,
    sample_weight: ArrayLike | None,
    exposure: ArrayLike | None,
    family: str,
    is_logarithmic: bool,
) -> Target:
    exposure = check_exposure(exposure, family, len(y))
    limits = FAMILIES[family]
    is_invalid = (y <= 0) if is_logarithmic else (y < limits.low) | (y > limits.high)
    if is_invalid.any():
        requirement = {
            "gaussian": "link='log' needs values above 0 (family='poisson' accepts zeros)",
            "poisson": "family='poisson' needs counts of at least 0",
            "binomial": "family='binomial' needs values from 0 to 1",
        }[family]
        row = int(np.argmax(is_invalid))
        raise ValueError(f"{requirement}, but y is {y[row]:g} in row {row}.")
    if (is_impossible := (exposure == 0) & (y > 0)).any():
        raise ValueError(f"Row {np.argmax(is_impossible)} has a positive count but no exposure.")
    weight = check_sample_weight(sample_weight, len(y)) * exposure
    require(weight.any(), "exposure is zero for every row of positive weight.")
    return Target(y, y / np.where(exposure > 0, exposure, 1), weight, exposure)


def check_exposure(exposure: ArrayLike | None, family: str, row_count: int) -> np.ndarray:
    if exposure is not None and family != "poisson":
        raise ValueError(f"exposure applies only to family='poisson'; got family={family!r}.")
    exposure = 1.0 if exposure is None else exposure
    values = np.full(row_count, exposure) if np.isscalar(exposure) else exposure
    return check_non_negative(values, "exposure", row_count)

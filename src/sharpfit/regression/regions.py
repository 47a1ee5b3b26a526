"""The fused regions of a fit, and their table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sharpfit._core.validation import require
from sharpfit.fused.certificate import renumber_regions

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class FusedNodes:
    """A solution: the value, weight, row count and region of each distinct training location."""

    value: np.ndarray
    weight: np.ndarray
    count: np.ndarray
    label: np.ndarray

    def __post_init__(self) -> None:
        arrays = (self.value, self.weight, self.count, self.label)
        require(
            {array.shape for array in arrays} == {(self.value.size,)},
            "value, weight, count and label must have one shape",
        )
        require(
            self.value.dtype == self.weight.dtype == np.float64, "value and weight must be float64"
        )
        require(np.isfinite(self.value).all(), "value must be finite")
        require(
            len(self.value) and 0 < self.weight.min() <= self.weight.max() < np.inf,
            "weight must be positive and finite",
        )
        require(self.label.dtype.kind in "iu", "label must hold integers")
        require(
            0 <= self.label.min() <= self.label.max() < len(self.label), "label is out of range"
        )

    def to_frame(self, columns: Mapping[str, tuple[np.ndarray, float]]) -> pd.DataFrame:
        """Return one row per region. `columns` maps names to the nodes' values and their period."""
        import pandas as pd

        member = np.unique(self.label, return_index=True)[1]
        table = {
            "size": np.bincount(self.label, self.count).astype(np.int64),
            "weight": np.bincount(self.label, self.weight),
            "value": self.value[member],
        }
        for name, (values, period) in columns.items():
            center, low, high = self._compute_extent(values, period)
            table |= {f"{name}_center": center, f"{name}_min": low, f"{name}_max": high}
        return pd.DataFrame(table).rename_axis("region")

    def _compute_extent(self, values: np.ndarray, period: float) -> list[np.ndarray]:
        """Return the centre, minimum and maximum. A periodic extent may exceed [0, period)."""
        is_known = ~np.isnan(values)
        label = self.label[is_known]
        weight = self.weight[is_known]
        values = values[is_known]
        size = int(self.label.max()) + 1
        if np.isinf(period):
            with np.errstate(invalid="ignore"):
                center = np.bincount(label, weight * values, size) / np.bincount(
                    label, weight, size
                )
        else:
            angle = 2 * np.pi * values / period
            sums = (np.bincount(label, weight * part(angle), size) for part in (np.sin, np.cos))
            center = np.arctan2(*sums) * period / (2 * np.pi)
            if values.min(initial=0) >= 0:
                center = np.round(center, 12) % period
            values = values - period * np.rint((values - center[label]) / period)
        low, high = np.full((2, size), np.nan)
        np.fmin.at(low, label, values)
        np.fmax.at(high, label, values)
        return [center, low, high]


def label_regions_by_weight(region: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Number the regions from 0 by decreasing weight, with ties in order of appearance."""
    labels = renumber_regions(region)
    relative_weight = np.bincount(labels, weight) / weight.max()
    rank = np.empty(len(relative_weight), np.int64)
    rank[np.argsort(-relative_weight.astype(np.float32), kind="stable")] = np.arange(
        len(relative_weight)
    )
    return rank[labels]

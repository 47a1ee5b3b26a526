"""The squeeze test for univariate rejection sampling, which avoids most evaluations."""

import numpy as np
from scipy.special import ndtri

from sharpfit._core.threads import make_slices
from sharpfit.density.model.mixture import KernelSum

_CELLS = 4096


class Squeeze:
    """Lower and upper bounds on `signed / envelope`, in equal cells over the bulk of `envelope`."""

    def __init__(self, signed: KernelSum, envelope: KernelSum) -> None:
        # The cells cover all but 2% of the envelope's mass.
        probabilities = envelope.weights / envelope.weights.sum()
        tail_probabilities = np.minimum(0.02 / len(probabilities) / probabilities, 0.5)
        cutoff = -envelope.widths[:, 0] * ndtri(tail_probabilities)
        self.start = max((envelope.centers[:, 0] - cutoff).min(), envelope.low[0])
        stop = min((envelope.centers[:, 0] + cutoff).max(), envelope.high[0])
        edges, self.step = np.linspace(self.start, stop, _CELLS + 1, retstep=True)
        signed_min, signed_max = _compute_cell_bounds(signed, edges)
        low, high = _compute_cell_bounds(envelope, edges)
        with np.errstate(all="ignore"):
            self.min_ratio = np.pad(np.where(low > 0, signed_min / high, 0), 1)
            self.max_ratio = np.pad(np.where(low > 0, signed_max / low, 1), 1, constant_values=1)

    def test_draws(self, x: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the accepted draws, and the indices that need an exact evaluation."""
        cells = np.clip((x - self.start) / self.step + 1, 0, _CELLS + 1).astype(np.intp)
        accepted = uniform < self.min_ratio.take(cells)
        return accepted, np.flatnonzero(~accepted & (uniform <= self.max_ratio.take(cells)))


def _compute_cell_bounds(components: KernelSum, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's minimum and maximum, from its end values and a curvature bound."""
    values = components.evaluate(edges[:, None])
    step = edges[1] - edges[0]
    margin = np.zeros(len(edges) - 1)
    for part in make_slices(len(components.weights), 64):
        centers = components.centers[part]
        widths = components.widths[part]
        # A standard Gaussian's curvature is at most 0.4, and under 1e-5 from 5.5 widths on.
        near = np.abs(edges[:-1] + step / 2 - centers) < 5.5 * widths + step
        heights = np.abs(components.weights[part]) / widths[:, 0]
        curvatures = heights * (step / widths[:, 0]) ** 2 / 8
        margin += curvatures @ np.where(near, 0.4, 1e-5)
    ends = values[:-1], values[1:]
    return np.minimum(*ends) - margin, np.maximum(*ends) + margin

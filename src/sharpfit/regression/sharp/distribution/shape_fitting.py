"""Estimates the shape of standardised residuals: one `SharpDensity`, adjusted by band."""

import numpy as np
from scipy.special import expit, stdtrit

from sharpfit.regression.sharp.distribution.config import CONFIG
from sharpfit.regression.sharp.distribution.continuous import ResidualShape
from sharpfit.regression.sharp.distribution.scale_fitting import choose_centers, make_hat_basis

# A quantile is estimated directly only if this many rows lie beyond it.
_MIN_TAIL_ROWS = 4
_MIN_SLOPE = 1e-7
_MAX_STRETCH = 4.0


class ShapeEstimator:
    """Estimates shapes from residuals of rows with this `location`, `weight` and `unit`."""

    def __init__(self, location: np.ndarray, weight: np.ndarray, unit: np.ndarray) -> None:
        self._weight = weight
        self._row_count = max(
            _count_effective_rows(np.bincount(unit, weight)),
            _count_effective_rows(weight) / CONFIG.max_design_effect,
        )
        knot_count = int(np.log(2 * max(self._row_count, 50)) / CONFIG.logit_step)
        self.logits = CONFIG.logit_step * np.arange(-knot_count, knot_count + 1)
        count = np.clip(self._row_count // CONFIG.rows_per_shape_band, 1, CONFIG.max_shape_bands)
        self._centers = choose_centers(location, int(count))
        self._band = np.interp(location, self._centers, range(len(self._centers)))
        self._band_weights = weight * make_hat_basis(self._band, len(self._centers)).T

    def fit_shape(self, scores: np.ndarray, *, is_preliminary: bool = False) -> ResidualShape:
        """A preliminary shape takes smoothed empirical quantiles, which are quicker to fit."""
        order = np.argsort(scores, kind="stable")
        weight = self._weight[order]
        if min(len(np.unique(scores)), self._row_count) < CONFIG.min_density_rows:
            pooled = self._fit_student(scores[order], weight)
        elif is_preliminary:
            pooled = self._smooth_quantiles(scores[order], weight, self.logits / 2)
        else:
            pooled = self._fit_density(scores[order], weight)
        shape = make_shape(self.logits, self._centers, np.tile(pooled, (len(self._centers) + 1, 1)))
        steps = 1 if is_preliminary else CONFIG.backfitting_steps
        for _ in range(steps if len(self._centers) > 1 else 0):
            shape = self._refit_bands(shape, scores)
        return shape

    def fit_remote_shape(
        self, shape: ResidualShape, scores: np.ndarray, weight: np.ndarray
    ) -> ResidualShape:
        """Fit the last row of `shape`. A few blocks say little about skew, so signs are dropped."""
        pooled = shape.quantiles[-1]
        mirrored = np.r_[scores, -scores]
        order = np.argsort(mirrored, kind="stable")
        remote = self._smooth_quantiles(mirrored[order], np.tile(weight, 2)[order], pooled)
        fraction = weight.sum() / (weight.sum() + CONFIG.remote_prior_rows)
        quantiles = np.vstack([shape.quantiles[:-1], pooled + fraction * (remote - pooled)])
        return make_shape(self.logits, self._centers, quantiles)

    def _fit_student(self, scores: np.ndarray, weight: np.ndarray) -> np.ndarray:
        size = np.sqrt(np.average(scores**2, weights=weight))
        return size * stdtrit(max(self._row_count, 3), expit(self.logits))

    def _fit_density(self, scores: np.ndarray, weight: np.ndarray) -> np.ndarray:
        from sharpfit.density import SharpDensity

        # Single precision makes the density's discrete choices identical in any units.
        values = scores.astype(np.float32).astype(float)[:, None]
        sample_weight = (weight * self._row_count / weight.sum()).astype(np.float32)
        density = SharpDensity(n_jobs=1).fit(values, sample_weight=sample_weight)
        quantiles = density.ppf(expit(self.logits))
        # The outermost cells set the slope of the tails, which no data constrain.
        return self._continue_tails(quantiles, self.logits[-1] - np.log(4), self.logits / 2)

    def _smooth_quantiles(
        self, scores: np.ndarray, weight: np.ndarray, reference: np.ndarray
    ) -> np.ndarray:
        """Return quantiles of the sorted `scores`, with tails shaped like those of `reference`."""
        from scipy.ndimage import gaussian_filter1d

        count = _count_effective_rows(weight)
        is_used = weight > 0
        if not is_used.any():
            return reference
        ranks = (np.cumsum(weight) - weight / 2)[is_used] / weight.sum()
        quantiles = np.interp(expit(self.logits), ranks, scores[is_used])
        width = CONFIG.shape_bandwidth / count ** (1 / 3) / CONFIG.logit_step
        quantiles = gaussian_filter1d(quantiles, width, mode="nearest")
        return self._continue_tails(quantiles, np.log(max(count / _MIN_TAIL_ROWS, 1)), reference)

    def _continue_tails(
        self, quantiles: np.ndarray, limit: float, reference: np.ndarray
    ) -> np.ndarray:
        """Replace the `quantiles` beyond the logits ±`limit` with the tails of `reference`.

        Each tail is stretched as the `quantiles` are between the median and that limit.
        """
        clipped = np.clip(self.logits, -limit, limit)
        body, reference_body = (
            np.interp(clipped, self.logits, it) for it in (quantiles, reference)
        )
        extent, reference_extent = (np.abs(it - it[len(it) // 2]) for it in (body, reference_body))
        stretch = (extent + _MIN_SLOPE) / (reference_extent + _MIN_SLOPE)
        return body + np.minimum(stretch, _MAX_STRETCH) * (reference - reference_body)

    def _refit_bands(self, shape: ResidualShape, scores: np.ndarray) -> ResidualShape:
        """Move each score to the bands' centres at its current level, and take quantiles there.

        Each band is shrunk to the pooled shape, as far as two halves of its rows disagree.
        """
        pooled = shape.quantiles[-1]
        logits = shape.invert_residuals(self._band, np.zeros(len(scores)), scores)[0]
        order = np.argsort(logits, kind="stable")
        estimates = []
        for quantiles, weight in zip(shape.quantiles, self._band_weights, strict=False):
            rows = order[weight[order] > 0]
            moved = np.interp(logits[rows], self.logits, quantiles)
            masks = (1, rows % 2, 1 - rows % 2)
            estimates.append(
                [self._smooth_quantiles(moved, weight[rows] * it, pooled) for it in masks]
            )
        whole, first, second = np.swapaxes(estimates, 0, 1) - pooled
        mass = (expit(self.logits) * expit(-self.logits)) ** 2
        noise = (first - second) ** 2 @ mass / 4
        total = whole**2 @ mass
        # Each band's own ratio is noisy, so it is averaged with that of all bands.
        ratio = (noise + noise.mean()) / (total + total.mean() + 1e-300)
        bands = pooled + np.maximum(1 - ratio, 0)[:, None] * whole
        return make_shape(self.logits, self._centers, np.vstack([bands, pooled]))


def make_shape(logits: np.ndarray, centers: np.ndarray, quantiles: np.ndarray) -> ResidualShape:
    """Return the shape with these quantiles, made strictly increasing."""
    slope = _MIN_SLOPE * max(1, np.abs(quantiles).max() * 1e-5)
    return ResidualShape(logits, centers, np.sort(quantiles) + slope * logits)


def _count_effective_rows(weight: np.ndarray) -> float:
    """Return Kish's effective sample size."""
    return float(np.float32(weight.sum() ** 2 / (weight @ weight + 1e-300)))

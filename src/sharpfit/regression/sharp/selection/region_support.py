"""Decides from held-out losses whether the data support regions."""

import numpy as np

from sharpfit.regression.sharp.config import CONFIG

_ROBUST_SCALE = 4.0


def compute_z_score(deviances: np.ndarray, baseline: np.ndarray) -> float:
    """Return the mean by which `deviances` are below `baseline`, in paired standard errors."""
    gain = baseline - deviances
    if len(gain) < 2:
        return 0.0
    return float(gain.mean() * len(gain) ** 0.5 / (gain.std() + 1e-9))


def to_robust_loss(deviances: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Return Cauchy's loss, which measures how flat the regions are inside.

    The deviance itself is dominated by the few rows on the wrong side of a border.
    """
    return np.log1p(np.maximum(deviances, 0) / (_ROBUST_SCALE * np.median(baseline) + 1e-12))


def get_best_losses(losses: np.ndarray) -> np.ndarray:
    """Return the losses, along the last axis, of the setting with the least total."""
    return min(losses.reshape(-1, losses.shape[-1]), key=np.sum)


def _make_staircase(baseline: np.ndarray, trend_only: np.ndarray, region_count: int) -> np.ndarray:
    """Return deviances below those that regions reach on a smooth surface.

    K levels leave about 1 / K² or more of a smooth signal's variance.
    """
    signal = max(trend_only.sum() / (baseline.sum() + 1e-300) - 1, 0)
    return (1 + CONFIG.staircase_margin * signal / region_count**2) * baseline


def are_promising(
    errors: np.ndarray,
    counts: list[int],
    baseline: np.ndarray,
    trend_only: np.ndarray,
    is_lenient: bool,
) -> bool:
    """Return whether regions with rough borders merit the rest of the search.

    `errors` are robust losses by penalty, region count, field weight and unit, for the first units
    of `baseline`. Without the field, they need only come near the bound that `are_supported` sets.
    """
    screened = baseline[: errors.shape[-1]]
    for index, count in enumerate(counts):
        staircase = to_robust_loss(_make_staircase(screened, trend_only, count), baseline)
        if compute_z_score(get_best_losses(errors[:, index, 0]), staircase) > -1:
            return True
    z_score = compute_z_score(get_best_losses(errors), to_robust_loss(screened, baseline))
    return z_score > (-1 if is_lenient else 0.5)


def are_supported(
    deviances: np.ndarray, baseline: np.ndarray, single: np.ndarray, region_count: int
) -> bool:
    """Return whether regions beat the trend alone, and the data reject a smooth surface.

    They reject it if regions improve the smooth model, or are flatter than it allows. `single` has
    one region's deviances, by field weight and unit.
    """
    threshold = CONFIG.region_z_score
    best = get_best_losses(deviances)
    trend_only = single[0]
    baseline = get_best_losses(np.vstack([baseline, single]))
    errors = get_best_losses(to_robust_loss(deviances[:, 0], baseline))
    z_score = compute_z_score(best, baseline)
    staircase = _make_staircase(baseline, trend_only, region_count)
    is_flat = compute_z_score(errors, to_robust_loss(staircase, baseline)) > threshold
    is_cheap = (
        z_score > -1.5 * threshold or best.sum() < (1 + CONFIG.max_region_cost) * baseline.sum()
    )
    is_better = z_score > threshold or (is_flat and is_cheap)
    return is_better and compute_z_score(best, trend_only) > threshold


def prefers_splines(regional: np.ndarray, deviances: np.ndarray, baseline: np.ndarray) -> bool:
    """Return whether splines of the regions' columns, with `deviances`, beat the `regional` ones.

    They are if clearly more accurate. A staircase can also beat the field, whose deviances are
    `baseline`, by a little on a smooth ramp, so regions that gain little must lead the splines.
    """
    threshold = CONFIG.region_z_score
    if compute_z_score(deviances, (1 - CONFIG.min_field_gain) * regional) > threshold:
        return True
    losses = np.array([regional, deviances, baseline])
    regions, splines, field = to_robust_loss(losses, baseline)
    is_weak = regions.mean() > (1 - CONFIG.min_region_gain) * field.mean()
    return bool(is_weak and compute_z_score(regions, splines) < threshold / 2)

"""Fits a `ScaleModel` to held-out residuals, by penalised gamma regression of their sizes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtri

from sharpfit.regression.sharp.distribution.config import CONFIG
from sharpfit.regression.sharp.distribution.scale import (
    LocalScale,
    ScaleInputs,
    ScaleModel,
    ScaleTerm,
)
from sharpfit.regression.sharp.metric.metric import Metric
from sharpfit.regression.sharp.preprocessing.rows import find_neighbors

_NEGLIGIBLE_RATIO = 0.02


class Residuals(NamedTuple):
    """Held-out rows. `weight` has mean 1."""

    inputs: ScaleInputs
    errors: np.ndarray
    weight: np.ndarray
    #: Labels from 0. Rows with the same label are not independent.
    unit: np.ndarray


def fit_scale(
    near: Residuals, variance_slope: float, metric: Metric, is_category: np.ndarray
) -> tuple[ScaleModel, np.ndarray]:
    """Return the model, and each row's scale as if the model had been fitted without that row."""
    inputs = near.inputs
    sizes = np.abs(near.errors) / np.sqrt(1 + variance_slope * inputs.variance)
    row_count = max(int(near.unit.max()) + 1, int(len(sizes) / CONFIG.max_design_effect))
    band_count = np.clip(row_count // CONFIG.rows_per_size_band, 1, CONFIG.max_size_bands)
    centers = choose_centers(inputs.location, band_count)
    basis = make_hat_basis(np.interp(inputs.location, centers, range(len(centers))), len(centers))
    basis *= near.weight[:, None]
    mean = np.average(sizes, weights=near.weight)
    # One more row of the mean size keeps every band's size positive.
    band_sizes = (sizes @ basis + mean) / (basis.sum(axis=0) + 1)
    model = ScaleModel(centers, np.maximum(band_sizes, np.finfo(float).tiny), variance_slope)
    scale = model.compute_scale(inputs)
    if np.count_nonzero(near.errors) < CONFIG.min_regression_rows:
        return model, scale
    terms, log_factor = _fit_terms(near, _compute_ratios(near, scale), is_category)
    scale = scale * np.exp(log_factor)
    local, log_factor = _fit_local(near, _compute_ratios(near, scale), metric)
    return replace(model, terms=terms, local=local), scale * np.exp(log_factor)


def fit_remote_scale(model: ScaleModel, near: Residuals, far: Residuals) -> ScaleModel:
    """Fit the scale at kriging variances that spatial blocks reach, but the folds rarely do."""
    start = float(np.quantile(near.inputs.variance, CONFIG.remote_quantile))
    beyond = far.inputs.variance[far.inputs.variance > 1.01 * start]
    if not far.errors.any():
        return model
    if len(beyond) < CONFIG.min_remote_rows:
        # The kriging variance alone must then serve beyond all held-out rows.
        end = float(near.inputs.variance.max())
        return replace(model, remote_variances=(end, 2 * end + 1e-12))
    # The terms and the local scale have seen each block's own rows, which a real gap would lack.
    scale = replace(model, terms=(), local=None).compute_scale(far.inputs)
    end = float(np.quantile(beyond, CONFIG.fully_remote_quantile))
    model = replace(model, remote_variances=(start, end))
    remoteness = model.compute_remoteness(far.inputs.variance)
    factors = model.compute_log_factors(far.inputs)
    center = np.average(factors, axis=0, weights=remoteness)
    design = remoteness[:, None] * np.column_stack([np.ones(len(scale)), factors - center])
    weight = far.weight * min(1, CONFIG.remote_effective_rows / len(beyond))
    penalty = np.array(CONFIG.remote_prior_stds) ** -2
    coefficients = _regress_ratios(
        design, _compute_ratios(far, scale), far._replace(weight=weight), penalty
    )[0]
    exponents = np.clip(1 + coefficients[1:], [0, CONFIG.min_variance_exponent], 1)
    size = float(np.exp(coefficients[0] - (exponents - 1) @ center))
    return replace(model, remote_size=size, remote_exponents=tuple(exponents.tolist()))


def choose_centers(values: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` of the `values`, spaced half by rank and half by value."""
    distinct, counts = np.unique(values, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / len(values)
    low, high = np.interp([0.01, 0.99], ranks, distinct)
    position = (ranks + (np.clip(distinct, low, high) - low) / (high - low or 1)) / 2
    levels = (np.arange(count) + 0.25) / (count - 0.5)
    # The offset keeps rounding errors from deciding between two values.
    indices = np.searchsorted(position, levels - 1e-7 * np.pi)
    return distinct[np.unique(np.minimum(indices, len(distinct) - 1))]


def make_hat_basis(position: np.ndarray, count: int) -> np.ndarray:
    """Return the (n_rows, count) weights of linear interpolation at fractional indices."""
    return np.maximum(1 - np.abs(position[:, None] - np.arange(count)), 0)


def _compute_ratios(rows: Residuals, scale: np.ndarray) -> np.ndarray:
    return np.minimum(np.abs(rows.errors) / scale, 1e6)


def _fit_terms(
    near: Residuals, ratios: np.ndarray, is_category: np.ndarray
) -> tuple[tuple[ScaleTerm, ...], np.ndarray]:
    deviation = np.minimum(ratios, CONFIG.max_ratio)
    deviation = near.weight * (deviation - np.average(deviation, weights=near.weight))
    variance = np.mean(deviation**2 / near.weight)
    # The best of many columns would fit a few rows' residuals by chance.
    level = min(1, len(ratios) / (CONFIG.rows_per_scale_column * len(is_category)))
    candidates = []
    for feature in range(-3, len(is_category)):
        term = _make_term(near.inputs, feature, feature >= 0 and bool(is_category[feature]))
        if term:
            basis = make_hat_basis(term.locate_rows(near.inputs), len(term.values))
            score = np.sum((deviation @ basis) ** 2 / (near.weight @ basis + 1))
            if feature < 0 or score >= variance * chdtri(len(term.knots), level):
                candidates.append((score, term))
    candidates.sort(key=lambda candidate: -candidate[0])
    terms = [term for _, term in candidates[: CONFIG.max_scale_columns]]
    if not terms:
        return (), np.zeros(len(ratios))
    roots = [_make_prior_root(term) for term in terms]
    blocks = [
        make_hat_basis(term.locate_rows(near.inputs), len(term.values)) @ root
        for term, root in zip(terms, roots, strict=True)
    ]
    design = np.hstack([np.ones((len(ratios), 1)), *blocks])
    group = np.repeat(np.arange(len(terms) + 1), [1, *(root.shape[1] for root in roots)])
    penalty = np.where(group > 0, CONFIG.term_prior_std**-2, 1e-3)
    coefficients, log_factor = _regress_ratios(design, ratios, near, penalty, group)
    values = block_diag(*roots) @ coefficients[1:]
    values[: len(terms[0].values)] += coefficients[0]
    parts = np.split(values, np.cumsum([len(term.values) for term in terms])[:-1])
    return tuple(
        replace(it, values=part) for it, part in zip(terms, parts, strict=True)
    ), log_factor


def _make_term(inputs: ScaleInputs, feature: int, is_category: bool) -> ScaleTerm | None:
    x = inputs.get_feature(feature)
    known = x[~np.isnan(x)]
    distinct, counts = np.unique(known, return_counts=True)
    if not len(distinct) or counts[0] == len(x):
        return None
    if is_category:
        distinct = np.sort(distinct[np.argsort(-counts, kind="stable")[: CONFIG.max_scale_levels]])
    elif len(distinct) > CONFIG.knot_count:
        distinct = choose_centers(known, CONFIG.knot_count)
    return ScaleTerm(feature, is_category, distinct, np.zeros(len(distinct) + 1))


def _make_prior_root(term: ScaleTerm) -> np.ndarray:
    """Return the matrix that maps independent coefficients to `values`: a centred random walk."""
    count = len(term.knots)
    if term.is_category:
        return np.eye(count + 1)
    steps = np.tri(count, count - 1, -1)
    return block_diag(steps - steps.mean(axis=0), 1.0)


def _fit_local(
    near: Residuals, ratios: np.ndarray, metric: Metric
) -> tuple[LocalScale | None, np.ndarray]:
    if not metric.transforms:
        return None, np.zeros(len(ratios))
    clipped = np.minimum(ratios, CONFIG.max_ratio)
    counts = CONFIG.neighbor_counts
    points = metric.embed(near.inputs.table)
    clipped /= np.average(clipped, weights=near.weight)
    local = LocalScale(metric, points, clipped, near.weight, counts, np.zeros(len(counts)))
    neighbors = find_neighbors(local.index, points, max(counts) + CONFIG.skipped_neighbors + 1)
    # Each row's own unit moves to the end, with no weight.
    order = np.argsort(near.unit[neighbors] == near.unit[:, None], axis=1, kind="stable")
    neighbors = np.take_along_axis(neighbors, order[:, CONFIG.skipped_neighbors :], axis=1)
    weight = near.weight[neighbors] * (near.unit[neighbors] != near.unit[:, None])
    design = local.compute_log_means(neighbors, weight)
    penalty = np.full(len(counts), CONFIG.local_prior_std**-2)
    intercept = np.ones((len(ratios), 1))
    fitted = _regress_ratios(np.hstack([design, intercept]), ratios, near, np.r_[penalty, 0])
    exponents = np.clip(fitted[0][:-1], 0, 1)
    log_factor = design @ exponents
    # A gain below twice the BIC penalty does not justify a second neighbour search.
    if near.weight @ log_factor**2 < 2 * np.log(len(ratios)) * np.var(clipped):
        return None, np.zeros(len(ratios))
    return replace(local, exponents=exponents), log_factor


def _regress_ratios(
    design: np.ndarray,
    ratios: np.ndarray,
    rows: Residuals,
    penalty: np.ndarray,
    group: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of the log mean of `ratios`, and its leave-one-unit-out values.

    Fisher scoring for a gamma response has constant weights, so one Gram matrix serves every step.
    With `group`, each group's `penalty` is re-estimated by MacKay's evidence updates.
    """
    weight = rows.weight
    gram = design.T @ (weight[:, None] * design)
    coefficients = np.zeros(len(gram))
    # If most residuals vanish, the others are large, and clipping them would drive the scale to 0.
    max_ratio = CONFIG.max_ratio / max(np.mean(ratios > _NEGLIGIBLE_RATIO), 1e-6)
    for _ in range(CONFIG.scoring_steps):
        relative = np.minimum(ratios * np.exp(-design @ coefficients), max_ratio)
        dispersion = (
            np.sum(np.bincount(rows.unit, weight * (relative - 1)) ** 2) / weight.sum() + 1e-3
        )
        inverse = np.linalg.inv(gram + np.diag(dispersion * penalty))
        gradient = (weight * (relative - 1)) @ design - dispersion * penalty * coefficients
        coefficients = coefficients + inverse @ gradient
        if group is not None:
            degrees = np.bincount(group, 1 - dispersion * penalty * np.diag(inverse))
            squares = np.bincount(group, coefficients**2)
            updated = (degrees + 0.1) / (squares + 0.1 * CONFIG.term_prior_std**2)
            penalty = np.where(group > 0, updated[group], penalty)
    fitted = design @ coefficients
    relative = np.minimum(ratios * np.exp(-fitted), max_ratio)
    influence = np.einsum("ij,ij->i", design @ inverse, design)
    leverage = np.minimum(np.bincount(rows.unit, weight * influence), 0.5)
    totals = np.bincount(rows.unit, weight * (relative - 1)) / (1 - leverage)
    return coefficients, fitted - np.clip(influence * totals[rows.unit], -1, 1)

"""Fits an `UncertaintyModel` to the held-out rows of a `Training`."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit, logit

from sharpfit.regression.sharp.distribution.calibration import Calibration
from sharpfit.regression.sharp.distribution.config import CONFIG
from sharpfit.regression.sharp.distribution.continuous import LATTICE_TOLERANCE, ContinuousRows
from sharpfit.regression.sharp.distribution.held_out import HeldOut
from sharpfit.regression.sharp.distribution.model import (
    ContinuousModel,
    CountModel,
    Query,
    TargetDomain,
    UncertaintyModel,
)
from sharpfit.regression.sharp.distribution.scale import ScaleModel
from sharpfit.regression.sharp.distribution.scale_fitting import (
    Residuals,
    fit_remote_scale,
    fit_scale,
)
from sharpfit.regression.sharp.distribution.shape_fitting import ShapeEstimator, make_shape
from sharpfit.regression.sharp.metric.metric import Metric
from sharpfit.regression.sharp.preprocessing.rows import subsample_indices
from sharpfit.regression.sharp.preprocessing.target import Target, TargetScale

if TYPE_CHECKING:
    from sharpfit.regression.sharp.training import Training

_MAX_ROWS = 10_000
_MAX_DISPERSION_ROWS = 3000
_NO_CALIBRATION = Calibration(np.empty(0), np.empty(0))


class _Sample(NamedTuple):
    """Held-out rows. `weight` has mean 1."""

    query: Query
    observed: np.ndarray
    weight: np.ndarray
    trials: np.ndarray
    unit: np.ndarray


class UncertaintyData(NamedTuple):
    """What `fit_uncertainty` needs of a fit. It holds at most 20,000 rows."""

    near: _Sample
    far: _Sample
    target_scale: TargetScale
    #: None if only a count model knows how the noise depends on the exposure or the trials.
    domain: TargetDomain | None
    has_counts: bool
    default_trials: float
    variance_slope: float
    metric: Metric
    is_category: np.ndarray


def collect_uncertainty_data(
    training: Training, target: Target, kinds: list[str]
) -> UncertaintyData:
    """`kinds` has the encoder's kind of each column."""
    dataset = training.dataset
    scale = training.model.target
    y = target.y[dataset.source_row]
    trials = np.ones(len(y))
    # The trials of a share are its weight. Any other weight repeats the row.
    has_trials = scale.family == "binomial" and bool((y % 1).any())
    if has_trials:
        trials = dataset.weight / dataset.rows.multiplicity
    near, far = (_make_sample(training, it, trials) for it in (training.near, training.far))
    is_count = scale.family == "poisson" and not (y % 1).any()
    is_binomial = scale.family == "binomial"
    has_counts = is_count or (is_binomial and (not has_trials or bool(np.median(trials) > 1.5)))
    default = float(_round_trials(trials[0])) if has_counts and np.ptp(trials) < 0.5 else 0.0
    needs_counts = is_binomial or (target.exposure != 1).any() or not len(near.weight)
    domain = None if default and needs_counts else _fit_domain(y, scale, is_count)
    metric = training.model.field.metric
    is_category = np.array(kinds) == "category"
    return UncertaintyData(
        near,
        far,
        scale,
        domain,
        has_counts,
        default,
        1 / training.estimate_noise(),
        metric,
        is_category,
    )


def fit_uncertainty(data: UncertaintyData) -> UncertaintyModel:
    near = data.near
    is_binomial = data.target_scale.family == "binomial"
    counts = None
    if data.has_counts:
        counts = _fit_counts(is_binomial, near, data.far, data.default_trials)
    if data.domain is None:
        return UncertaintyModel(None, counts)
    continuous, log_likelihood = _fit_continuous(data, data.domain)
    if counts and not is_binomial:
        gain = log_likelihood - _compute_log_likelihood(counts, near)
        if not gain > CONFIG.min_total_gain + CONFIG.min_gain_per_row * len(near.weight):
            return UncertaintyModel(None, counts)
    return UncertaintyModel(continuous, counts if is_binomial else None)


def _make_sample(training: Training, held_out: HeldOut, trials: np.ndarray) -> _Sample:
    rows = subsample_indices(len(held_out.row_id), _MAX_ROWS)
    held_out = HeldOut(*(array[rows] for array in held_out))
    row_id = held_out.row_id
    table = training.dataset.rows.table[row_id]
    weight = held_out.weight / trials[row_id]
    # Single precision makes the relative weights identical in any units.
    weight = (weight * len(weight) / weight.sum()).astype(np.float32).astype(float)
    query = Query(table, held_out.predicted, held_out.variance, held_out.exposure)
    unit = np.unique(training.result.fit.rows.unit[row_id], return_inverse=True)[1]
    return _Sample(query, held_out.observed, weight, _round_trials(trials[row_id]), unit)


def _round_trials(trials: np.ndarray) -> np.ndarray:
    return np.maximum(np.rint(trials), 1)


def _fit_domain(y: np.ndarray, scale: TargetScale, is_count: bool) -> TargetDomain:
    family = scale.get_family()
    limits = (0.0 if scale.is_logarithmic else max(scale.floor, family.low), family.high)
    distinct, counts = np.unique(y, return_counts=True)
    min_count = max(CONFIG.min_heap_rows, CONFIG.min_heap_fraction * len(y))
    heaps = tuple(float(distinct[it]) if counts[it] >= min_count else limits[it] for it in (0, -1))
    extent = float(distinct[-1] - distinct[0])
    step = float(is_count)
    if not is_count and 1 < len(distinct) <= min(CONFIG.max_lattice_values, len(y) / 10):
        step_count = np.rint(extent / np.diff(distinct).min())
        multiples = (distinct - distinct[0]) / extent * step_count
        is_lattice = np.abs(multiples - np.rint(multiples)).max() < LATTICE_TOLERANCE / 2
        if is_lattice and step_count <= 2 * CONFIG.max_lattice_values:
            step = float(extent / step_count)
    minimum = float(distinct[0])
    # A target with no zeros gets no point mass at zero.
    knee = minimum if heaps[0] == 0 and not (step or scale.is_logarithmic) else 0.0
    return TargetDomain(
        scale.is_logarithmic, limits, heaps, extent / 4, knee, minimum, step, is_count
    )


def _fit_continuous(data: UncertaintyData, domain: TargetDomain) -> tuple[ContinuousModel, float]:
    """Return the model, and the log-likelihood of the `near` rows."""
    near = data.near
    far = data.far
    if not len(near.observed):
        logits = np.linspace(-6, 6, 49)
        shape = make_shape(logits, np.zeros(1), np.array([logits, logits]))
        scale = ScaleModel(np.zeros(1), np.array([data.target_scale.scale]), 0.0)
        return ContinuousModel(domain, scale, shape, _NO_CALIBRATION, (1.0, 1.0)), 0.0
    residuals, far_residuals = (_compute_residuals(domain, it) for it in (near, far))
    scale, row_scales = fit_scale(residuals, data.variance_slope, data.metric, data.is_category)
    location = residuals.inputs.location
    estimator = ShapeEstimator(location, near.weight, near.unit)
    recording = domain.make_recording(near.query)
    rows = np.arange(len(location))
    below, above = (
        recording.find_threshold(rows, near.observed, is_strict=it) for it in (True, False)
    )
    is_interval = below < above
    is_randomized = np.isinf(below) | np.isinf(above) | domain.is_count
    # Censored rows start beyond their limit, so that smoothing keeps their mass there.
    direction = 1.0 * np.isinf(above) - np.isinf(below)
    scores = residuals.errors / row_scales + CONFIG.censored_offset * direction
    steps = CONFIG.imputation_steps if is_interval.any() else 0
    # Stochastic EM: a rounded or censored target is redrawn from the current shape.
    for remaining in reversed(range(steps + 1)):
        shape = estimator.fit_shape(scores, is_preliminary=remaining > 0)
        band = shape.locate_bands(location)
        fitted = ContinuousRows(shape, recording, location, row_scales, band, np.zeros(len(rows)))
        lower, upper = (fitted.invert_latent(rows, edge)[0] for edge in (below, above))
        logits = _draw_logits(lower, upper, remaining)
        scores = np.where(is_interval, fitted.compute_residuals(rows, logits), scores)
    exact = fitted.invert_latent(rows, recording.to_latent(near.observed))[0]
    calibration = Calibration.fit(np.where(is_randomized, logits, exact), near.weight, near.unit)
    scale = fit_remote_scale(scale, residuals, far_residuals)
    if scale.remote_variances:
        scores = far_residuals.errors / replace(scale, local=None).compute_scale(
            far_residuals.inputs
        )
        weight = far.weight * scale.compute_remoteness(far.query.variance)
        shape = estimator.fit_remote_shape(shape, scores, weight)
    exposure = near.query.exposure
    exposure_range = (float(exposure.min()), float(exposure.max()))
    log_likelihood = float(near.weight @ fitted.compute_log_pdf(rows, near.observed))
    return ContinuousModel(domain, scale, shape, calibration, exposure_range), log_likelihood


def _compute_residuals(domain: TargetDomain, sample: _Sample) -> Residuals:
    inputs = domain.make_inputs(sample.query)
    observed = np.log(sample.observed) if domain.is_logarithmic else sample.observed
    return Residuals(inputs, observed - inputs.location, sample.weight, sample.unit)


def _draw_logits(lower: np.ndarray, upper: np.ndarray, seed: int) -> np.ndarray:
    """Return the logits of levels drawn uniformly between those of `lower` and `upper`."""
    uniform = np.random.default_rng(seed).random(len(lower))
    levels = expit(lower) + uniform * (expit(upper) - expit(lower))
    return np.clip(logit(np.clip(levels, 1e-15, 1 - 1e-15)), lower, upper)


def _fit_counts(
    is_binomial: bool, near: _Sample, far: _Sample, default_trials: float
) -> CountModel:
    """Maximise the likelihood of the overdispersion, with log-normal priors."""
    from scipy.optimize import minimize

    model = CountModel(is_binomial, np.array([0.0, 1.0, 0.0]), _NO_CALIBRATION, default_trials)
    if not len(near.observed):
        return model
    samples = [_subsample_rows(it, _MAX_DISPERSION_ROWS) for it in (near, far) if len(it.weight)]
    # Single trials say nothing about overdispersion, and leave the coefficients at the prior.
    prior_mean = np.log([1e-4, 1, 1e-4])
    prior_std = np.array([10, 1, 10])

    def compute_loss(logs: np.ndarray) -> float:
        candidate = replace(model, coefficients=np.exp(logs))
        penalty = float(np.sum(((logs - prior_mean) / prior_std) ** 2) / 2)
        return penalty - sum(_compute_log_likelihood(candidate, sample) for sample in samples)

    starts = [np.array([first, 0, last]) for first in (-16, -8, -3, 0) for last in (-8, -2, 2)]
    start = min(starts, key=compute_loss)
    options = {"eps": 1e-3, "ftol": 1e-6}
    logs = minimize(compute_loss, start, bounds=[(-35, 25)] * 3, options=options).x
    model = replace(model, coefficients=np.exp(np.round(logs, 2)))
    fitted = model.make_rows(near.query, near.trials)
    counts = np.rint(near.observed * near.trials)
    rows = np.arange(len(counts))
    lower, upper = (fitted.compute_count_logits(rows, it) for it in (counts - 1, counts))
    return replace(
        model, calibration=Calibration.fit(_draw_logits(lower, upper, 0), near.weight, near.unit)
    )


def _compute_log_likelihood(model: CountModel, sample: _Sample) -> float:
    counts = np.rint(sample.observed * sample.trials)
    rows = model.make_rows(sample.query, sample.trials)
    return float(sample.weight @ rows.compute_log_pmf(np.arange(len(counts)), counts))


def _subsample_rows(sample: _Sample, max_rows: int) -> _Sample:
    rows = subsample_indices(len(sample.weight), max_rows)
    return _Sample(Query(*(it[rows] for it in sample.query)), *(it[rows] for it in sample[1:]))

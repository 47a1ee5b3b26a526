"""SharpDensity on one column: point masses, a smooth body and power-law tails."""

from dataclasses import replace

import numpy as np

from sharpfit.density.config import UNIVARIATE
from sharpfit.density.data.chunks import ChunkedRows
from sharpfit.density.data.domain import Domain
from sharpfit.density.data.subsample import Subsample
from sharpfit.density.data.ties import Ties
from sharpfit.density.model.background import Background
from sharpfit.density.model.confidence import count_in_quantile_bins
from sharpfit.density.model.distribution import Density, make_normalized_density, unroll_periods
from sharpfit.density.model.mixture import KernelSum
from sharpfit.density.model.recording import PointMass
from sharpfit.density.univariate.averaging import fit_histogram
from sharpfit.density.univariate.band import enforce_band
from sharpfit.density.univariate.histogram import bin_column
from sharpfit.density.univariate.tails import fit_power_tails, splice_tail


def fit_univariate(
    rows: ChunkedRows, sample: Subsample, support: Domain, background: Background
) -> Density:
    """Fit the density of a single column."""
    ties = sample.ties[0]
    summary = bin_column(rows, sample, support)
    bins = count_in_quantile_bins(sample.dequantized[:, 0], sample.weights / summary.dispersion)
    fields = {"integer_steps": (ties.integer_step,), "histograms": (bins,)}

    def make_point_masses(*columns: np.ndarray) -> tuple[PointMass, ...]:
        return tuple(PointMass(0, *point) for point in np.transpose(columns).tolist())

    def make_boxes(values: np.ndarray, masses: np.ndarray, radii: np.ndarray) -> KernelSum:
        # An undeclared edge limits the smooth part, and does not cut the cell of a point mass.
        box = rows.domain.bounds
        return KernelSum.from_masses(values[:, None], radii[:, None], masses, *box, kernel="box")

    def build_discrete(values: np.ndarray, masses: np.ndarray, radii: np.ndarray) -> Density:
        return make_normalized_density(
            make_boxes(values, masses / masses.sum(), radii),
            replace(background, weight=min(background.weight, 0.5 / (rows.nominal_size + 1))),
            support.periods,
            point_masses=make_point_masses(values, masses, radii),
            discrete_columns=(0,),
            **fields,
        )

    is_point = ties.point_fractions > 0
    values = ties.values[is_point]
    radii = ties.radii[is_point]
    frequencies = summary.tie_masses[is_point]
    if ties.is_discrete or not summary.histogram.counts.any():
        return build_discrete(values, frequencies, radii)

    excess = frequencies * ties.point_fractions[is_point]
    smooth_mass = 1 - excess.sum()
    sorted_rows = summary.sorted_values, summary.sorted_weights
    tails = fit_power_tails(*sorted_rows, smooth_mass, rows.domain, support)

    def build_density(gaussians: np.ndarray, has_tails: bool) -> Density:
        masses, centers, widths = gaussians.T
        widths = np.minimum(widths, support.periods[0] or np.inf)
        box = support.bounds
        components = KernelSum.from_masses(
            centers[:, None], widths[:, None], masses * smooth_mass, *box
        )
        boxes = None
        if len(values):
            # The smooth part within a cell is recorded as the point mass too.
            cdf = unroll_periods(components, support.low, support.periods).evaluate_antiderivative
            absorbed = cdf(values + radii) - cdf(values - radii)
            boxes = make_boxes(values, np.clip(frequencies - absorbed, excess / 2, excess), radii)
        spliced = tuple(splice_tail(*tail, components, *sorted_rows) for tail in tails if has_tails)
        return make_normalized_density(
            components,
            background,
            support.periods,
            boxes=boxes,
            tails=spliced,
            point_masses=make_point_masses(values, frequencies, radii),
            **fields,
        )

    gaussians = fit_histogram(summary.histogram, ties.is_heaped, rows.n_jobs)
    gaussians = gaussians * [1, summary.scale, summary.scale] + [0, sample.origin[0], 0]
    listed, below, through = empirical = summary.empirical_cdf
    point_masses = np.zeros(len(listed))
    point_masses[np.searchsorted(listed, values)] = excess
    density = enforce_band(gaussians, build_density, empirical, point_masses, rows.nominal_size)
    if _is_list_more_likely(density, ties, listed, through - below, rows.nominal_size):
        listed = listed[through > below]
        radii = np.full(len(listed), np.diff(listed).min() / 2)
        density = build_discrete(listed, (through - below)[through > below], radii)
    return density


def _is_list_more_likely(
    smooth: Density, ties: Ties, values: np.ndarray, frequencies: np.ndarray, size: float
) -> bool:
    """Test whether the `frequencies` of `values` predict a left-out row better than `smooth`.

    `smooth` is rounded to each grid of `ties` with that grid's probability, and is scored on its
    training rows, which favours it. The finest cells are as wide as the smallest gap. Left out of
    the list, a value that occurs once has only the background's probability.
    """
    max_values = min(UNIVARIATE.max_list_values, size / UNIVARIATE.min_rows_per_list_value)
    if len(values) > max_values or frequencies.sum() < 1 - UNIVARIATE.max_unlisted_fraction:
        return False
    step = np.diff(values).min()
    found, rows = ties.find_values(values)
    widths = np.zeros((len(values), ties.widths.shape[1]))
    widths[found] = ties.widths[rows]
    widths[:, 0] = step
    grid_probabilities = frequencies[found] @ ties.fractions[rows]
    grid_probabilities[0] = 1 - grid_probabilities[1:].sum()
    ends = values[:, None] + np.array([-widths, widths]) / 2
    lower, upper = smooth.univariate.compute_continuous_cdf(ends.ravel()).reshape(ends.shape)
    # A cell at the start of a period wraps around, and only half of it is in `smooth`.
    is_exempt = np.isin(values, ties.point_values) | (values == smooth.low) & (smooth.periods > 0)
    predicted = np.where(is_exempt, frequencies, (upper - lower) @ grid_probabilities)
    left_out = np.maximum(frequencies - 1 / size, 0) * size / (size - 1)
    background = replace(smooth.background, weight=0.5 / (size + 1))
    left_out += step * np.exp(background.compute_log_pdf(values[:, None]))
    return bool(frequencies @ (np.log(left_out + 1e-300) - np.log(predicted.clip(1e-300))) > 0)

"""The statistical constants of the density estimators. No saved model depends on them."""

from dataclasses import dataclass

#: The number of cross-validation folds of every estimator.
FOLD_COUNT = 5


@dataclass(frozen=True)
class TieConfig:
    """Constants of the recording model, which every estimator uses to read tied values."""

    #: Values form a lattice if this fraction has gaps on both sides that are equal within
    #: `gap_tolerance`, and `min_tied_fraction` of the rows are tied.
    min_equal_gap_fraction: float = 0.3
    gap_tolerance: float = 0.1
    min_tied_fraction: float = 0.2
    #: Two values are adjacent up to this many steps apart.
    max_adjacent_gap: float = 1.6
    #: A grid of round numbers is accepted if its sites exceed their neighbours by this z-score.
    #: Each site contributes at most `max_site_score`, so one large tie is no evidence.
    min_grid_score: float = 2.5
    max_site_score: float = 3.0
    min_heap_count: int = 3
    #: The resolution is the coarsest grid to which this fraction of the rows was rounded.
    resolution_fraction: float = 0.2
    #: A count is isolated above the first multiple of its neighbours' counts, and can be a point
    #: mass above the second and from `min_point_mass_count` rows.
    isolation_ratios: tuple[float, float] = (2.0, 5.0)
    min_point_mass_count: int = 6
    max_point_masses: int = 20
    #: The radius of a point mass among continuous values, in robust standard deviations.
    point_mass_radius: float = 0.005
    #: The other rows within that radius are at most this fraction of the point mass.
    max_absorbed_fraction: float = 0.125
    #: A column is discrete within one of these (maximum number of values, minimum median count).
    #: The second does not apply to counts on a lattice below `max_smooth_dispersion`.
    discrete_limits: tuple[tuple[int, int], ...] = ((12, 5), (32, 15))
    max_smooth_dispersion: float = 1.5
    #: Values seen once estimate the probability of a new value, which must be this small.
    max_singleton_fraction: float = 0.01
    #: The dispersion of a histogram is measured in at least `min_windows` windows of four bins with
    #: `min_window_count` rows each. It is significant beyond 1 + `dispersion_margin` / sqrt(m),
    #: for m windows.
    min_windows: int = 12
    min_window_count: int = 5
    dispersion_margin: float = 10.0
    #: It is at most this multiple of the dispersion between adjacent recorded values.
    cell_dispersion_margin: float = 2.0
    #: Integer weights that all reach this value are survey weights, not counts of rows.
    min_survey_weight: int = 10


@dataclass(frozen=True)
class SupportConfig:
    """Constants of the test for hard edges in `SharpDensity`, and of the background's extent."""

    min_rows: int = 50
    #: The test uses the outermost `row_factor` * sqrt(n) rows.
    row_factor: float = 2.5
    #: Beside other columns, a column with fewer rounded values is fitted one value at a time.
    min_levels: int = 30
    #: The rows within t of an edge must grow as t ** exponent with at most this exponent, which
    #: must be `min_score` standard errors below 2.
    max_exponent: float = 1.35
    min_score: float = 4.0
    #: The edge is placed this many row spacings beyond the last row.
    margin: float = 2.0
    #: The background ignores that a longitude wraps around if it is this many of its widths from
    #: both ends of the period.
    min_longitude_margin: float = 10.0


@dataclass(frozen=True)
class KDEConfig:
    """Constants of `StandardKDE` and `VariableKDE`."""

    #: One column is binned above this many rows, with `cells_per_bandwidth` cells per bandwidth.
    max_unbinned_rows: int = 4096
    cells_per_bandwidth: int = 8
    #: The pilot estimate of `VariableKDE` on several columns uses at most this many kernels.
    max_pilot_components: int = 8192
    #: Small enough to leave the textbook estimate unchanged.
    background_weight: float = 1e-12
    #: The largest candidate bandwidth, as a multiple of Silverman's rule.
    max_bandwidth_factor: float = 2.5
    #: The smallest, in rounding steps, also for `FixedBandwidthKDE`. Less leaves a visible ripple.
    min_steps_per_bandwidth: float = 0.7


@dataclass(frozen=True)
class FixedBandwidthConfig:
    """Constants of `FixedBandwidthKDE`."""

    #: The candidates for `l1_bound`.
    l1_bounds: tuple[float, ...] = (0.7, 0.85, 1, 1.15, 1.4, 1.8, 2.5, 4, 7, 12, 25, 60, 150)
    #: The largest candidate bandwidth, as a multiple of Silverman's rule.
    max_bandwidth_factor: float = 5.0
    #: Binning with this many cells per bandwidth changes `h` by about one part in a billion.
    cells_per_bandwidth: int = 128
    #: Cross-validation uses at most this many centres, and on one column this many per bandwidth.
    max_tuning_centers: int = 600
    tuning_centers_per_bandwidth: int = 5
    #: The relative optimality tolerance of the solves in cross-validation.
    tuning_tolerance: float = 0.05
    #: If the kernels miss this fraction of one column's rows, `pdf` adds a histogram of those rows.
    min_uncovered_fraction: float = 0.02
    #: The path along `l1_bounds` stops after this many steps without a lower held-out loss.
    n_iter_no_change: int = 2


@dataclass(frozen=True)
class SearchEffort:
    """How thoroughly `SharpDensity` searches on one column."""

    #: Each step screens this many additions and one split, and refines the best. The steps are
    #: those of Fisher scoring.
    proposal_count: int
    screening_steps: int
    refinement_steps: int
    #: After `min_steps`, a family is pruned if its cost exceeds the best by a margin: in general,
    #: for the Laplace family, and after a step without improvement.
    min_steps: int
    pruning_margin: float
    laplace_pruning_margin: float
    stalled_pruning_margin: float
    #: A step tries to remove a component from a mixture of at least this many.
    min_removal_size: int
    #: In the average, a fit costs `averaging_penalty` * log(number of components) more than in the
    #: search, and one with more components than the best has `larger_temperature`.
    averaging_penalty: float
    larger_temperature: float


@dataclass(frozen=True)
class UnivariateConfig:
    """Constants of `SharpDensity` on one column. Penalties are in log-likelihood units."""

    #: The histogram has about `bin_factor * n ** 0.35` occupied bins, and at most `max_bins`.
    bin_factor: float = 6.0
    max_bins: int = 350
    #: A bin is also split if the counts of its halves differ by this z-score.
    max_imbalance_score: float = 3.0
    #: No component is narrower than this fraction of its bin or of the rounding step.
    min_width_fraction: float = 0.6
    #: The penalty per component: normal, skewed, plateau, triangular, logistic and Laplace.
    component_penalties: tuple[float, ...] = (2.0, 2.7, 3.0, 4.5, 2.7, 5.0)
    #: The coefficients of `Penalties`. `log(scale / width)` corrects for the number of candidate
    #: locations, and is discounted below `full_penalty_rows` rows.
    narrow_penalty: float = 1.9
    penalty_scale: float = 2.0
    skew_penalty: float = 2.0
    edge_penalty: float = 1.0
    full_penalty_rows: int = 100
    max_components: int = 40
    #: A family's search stops after this many steps without improvement.
    n_iter_no_change: int = 2
    #: A removal is accepted if it lowers the family's minimum cost by this much.
    min_removal_gain: float = 0.5
    #: Up to `max_small_rows`, sampling noise hides the gain from a more thorough search.
    max_small_rows: int = 3000
    small_effort: SearchEffort = SearchEffort(2, 6, 6, 1, 25.0, 20.0, 2.0, 4, 2.0, 7.0)
    large_effort: SearchEffort = SearchEffort(3, 10, 30, 3, 200.0, 30.0, 200.0, 3, 5.0, 4.0)
    #: A fit's weight in the average is exp(-excess cost / temperature), dropped below `min_weight`.
    temperature: float = 4.0
    min_weight: float = 0.08
    max_averaged_fits: int = 20
    #: In a small sample a KDE takes up to `max_kde_weight`, if its loss is lower by `kde_penalty`.
    #: Its candidate bandwidths are multiples of n ** -0.2 robust standard deviations.
    max_kde_weight: float = 0.5
    kde_penalty: float = 5.0
    kde_bandwidth_factors: tuple[float, ...] = (0.7, 0.4, 0.22)
    #: The KDE alone is used if its loss is lower by this much per bin, as when a column has more
    #: peaks than `max_components`. Its bandwidth can then be as small as the bins.
    kde_only_advantage: float = 0.5
    fine_bandwidth_factors: tuple[float, ...] = (0.1, 0.04, 0.015, 0.0)
    #: A column with at most this many values, and this many rows per value, is read as a list of
    #: point masses if that has the higher held-out likelihood.
    max_list_values: int = 64
    min_rows_per_list_value: int = 10
    #: The fraction of all rows whose values the subsample may have missed.
    max_unlisted_fraction: float = 1e-4
    #: The 95% Kolmogorov band is this constant over sqrt(n). Between the checked values it is
    #: guaranteed for n up to `max_band_rows`.
    kolmogorov_quantile: float = 1.358
    max_band_rows: int = 1_000_000
    #: A power law needs this many rows, this z-score against an exponential tail or a finite
    #: density, and a Kolmogorov statistic below `max_tail_misfit`.
    min_tail_rows: int = 25
    min_tail_score: float = 1.5
    max_tail_misfit: float = 1.1
    #: The mixture replaces a part of a power law only if it gains this much log-likelihood there.
    splice_penalty: float = 1.0
    #: Any density that falls away from a bound has an exponent slightly below 1.
    max_pole_exponent: float = 0.75
    #: Zero can be an undeclared pole if the nearest row is within this fraction of the median.
    max_pole_offset: float = 0.01

    def get_max_tail_rows(self, row_count: float) -> float:
        return min(row_count / 8, 4 * row_count**0.55)

    def get_effort(self, row_count: float) -> SearchEffort:
        return self.small_effort if row_count <= self.max_small_rows else self.large_effort


@dataclass(frozen=True)
class MultivariateConfig:
    """Constants of `SharpDensity` on several columns."""

    #: A mixture stops growing at this many components. Above three columns it also stops when
    #: rows * columns * components exceeds `max_component_values`.
    max_components: int = 700
    max_component_values: float = 45e6
    #: The path has this range of levels, and stops after `n_iter_no_change` without improvement.
    min_levels: int = 7
    max_levels: int = 24
    n_iter_no_change: int = 2
    #: EM steps are early stopping, not a convergence limit: per split proposal, per level, on the
    #: whole subsample, and on all rows.
    proposal_steps: int = 6
    level_steps: int = 12
    subsample_steps: int = 4
    full_data_steps: int = 2
    #: EM also stops when a step gains less than this log-likelihood per component.
    min_gain_per_component: float = 0.05
    #: The stacking weights get this many EM steps, from equal weights.
    stacking_steps: int = 200
    #: The candidates for the shrinkage of the first component's correlations.
    root_shrinkages: tuple[float, ...] = (0.0, 0.01, 0.1, 0.4, 1.0)
    #: A level must gain this much held-out log-likelihood, or noise would extend the path.
    min_level_gain: float = 2.0
    #: A split proposal is fitted on at most this many rows per column.
    proposal_rows_per_column: int = 1000
    #: The fraction of the components that a level splits: up to three columns, and above.
    split_fractions: tuple[float, float] = (0.75, 0.5)
    #: Budgets in rows * columns: of all folds, of one fold, and of the plain KDE member.
    max_total_values: int = 300_000
    max_fold_values: int = 1_000_000
    max_kde_values: int = 30_000
    #: The prior of a covariance counts as `prior_strength * (n_features + 2)` rows.
    prior_strength: float = 2.0
    #: A covariance fitted to n rows is multiplied by 1 + k / (n + k), as in a predictive
    #: distribution.
    predictive_inflation: float = 5.0
    #: This many patterns of point masses get their own components, less the smallest that hold
    #: `stratum_tolerance` of a pattern. A spike's radius is `widths_per_radius` times its width.
    max_strata: int = 200
    stratum_tolerance: float = 0.002
    widths_per_radius: float = 3.0


@dataclass(frozen=True)
class RelativeRiskConfig:
    """Constants of `RelativeRisk`."""

    #: The rows are aggregated to at most this many nodes.
    max_nodes: int = 400
    #: The candidate length scales, as fractions of the nodes' standard deviation.
    length_scales: tuple[float, ...] = (1.6, 0.8, 0.4, 0.2, 0.1)
    #: The candidate prior standard deviations of the log risk.
    amplitudes: tuple[float, ...] = (0.1, 0.25, 0.6, 1.5)
    permutation_count: int = 999
    max_iter: int = 100


@dataclass(frozen=True)
class QueryConfig:
    """Constants of `modes_` and `confidence_band`, which are computed from a model on request."""

    #: A peak is a mode if this fraction of the mass lies above the higher of its two saddles.
    min_mode_mass: float = 0.0025
    #: A band's window holds n ** `window_exponent` rows, fewer than the optimal n ** 0.8.
    window_exponent: float = 0.64
    #: Its bias is measured against a narrower window, and averaged over a wider one.
    narrow_window_factor: float = 0.25
    bias_window_factor: float = 3.0
    #: The squared bias is `detail_factor` times the fit's squared detail. It levels off at
    #: `max_bias_ratio` times the window's variance, because a strong feature is resolved.
    detail_factor: float = 3.0
    max_bias_ratio: float = 2.0
    #: Where the density is below this fraction of the upper limit for a count of zero, the band
    #: is that of a count of zero.
    sparse_fraction: float = 0.25


QUERIES = QueryConfig()
RELATIVE_RISK = RelativeRiskConfig()
TIES = TieConfig()
SUPPORT = SupportConfig()
KDE = KDEConfig()
FIXED = FixedBandwidthConfig()
MULTIVARIATE = MultivariateConfig()
UNIVARIATE = UnivariateConfig()

"""The statistical constants of the predictive distribution. A saved model depends on none."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DistributionConfig:
    """Every constant that affects a new fit."""

    # Scale.
    #: The residuals' size is estimated in bands of the prediction, each of at least this many rows.
    rows_per_size_band: int = 200
    max_size_bands: int = 12
    #: With fewer held-out rows, the scale depends only on the prediction and the kriging variance.
    min_regression_rows: int = 60
    knot_count: int = 5
    max_scale_columns: int = 24
    #: A column's term must be significant at the level rows / columns / this.
    rows_per_scale_column: int = 100
    #: The fixed number of Fisher scoring steps.
    scoring_steps: int = 12
    max_scale_levels: int = 24
    #: An absolute residual counts as at most this many scales.
    max_ratio: float = 5.0
    #: Prior standard deviation of a term of the log scale, before the data update it.
    term_prior_std: float = 0.1
    #: The neighbourhood sizes over which absolute residuals are averaged.
    neighbor_counts: tuple[int, ...] = (12, 48)
    local_prior_std: float = 0.3
    #: A held-out row's target enters its nearest neighbours' residuals, so its average skips them.
    skipped_neighbors: int = 2
    #: Rows beyond this quantile of the folds' kriging variances begin to count as remote.
    remote_quantile: float = 0.9
    #: They are fully remote from this quantile of the blocks' variances beyond that one.
    fully_remote_quantile: float = 0.25
    min_remote_rows: int = 30
    #: Errors within a block are correlated, so all blocks together count as this many rows.
    remote_effective_rows: int = 100
    #: Prior standard deviations of the remote scale's log size and of its two exponents.
    remote_prior_stds: tuple[float, ...] = (1.0, 0.3, 0.5)
    min_variance_exponent: float = 0.25
    #: The shape at remote rows is shrunk to the overall one with the weight of this many rows.
    remote_prior_rows: float = 500.0

    # Shape.
    #: The rows of a unit count as one row, but the effective count falls by at most this factor.
    max_design_effect: float = 15.0
    logit_step: float = 1 / 16
    #: With fewer distinct residuals, the shape is Student's t.
    min_density_rows: int = 40
    rows_per_shape_band: int = 250
    max_shape_bands: int = 12
    #: A band of n rows smooths its quantiles over this many logits, divided by the cube root of n.
    shape_bandwidth: float = 1.2
    backfitting_steps: int = 2
    imputation_steps: int = 6
    #: The first imputation of a censored target is this many scales beyond its limit.
    censored_offset: float = 2.0

    # Recording.
    #: The least or greatest target is a point mass if it has this fraction and count of the rows.
    min_heap_fraction: float = 0.02
    min_heap_rows: int = 5
    #: A target with at most this many evenly spaced values is discrete.
    max_lattice_values: int = 32
    #: Counts are modelled as a rounded measurement if that gains this log-likelihood for each of
    #: the held-out rows, and this much in all. The margin offsets the shape's in-sample optimism.
    min_gain_per_row: float = 0.02
    min_total_gain: float = 15.0


CONFIG = DistributionConfig()
